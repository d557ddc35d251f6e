//! Webhooks, and their deliveries.

use axum::{Json, extract::State, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::{
        page::{Page, PageQuery},
        webhooks::{self, DeliveryDocument, WebhookDocument, WebhookRequest},
    },
    http::{
        body::Text,
        extract::{Path, Query},
        problem::Problem,
        state::Api,
    },
    identity::{Principal, acl::Right},
    policy::check_right,
    webhooks::{Attempt, Selection, delivery_id},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_webhooks))
        .routes(routes!(save_webhook, get_webhook, remove_webhook))
        .routes(routes!(list_deliveries))
        .routes(routes!(test_webhook))
}

/// List the webhooks
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", responses(
    (status = 200, description = "By name.", body = Page<WebhookDocument>, example = json!({"items": [webhooks::example()], "next": null}))))]
async fn list_webhooks(State(api): State<Api>, admin: Principal) -> Result<Json<Page<WebhookDocument>>, Problem> {
    Ok(Json(Page::whole(api.webhooks.list(&admin).await?).map(WebhookDocument::from)))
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
    check_right(&admin, Right::Admin, "manage webhooks")?;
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

/// List a webhook's deliveries
#[utoipa::path(get, path = "/v1/webhooks/{name}/deliveries", tag = "webhooks", params(("name" = String, Path, example = "failures"), PageQuery),
    responses((status = 200, description = "Newest first, each with its attempts.", body = Page<DeliveryDocument>, example = json!({"items": [], "next": null}))))]
async fn list_deliveries(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
    Query(PageQuery { limit, cursor }): Query<PageQuery>,
) -> Result<Json<Page<DeliveryDocument>>, Problem> {
    let (webhook, found) = api.webhooks.deliveries(&admin, &name, cursor, limit.to_fetch()).await?;
    let page = Page::cut(found, limit, |last| last.event);
    Ok(Json(page.map(|delivery| DeliveryDocument::new(delivery_id(webhook, delivery.event), delivery))))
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
