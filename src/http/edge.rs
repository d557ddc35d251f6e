//! Middleware for every request: its id, its client's address, its log line and metrics, and the reply's safety headers.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use axum::{
    extract::{FromRequestParts, MatchedPath, Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, header, request::Parts},
    middleware::Next,
    response::Response,
};
use ipnet::IpNet;
use tower_http::cors::{AllowOrigin, CorsLayer};
use tracing::Instrument;

use super::{
    problem::Problem,
    state::{Api, Options},
    unread_body::UnreadBody,
};
use crate::{api::WORK_HELD, metrics::METRICS};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// The other end of the connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub is_tls: bool,
}

/// The address that the request came from, behind any trusted proxies.
#[derive(Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

impl FromRequestParts<Api> for ClientAddress {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let peer =
            parts.extensions.get::<Peer>().ok_or_else(|| Problem::malformed("the request came on no connection"))?;
        Ok(Self(client_address(peer.address.ip().to_canonical(), &parts.headers, &api.options.trusted_proxies)))
    }
}

/// Each proxy appends the address that called it to `X-Forwarded-For`. So the list is read from its end, and only as
/// far as trusted proxies wrote it.
fn client_address(peer: IpAddr, headers: &HeaderMap, proxies: &[IpNet]) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").iter().rev();
    let mut hops = lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(',')).map(str::trim);
    let mut client = peer;
    while proxies.iter().any(|proxy| proxy.contains(&client))
        && let Some(hop) = hops.next()
        && let Ok(address) = hop.parse::<IpAddr>().or_else(|_| hop.parse::<SocketAddr>().map(|socket| socket.ip()))
    {
        client = address.to_canonical();
    }
    client
}

pub async fn edge(State(api): State<Api>, mut request: Request, next: Next) -> Response {
    let began = Instant::now();
    let id = request_id(request.headers());
    // The route's pattern, and never its path or query: those can hold a token.
    let route = request.extensions().get::<MatchedPath>().map_or("none", MatchedPath::as_str).to_owned();
    let method = match *request.method() {
        ref known @ (Method::GET | Method::HEAD | Method::POST | Method::PUT | Method::DELETE | Method::OPTIONS) => {
            known.to_string()
        }
        _ => "other".to_owned(),
    };
    // With the target of audit records, so that they have the id whatever the log level.
    let span = tracing::info_span!(target: "audit", "request", request_id = id.to_str().unwrap_or_default());
    let unread_body = UnreadBody::of(&mut request);
    let mut response = next.run(request).instrument(span.clone()).await;

    let status = response.status().as_u16();
    let seconds = began.elapsed().as_secs_f64();
    span.in_scope(|| match response.extensions().get::<Problem>() {
        Some(Problem { code, detail, .. }) if status >= 500 && route != "/readyz" => {
            tracing::warn!(method, route, status, seconds, code, detail, "request failed");
        }
        _ => tracing::debug!(method, route, status, seconds, "request"),
    });
    METRICS.request_seconds.get_or_create(&[("route", route.clone())]).observe(seconds);
    METRICS.requests.get_or_create(&[("method", method), ("route", route), ("status", status.to_string())]).inc();

    let headers = response.headers_mut();
    headers.insert(REQUEST_ID, id);
    if api.restores.is_work_held() {
        headers.insert(WORK_HELD, HeaderValue::from_static("true"));
    }
    // Jenkins's plugin cannot log in without one.
    headers.insert(header::SERVER, HeaderValue::from_static("saltgate"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    let is_reusable = match unread_body {
        Some(unread_body) => unread_body.skip().await,
        None => true,
    };
    if !is_reusable || (api.shutdown.draining.is_cancelled() && status != 101) {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A proxy's id is kept, if it is harmless in a log.
fn request_id(headers: &HeaderMap) -> HeaderValue {
    let is_plain = |id: &&HeaderValue| {
        (1..=64).contains(&id.len())
            && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
    };
    let fresh = || HeaderValue::try_from(format!("{:016x}", fastrand::u64(..))).unwrap_or_else(|_| 0.into());
    headers.get(REQUEST_ID).filter(is_plain).cloned().unwrap_or_else(fresh)
}

/// It never allows credentials, so a page from another origin must send a token.
pub fn cors(options: &Options) -> Option<CorsLayer> {
    let origins = options.cors_origins.iter().filter_map(|origin| origin.parse().ok());
    let own_headers =
        ["x-auth-token", "idempotency-key", "last-event-id", "x-requested-with"].map(HeaderName::from_static);
    (!options.cors_origins.is_empty()).then(|| {
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(origins))
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers(
                [header::AUTHORIZATION, header::CONTENT_TYPE, header::IF_MATCH, REQUEST_ID]
                    .into_iter()
                    .chain(own_headers)
                    .collect::<Vec<_>>(),
            )
            .expose_headers([header::ETAG, header::LOCATION, header::RETRY_AFTER, REQUEST_ID])
            .max_age(Duration::from_secs(600))
    })
}
