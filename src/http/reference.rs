//! The viewer of the OpenAPI document.

use std::sync::Arc;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};
use utoipa_swagger_ui::Config;

use super::{extract::Path, problem::Problem, state::Api};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(viewer)).routes(routes!(viewer_file))
}

/// This document, to browse
#[utoipa::path(get, path = "/docs", tag = "operations",
    responses((status = 200, description = "A page that loads nothing from elsewhere.", body = String, content_type = "text/html", example = "<!doctype html>")))]
async fn viewer() -> Response {
    const POLICY: &str =
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'";
    let headers = [(header::CONTENT_TYPE, "text/html; charset=utf-8"), (header::CONTENT_SECURITY_POLICY, POLICY)];
    (headers, include_str!("reference.html")).into_response()
}

/// A file of the viewer
#[utoipa::path(get, path = "/docs/{file}", tag = "operations", params(("file" = String, Path, example = "swagger-ui.css")),
    responses((status = 200, description = "The file.", body = String, content_type = "*/*", example = ".swagger-ui{}")))]
async fn viewer_file(Path(name): Path<String>) -> Result<Response, Problem> {
    // Swagger UI's validator would load a badge from another host.
    let config = Config::from("openapi.yaml").validator_url("none").use_base_layout();
    match utoipa_swagger_ui::serve(&name, Arc::new(config)) {
        Ok(Some(file)) if !name.ends_with(".html") => {
            let headers = [(header::CONTENT_TYPE, file.content_type), (header::CACHE_CONTROL, "max-age=3600".into())];
            Ok((headers, file.bytes).into_response())
        }
        _ => Err(Problem::not_found("the viewer has no such file")),
    }
}
