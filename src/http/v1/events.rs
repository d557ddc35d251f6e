//! Following and firing events.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::fields::Idempotency;
use crate::{
    api::events::{Fired, NewEvent, STREAM_EXAMPLE},
    http::{body::Text, extract::Query, problem::Problem, sse, state::Api},
    identity::Principal,
    jobs::Start,
    model::{EventId, Timestamp},
    salt::Glob,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(follow_events, fire_event))
}

/// Follow events
///
/// Each `data:` is `{tag, data, master}`. A `saltgate/stream/gap` event says that some may be missing.
#[utoipa::path(get, path = "/v1/events", tag = "events",
    params(
        ("tag" = Option<Vec<String>>, Query, description = "A glob; repeat it for several. Without one, every event."),
        ("master" = Option<String>, Query, nullable = false, description = "Only the events of this master."),
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "Go on after this event."),
    ),
    responses((status = 200, description = "The events that you may see.",
        headers(("Stream-Start-Id" = String, description = "The `Last-Event-ID` to resume with, until an event has come.")), body = String, content_type = "text/event-stream", example = json!(STREAM_EXAMPLE))))]
async fn follow_events(
    State(api): State<Api>,
    viewer: Principal,
    headers: HeaderMap,
    Query(mut query): Query<Vec<(String, String)>>,
) -> Result<Response, Problem> {
    // Each glob is tried on every event.
    const MAX_GLOB_BYTES: usize = 8192;
    let master = query.iter().position(|(name, _)| name == "master").map(|at| query.remove(at).1.into());
    if let Some((name, _)) = query.iter().find(|(name, _)| name != "tag") {
        return Err(Problem::invalid(format!(
            "query string: unknown field {name:?}, expected `tag`, or `master` once"
        )));
    }
    if query.iter().map(|(_, glob)| glob.len()).sum::<usize>() > MAX_GLOB_BYTES {
        return Err(Problem::invalid(format!("tag: the globs may have {MAX_GLOB_BYTES} bytes together")));
    }
    let tags = query.iter().map(|(_, glob)| Glob::new(glob)).collect();
    let now = [("stream-start-id", EventId::before(Timestamp::now()).to_string())];
    let stream =
        api.jobs.events.stream(&viewer, tags, master, sse::last_event_id(&headers).map_or(Start::Now, Start::After));
    Ok((now, api.stream_permit(&viewer)?.stream(sse::GREETING, sse::native_frame, stream, None)).into_response())
}

/// Fire an event
///
/// It takes the permission `@events`. On a Salt master the event goes onto the master's own bus, so reactors see it.
/// saltgate adds `_sender` to its data, with your `user` and `eauth`.
#[utoipa::path(post, path = "/v1/events", tag = "events", params(Idempotency), request_body = NewEvent,
    responses((status = 202, description = "It is on its way.", body = Fired), (status = 409), (status = 504)))]
async fn fire_event(
    State(api): State<Api>,
    caller: Principal,
    key: Idempotency,
    body: Text,
) -> Result<(StatusCode, Json<Fired>), Problem> {
    let (event, key): (NewEvent, _) =
        body.parse_with(|body| Ok((body.fields_with_data("data")?, key.of("event", body)?))).await?;
    let caller = api.policy.reach.on_master(&caller, event.master.as_ref().unwrap_or(caller.master()))?;
    let events = api.jobs.events.clone();
    let tag = event.tag.clone();
    let sender = caller.clone();
    api.jobs.calls.once(&caller, key, async move { events.fire(&sender, &tag, event.data).await }).await?;
    Ok((StatusCode::ACCEPTED, Json(Fired { tag: event.tag })))
}
