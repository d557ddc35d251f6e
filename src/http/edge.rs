//! What every request gets on its way in and out: an id, its client's address, a place, a count and safe headers.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::{FromRequestParts, MatchedPath, Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use ipnet::IpNet;
use tokio::sync::Semaphore;
use tower_http::cors::{AllowOrigin, CorsLayer};
use tracing::Instrument;

use super::{Api, Options, leftover::Leftover, problem::Problem};
use crate::metrics::METRICS;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Requests that have no reply yet. An open stream is not one.
const MAX_REQUESTS: usize = 8192;
/// How much all request bodies may take together while they are read, unless one alone may be more.
const BODY_BUDGET: usize = 256 << 20;

/// What is shed beyond, so that memory stays flat under overload.
pub struct Load {
    requests: Semaphore,
    pub body_bytes: Arc<Semaphore>,
}

impl Load {
    pub fn new(options: &Options) -> Self {
        let budget = BODY_BUDGET.max(options.max_body_size).min(Semaphore::MAX_PERMITS);
        Self { requests: Semaphore::new(MAX_REQUESTS), body_bytes: Arc::new(Semaphore::new(budget)) }
    }
}

/// The other end of the connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub is_tls: bool,
}

/// Where the request is from, behind any trusted proxies.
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

/// Each proxy adds the address that it was called from, so the list is believed from its end, and only as far as it
/// was written by trusted proxies.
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
        ref known @ (Method::GET | Method::HEAD | Method::POST | Method::DELETE | Method::OPTIONS) => known.to_string(),
        _ => "other".to_owned(),
    };
    let span = tracing::info_span!("request", request_id = id.to_str().unwrap_or_default());
    let leftover = Leftover::of(&mut request);
    let mut response = match api.0.load.requests.try_acquire() {
        Err(_) if route != "/healthz" => {
            Problem::unavailable("overloaded", "too many requests are under way").into_response()
        }
        _place => next.run(request).instrument(span.clone()).await,
    };

    let (status, seconds) = (response.status().as_u16(), began.elapsed().as_secs_f64());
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
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    let is_reusable = match leftover {
        Some(leftover) => leftover.skip().await,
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

/// Never with credentials: a page from elsewhere has to bring a token.
pub fn cors(options: &Options) -> Option<CorsLayer> {
    let origins = options.cors_origins.iter().filter_map(|origin| origin.parse().ok());
    let own_headers =
        ["x-auth-token", "idempotency-key", "last-event-id", "x-requested-with"].map(HeaderName::from_static);
    (!options.cors_origins.is_empty()).then(|| {
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(origins))
            .allow_methods([Method::GET, Method::POST, Method::DELETE])
            .allow_headers(
                [header::AUTHORIZATION, header::CONTENT_TYPE, REQUEST_ID]
                    .into_iter()
                    .chain(own_headers)
                    .collect::<Vec<_>>(),
            )
            .expose_headers([header::LOCATION, header::RETRY_AFTER, REQUEST_ID])
            .max_age(Duration::from_secs(600))
    })
}
