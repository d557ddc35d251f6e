//! The fleet: who is there, what each last did, and what each does now.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{fields::Limit, fleet::filtered_query, minions_csv};
use crate::{
    auth::Principal,
    fleet::{Filter, MinionReport},
    http::{
        Api,
        body::{Path, Query, accepts},
        problem::Problem,
    },
    jobs::{JobError, LastJob, Process},
    model::MasterName,
};

const MAX_GRAINS: usize = 100;
const LOOKED_UP_AT_ONCE: usize = 4;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_minions)).routes(routes!(get_minion)).routes(routes!(list_running))
}

#[derive(Serialize, ToSchema)]
struct Minion {
    #[serde(flatten)]
    facts: MinionReport,
    /// By function, as far as you may see them. A list has only the function that it was asked for.
    last_jobs: BTreeMap<String, LastJob>,
}

impl Minion {
    /// With its last job of `fun`, or else of each function.
    async fn look_up(
        api: &Api,
        viewer: &Principal,
        mut facts: MinionReport,
        fun: Option<&str>,
    ) -> Result<Self, JobError> {
        let master = facts.has_namesake.then_some(&facts.master);
        let (last_jobs, last_seen) = api.jobs.history.last_jobs(viewer, master, &facts.id, fun).await?;
        facts.last_seen = facts.last_seen.max(last_seen.filter(|_| !facts.has_namesake));
        Ok(Self { facts, last_jobs })
    }
}

fn example() -> serde_json::Value {
    let jid = "20261225040856123456";
    let time = "2026-12-25T04:08:56.204800Z";
    json!({
        "id": "web1", "master": "east", "accepted": true, "last_seen": time, "last_heard": time,
        "presence": "up", "presence_since": time, "health": "in_sync", "grains": {"os": "Debian"},
        "last_state_run": {"jid": jid, "ended_at": time, "test": false, "changed": 2, "failed": 0},
        "last_jobs": {"state.apply": {"jid": jid, "status": "succeeded", "ended_at": time}},
    })
}

filtered_query! {
    struct MinionsQuery {
        #[serde(default)]
        #[param(inline, required = false)]
        limit: Limit,
        /// The `next` of the page before.
        cursor: Option<String>,
        /// Show each minion's last job of this function, or of each that matches a glob.
        fun: Option<String>,
        /// Show these grains, joined by commas. It takes the right to run `grains.items`.
        grains: Option<String>,
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct MinionQuery {
    /// The minion of this master, where several have its id.
    master: Option<MasterName>,
}

#[derive(Serialize, ToSchema)]
struct MinionPage {
    items: Vec<Minion>,
    /// The cursor of the next page; `null` on the last.
    #[schema(required)]
    next: Option<String>,
    /// On all pages.
    total: usize,
    /// How many more the target may or may not mean: their grains are not known, or not yours to see.
    undecided: usize,
}

/// List minions
///
/// No minion is asked. With `Accept: text/csv` it gives all that pass the filter, as a table.
#[utoipa::path(get, path = "/v1/minions", tag = "minions", params(MinionsQuery), responses(
    (status = 200, description = "Those that are accepted or have returned, by id.", content(
        (MinionPage = "application/json", example = json!({"items": [example()], "next": null, "total": 1, "undecided": 0})),
        (String = "text/csv", example = "id,master,accepted,presence,presence_since,last_heard,last_seen,health\nweb1,east,true,unknown,,,,unknown\n")))))]
async fn list_minions(
    State(api): State<Api>,
    viewer: Principal,
    headers: HeaderMap,
    Query(query): Query<MinionsQuery>,
) -> Result<Response, Problem> {
    let names = query.grains.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty());
    let grains: Arc<[_]> = names.map(str::to_owned).collect();
    if grains.len() > MAX_GRAINS {
        return Err(Problem::invalid(format!("grains: name {MAX_GRAINS} at most")));
    }
    let view = api.fleet.view(&viewer, query.filter()?, !grains.is_empty()).await?;
    if accepts(&headers, super::csv::MEDIA_TYPE) {
        return Ok(minions_csv::reply(view, grains));
    }
    let page = view.page(query.cursor, query.limit.get(), grains, true).await;
    let items = match query.fun.as_deref() {
        None => page.items.into_iter().map(|facts| Minion { facts, last_jobs: BTreeMap::new() }).collect(),
        fun => {
            let each = stream::iter(page.items).map(|facts| Minion::look_up(&api, &viewer, facts, fun));
            each.buffered(LOOKED_UP_AT_ONCE).try_collect().await?
        }
    };
    Ok(Json(MinionPage { items, next: page.next, total: page.total, undecided: page.undecided }).into_response())
}

/// Look up a minion
#[utoipa::path(get, path = "/v1/minions/{id}", tag = "minions", params(("id" = String, Path, example = "web1"), MinionQuery),
    responses((status = 200, description = "The minion, with its grains and its last job for each function.", body = Minion, example = json!(example()))))]
async fn get_minion(
    State(api): State<Api>,
    viewer: Principal,
    Path(id): Path<String>,
    Query(query): Query<MinionQuery>,
) -> Result<Json<Minion>, Problem> {
    let missing = JobError::NotFound(format!("minion {id:?}"));
    let view = api.fleet.view(&viewer, Filter { master: query.master, ..Filter::default() }, false).await?;
    Ok(Json(Minion::look_up(&api, &viewer, view.minion(id).await.ok_or(missing)?, None).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RunningQuery {
    /// A glob of the minions to ask: all unless it is given.
    tgt: Option<String>,
    /// Whose minions: your own master's, or else that of the replica which takes the request, unless it is given.
    master: Option<MasterName>,
}

#[derive(Serialize, ToSchema)]
struct Running {
    items: Vec<Process>,
}

/// Ask the minions what they run now
#[utoipa::path(get, path = "/v1/running", tag = "minions", params(RunningQuery), responses(
    (status = 200, description = "One item for each process of a job that you may see.", body = Running,
        example = json!({"items": [{"minion": "web1", "jid": null, "pid": 4242, "fun": "state.apply", "arg": [], "user": null}]})),
    (status = 504)))]
async fn list_running(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<RunningQuery>,
) -> Result<Json<Running>, Problem> {
    Ok(Json(Running {
        items: api.jobs.history.running(&viewer, query.master.as_ref(), query.tgt.as_deref().unwrap_or("*")).await?,
    }))
}
