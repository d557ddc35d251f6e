//! Single sign-on at the OpenID Connect provider.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::session::{Login, login_example};
use crate::{
    auth::{Callback, Progress},
    http::{Api, body::Body, edge::ClientAddress, problem::Problem},
    model::Timestamp,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(sign_on_provider))
        .routes(routes!(begin_sign_on))
        .routes(routes!(finish_sign_on))
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"provider": "login.example.com"})))]
struct SignOnProvider {
    /// Its host. `null` unless the gateway has `--oidc-client-id`.
    #[schema(required)]
    provider: Option<String>,
}

/// Tell whether there is single sign-on
#[utoipa::path(get, path = "/v1/sso", tag = "session", responses((status = 200, description = "Where.", body = SignOnProvider)))]
async fn sign_on_provider(State(api): State<Api>) -> Json<SignOnProvider> {
    Json(SignOnProvider { provider: api.auth.sign_on_provider() })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"redirect_uri": "https://salt.example.com/ui/sso"})))]
struct SignOnRequest {
    /// Where the provider sends a browser back to. Without it, this is the device flow.
    #[schema(value_type = Option<String>)]
    redirect_uri: Option<url::Url>,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"url": "https://login.example.com/device", "user_code": "WDJB-MJHT", "interval": 5, "ticket": "qk3v",
    "expires_at": "2026-12-25T04:18:56.000000Z"})))]
struct SignOnInvitation {
    /// Where the person signs on.
    url: String,
    /// In the device flow: what they check or type there.
    #[serde(skip_serializing_if = "Option::is_none")]
    user_code: Option<String>,
    /// In the device flow: the seconds to wait before each try to finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<u64>,
    /// Keep it to yourself, for `/v1/sso/finish`.
    ticket: String,
    expires_at: Timestamp,
}

/// Begin a sign-on
#[utoipa::path(post, path = "/v1/sso/begin", tag = "session", request_body = SignOnRequest, responses(
    (status = 200, description = "Where to go.", body = SignOnInvitation), (status = 401), (status = 404), (status = 429)))]
async fn begin_sign_on(
    State(api): State<Api>,
    Body(request): Body<SignOnRequest>,
) -> Result<Json<SignOnInvitation>, Problem> {
    let (invitation, ticket) = api.auth.begin_sign_on(request.redirect_uri).await?;
    let (user_code, interval) = invitation.device.map(|(code, interval)| (code, interval.as_secs())).unzip();
    Ok(Json(SignOnInvitation { url: invitation.url, user_code, interval, ticket, expires_at: invitation.expires_at }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"ticket": "qk3v", "code": "SplxlOBe", "state": "af0ifjsl"})))]
struct SignOnResult {
    ticket: String,
    /// Both as the provider gave them to the browser. The device flow has neither.
    code: Option<String>,
    state: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"interval": 5})))]
struct SignOnPending {
    /// Try again after this many seconds.
    interval: u64,
}

/// Finish a sign-on
#[utoipa::path(post, path = "/v1/sso/finish", tag = "session", request_body = SignOnResult, responses(
    (status = 200, description = "A token, as from `/v1/login`.", body = Login, example = json!(login_example())),
    (status = 202, description = "The person has not signed on yet.", body = SignOnPending),
    (status = 401), (status = 403), (status = 404), (status = 429)))]
async fn finish_sign_on(
    State(api): State<Api>,
    ClientAddress(from): ClientAddress,
    Body(given): Body<SignOnResult>,
) -> Result<Response, Problem> {
    let callback = given.code.map(|code| Callback { code, state: given.state.unwrap_or_default() });
    Ok(match api.auth.finish_sign_on(&given.ticket, callback, from).await? {
        Progress::Pending(pause) => {
            (StatusCode::ACCEPTED, Json(SignOnPending { interval: pause.as_secs() })).into_response()
        }
        Progress::Done(session) => Json(Login::from(session)).into_response(),
    })
}
