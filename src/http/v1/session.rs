//! Logging in and out.

use axum::{Json, extract::State, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::session::{Credentials, Identity, Login, login_example},
    http::{body::Body, edge::ClientAddress, problem::Problem, state::Api},
    identity::Principal,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(login)).routes(routes!(logout)).routes(routes!(me))
}

/// Log in
#[utoipa::path(post, path = "/v1/login", tag = "session", request_body = Credentials, responses(
    (status = 200, description = "A token, which outlasts a restart and works on every replica.", body = Login, example = json!(login_example())),
    (status = 401), (status = 403), (status = 429), (status = 504)))]
async fn login(
    State(api): State<Api>,
    ClientAddress(from): ClientAddress,
    Body(given): Body<Credentials>,
) -> Result<Json<Login>, Problem> {
    let session =
        api.log_in(&given.username, &given.password, given.eauth.as_deref(), given.master.as_ref(), from).await?;
    Ok(Json(session.into()))
}

/// Revoke the token
#[utoipa::path(post, path = "/v1/logout", tag = "session",
    responses((status = 204, description = "The token works no more, on any replica within a second."), (status = 422)))]
async fn logout(State(api): State<Api>, caller: Principal) -> Result<StatusCode, Problem> {
    api.identity.sessions.logout(&caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Describe the token's holder
#[utoipa::path(get, path = "/v1/me", tag = "session", responses((status = 200, description = "Who you are.", body = Identity)))]
async fn me(caller: Principal) -> Json<Identity> {
    Json(Identity::from(&caller))
}
