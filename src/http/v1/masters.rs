//! The masters that this gateway's replicas stand beside.

use axum::{Json, extract::State, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::page::List,
    http::{extract::Path, problem::Problem, state::Api},
    identity::Principal,
    jobs::MasterReport,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_masters)).routes(routes!(forget_master))
}

/// List masters
#[utoipa::path(get, path = "/v1/masters", tag = "minions", responses(
    (status = 200, description = "Those on which you have any permission, by name. Each is asked how it is now.", body = List<MasterReport>,
        example = json!({"items": [{"name": "east", "status": "up", "salt_version": "3008.4", "replicas": 2, "minions": 312}]}))))]
async fn list_masters(State(api): State<Api>, viewer: Principal) -> Result<Json<List<MasterReport>>, Problem> {
    Ok(Json(List { items: api.jobs.history.masters(&viewer).await? }))
}

/// Forget a master that is gone for good
///
/// Until then it fails its part of each call to `*`. Its jobs stay. It takes the right to run `key.delete` there.
#[utoipa::path(delete, path = "/v1/masters/{name}", tag = "minions", params(("name" = String, Path, example = "west")),
    responses((status = 204, description = "It is listed no more."), (status = 409)))]
async fn forget_master(
    State(api): State<Api>,
    caller: Principal,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    api.jobs.history.forget_master(&caller, &name.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}
