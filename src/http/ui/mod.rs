//! The console: one page, and the files that it loads. It is a client of `/v1` like any other.

use axum::{
    http::{Uri, header},
    response::{IntoResponse, Response},
};
use include_dir::{Dir, include_dir};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::http::{extract::Path, problem::Problem, state::Api};

/// With Trusted Types required and no policy allowed, the browser refuses to make markup of any string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/http/ui/assets");

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(console)).routes(routes!(console_with_slash)).routes(routes!(console_path))
}

/// The console
#[utoipa::path(get, path = "/ui", tag = "operations",
    responses((status = 200, description = "A page that loads nothing from elsewhere.", body = String, content_type = "text/html", example = "<!doctype html>")))]
async fn console(uri: Uri) -> Response {
    // Relative to the page, since a proxy may serve it under a prefix that saltgate does not know.
    let root = "../".repeat(uri.path().matches('/').count().saturating_sub(1));
    file("text/html; charset=utf-8", include_str!("index.html").replace("\"/ui/", &format!("\"{root}ui/")))
}

/// The console, with a final slash
#[utoipa::path(get, path = "/ui/", tag = "operations",
    responses((status = 200, description = "The same page as `/ui`.", body = String, content_type = "text/html", example = "<!doctype html>")))]
async fn console_with_slash(uri: Uri) -> Response {
    console(uri).await
}

/// A view or a file of the console
#[utoipa::path(get, path = "/ui/{*path}", tag = "operations", params(("path" = String, Path, example = "jobs")),
    responses((status = 200, description = "Below `assets/` a file, and otherwise the page.", body = String, content_type = "*/*", example = "<!doctype html>")))]
async fn console_path(uri: Uri, Path(path): Path<String>) -> Result<Response, Problem> {
    let Some(wanted) = path.strip_prefix("assets/") else { return Ok(console(uri).await) };
    let asset = ASSETS.get_file(wanted).ok_or_else(|| Problem::not_found("the console has no such file"))?;
    let media_type = match wanted.rsplit('.').next() {
        Some("svg") => "image/svg+xml",
        Some("css") => "text/css; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(file(media_type, asset.contents()))
}

fn file(media_type: &'static str, content: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, no browser may mix old modules with new ones.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, content).into_response()
}
