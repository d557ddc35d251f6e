//! The routes that take a lowstate.

use std::{collections::HashMap, net::IpAddr};

use axum::{
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    body::{self, CompatBody},
    lowstate::{CLIENTS, Chunk, Credentials, Lowstate},
    reply::{Accept, describe},
};
use crate::{
    http::{edge::ClientAddress, extract::Path, gate::Side, problem::Problem, state::Api},
    identity::{LOCAL, Principal},
    model::Map,
    salt::view::Shape,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(welcome, run_with_token))
        .routes(routes!(run_with_credentials))
        .routes(routes!(list_minions, start_on_minions))
        .routes(routes!(get_minion))
}

/// Each chunk of a body, after `amend`, as a call of `caller`.
async fn lowstate(
    body: CompatBody,
    caller: Principal,
    amend: fn(&mut Map),
) -> Result<Vec<(Principal, Chunk)>, Problem> {
    let chunk = move |mut fields| {
        amend(&mut fields);
        Ok((caller.clone(), Chunk::new(fields)?))
    };
    body.0.parse_with(move |body| body::chunks(body)?.into_iter().map(chunk).collect()).await
}

impl Api {
    /// salt-api has no default eauth. Without a master, `local` is the only one, and so may be left out.
    pub(super) fn default_eauth(&self) -> Option<&'static str> {
        (!self.options.salt_api.has_master).then_some(LOCAL)
    }

    async fn results(&self, accept: Accept, results: Vec<Shape>) -> Result<Response, Problem> {
        self.reply(accept, Shape::map([("return", results.into())])).await.map_err(Problem::unread)
    }

    pub(super) async fn admit(&self, credentials: &Credentials, from: IpAddr) -> Result<Principal, Problem> {
        Ok(match credentials {
            Credentials::Token(token) => self.admit_token(Side::SaltApi, token.expose(), from).await,
            Credentials::Password(user, password) => self.admit_password(user, password, from).await,
        }?)
    }
}

describe!(Welcome, 200, "The clients that a lowstate may name.", {"return": "Welcome", "clients": ["local", "runner"]});

/// List the clients
#[utoipa::path(get, path = "/", tag = "salt-api", operation_id = "salt_api_welcome", security(()), responses(Welcome))]
async fn welcome(accept: Accept) -> Response {
    accept.reply(json!({"return": "Welcome", "clients": CLIENTS.map(|(name, ..)| name)})).await
}

describe!(Results, 200, "A result for each chunk, in its client's shape. A batch has one for each minion.", {
    "return": [{"web1": true}]});

/// Run a lowstate
///
/// Every chunk is checked before the first one runs. The body may also be YAML or a form.
#[utoipa::path(post, path = "/", tag = "salt-api", operation_id = "salt_api_lowstate",
    request_body(content = Lowstate, example = json!([{"client": "local", "tgt": "*", "fun": "test.ping"}])),
    responses(Results, (status = 504), (status = 507)))]
async fn run_with_token(
    State(api): State<Api>,
    caller: Principal,
    accept: Accept,
    body: CompatBody,
) -> Result<Response, Problem> {
    let results = api.run_lowstate(lowstate(body, caller, |_| ()).await?).await?;
    api.results(accept, results).await
}

/// Run a lowstate without a session
///
/// Each chunk has a `token`, or `username`, `password` and `eauth`.
#[utoipa::path(post, path = "/run", tag = "salt-api", operation_id = "salt_api_run", security(()),
    request_body(content = Lowstate, example = json!([{"client": "local", "tgt": "*", "fun": "test.ping",
        "username": "admin", "password": "correct horse", "eauth": "pam"}])),
    responses(Results, (status = 504), (status = 507)))]
async fn run_with_credentials(
    State(api): State<Api>,
    ClientAddress(from): ClientAddress,
    accept: Accept,
    CompatBody(body): CompatBody,
) -> Result<Response, Problem> {
    let mut callers = Vec::new();
    let mut by_password = HashMap::<_, Principal>::new();
    let mut chunks = Vec::new();
    // Authenticate first, so that no work is spent on the targets of someone who cannot log in.
    for mut fields in body.parse_with(body::chunks).await? {
        let credentials = Credentials::take(&mut fields, api.default_eauth())?;
        let login = match &credentials {
            Credentials::Password(user, password) => Some((user.clone(), password.expose().to_owned())),
            Credentials::Token(_) => None,
        };
        let caller = match login.as_ref().and_then(|login| by_password.get(login)) {
            Some(caller) => caller.clone(),
            None => api.admit(&credentials, from).await?,
        };
        by_password.extend(login.map(|login| (login, caller.clone())));
        callers.push(caller);
        chunks.push(Chunk::new(fields)?);
        tokio::task::consume_budget().await;
    }
    api.results(accept, api.run_lowstate(callers.into_iter().zip(chunks).collect()).await?).await
}

describe!(Grains, 200, "The grains, by minion.", {"return": [{"web1": {"id": "web1", "os": "Debian"}}]});

/// Ask every minion for its grains
#[utoipa::path(get, path = "/minions", tag = "salt-api", operation_id = "salt_api_list_minions",
    responses(Grains, (status = 504), (status = 507)))]
async fn list_minions(api: State<Api>, caller: Principal, accept: Accept) -> Result<Response, Problem> {
    get_minion(api, caller, accept, Path("*".into())).await
}

/// Ask a minion for its grains
#[utoipa::path(get, path = "/minions/{mid}", tag = "salt-api", operation_id = "salt_api_get_minion",
    params(("mid" = String, Path, description = "A minion's id, or a glob.", example = "web1")),
    responses(Grains, (status = 504), (status = 507)))]
async fn get_minion(
    State(api): State<Api>,
    caller: Principal,
    accept: Accept,
    Path(glob): Path<String>,
) -> Result<Response, Problem> {
    let chunk = Chunk::of([("client", "local"), ("tgt", &glob), ("fun", "grains.items")])?;
    Ok(accept.returning(vec![api.run_one(caller, chunk).await?]).await)
}

describe!(Started, 202, "The jobs have started, and are stored.", {
    "return": [{"jid": "20261225040856123456", "minions": ["web1"]}],
    "_links": {"jobs": [{"href": "/jobs/20261225040856123456"}]}});

/// Start a job on minions
#[utoipa::path(post, path = "/minions", tag = "salt-api", operation_id = "salt_api_start_on_minions",
    request_body(content = Lowstate, example = json!([{"tgt": "*", "fun": "test.ping"}])),
    responses(Started, (status = 504), (status = 507)))]
async fn start_on_minions(
    State(api): State<Api>,
    caller: Principal,
    accept: Accept,
    body: CompatBody,
) -> Result<Response, Problem> {
    let lowstate = lowstate(body, caller, |fields| drop(fields.insert("client".into(), "local_async".into()))).await?;
    let started: Vec<_> = api.run_lowstate(lowstate).await?.into_iter().map(Shape::into_value).collect();
    let links = started.iter().filter_map(|job| job["jid"].as_str()).map(|jid| json!({"href": format!("/jobs/{jid}")}));
    let reply = json!({"return": started, "_links": {"jobs": links.collect::<Vec<_>>()}});
    Ok((StatusCode::ACCEPTED, accept.reply(reply).await).into_response())
}
