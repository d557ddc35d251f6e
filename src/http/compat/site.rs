//! A front end's page and files, and `/stats`.

use std::sync::LazyLock;

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use serde_json::json;
use tower::ServiceExt;
use tower_http::services::{ServeDir, ServeFile};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    errors::Errors,
    reply::{Accept, describe, epoch_seconds},
};
use crate::{
    http::{problem::Problem, state::Api},
    model::Timestamp,
};

static STARTED: LazyLock<Timestamp> = LazyLock::new(Timestamp::now);

pub fn routes() -> OpenApiRouter<Api> {
    LazyLock::force(&STARTED);
    OpenApiRouter::new().routes(routes!(page)).routes(routes!(file)).routes(routes!(stats))
}

fn served(mut response: Response, missing: &str) -> Result<Response, Problem> {
    if matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::INTERNAL_SERVER_ERROR) {
        return Err(Problem::not_found(missing));
    }
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Ok(response)
}

/// The page of a front end
///
/// It is the file of the master's `app` setting. A browser gets it at any of salt-api's paths.
#[utoipa::path(get, path = "/app", tag = "salt-api", operation_id = "salt_api_app", security(()), responses(
    (status = 200, description = "The page.", body = String, content_type = "*/*", example = "<!doctype html>"), Errors))]
async fn page(State(api): State<Api>, request: Request) -> Result<Response, Problem> {
    let page = api.options.salt_api.app.as_ref().ok_or_else(|| Problem::not_found("the master sets no `app`"))?;
    let Ok(response) = ServeFile::new(page).oneshot(request).await;
    served(response.map(Body::new), "the file of the master's `app` cannot be read")
}

/// A file of a front end
///
/// It is in the folder of the master's `static` setting.
#[utoipa::path(get, path = "/static/{*path}", tag = "salt-api", operation_id = "salt_api_static", security(()),
    params(("path" = String, Path, example = "main.css")), responses(
    (status = 200, description = "The file.", body = String, content_type = "*/*", example = "body {}"), Errors))]
async fn file(State(api): State<Api>, mut request: Request) -> Result<Response, Problem> {
    const MISSING: &str = "there is no such file";
    let path = request.uri().path().strip_prefix("/static").and_then(|path| path.parse().ok());
    let (folder, path) =
        api.options.salt_api.static_dir.as_ref().zip(path).ok_or_else(|| Problem::not_found(MISSING))?;
    *request.uri_mut() = path;
    let Ok(response) = ServeDir::new(folder).append_index_html_on_directories(false).oneshot(request).await;
    served(response.map(Body::new), MISSING)
}

describe!(Stats, 200, "Under the name that clients know from CherryPy. `/metrics` has all other figures.", {
    "CherryPy Applications": {"Enabled": true, "Server Version": "saltgate/1.0.0", "Start Time": 1798171736.1,
        "Current Time": 1798171796.1, "Uptime": 60.0}});

/// Show how long the server has run
///
/// Front ends ask it to learn whether their session lasts. With the master's `stats_disable_auth` it takes no token.
#[utoipa::path(get, path = "/stats", tag = "salt-api", operation_id = "salt_api_stats", responses(Stats))]
async fn stats(accept: Accept) -> Response {
    let now = Timestamp::now();
    let figures = json!({
        "Enabled": true,
        "Server Version": concat!("saltgate/", env!("CARGO_PKG_VERSION")),
        "Start Time": epoch_seconds(*STARTED),
        "Current Time": epoch_seconds(now),
        "Uptime": now.since(*STARTED).as_secs_f64(),
    });
    accept.reply(json!({"CherryPy Applications": figures})).await
}
