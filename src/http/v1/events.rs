//! Following and firing events.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    auth::Principal,
    http::{
        Api,
        body::{Body, Query},
        problem::Problem,
        sse,
    },
    jobs::Start,
    model::{self, Event, Glob, Map, RawEvent},
};

pub const STREAM_EXAMPLE: &str = "id: 00065b6f2a1c9d40c1d2e3f405162738\n\
    data: {\"tag\": \"salt/job/20261225040856123456/ret/web1\", \"data\": {\"id\":\"web1\",\"return\":true}}\n\n";

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(follow_events, fire_event))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
pub struct EventDocument {
    /// Opaque.
    pub id: String,
    pub tag: String,
    #[schema(value_type = Value)]
    pub data: model::Json,
}

impl From<&Event> for EventDocument {
    fn from(event: &Event) -> Self {
        Self { id: event.id.to_string(), tag: event.tag.clone(), data: event.data.clone() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"next": null, "items": [{
    "id": "00065b6f2a1c9d40c1d2e3f405162738", "tag": "salt/job/20261225040856123456/ret/web1", "data": {"id": "web1", "return": true}}]})))]
pub struct EventPage {
    pub items: Vec<EventDocument>,
    /// The cursor of the next page; `null` on the last.
    #[schema(required)]
    pub next: Option<String>,
}

/// Follow events
///
/// Each `data:` is `{tag, data}`. A `saltgate/stream/gap` event says that some may be missing.
#[utoipa::path(get, path = "/v1/events", tag = "events",
    params(
        ("tag" = Option<Vec<String>>, Query, description = "A glob; repeat it for several. Without one, every event."),
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "Go on after this event."),
    ),
    responses((status = 200, description = "The events that you may see.", body = String, content_type = "text/event-stream", example = json!(STREAM_EXAMPLE))))]
async fn follow_events(
    State(api): State<Api>,
    viewer: Principal,
    headers: HeaderMap,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Problem> {
    // Each is tried on every event.
    const MAX_GLOB_BYTES: usize = 8192;
    if let Some((name, _)) = query.iter().find(|(name, _)| name != "tag") {
        return Err(Problem::invalid(format!("query string: unknown field {name:?}, expected `tag`")));
    }
    if query.iter().map(|(_, glob)| glob.len()).sum::<usize>() > MAX_GLOB_BYTES {
        return Err(Problem::invalid(format!("tag: the globs may have {MAX_GLOB_BYTES} bytes together")));
    }
    let tags = query.iter().map(|(_, glob)| Glob::new(glob)).collect();
    let feed = api.jobs.feed(&viewer, tags, sse::last_event_id(&headers).map_or(Start::Now, Start::After));
    Ok(api.take_seat(&viewer)?.stream(sse::GREETING, sse::native_frame, feed, None))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"tag": "shop/approved", "data": {"by": "ci"}})))]
struct NewEvent {
    #[schema(min_length = 1, max_length = 1024)]
    tag: String,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    data: Map,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"tag": "shop/approved"})))]
struct Fired {
    tag: String,
}

/// Fire an event
///
/// It takes the permission `@events`. On a Salt master the event goes onto the master's own bus, so reactors see it.
#[utoipa::path(post, path = "/v1/events", tag = "events", request_body = NewEvent,
    responses((status = 202, description = "It is on its way.", body = Fired), (status = 504)))]
async fn fire_event(
    State(api): State<Api>,
    caller: Principal,
    Body(event): Body<NewEvent>,
) -> Result<(StatusCode, Json<Fired>), Problem> {
    api.jobs.fire(&caller, RawEvent::new(&event.tag, event.data.into())).await?;
    Ok((StatusCode::ACCEPTED, Json(Fired { tag: event.tag })))
}
