//! Creating, updating, following and deleting stacks.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{FromRequest, FromRequestParts, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::{
        events::{EventDocument, page_example},
        page::{Page, PageQuery},
        stacks::{
            DeleteQuery, Handover, IdQuery, StackDocument, StackOrder, StackPreview, StackQuery, StackRequest,
            StacksQuery, SummaryDocument, UpdateQuery, summary_example,
        },
        wait::Seconds,
    },
    events::Published,
    http::{
        body::Text,
        extract::{Path, Query},
        problem::Problem,
        sse,
        state::Api,
    },
    identity::Principal,
    model::{EventId, Timestamp, yaml},
    stacks::{Request, Stack, Summary},
};

const HEARTBEAT: Duration = Duration::from_secs(15);
const STREAM_EXAMPLE: &str = "id: 00065b6f2a1c9d40c1d2e3f405162738\n\
    data: {\"tag\": \"saltgate/stack/shop\", \"data\": {\"stack\":\"shop\",\"status\":\"CREATE_COMPLETE\"}}\n\n";

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(create_stack, list_stacks))
        .routes(routes!(validate_stack))
        .routes(routes!(get_stack, update_stack, delete_stack))
        .routes(routes!(take_over_stack))
        .routes(routes!(retry_stack))
        .routes(routes!(stack_events))
}

impl FromRequest<Api> for Request {
    type Rejection = Problem;

    async fn from_request(request: axum::extract::Request, api: &Api) -> Result<Self, Problem> {
        let parse = |body: &Text| {
            let measure =
                |file: &str| yaml::measure(file).map_err(|error| format!("template is not valid YAML: {error}"));
            let check_size = |file: &str| body.check_size(measure(file)?).map_err(|problem| problem.detail);
            Ok(Self::parse(&body.text, body.is_json(), check_size)?)
        };
        Text::from_request(request, api).await?.parse_off_runtime(parse).await
    }
}

/// The stack of the path's name and the query's `id`, if the caller may see it.
struct VisibleStack(Summary);

impl FromRequestParts<Api> for VisibleStack {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let viewer = Principal::from_request_parts(parts, api).await?;
        let Path(name) = Path::<String>::from_request_parts(parts, api).await?;
        let Query(IdQuery { id }) = Query::from_request_parts(parts, api).await?;
        Ok(Self(api.stacks.find(&viewer, &name, id.as_deref()).await?))
    }
}

fn accepted(stack: Stack) -> Response {
    let location = [(header::LOCATION, format!("/v1/stacks/{}", stack.summary.name))];
    (StatusCode::ACCEPTED, location, Json(StackDocument::from(stack))).into_response()
}

/// Create a stack
///
/// It is checked whole, stored, and built in the background. A 422 lists every problem in `errors`.
#[utoipa::path(post, path = "/v1/stacks", tag = "stacks",
    request_body(content((StackRequest = "application/json"), (StackRequest = "application/yaml"))),
    responses(
        (status = 202, description = "The stack as it starts.", body = StackDocument, headers(("Location" = String, description = "Where the stack is."))),
        (status = 409)))]
async fn create_stack(State(api): State<Api>, owner: Principal, request: Request) -> Result<Response, Problem> {
    Ok(accepted(api.stacks.create(&owner, request).await?))
}

/// Check a stack, and run nothing
#[utoipa::path(post, path = "/v1/stacks/validate", tag = "stacks",
    request_body(content((StackRequest = "application/json"), (StackRequest = "application/yaml"))),
    responses((status = 200, description = "It is valid, and you may make its calls.", body = StackOrder)))]
async fn validate_stack(
    State(api): State<Api>,
    owner: Principal,
    request: Request,
) -> Result<Json<StackOrder>, Problem> {
    let name = request.name.clone().unwrap_or_default();
    let order = api.stacks.validate(&owner, request).await?;
    Ok(Json(StackOrder { order, name_in_use: api.stacks.is_in_use(&name).await? }))
}

/// List stacks, newest first
#[utoipa::path(get, path = "/v1/stacks", tag = "stacks", params(StacksQuery), responses(
    (status = 200, description = "A page of the stacks that you may see, but for those that are deleted.", body = Page<SummaryDocument>,
        example = json!({"items": [summary_example()], "next": null}))))]
async fn list_stacks(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<StacksQuery>,
) -> Result<Json<Page<SummaryDocument>>, Problem> {
    let before: Option<Timestamp> = query.cursor.map(|cursor| cursor.time);
    let stacks = api.stacks.list(&viewer, query.master.as_ref(), before, query.limit.to_fetch()).await?;
    Ok(Json(Page::cut(stacks, query.limit, |last| EventId::before(last.created_at)).map(SummaryDocument::from)))
}

/// Look up a stack
///
/// A deleted one can be read for 30 days, or until its name is used again.
#[utoipa::path(get, path = "/v1/stacks/{name}", tag = "stacks", params(("name" = String, Path, example = "shop"), StackQuery, IdQuery),
    responses((status = 200, description = "The stack, in progress or not.", body = StackDocument), (status = 409)))]
async fn get_stack(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<StackQuery>,
    VisibleStack(stack): VisibleStack,
) -> Result<Json<StackDocument>, Problem> {
    if let Some(Seconds(limit)) = query.wait {
        let _permit = api.stream_permit(&viewer)?;
        tokio::select! {
            _ = tokio::time::timeout(limit, api.stacks.wait_for_end(&viewer, &stack)) => {}
            () = api.shutdown.draining.cancelled() => {}
            () = viewer.ended() => return Err(Problem::unauthorized("token_expired", "the token ended while this request waited")),
        }
    }
    let stack = api.stacks.read(stack).await?;
    let template = api.stacks.shown_template(&stack.summary).await?;
    Ok(Json(StackDocument { template, ..stack.into() }))
}

