//! Authenticates each request, and admits it to the [shedder](super::shedder). A route needs a token unless it is
//! listed here as public.

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use axum::{
    body::HttpBody,
    extract::{FromRequestParts, MatchedPath, Request, State},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::Response,
};

use super::{
    compat::settings::ApiAcl,
    edge::ClientAddress,
    problem::{ADDRESS_REFUSED, Problem},
    shedder::{Client, MAX_ANONYMOUS_BODY},
    state::Api,
};
use crate::{
    audit,
    identity::{IdentityError, Principal, Session, is_own_eauth},
    model::{MasterName, Secret, User},
};

/// The routes that take no token: logging in, health, and files that are the same for everyone.
pub const PUBLIC: &[&str] = &[
    "/v1/login",
    "/v1/sso",
    "/v1/sso/begin",
    "/v1/sso/finish",
    "/healthz",
    "/readyz",
    "/openapi.yaml",
    "/docs",
    "/docs/{file}",
    "/ui",
    "/ui/",
    "/ui/{*path}",
];

/// The public routes of salt-api. Each `POST` here has its credentials in its body.
const PUBLIC_IN_SALT_API: &[(Method, &str)] = &[
    (Method::GET, "/"),
    (Method::GET, "/login"),
    (Method::GET, "/app"),
    (Method::GET, "/static/{*path}"),
    (Method::POST, "/login"),
    (Method::POST, "/token"),
    (Method::POST, "/run"),
    (Method::POST, "/keys"),
];

pub const SESSION_COOKIE: &str = "session_id";

/// The two sets of routes. Only salt-api's take a raw Salt token, or a token from elsewhere than a header.
#[derive(Clone, Copy)]
pub enum Side {
    Native,
    SaltApi,
}

pub async fn gate(
    State((api, side)): State<(Api, Side)>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let route = route.as_str();
    let (mut head, body) = request.into_parts();
    let ClientAddress(from) = ClientAddress::from_request_parts(&mut head, &api).await?;
    if !api.options.salt_api.admits_address(from) && !["/healthz", "/readyz"].contains(&route) {
        let why = format!("{from} is not in the master's authorized_ips");
        audit::refusal(None, Some(from), route, &why);
        return Err(Problem::new(StatusCode::FORBIDDEN, ADDRESS_REFUSED, why));
    }
    let client = if !api.is_public(side, &head.method, route) {
        let token = match side {
            Side::Native => header_token(&head.headers).map(Cow::from).ok_or_else(token_missing),
            Side::SaltApi => api.salt_api_token(route, &head),
        };
        let token = token.inspect_err(|problem| audit::refusal(None, Some(from), route, problem.code))?;
        let principal = api.admit_token(side, &token, from).await?;
        let user = principal.user().clone();
        head.extensions.insert(principal);
        Client::User(user)
    } else if head.method.is_safe() {
        // Health and files read no body, and must answer under any load.
        return Ok(next.run(Request::from_parts(head, body)).await);
    } else if let Some(token) = header_token(&head.headers)
        && body.size_hint().upper().is_none_or(|size| size > MAX_ANONYMOUS_BODY as u64)
        && let Ok(principal) = api.admit_token(side, token, from).await
    {
        // On a public route a token raises the limit on the body, and grants nothing.
        Client::User(principal.user().clone())
    } else {
        Client::at(from)
    };
    let permit = Arc::new(api.limits.shedder.admit(client)?);
    head.extensions.insert(permit.clone());
    Ok(next.run(Request::from_parts(head, body)).await)
}

/// The ways to turn credentials into a principal. Each also checks the master's `api_acl`.
impl Api {
    pub async fn admit_token(&self, side: Side, token: &str, from: IpAddr) -> Result<Principal, IdentityError> {
        let principal = match side {
            Side::Native => self.identity.tokens.authenticate(token, from).await,
            Side::SaltApi => self.identity.tokens.authenticate_salt_token(token, from).await,
        }?;
        if matches!(side, Side::SaltApi) && principal.master() != self.jobs.masters().own() {
            let why = format!(
                "salt-api's routes here are the master {}'s, and you are a user of {}",
                self.jobs.masters().own(),
                principal.master()
            );
            audit::denial(&principal, "salt-api", &why);
            return Err(IdentityError::Forbidden(why));
        }
        self.check_api_acl(principal.user(), Some(principal.master()), from).map_err(IdentityError::Forbidden)?;
        Ok(principal)
    }

    /// Checks a password for one request, and opens no session.
    pub async fn admit_password(
        &self,
        user: &User,
        password: &Secret,
        from: IpAddr,
    ) -> Result<Principal, IdentityError> {
        self.check_api_acl(user, None, from).map_err(|_| IdentityError::InvalidCredentials)?;
        let principal = self.identity.sessions.check_password(&user.name, password, Some(&user.eauth), from).await?;
        self.check_api_acl(principal.user(), None, from).map_err(|_| IdentityError::InvalidCredentials)?;
        Ok(principal)
    }

