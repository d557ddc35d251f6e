//! The fleet: who is there, what each last did, and what each does now.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::fields::Limit;
use crate::{
    auth::Principal,
    http::{
        Api,
        body::{Path, Query},
        problem::Problem,
    },
    jobs::{MinionReport, Process},
    model::{Jid, ResultStatus, Timestamp},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_minions)).routes(routes!(get_minion)).routes(routes!(list_running))
}

#[derive(Serialize, ToSchema)]
struct Minion {
    id: String,
    /// Whether the master has accepted its key. A masterless minion has none.
    accepted: bool,
    /// When its latest stored return came.
    #[schema(required)]
    last_seen: Option<Timestamp>,
    /// By function, as far as you may see them. A list has only the function that it was asked for.
    last_jobs: BTreeMap<String, LastJob>,
}

#[derive(Serialize, ToSchema)]
struct LastJob {
    jid: Jid,
    status: ResultStatus,
    ended_at: Timestamp,
}

impl Minion {
    fn new(report: MinionReport, last_jobs: impl IntoIterator<Item = crate::returner::LastJob>) -> Self {
        let last_jobs = last_jobs.into_iter().map(|job| {
            let status = if job.success { ResultStatus::Succeeded } else { ResultStatus::Failed };
            (job.fun, LastJob { jid: job.jid, status, ended_at: job.ended_at })
        });
        Self { id: report.id, accepted: report.accepted, last_seen: report.last_seen, last_jobs: last_jobs.collect() }
    }
}

fn example() -> serde_json::Value {
    let (jid, time) = ("20261225040856123456", "2026-12-25T04:08:56.204800Z");
    json!({"id": "web1", "accepted": true, "last_seen": time, "last_jobs": {"test.ping": {"jid": jid, "status": "succeeded", "ended_at": time}}})
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct MinionsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    limit: Limit,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// Show each minion's last job of this function.
    fun: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct MinionPage {
    items: Vec<Minion>,
    /// The cursor of the next page; `null` on the last.
    #[schema(required)]
    next: Option<String>,
}

/// List minions
#[utoipa::path(get, path = "/v1/minions", tag = "minions", params(MinionsQuery), responses(
    (status = 200, description = "Those that are accepted or have returned, by id.", body = MinionPage, example = json!({"items": [example()], "next": null}))))]
async fn list_minions(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<MinionsQuery>,
) -> Result<Json<MinionPage>, Problem> {
    let mut minions = api.jobs.minions(&viewer, query.cursor.as_deref(), query.limit.to_fetch()).await?;
    let next = query.limit.cut(&mut minions, |last| last.id.clone());
    let mut last_jobs = BTreeMap::new();
    if let Some(fun) = &query.fun {
        last_jobs.extend(api.jobs.last_jobs_of(&viewer, fun).await?.into_iter().map(|job| (job.minion.clone(), job)));
    }
    let items = minions.into_iter().map(|minion| {
        let last_job = last_jobs.remove(&minion.id);
        Minion::new(minion, last_job)
    });
    Ok(Json(MinionPage { items: items.collect(), next }))
}

/// Look up a minion
#[utoipa::path(get, path = "/v1/minions/{id}", tag = "minions", params(("id" = String, Path, example = "web1")),
    responses((status = 200, description = "The minion, with its last job for each function.", body = Minion, example = json!(example()))))]
async fn get_minion(
    State(api): State<Api>,
    viewer: Principal,
    Path(id): Path<String>,
) -> Result<Json<Minion>, Problem> {
    let (minion, last_jobs) = api.jobs.minion(&viewer, &id).await?;
    Ok(Json(Minion::new(minion, last_jobs)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RunningQuery {
    /// A glob of the minions to ask: all unless it is given.
    tgt: Option<String>,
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
    Ok(Json(Running { items: api.jobs.running(&viewer, query.tgt.as_deref().unwrap_or("*")).await? }))
}
