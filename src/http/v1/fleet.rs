//! The fleet in numbers.

use axum::{Json, extract::State};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::{
        fleet::{CountQuery, StatesQuery},
        page::List,
    },
    fleet::{Filter, StateCount, Summary},
    http::{extract::Query, problem::Problem, state::Api},
    identity::Principal,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(count_minions)).routes(routes!(list_failing_states))
}

/// Count minions
#[utoipa::path(get, path = "/v1/fleet", tag = "minions", params(CountQuery), responses(
    (status = 200, description = "Those that you may reach, by presence, by health and by a grain.", body = Summary, example = json!({
        "total": 3, "undecided": 0, "presence": {"up": 2, "down": 1, "unknown": 0},
        "health": {"in_sync": 1, "drifted": 0, "failed": 1, "unknown": 1},
        "groups": [{"value": "Debian-12", "count": 2}, {"value": "Debian-11", "count": 1}], "total_groups": 2}))))]
async fn count_minions(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<CountQuery>,
) -> Result<Json<Summary>, Problem> {
    let filter = Filter::try_from(&query).map_err(Problem::invalid)?;
    let view = api.fleet.view(&viewer, filter, query.by.is_some()).await?;
    Ok(Json(view.summary(query.by, query.limit.get()).await))
}

/// List the states that fail or drift
#[utoipa::path(get, path = "/v1/fleet/states", tag = "minions", params(StatesQuery), responses(
    (status = 200, description = "From each minion's last highstate, if you may see that job. Failures come first.", body = List<StateCount>,
        example = json!({"items": [{"status": "failed", "sls": "web", "id": "nginx", "count": 1, "minions": ["web1"]}]}))))]
async fn list_failing_states(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<StatesQuery>,
) -> Result<Json<List<StateCount>>, Problem> {
    let filter = Filter::try_from(&query).map_err(Problem::invalid)?;
    let view = api.fleet.view(&viewer, filter, false).await?;
    Ok(Json(List { items: view.states(query.limit.get()).await }))
}
