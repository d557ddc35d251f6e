//! Single sign-on at the OpenID Connect provider.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::{
        session::{Login, login_example},
        sso::{SignOnInvitation, SignOnPending, SignOnProvider, SignOnRequest, SignOnResult},
    },
    http::{body::Body, edge::ClientAddress, problem::Problem, state::Api},
    identity::{Callback, Progress},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(sign_on_provider))
        .routes(routes!(begin_sign_on))
        .routes(routes!(finish_sign_on))
}

/// Tell whether there is single sign-on
#[utoipa::path(get, path = "/v1/sso", tag = "session", responses((status = 200, description = "Where.", body = SignOnProvider)))]
async fn sign_on_provider(State(api): State<Api>) -> Json<SignOnProvider> {
    Json(SignOnProvider { provider: api.identity.sign_ons.provider() })
}

/// Begin a sign-on
#[utoipa::path(post, path = "/v1/sso/begin", tag = "session", request_body = SignOnRequest, responses(
    (status = 200, description = "Where to go.", body = SignOnInvitation), (status = 401), (status = 404), (status = 429)))]
async fn begin_sign_on(
    State(api): State<Api>,
    Body(request): Body<SignOnRequest>,
) -> Result<Json<SignOnInvitation>, Problem> {
    let (invitation, ticket) = api.identity.sign_ons.begin(request.redirect_uri).await?;
    let (user_code, interval) = invitation.device.map(|(code, interval)| (code, interval.as_secs())).unzip();
    Ok(Json(SignOnInvitation { url: invitation.url, user_code, interval, ticket, expires_at: invitation.expires_at }))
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
    Ok(match api.identity.sign_ons.finish(&given.ticket, callback, from).await? {
        Progress::Pending(pause) => {
            (StatusCode::ACCEPTED, Json(SignOnPending { interval: pause.as_secs() })).into_response()
        }
        Progress::Done(session) => Json(Login::from(session)).into_response(),
    })
}
