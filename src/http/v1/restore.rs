//! The work that is held after a restore of the database.

use axum::{Json, extract::State, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::maintenance::RestoreDocument,
    http::{problem::Problem, state::Api},
    identity::Principal,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(get_restore)).routes(routes!(resume_work))
}

/// Whether the database has gone back, and what is held
#[utoipa::path(get, path = "/v1/restore", tag = "administration", responses(
    (status = 200, description = "How things stand.", body = RestoreDocument,
        example = json!({"went_back_to": "2026-12-25T04:08:56.204800Z", "held": [{"kind": "schedule", "name": "nightly"}]}))))]
async fn get_restore(State(api): State<Api>, viewer: Principal) -> Result<Json<RestoreDocument>, Problem> {
    let Some(restore) = api.restores.unresolved().await? else {
        return Ok(Json(RestoreDocument { went_back_to: None, held: Vec::new() }));
    };
    Ok(Json(RestoreDocument { went_back_to: Some(restore.went_back_to), held: api.restores.held(&viewer).await? }))
}

/// Resume the work that is held after a restore
///
/// It takes the right `admin`. First cancel what has run, or was called off, since the backup.
#[utoipa::path(post, path = "/v1/restore/resume", tag = "administration",
    responses((status = 204, description = "All of it goes on."), (status = 409)))]
async fn resume_work(State(api): State<Api>, admin: Principal) -> Result<StatusCode, Problem> {
    api.restores.resume(&admin).await?;
    Ok(StatusCode::NO_CONTENT)
}
