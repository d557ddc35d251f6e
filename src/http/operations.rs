//! The routes for monitoring: health, readiness and metrics.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Extension, Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{problem::Problem, readiness::Health, state::Api};
use crate::{
    api::problem::Fault, engine::Link, identity::Principal, maintenance::Size, metrics::METRICS, returner::Returner,
    tasks,
};

const PING_TIMEOUT: Duration = Duration::from_secs(3);

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(healthz)).routes(routes!(readyz)).routes(routes!(metrics))
}

/// Whether the process is alive
///
/// It is 503 once a background task has panicked. Restart saltgate then.
#[utoipa::path(get, path = "/healthz", tag = "operations",
    responses((status = 200, description = "It is.", body = Health, example = json!({"status": "ok"}))))]
async fn healthz() -> Result<Json<Health>, Problem> {
    check_tasks()?;
    Ok(Json(Health { status: "ok", parts: BTreeMap::new() }))
}

fn check_tasks() -> Result<(), Problem> {
    let fault = || Fault { path: "saltgate".into(), detail: "has lost a background task, and needs a restart".into() };
    if tasks::any_has_panicked() { Err(not_ready(vec![fault()])) } else { Ok(()) }
}

/// Whether every part works
///
/// The 503 names each part that does not: `database`, `store`, `spool`, `master`, or `saltgate` while it stops.
#[utoipa::path(get, path = "/readyz", tag = "operations",
    responses((status = 200, description = "Every part works.", body = Health,
        example = json!({"status": "ok", "parts": {"database": "ok", "master": "ok", "spool": "ok", "store": "ok"}}))))]
async fn readyz(State(api): State<Api>) -> Result<Json<Health>, Problem> {
    if api.shutdown.draining.is_cancelled() {
        return Err(not_ready(vec![Fault { path: "saltgate".into(), detail: "is stopping".into() }]));
    }
    check_tasks()?;
    api.limits.readiness.join_or_start(|| check_parts(api.clone()).boxed()).await.map(Json)
}

async fn check_parts(api: Api) -> Result<Health, Problem> {
    let (database, store, master) =
        tokio::join!(failure_of(api.db.ping()), failure_of(api.store.ping()), failure_of(api.engine.ping()));
    let spool = api.store.health();
    let behind = (spool.backlog_bytes > 0).then(|| format!("{} bytes wait for the store", spool.backlog_bytes));
    let link = match &*api.engine.link().borrow() {
        Link::Up => None,
        Link::Down(why) => Some(why.clone()),
    };
    let parts = [
        ("database", database),
        ("store", store.or(spool.store_down)),
        ("spool", spool.full.or(behind)),
        ("master", master.or(link)),
    ];

    let mut faults = Vec::new();
    for (part, why) in &parts {
        let Some(why) = why else { continue };
        // The cause can name hosts and paths, and this route is public.
        tracing::warn!(part, why, "not ready");
        let detail = match *part {
            "spool" if api.store.health().full.is_some() => "is full",
            "spool" => "holds records that wait for the store",
            _ => "is down",
        };
        faults.push(Fault { path: (*part).into(), detail: detail.into() });
    }
    if !faults.is_empty() {
        return Err(not_ready(faults));
    }
    // It stays ready, or no admin could reach it to resume the work.
    let held = api.restores.is_work_held().then_some(("work", "held after a restore"));
    Ok(Health { status: "ok", parts: parts.iter().map(|(part, _)| (*part, "ok")).chain(held).collect() })
}

/// `None` if the ping succeeds in time.
async fn failure_of<E: std::fmt::Display>(ping: impl Future<Output = Result<(), E>>) -> Option<String> {
    match tokio::time::timeout(PING_TIMEOUT, ping).await {
        Ok(answer) => answer.err().map(|error| error.to_string()),
        Err(_) => Some("it does not answer".into()),
    }
}

fn not_ready(faults: Vec<Fault>) -> Problem {
    let causes: Vec<_> = faults.iter().map(|fault| format!("{} {}", fault.path, fault.detail)).collect();
    Problem::unavailable("not_ready", causes.join("; ")).with_errors(faults)
}

/// Metrics for Prometheus
///
/// Any token will do, and none is needed with `--public-metrics`. One that is limited to some minions gets no counts
/// of minions.
#[utoipa::path(get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "In the OpenMetrics text format.", body = String,
        content_type = "application/openmetrics-text", example = "saltgate_streams 3\n# EOF\n")))]
async fn metrics(State(api): State<Api>, caller: Option<Extension<Principal>>) -> Response {
    api.fleet.update_gauges().await;
    // A database that is down must not cost the other metrics. Its last size stands.
    if api.jobs.replica().reaches_database()
        && let Ok(Ok(size)) = tokio::time::timeout(Duration::from_secs(1), Size::of(&api.db)).await
    {
        size.set_gauges();
    }
    let shows_fleet = caller.is_none_or(|caller| api.policy.reach.knows_of_all_minions(&caller));
    let media = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    (StatusCode::OK, [(header::CONTENT_TYPE, media)], METRICS.render(shows_fleet)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn healthz_fails_once_a_background_task_has_panicked() {
        let _turn = tasks::PANIC_COUNT_TURN.lock().await;
        assert!(healthz().await.is_ok());
        let group = tasks::Tasks::default();
        group.spawn_draining(async { panic!("a fault in a background task") });
        assert!(group.stop(Duration::from_secs(60)).await);
        assert_eq!(healthz().await.err().map(|problem| problem.status), Some(StatusCode::SERVICE_UNAVAILABLE));
    }
}
