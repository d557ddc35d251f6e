//! Rewrites a request's path to that of its route, since settings such as `root_prefix` move salt-api's routes.

use axum::{
    extract::Request,
    http::{Method, Uri, header},
};

use super::settings::SaltApi;

/// The routes that only `root_prefix` moves.
const FIXED: &[&str] = &["", "login", "logout", "token", "run", "minions", "jobs", "keys", "events", "ws", "stats"];
/// The routes that `enable_sessions: false` removes.
const WITH_SESSIONS: &[&str] = &["login", "logout", "minions", "jobs"];
/// A path that no route has.
const NOWHERE: &str = "/-";

pub fn relocate(settings: &SaltApi, mut request: Request) -> Request {
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let wants_page = request.method() == Method::GET && accepted.is_some_and(|types| types.contains("text/html"));
    let path = route(settings, request.uri().path(), wants_page).unwrap_or_else(|| NOWHERE.into());
    if path != request.uri().path() {
        let target = request.uri().query().map_or_else(|| path.clone(), |query| format!("{path}?{query}"));
        *request.uri_mut() = target.parse().unwrap_or_else(|_| Uri::from_static(NOWHERE));
    }
    request
}

/// Like CherryPy, it ignores extra slashes.
fn route(settings: &SaltApi, path: &str, wants_page: bool) -> Option<String> {
    let path = path.split('/').filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join("/");
    let path = below(&path, &settings.root_prefix)?;
    let moved = |from: &str, to: &str| Some(format!("{to}/{}", below(path, from)?).trim_end_matches('/').to_owned());
    let first = path.split('/').next().unwrap_or_default();
    let file = settings.static_dir.as_ref().and_then(|_| moved(&settings.static_path, "/static"));
    // A `static_path` of `/` leaves the routes where they are.
    let file = file.filter(|_| !(settings.static_path.is_empty() && FIXED.contains(&first)));
    let hook = moved(&settings.webhook_url, "/hook").filter(|_| !settings.webhook_url.is_empty());
    if settings.app.is_some() && wants_page && file.is_none() {
        Some("/app".into())
    } else if FIXED.contains(&first) && hook.is_none() {
        (!(settings.without_sessions && WITH_SESSIONS.contains(&first))).then(|| format!("/{path}"))
    } else {
        hook.or(file).or_else(|| below(path, &settings.app_path).map(|_| "/app".into()))
    }
}

/// The rest of a path that begins with the whole segments of `start`.
fn below<'a>(path: &'a str, start: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(start)?;
    if start.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}
