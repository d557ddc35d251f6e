//! The rules that bind every call.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::Value;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::rules::{FreePlaces, FreedPlaces, RulesDocument, example},
    http::{body::Text, extract::accepts, problem::Problem, state::Api},
    identity::{Principal, acl::Right},
    model::document::{self, Faults},
    policy::{Rules, check_right},
    rollouts::PlacesReport,
};

const YAML: &str = "application/yaml";

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(get_rules, replace_rules))
        .routes(routes!(get_places))
        .routes(routes!(free_places))
}

fn etag(revision: i64) -> [(HeaderName, String); 1] {
    [(header::ETAG, format!("\"{revision}\""))]
}

/// Read the rules
#[utoipa::path(get, path = "/v1/rules", tag = "rules", responses(
    (status = 200, description = "The document, as it was last put. Anyone who is logged in may read it.",
        headers(("ETag" = String, description = "Its revision, in quotes.")),
        content((RulesDocument = "application/json", example = json!(example())),
            (RulesDocument = "application/yaml", example = json!(example()))))))]
async fn get_rules(State(api): State<Api>, _: Principal, headers: HeaderMap) -> Response {
    let rules = api.policy.rules.latest().await;
    match accepts(&headers, YAML).then(|| serde_saphyr::to_string(&rules.document)) {
        Some(Ok(yaml)) => (etag(rules.revision), [(header::CONTENT_TYPE, YAML)], yaml).into_response(),
        _ => (etag(rules.revision), Json(&rules.document)).into_response(),
    }
}

/// Replace the rules
///
/// It takes the right `admin`. A document with a mistake is refused whole, with each one in `errors`.
#[utoipa::path(put, path = "/v1/rules", tag = "rules", request_body = RulesDocument,
    params(("If-Match" = Option<String>, Header, nullable = false, description = "The `ETag` that you read. If the rules have changed since, nothing is done.")),
    responses(
        (status = 200, description = "They hold on this replica now, and on all within a second.", body = RulesDocument,
            headers(("ETag" = String, description = "The new revision, in quotes.")), example = json!(example())),
        (status = 412)))]
async fn replace_rules(
    State(api): State<Api>,
    caller: Principal,
    headers: HeaderMap,
    body: Text,
) -> Result<Response, Problem> {
    check_right(&caller, Right::Admin, "replace the rules")?;
    let document = body.parse_off_runtime(read).await?;
    let tags = Vec::from_iter(headers.get_all(header::IF_MATCH).iter().map(|tags| tags.to_str().unwrap_or_default()));
    let may_replace = |revision: i64| {
        // A proxy that compresses makes an ETag weak, and a shell takes its quotes.
        let is_same = |tag: &str| tag == "*" || tag.trim_start_matches("W/").trim_matches('"') == revision.to_string();
        tags.is_empty() || tags.iter().flat_map(|tags| tags.split(',')).map(str::trim).any(is_same)
    };
    let changed = "If-Match: the rules have changed since you read them";
    let revision = api.policy.rules.replace(&caller, &document, may_replace).await?;
    let revision = revision.ok_or_else(|| Problem::new(StatusCode::PRECONDITION_FAILED, "changed_since", changed))?;
    Ok((etag(revision), Json(document)).into_response())
}

/// Who holds the places of the rules, and who waits
///
/// A minion that you may not know of has no name here.
#[utoipa::path(get, path = "/v1/rules/places", tag = "rules", responses(
    (status = 200, description = "The pools that are in use, the exclusive holds, and the drained minions.", body = PlacesReport,
        example = json!({"held": [], "drained": [], "pools": [{
            "rule": "one-of-each-pair", "pool": "orders", "size": 2, "max_unavailable": 1,
            "unavailable": [{"minion": "db1", "master": "east", "state": "at_work", "jid": "20261225040856123456", "user": "pam:ann"}],
            "waiting": [{"jid": "20261225040901123456", "user": "key:ci", "since": "2026-12-25T04:09:01.204800Z"}]}]}))))]
async fn get_places(State(api): State<Api>, viewer: Principal) -> Result<Json<PlacesReport>, Problem> {
    Ok(Json(api.rollouts.places_report(&viewer).await?))
}

/// Free a place
///
/// It takes the right `admin`. It removes a minion's mark as drained, its place under `max_unavailable`, and its hold
/// under `exclusive`. It stops no job, and runs no step.
#[utoipa::path(post, path = "/v1/rules/places/free", tag = "rules", request_body = FreePlaces,
    responses((status = 200, description = "They are free.", body = FreedPlaces, example = json!({"freed": 1})), (status = 404)))]
async fn free_places(State(api): State<Api>, admin: Principal, body: Text) -> Result<Json<FreedPlaces>, Problem> {
    let FreePlaces { minion, master, jid } = body.parse_with(Text::fields).await?;
    let freed = api.rollouts.free_places(&admin, minion.as_deref(), master.as_ref(), jid.as_ref()).await?;
    Ok(Json(FreedPlaces { freed }))
}

fn read(body: &Text) -> Result<Value, Problem> {
    let mut faults = Faults::default();
    let document = document::read(&body.text, body.is_json(), &mut faults).map_err(Problem::malformed)?;
    Rules::check(&document, &mut faults);
    if faults.0.is_empty() { Ok(document) } else { Err(Problem::of_faults(&faults.0)) }
}
