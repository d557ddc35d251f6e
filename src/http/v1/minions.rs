//! The fleet: who is there, what each last did, and what each does now.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::minions_csv;
use crate::{
    api::{
        fleet::{self, Minion, MinionPage, MinionQuery, MinionsQuery, RunningQuery},
        page::{List, Page},
    },
    fleet::{Filter, MinionReport},
    http::{
        extract::{Path, Query, accepts},
        problem::Problem,
        state::Api,
    },
    identity::Principal,
    jobs::{JobError, Process},
};

const MAX_GRAINS: usize = 100;
const LOOKED_UP_AT_ONCE: usize = 4;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_minions)).routes(routes!(get_minion)).routes(routes!(list_running))
}

/// Adds the minion's last job of `fun`, or else of each function.
async fn with_last_jobs(
    api: &Api,
    viewer: &Principal,
    mut facts: MinionReport,
    fun: Option<&str>,
) -> Result<Minion, JobError> {
    let master = facts.has_namesake.then_some(&facts.master);
    let (last_jobs, last_seen) = api.jobs.history.last_jobs(viewer, master, &facts.id, fun).await?;
    // The store goes by id alone, so its time may be that of another master's minion.
    facts.last_seen = facts.last_seen.max(last_seen.filter(|_| !facts.has_namesake));
    Ok(Minion { facts, last_jobs })
}

/// List minions
///
/// No minion is asked. With `Accept: text/csv` it gives all that pass the filter, as a table.
#[utoipa::path(get, path = "/v1/minions", tag = "minions", params(MinionsQuery), responses(
    (status = 200, description = "Those that are accepted or have returned, by id.", content(
        (MinionPage = "application/json", example = json!({"items": [fleet::example()], "next": null, "total": 1, "undecided": 0})),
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
    let filter = Filter::try_from(&query).map_err(Problem::invalid)?;
    let view = api.fleet.view(&viewer, filter, !grains.is_empty()).await?;
    if accepts(&headers, super::csv::MEDIA_TYPE) {
        return Ok(minions_csv::reply(view, grains, query.package.is_some()));
    }
    let found = view.page(query.cursor, query.limit.get(), grains, true).await;
    let items = match query.fun.as_deref() {
        None => found.items.into_iter().map(|facts| Minion { facts, last_jobs: BTreeMap::new() }).collect(),
        fun => {
            let each = stream::iter(found.items).map(|facts| with_last_jobs(&api, &viewer, facts, fun));
            each.buffered(LOOKED_UP_AT_ONCE).try_collect().await?
        }
    };
    let page = Page { items, next: found.next };
    let higher_epoch = Some(found.higher_epoch).filter(|count| *count > 0);
    Ok(Json(MinionPage { page, total: found.total, undecided: found.undecided, higher_epoch }).into_response())
}

/// Look up a minion
#[utoipa::path(get, path = "/v1/minions/{id}", tag = "minions", params(("id" = String, Path, example = "web1"), MinionQuery),
    responses((status = 200, description = "The minion, with its grains and its last job for each function.", body = Minion, example = json!(fleet::example()))))]
async fn get_minion(
    State(api): State<Api>,
    viewer: Principal,
    Path(id): Path<String>,
    Query(query): Query<MinionQuery>,
) -> Result<Json<Minion>, Problem> {
    let missing = JobError::NotFound(format!("minion {id:?}"));
    let view = api.fleet.view(&viewer, Filter { master: query.master, ..Filter::default() }, false).await?;
    Ok(Json(with_last_jobs(&api, &viewer, view.minion(id).await.ok_or(missing)?, None).await?))
}

/// Ask the minions what they run now
#[utoipa::path(get, path = "/v1/running", tag = "minions", params(RunningQuery), responses(
    (status = 200, description = "One item for each process of a job that you may see.", body = List<Process>,
        example = json!({"items": [{"minion": "web1", "jid": null, "pid": 4242, "fun": "state.apply", "arg": [], "user": null}]})),
    (status = 504)))]
async fn list_running(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<RunningQuery>,
) -> Result<Json<List<Process>>, Problem> {
    Ok(Json(List {
        items: api.jobs.history.running(&viewer, query.master.as_ref(), query.tgt.as_deref().unwrap_or("*")).await?,
    }))
}
