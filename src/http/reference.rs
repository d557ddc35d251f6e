//! The OpenAPI document, made from the routes, and its viewer.

use std::sync::{Arc, LazyLock};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};
use utoipa_swagger_ui::Config;

use super::{
    Api,
    body::Path,
    gate::PUBLIC,
    problem::{self, Problem},
};

#[derive(OpenApi)]
#[openapi(
    info(description = "Run Salt's `local`, `runner` and `wheel` calls, follow their events, and look up every job."),
    components(schemas(Problem)),
    tags(
        (name = "session", description = "Log in and out."),
        (name = "calls", description = "Start a job, and wait for it or not."),
        (name = "jobs", description = "Look up, follow and cancel jobs."),
        (name = "minions", description = "The fleet."),
        (name = "events", description = "Follow and fire events."),
        (name = "stacks", description = "Create, update and delete sets of dependent resources."),
        (name = "rollouts", description = "Calls that go out in waves, or wait for an approval."),
        (name = "rules", description = "Limits that hold for every call."),
        (name = "actions", description = "Saved calls with parameters, and their schedules."),
        (name = "webhooks", description = "Tell other systems of events. Each route takes the right `admin`."),
        (name = "administration", description = "Users, API keys, sessions and the audit trail."),
        (name = "salt-api", description = "The routes of salt-api's `rest_cherrypy`."),
        (name = "operations", description = "Health, metrics, this reference and the console."),
    )
)]
struct Outline;

/// What each error status means, with a sample of its code and detail.
const ERRORS: &[(u16, &str, &str, &str)] = &[
    (
        400,
        "The request cannot be read.",
        "malformed_request",
        "the body is not valid JSON: EOF while parsing a value at line 1 column 7",
    ),
    (401, "The credentials are missing, wrong, expired or revoked.", "token_expired", "the token has expired"),
    (403, "The caller may not do this.", "forbidden", "file:webops may not run cmd.run on web1"),
    (404, "There is no such thing, or it is someone else's.", "not_found", "there is no job 20261225040856123456"),
    (408, "The body took too long to arrive.", "request_timeout", "the body did not arrive within 60 seconds"),
    (409, "The request is at odds with what is stored.", "conflict", "job 20261225040856123456 has its return already"),
    (412, "It has changed since you read it.", "changed_since", "If-Match: the rules have changed since you read them"),
    (413, "The body is over the limit.", "body_too_large", "the body is over the limit of 16777216 bytes"),
    (
        415,
        "The body is not JSON, YAML or a form.",
        "unsupported_media_type",
        "Content-Type: \"text/xml\" is not JSON, YAML or a form",
    ),
    (
        422,
        "A field or parameter is wrong, or no minion matches.",
        "invalid_request",
        "tgt: a string or a list of strings",
    ),
    (
        429,
        "A limit is reached. See `Retry-After`.",
        "too_many_calls",
        "you have 2000 calls running, which is the most for one user",
    ),
    (
        503,
        "A part is down or overloaded, and nothing was done. See `Retry-After`.",
        "master_unavailable",
        "the master is unavailable: connection refused",
    ),
    (
        504,
        "The master did not answer: the call may have run.",
        "outcome_unknown",
        "job 20261225040856123456 may or may not have started",
    ),
    (
        507,
        "The job has started, and neither the store nor the spool took it.",
        "not_stored",
        "job 20261225040856123456 has started, and is not stored yet",
    ),
];

/// A route declares only the error statuses that are its own. This adds the common ones, and the body of each.
fn add_errors(path: &str, operation: &mut Value) {
    let mut statuses = vec![503];
    if PUBLIC.contains(&path) {
        operation["security"] = json!([]);
    } else {
        statuses.extend([401, 403, 429]);
    }
    if operation.get("requestBody").is_some() {
        statuses.extend([400, 408, 413, 415, 422]);
    }
    for parameter in operation["parameters"].as_array().into_iter().flatten() {
        statuses.push(if parameter["in"] == "path" { 404 } else { 422 });
    }
    for (status, ..) in ERRORS {
        let stated = operation["responses"].get(status.to_string());
        if stated.map_or(statuses.contains(status), |response| response.get("content").is_none()) {
            operation["responses"][status.to_string()] =
                json!({"$ref": format!("#/components/responses/Error{status}")});
        }
    }
    if let Some(responses) = operation["responses"].as_object_mut() {
        responses.sort_keys();
    }
}

fn document() -> Value {
    let mut document = json!(Outline::openapi().merge_from(super::routes().into_openapi()));
    let paths = document["paths"].as_object_mut().map(std::mem::take).unwrap_or_default();
    for (path, mut item) in paths {
        item.as_object_mut().into_iter().flatten().for_each(|(_, operation)| add_errors(&path, operation));
        // OpenAPI has no parameter that takes the rest of a path.
        document["paths"][path.replace("{*", "{")] = item;
    }
    for (status, description, code, detail) in ERRORS {
        let example = Problem::new(StatusCode::from_u16(*status).unwrap_or_default(), code, detail);
        let content = json!({"schema": {"$ref": "#/components/schemas/Problem"}, "example": example});
        document["components"]["responses"][format!("Error{status}")] =
            json!({"description": description, "content": {problem::MEDIA_TYPE: content}});
    }
    document["components"]["securitySchemes"] = json!({
        "bearer": {"type": "http", "scheme": "bearer", "description": "A token from /v1/login, an API key or an OIDC token."},
        "x-auth-token": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"},
    });
    document["security"] = json!([{"bearer": []}, {"x-auth-token": []}]);
    document
}

pub fn openapi_yaml() -> &'static str {
    static YAML: LazyLock<String> = LazyLock::new(|| serde_saphyr::to_string(&document()).unwrap_or_default());
    &YAML
}

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(specification)).routes(routes!(viewer)).routes(routes!(viewer_file))
}

/// This document
#[utoipa::path(get, path = "/openapi.yaml", tag = "operations",
    responses((status = 200, description = "OpenAPI 3.1.", body = Object, content_type = "application/yaml", example = json!({"openapi": "3.1.0"}))))]
async fn specification() -> Response {
    ([(header::CONTENT_TYPE, "application/yaml")], openapi_yaml()).into_response()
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The test of the gate walks the document, so a route that is not in it would escape that test.
    #[test]
    fn the_document_has_every_route_of_the_router() {
        // axum lists its routes only in its debug output.
        let router = format!("{:?}", axum::Router::from(crate::http::routes()));
        let routed =
            router.split('"').skip(1).step_by(2).filter(|text| text.starts_with('/') && !text.contains("__private__"));
        let routed: BTreeSet<_> = routed.map(|path| path.replace("{*", "{")).collect();
        assert_eq!(routed, document()["paths"].as_object().unwrap().keys().cloned().collect());
    }

    #[test]
    fn every_operation_has_an_example_and_its_errors() {
        let document = document();
        let has_example = |media: &Value| {
            let schema = media["schema"]["$ref"].as_str().and_then(|name| document.pointer(&name[1..]));
            [Some(media), schema].into_iter().flatten().any(|at| at.get("example").or(at.get("examples")).is_some())
        };
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                let responses = operation["responses"].as_object().unwrap();
                let successes =
                    responses.iter().filter(|(status, _)| status.starts_with('2')).map(|(_, response)| response);
                for contents in
                    successes.chain(operation.get("requestBody")).filter_map(|part| part["content"].as_object())
                {
                    assert!(contents.values().any(has_example), "{method} {path} has a body with no example");
                }
                assert!(operation["summary"].is_string() && responses.contains_key("503"), "{method} {path}");
            }
        }
    }
}
