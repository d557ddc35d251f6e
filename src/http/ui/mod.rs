//! The console: one page, and the files that it loads. It is a client of `/v1` like any other.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::http::{Api, body::Path, problem::Problem};

/// With Trusted Types required and no policy allowed, the browser refuses to make markup of any string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($media_type:literal: [$($name:literal),+ $(,)?]),+ $(,)?) => {
        &[$($(($name, $media_type, include_str!(concat!("assets/", $name)))),+),+]
    };
}

/// Each file's name, media type and text.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": ["icon.svg"],
    "text/css; charset=utf-8": ["styles/base.css", "styles/parts.css", "styles/views.css"],
    "text/javascript; charset=utf-8": [
        "main.js",
        "lib/api.js",
        "lib/arguments.js",
        "lib/dom.js",
        "lib/format.js",
        "lib/graph.js",
        "lib/icons.js",
        "lib/output.js",
        "lib/paged.js",
        "lib/parts.js",
        "lib/results.js",
        "lib/router.js",
        "lib/states.js",
        "lib/stream.js",
        "lib/suggestions.js",
        "views/events.js",
        "views/job.js",
        "views/jobs.js",
        "views/keys.js",
        "views/login.js",
        "views/minion.js",
        "views/minions.js",
        "views/new-stack.js",
        "views/run.js",
        "views/stack.js",
        "views/stacks.js",
    ],
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(console)).routes(routes!(console_with_slash)).routes(routes!(console_path))
}

/// The console
#[utoipa::path(get, path = "/ui", tag = "operations",
    responses((status = 200, description = "A page that loads nothing from elsewhere.", body = String, content_type = "text/html", example = "<!doctype html>")))]
async fn console() -> Response {
    file("text/html; charset=utf-8", include_str!("index.html"))
}

/// The console, with a final slash
#[utoipa::path(get, path = "/ui/", tag = "operations",
    responses((status = 200, description = "The same page as `/ui`.", body = String, content_type = "text/html", example = "<!doctype html>")))]
async fn console_with_slash() -> Response {
    console().await
}

/// A view or a file of the console
#[utoipa::path(get, path = "/ui/{*path}", tag = "operations", params(("path" = String, Path, example = "jobs")),
    responses((status = 200, description = "Below `assets/` a file, and otherwise the page.", body = String, content_type = "*/*", example = "<!doctype html>")))]
async fn console_path(Path(path): Path<String>) -> Result<Response, Problem> {
    let Some(wanted) = path.strip_prefix("assets/") else { return Ok(console().await) };
    let asset = ASSETS.iter().find(|(name, ..)| *name == wanted);
    asset
        .map(|(_, media_type, text)| file(media_type, text))
        .ok_or_else(|| Problem::not_found("the console has no such file"))
}

fn file(media_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, no browser may mix old modules with new ones.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