    /// A refused address is not told whether the password was right.
    pub async fn log_in(
        &self,
        name: &str,
        password: &Secret,
        eauth: Option<&str>,
        master: Option<&MasterName>,
        from: IpAddr,
    ) -> Result<Session, IdentityError> {
        // A stranger is not told which masters there are.
        if master.is_some_and(|master| self.jobs.masters().profile(master).is_none()) {
            return Err(IdentityError::InvalidCredentials);
        }
        if let Some(eauth) = eauth.filter(|eauth| !eauth.is_empty()) {
            self.check_api_acl(&User::new(eauth, name), master, from).map_err(|_| IdentityError::InvalidCredentials)?;
        }
        let session = self.identity.sessions.login(name, password, eauth, master, from).await?;
        if self.check_api_acl(session.principal.user(), master, from).is_err() {
            let _ = self.identity.sessions.logout(&session.principal).await;
            return Err(IdentityError::InvalidCredentials);
        }
        Ok(session)
    }

    /// Checks the `api_acl` of the user's master, which is this replica's unless `master` names another.
    fn check_api_acl(&self, user: &User, master: Option<&MasterName>, from: IpAddr) -> Result<(), String> {
        let masters = self.jobs.masters();
        let is_admitted = is_own_eauth(&user.eauth)
            || match master.filter(|master| *master != masters.own()) {
                None => self.options.salt_api.api_acl.admits(&user.name, from),
                Some(other) => masters.profile(other).is_some_and(|profile| {
                    let written = profile.settings.as_ref().and_then(|settings| settings.get("api_acl"));
                    ApiAcl::read(written).is_some_and(|acl| acl.admits(&user.name, from))
                }),
            };
        if is_admitted {
            return Ok(());
        }
        let why = format!("the master's api_acl does not let {} in from {from}", user.name);
        audit::refusal(Some(user), Some(from), "login", &why);
        Err(why)
    }

    fn is_public(&self, side: Side, method: &Method, route: &str) -> bool {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        match (side, route) {
            (Side::Native, "/metrics") => self.options.public_metrics,
            (Side::Native, _) => PUBLIC.contains(&route),
            (Side::SaltApi, "/hook" | "/hook/{*path}") => self.options.salt_api.public_webhook,
            (Side::SaltApi, "/stats") => self.options.salt_api.public_stats,
            (Side::SaltApi, _) => PUBLIC_IN_SALT_API.iter().any(|public| public.0 == method && public.1 == route),
        }
    }

    /// A URL holds a token only for the streams, which a browser cannot open with a header.
    fn salt_api_token<'a>(&self, route: &str, head: &'a Parts) -> Result<Cow<'a, str>, Problem> {
        let in_url = match route {
            "/ws/{token}" => head.uri.path().rsplit('/').next().map(Cow::from),
            "/events" | "/ws" => form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .find_map(|(name, value)| (name == "token" || name == "salt_token").then_some(value)),
            _ => None,
        };
        if let Some(token) = in_url.or_else(|| header_token(&head.headers).map(Cow::from)) {
            return Ok(token);
        }
        match cookie_token(&head.headers).filter(|_| !self.options.salt_api.without_sessions) {
            Some(_) if is_from_another_site(&head.headers) => Err(Problem::unauthorized(
                "cross_site_cookie",
                "a cookie does not count for a page from another site: send the token as `X-Auth-Token`",
            )),
            Some(token) => Ok(token.into()),
            None => Err(Problem::unauthorized("token_missing", "log in, and send the token as `X-Auth-Token`")),
        }
    }
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

fn header_token(headers: &HeaderMap) -> Option<&str> {
    let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    bearer.or_else(|| text(headers, "x-auth-token")).map(str::trim).filter(|token| !token.is_empty())
}

fn cookie_token(headers: &HeaderMap) -> Option<&str> {
    // As bytes: another program's cookie for this host may hold anything.
    let mut cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    cookies.find_map(|cookie| {
        let (name, value) = str::from_utf8(cookie).ok()?.trim().split_once('=')?;
        (name == SESSION_COOKIE).then(|| value.trim_matches('"'))
    })
}

/// Judged by headers that the browser sets and no page can change. `SameSite` alone would trust other ports and sibling hosts.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = text(headers, "sec-fetch-site") {
        return !["same-origin", "none"].contains(&site);
    }
    text(headers, header::ORIGIN).or_else(|| text(headers, header::REFERER)).is_some_and(|page| {
        let host = page.split('/').nth(2).zip(text(headers, header::HOST));
        !host.is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
    })
}

fn token_missing() -> Problem {
    Problem::unauthorized("token_missing", "log in at /v1/login, and send the token as `Authorization: Bearer TOKEN`")
}

/// Only the gate adds a principal to a request.
impl<S: Sync> FromRequestParts<S> for Principal {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(token_missing)
    }
}
