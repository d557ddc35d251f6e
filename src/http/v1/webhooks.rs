//! Webhooks, and their deliveries.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::fields::PageQuery;
use crate::{
    auth::{Principal, Right},
    http::{
        Api,
        body::{Path, Query, Text},
        problem::Problem,
    },
    model::{EventId, Map, Timestamp},
    webhooks::{Attempt, Delivery, Format, Selection, Status, Webhook, delivery_id},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_webhooks))
        .routes(routes!(save_webhook, get_webhook, remove_webhook))
        .routes(routes!(list_deliveries))
        .routes(routes!(test_webhook))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"url": "https://chat.example.com/hooks/x7k2", "tags": ["saltgate/job/*/end"], "match": {"status": "failed"}, "format": "text"})))]
struct WebhookRequest {
    url: String,
    /// Globs. An event with any of these tags is sent.
    #[schema(min_items = 1, max_items = 100)]
    tags: Vec<String>,
    /// Values that the event's data must have.
    #[serde(default, rename = "match")]
    #[schema(value_type = BTreeMap<String, Value>)]
    matching: Map,
    #[serde(default)]
    format: Format,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Webhook, examples(example))]
struct WebhookDocument {
    name: String,
    /// Without its path, which is often a secret.
    url: String,
    tags: Vec<String>,
    #[serde(rename = "match")]
    #[schema(value_type = BTreeMap<String, Value>)]
    matching: Map,
    format: Format,
    /// Who saved it last. It carries what they may see.
    user: String,
    eauth: String,
    saved_at: Timestamp,
    /// Why it is off. Saving it turns it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    disabled: Option<String>,
    /// How many deliveries wait.
    pending: i64,
    /// How many its backlog had no room for.
    dropped: i64,
    /// It signs each delivery. Only the reply that makes the webhook has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

fn example() -> Value {
    json!({"name": "failures", "url": "https://chat.example.com/…", "tags": ["saltgate/job/*/end"], "match": {"status": "failed"},
        "format": "text", "user": "admin", "eauth": "local", "saved_at": "2026-12-25T04:08:56.120000Z", "pending": 0, "dropped": 0})
}

impl From<Webhook> for WebhookDocument {
    fn from(hook: Webhook) -> Self {
        let Webhook {
            name,
            origin,
            selection: Selection { tags, matching, format },
            saved_by,
            saved_at,
            disabled,
            pending,
            dropped,
        } = hook;
        let url = format!("{origin}/…");
        let user = saved_by.name;
        let eauth = saved_by.eauth;
        Self { name, url, tags, matching, format, user, eauth, saved_at, disabled, pending, dropped, secret: None }
    }
}

#[derive(Serialize, ToSchema)]
struct WebhookList {
    items: Vec<WebhookDocument>,
    /// Always `null`: they are all on one page.
    #[schema(required)]
    next: Option<String>,
}

/// List the webhooks
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", responses(
    (status = 200, description = "By name.", body = WebhookList, example = json!({"items": [example()], "next": null}))))]
async fn list_webhooks(State(api): State<Api>, admin: Principal) -> Result<Json<WebhookList>, Problem> {
    Ok(Json(WebhookList { items: api.webhooks.list(&admin).await?.into_iter().map(Into::into).collect(), next: None }))
}

/// Make or replace a webhook
///
/// One that exists keeps its secret and its backlog, and is turned on.
#[utoipa::path(put, path = "/v1/webhooks/{name}", tag = "webhooks", params(("name" = String, Path, example = "failures")),
    request_body = WebhookRequest, responses(
        (status = 200, description = "It was replaced.", body = WebhookDocument),
        (status = 201, description = "It is new. Keep its `secret` now.", body = WebhookDocument), (status = 409)))]
async fn save_webhook(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
    body: Text,
) -> Result<(StatusCode, Json<WebhookDocument>), Problem> {
    api.auth.check_right(&admin, Right::Admin, "manage webhooks")?;
    let WebhookRequest { url, tags, matching, format } = body.parse_with(Text::fields).await?;
    let (hook, secret) = api.webhooks.save(&admin, &name, &url, Selection { tags, matching, format }).await?;
    let status = if secret.is_some() { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(WebhookDocument { secret, ..hook.into() })))
}

/// Look up a webhook
#[utoipa::path(get, path = "/v1/webhooks/{name}", tag = "webhooks", params(("name" = String, Path, example = "failures")),
    responses((status = 200, description = "The webhook.", body = WebhookDocument)))]
async fn get_webhook(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
) -> Result<Json<WebhookDocument>, Problem> {
    Ok(Json(api.webhooks.read(&admin, &name).await?.into()))
}

/// Remove a webhook
#[utoipa::path(delete, path = "/v1/webhooks/{name}", tag = "webhooks", params(("name" = String, Path, example = "failures")),
    responses((status = 204, description = "It is gone, and so is its backlog.")))]
async fn remove_webhook(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    api.webhooks.remove(&admin, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
#[schema(as = Delivery)]
struct DeliveryDocument {
    /// Its `webhook-id` header.
    id: String,
    /// Of its event.
    tag: String,
    status: Status,
    queued_at: Timestamp,
    /// While it is pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_attempt_at: Option<Timestamp>,
    /// Oldest first.
    attempts: Vec<Attempt>,
}

#[derive(Serialize, ToSchema)]
struct DeliveryPage {
    items: Vec<DeliveryDocument>,
    /// The cursor of the next page; `null` on the last.
    #[schema(value_type = Option<String>, required)]
    next: Option<EventId>,
}

/// List a webhook's deliveries
#[utoipa::path(get, path = "/v1/webhooks/{name}/deliveries", tag = "webhooks", params(("name" = String, Path, example = "failures"), PageQuery),
    responses((status = 200, description = "Newest first, each with its attempts.", body = DeliveryPage, example = json!({"items": [], "next": null}))))]
async fn list_deliveries(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
    Query(PageQuery { limit, cursor }): Query<PageQuery>,
) -> Result<Json<DeliveryPage>, Problem> {
    let (webhook, mut found) = api.webhooks.deliveries(&admin, &name, cursor, limit.to_fetch()).await?;
    let next = limit.cut(&mut found, |last| last.event);
    let document = |Delivery { event, tag, status, queued_at, due_at, attempts, .. }| DeliveryDocument {
        id: delivery_id(webhook, event),
        tag,
        status,
        queued_at,
        next_attempt_at: due_at,
        attempts,
    };
    Ok(Json(DeliveryPage { items: found.into_iter().map(document).collect(), next }))
}

/// Send a trial
///
/// It is sent at once, and only once. If it arrives, the backlog is tried now too.
#[utoipa::path(post, path = "/v1/webhooks/{name}/test", tag = "webhooks", params(("name" = String, Path, example = "failures")),
    responses((status = 200, description = "How it went.", body = Attempt), (status = 409)))]
async fn test_webhook(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
) -> Result<Json<Attempt>, Problem> {
    Ok(Json(api.webhooks.test(&admin, &name).await?))
}
