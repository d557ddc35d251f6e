//! Routes for whatever watches saltgate.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Api,
    problem::{Fault, Problem},
};
use crate::{engine::Link, metrics::METRICS, returner::Returner};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(healthz)).routes(routes!(readyz)).routes(routes!(metrics))
}

#[derive(Serialize, utoipa::ToSchema)]
struct Health {
    #[schema(value_type = String, example = "ok")]
    status: &'static str,
    /// The parts that were tried.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>, required = false)]
    parts: BTreeMap<&'static str, &'static str>,
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "operations",
    responses((status = 200, description = "It is.", body = Health, example = json!({"status": "ok"}))))]
async fn healthz() -> Json<Health> {
    Json(Health { status: "ok", parts: BTreeMap::new() })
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
    let (database, store, master) =
        tokio::join!(answers(api.db.ping()), answers(api.store.ping()), answers(api.engine.ping()));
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
    Ok(Json(Health { status: "ok", parts: parts.iter().map(|(part, _)| (*part, "ok")).collect() }))
}

/// Why not, if not.
async fn answers<E: std::fmt::Display>(ping: impl Future<Output = Result<(), E>>) -> Option<String> {
    match tokio::time::timeout(ANSWER_WITHIN, ping).await {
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
/// Any token will do, and none is needed with `--public-metrics`.
#[utoipa::path(get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "In the OpenMetrics text format.", body = String,
        content_type = "application/openmetrics-text", example = "saltgate_streams 3\n# EOF\n")))]
async fn metrics() -> Response {
    let media = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    (StatusCode::OK, [(header::CONTENT_TYPE, media)], METRICS.render()).into_response()
}