/// Update a stack
///
/// In the background. What has not changed runs nothing. Only the stack's owner may, and not while it is in progress.
#[utoipa::path(put, path = "/v1/stacks/{name}", tag = "stacks", params(("name" = String, Path, example = "shop"), UpdateQuery, IdQuery),
    request_body(content((StackRequest = "application/json"), (StackRequest = "application/yaml"))),
    responses(
        (status = 200, description = "With `preview`: what it would do.", body = StackPreview),
        (status = 202, description = "The stack as its update starts.", body = StackDocument), (status = 409)))]
async fn update_stack(
    State(api): State<Api>,
    caller: Principal,
    Query(query): Query<UpdateQuery>,
    VisibleStack(stack): VisibleStack,
    request: Request,
) -> Result<Response, Problem> {
    if query.preview == Some(true) {
        let changes = api.stacks.preview(&caller, stack, request).await?.into_iter().collect();
        return Ok(Json(StackPreview { changes }).into_response());
    }
    Ok(accepted(api.stacks.update(&caller, stack, request).await?))
}

/// Give a stack a new owner
///
/// It takes the right `admin`. The stack's calls then run as the new owner.
#[utoipa::path(post, path = "/v1/stacks/{name}/take-over", tag = "stacks", params(("name" = String, Path, example = "shop"), IdQuery),
    request_body(content = Option<Handover>, example = json!({"to": "key:ci"})),
    responses((status = 200, description = "The stack, with its new owner.", body = StackDocument), (status = 409)))]
async fn take_over_stack(
    State(api): State<Api>,
    admin: Principal,
    VisibleStack(stack): VisibleStack,
    body: Text,
) -> Result<Json<StackDocument>, Problem> {
    let to = body.parse_with(Text::optional_fields::<Handover>).await?.to;
    let to = to.map(|user| user.parse().map_err(|why| Problem::invalid(format!("to: {why}")))).transpose()?;
    Ok(Json(api.stacks.take_over(&admin, stack, to).await?.into()))
}

/// Delete a stack
///
/// In the background, in reverse order. A create or an update that is in progress is stopped first. For someone else's stack you
/// need the right to make all of its calls.
#[utoipa::path(delete, path = "/v1/stacks/{name}", tag = "stacks", params(("name" = String, Path, example = "shop"), DeleteQuery, IdQuery),
    responses((status = 202, description = "The stack as its delete starts.", body = StackDocument), (status = 409)))]
async fn delete_stack(
    State(api): State<Api>,
    caller: Principal,
    Query(query): Query<DeleteQuery>,
    VisibleStack(stack): VisibleStack,
) -> Result<Response, Problem> {
    Ok(accepted(match query.force {
        Some(true) => api.stacks.abandon(&caller, stack).await?,
        _ => api.stacks.delete(&caller, stack).await?,
    }))
}

/// Go on from what failed
///
/// What is complete is left alone. For someone else's stack you need the right to make all of its calls.
#[utoipa::path(post, path = "/v1/stacks/{name}/retry", tag = "stacks", params(("name" = String, Path, example = "shop"), IdQuery),
    responses((status = 202, description = "The stack as it starts again.", body = StackDocument), (status = 409)))]
async fn retry_stack(
    State(api): State<Api>,
    caller: Principal,
    VisibleStack(stack): VisibleStack,
) -> Result<Response, Problem> {
    Ok(accepted(api.stacks.retry(&caller, stack).await?))
}

/// A stack's events
///
/// With `Accept: text/event-stream`, a stream from its first event, or from `Last-Event-ID`, until it is no longer in
/// progress. An event's data is `{stack, resource?, status, reason?, jid?}`.
#[utoipa::path(get, path = "/v1/stacks/{name}/events", tag = "stacks", params(("name" = String, Path, example = "shop"), PageQuery), responses(
    (status = 200, description = "Oldest first.", content((Page<EventDocument> = "application/json", example = json!(page_example())), (String = "text/event-stream", example = json!(STREAM_EXAMPLE))))))]
async fn stack_events(
    State(api): State<Api>,
    viewer: Principal,
    headers: HeaderMap,
    Query(query): Query<PageQuery>,
    VisibleStack(stack): VisibleStack,
) -> Result<Response, Problem> {
    if sse::is_wanted(&headers) {
        let after = sse::last_event_id(&headers).and_then(|id| id.parse().ok()).or(query.cursor);
        return stream(api, &viewer, stack, after);
    }
    let found = api.stacks.events(&stack, query.cursor, query.limit.to_fetch()).await?;
    Ok(Json(Page::cut(found, query.limit, |last| last.id).map(|event| EventDocument::from(&event))).into_response())
}

fn stream(api: Api, viewer: &Principal, stack: Summary, after: Option<EventId>) -> Result<Response, Problem> {
    let permit = api.stream_permit(viewer)?;
    let mut follower = api.stacks.follow(viewer, stack, after);
    Ok(sse::respond(async_stream::stream! {
        let mut over = pin!(api.shutdown.draining.run_until_cancelled(permit.viewer.ended()));
        yield Bytes::from_static(sse::GREETING.as_bytes());
        loop {
            let next = tokio::select! {
                biased;
                _ = &mut over => return,
                next = tokio::time::timeout(HEARTBEAT, follower.next()) => next,
            };
            let mut chunk = Vec::new();
            match next {
                Ok(Some(events)) => events.into_iter().for_each(|event| sse::native_frame(&Published::new(Arc::new(event)), &mut chunk)),
                Ok(None) => return,
                Err(_) => chunk.extend_from_slice(b": heartbeat\n\n"),
            }
            yield chunk.into();
        }
    }))
}
