//! Completes the OpenAPI document that the routes describe.

use axum::http::StatusCode;
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::{
    gate::PUBLIC,
    problem::{self, Problem},
};
use crate::{api::problem::ProblemDocument, fleet::ChangeKind};

#[derive(OpenApi)]
#[openapi(
    info(description = "Run Salt's `local`, `runner` and `wheel` calls, follow their events, and look up every job."),
    components(schemas(ProblemDocument, ChangeKind)),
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

/// utoipa copies the schema of `T` into that of `Page<T>`. A reference lets a generated client use one type for both.
fn refer_to_items(schemas: &mut Value) {
    let names = Vec::from_iter(schemas.as_object().into_iter().flat_map(|schemas| schemas.keys().cloned()));
    for list in names {
        let Some(item) = list.strip_prefix("Page_").or(list.strip_prefix("List_")) else { continue };
        let reference = json!({"$ref": format!("#/components/schemas/{item}")});
        schemas[item] = std::mem::replace(&mut schemas[&list]["properties"]["items"]["items"], reference);
    }
    schemas.as_object_mut().into_iter().for_each(|schemas| schemas.sort_keys());
}

pub fn document(routes: utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(Outline::openapi().merge_from(routes));
    refer_to_items(&mut document["components"]["schemas"]);
    let paths = document["paths"].as_object_mut().map(std::mem::take).unwrap_or_default();
    for (path, mut item) in paths {
        item.as_object_mut().into_iter().flatten().for_each(|(_, operation)| add_errors(&path, operation));
        // OpenAPI has no parameter that takes the rest of a path.
        document["paths"][path.replace("{*", "{")] = item;
    }
    for (status, description, code, detail) in ERRORS {
        let example = Problem::new(StatusCode::from_u16(*status).unwrap_or_default(), code, detail).document();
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
