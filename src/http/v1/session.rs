//! Logging in and out.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    auth::{Principal, Right, Session},
    http::{Api, body::Body, edge::ClientAddress, problem::Problem},
    model::{MasterName, Secret, Timestamp},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(login)).routes(routes!(logout)).routes(routes!(me))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"username": "admin", "password": "correct horse"})))]
struct Credentials {
    username: String,
    password: Secret,
    /// `local`, or an eauth of the master's `external_auth`, such as `pam`.
    eauth: Option<String>,
    /// The master whose eauth it is: that of the replica which takes the request, unless it is given.
    master: Option<MasterName>,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"user": "webops", "eauth": "pam", "default_master": "east", "perms": [{"web*": ["test.*"]}], "is_admin": false, "rights": [], "may_call": true, "expires_at": "2026-12-25T16:08:56.000000Z"})))]
struct Identity {
    user: String,
    eauth: String,
    /// Of a user of a master's eauth: the one master that they see and act on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    master: Option<MasterName>,
    /// Where a call goes that names no master.
    default_master: MasterName,
    /// In the grammar of Salt's `external_auth`.
    perms: Vec<Value>,
    /// Whether they have the right `admin`.
    is_admin: bool,
    /// Those of saltgate's own rights that they have: `admin`, `approve`, `audit`, `run.GLOB`.
    rights: Vec<String>,
    /// Whether they may make any call of their own.
    may_call: bool,
    /// `null` for an API key that never expires.
    #[schema(required)]
    expires_at: Option<Timestamp>,
}

impl From<&Principal> for Identity {
    fn from(principal: &Principal) -> Self {
        let user = principal.user().clone();
        Self {
            user: user.name,
            eauth: user.eauth,
            master: principal.is_masters_user().then(|| principal.master().clone()),
            default_master: principal.master().clone(),
            perms: principal.perms().to_vec(),
            is_admin: principal.has(Right::Admin),
            rights: principal.rights(),
            may_call: principal.has_more_than_rights(),
            expires_at: principal.expires_at(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Login {
    /// A JWT, for `Authorization: Bearer`.
    token: String,
    #[serde(flatten)]
    identity: Identity,
}

impl From<Session> for Login {
    fn from(session: Session) -> Self {
        Self { token: session.token.expose().to_owned(), identity: Identity::from(&session.principal) }
    }
}

pub fn login_example() -> Value {
    serde_json::json!({"token": "eyJhbGciOiJIUzI1NiJ9.e30.c2ln", "user": "admin", "eauth": "local", "default_master": "east",
        "perms": [".*"], "is_admin": false, "rights": [], "may_call": true, "expires_at": "2026-12-25T16:08:56.000000Z"})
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
    api.auth.logout(&caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Describe the token's holder
#[utoipa::path(get, path = "/v1/me", tag = "session", responses((status = 200, description = "Who you are.", body = Identity)))]
async fn me(caller: Principal) -> Json<Identity> {
    Json(Identity::from(&caller))
}
