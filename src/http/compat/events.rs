//! Events out, by SSE and WebSocket, and events in, by webhook.

use std::{ops::ControlFlow, time::Duration};

use axum::{
    Extension,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket, rejection::WebSocketUpgradeRejection},
    },
    http::HeaderMap,
    response::Response,
};
use futures_util::SinkExt;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    body::{self, CompatBody},
    errors::Errors,
    reply::{Accept, describe},
};
use crate::{
    events::Published,
    http::{
        edge::ClientAddress,
        extract::{Path, Query},
        problem::Problem,
        state::Api,
    },
    identity::Principal,
    jobs::{EventStream, Start},
    model::Map,
    salt::python,
};

const READY: &str = "websocket client ready";
const PING_EVERY: Duration = Duration::from_secs(30);
/// A client only ever sends [`READY`].
const MAX_MESSAGE: usize = 4 << 10;
/// Waiting events are sent in writes of about this size.
const BURST_BYTES: usize = 32 << 10;
const CREDENTIAL_HEADERS: [&str; 4] = ["x-auth-token", "authorization", "proxy-authorization", "cookie"];

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(follow_events))
        .routes(routes!(open_websocket))
        .routes(routes!(open_websocket_with_token))
        .routes(routes!(fire_bare_hook))
        .routes(routes!(fire_hook))
}

/// salt-api's clients match a tag by its end, and would mistake saltgate's own events for Salt's.
fn is_native_only(published: &Published) -> bool {
    ["saltgate/job/", "saltgate/minion/"].iter().any(|start| published.event.tag.starts_with(start))
}

fn data_frame(published: &Published, out: &mut Vec<u8>) {
    out.extend_from_slice(b"data: ");
    published.write_json(out);
    out.extend_from_slice(b"\n\n");
}

fn sse_frame(published: &Published, out: &mut Vec<u8>) {
    if !is_native_only(published) {
        out.extend_from_slice(b"tag: ");
        out.extend(published.event.tag.bytes().map(|byte| if byte.is_ascii_control() { b' ' } else { byte }));
        out.push(b'\n');
        data_frame(published, out);
    }
}

/// Follow events
///
/// The token may also be in the cookie `session_id`, or in the query as `token`.
#[utoipa::path(get, path = "/events", tag = "salt-api", operation_id = "salt_api_events", responses(
    (status = 200, description = "The events that you may see.", body = String, content_type = "text/event-stream",
        example = "retry: 400\ntag: salt/key\ndata: {\"tag\": \"salt/key\", \"data\": {\"id\":\"web1\",\"act\":\"accept\"}}\n\n"),
    Errors))]
async fn follow_events(State(api): State<Api>, viewer: Principal) -> Result<Response, Problem> {
    let permit = api.stream_permit(&viewer)?;
    Ok(permit.stream(
        "retry: 400\n",
        sse_frame,
        api.jobs.events.stream(&viewer, Vec::new(), Some(viewer.master().clone()), Start::Now),
        None,
    ))
}

/// Follow events over a WebSocket
///
/// Send `websocket client ready`. Each event is then a text message: `data: ` and `{tag, data}`.
#[utoipa::path(get, path = "/ws", tag = "salt-api", operation_id = "salt_api_websocket",
    responses((status = 101, description = "The WebSocket is open."), Errors))]
async fn open_websocket(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<Vec<(String, String)>>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Problem> {
    let upgrade = upgrade.map_err(|why| Problem::malformed(format!("this route is a WebSocket: {why}")))?;
    if query.iter().any(|(name, _)| name == "format_events") {
        return Err(Problem::invalid(
            "format_events is not offered by saltgate: leave it out, for the events themselves",
        ));
    }
    // Before the reply, so that a client which starts a job at once misses nothing of it.
    let permit = api.stream_permit(&viewer)?;
    let stream = api.jobs.events.stream(&viewer, Vec::new(), Some(viewer.master().clone()), Start::Now);
    let stopping = api.shutdown.draining.child_token();
    let upgrade = upgrade.read_buffer_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE).max_message_size(MAX_MESSAGE);
    Ok(upgrade.write_buffer_size(BURST_BYTES).on_upgrade(async move |mut socket| {
        tokio::select! {
            biased;
            _ = stopping.run_until_cancelled(viewer.ended()) => {}
            _ = serve_websocket(&mut socket, stream) => {}
        }
        let _ = timeout(Duration::from_secs(1), socket.close()).await;
        drop(permit);
    }))
}

/// Follow events over a WebSocket, with the token in the path
#[utoipa::path(get, path = "/ws/{token}", tag = "salt-api", operation_id = "salt_api_websocket_with_token",
    params(("token" = String, Path, example = "eyJhbGciOiJIUzI1NiJ9.e30.c2ln")),
    responses((status = 101, description = "The WebSocket is open, and works as at `/ws`."), Errors))]
async fn open_websocket_with_token(
    api: State<Api>,
    viewer: Principal,
    query: Query<Vec<(String, String)>>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Problem> {
    open_websocket(api, viewer, query, upgrade).await
}

async fn serve_websocket(socket: &mut WebSocket, mut stream: EventStream) -> Result<(), axum::Error> {
    let mut is_ready = false;
    let mut pings = interval_at(Instant::now() + PING_EVERY, PING_EVERY);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            message = socket.recv() => match message.transpose()? {
                None | Some(Message::Close(_)) => return Ok(()),
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                Some(message) => {
                    is_ready |= message.into_data() == READY;
                    socket.send("server received message".into()).await?;
                }
            },
            () = stream.ready(), if is_ready => {
                for text in next_messages(&mut stream) {
                    socket.feed(text.into()).await?;
                }
                socket.flush().await?;
            }
            _ = pings.tick() => socket.send(Message::Ping(Default::default())).await?,
        }
    }
}

fn next_messages(stream: &mut EventStream) -> Vec<String> {
    let mut messages = Vec::new();
    let mut bytes = 0;
    stream.read(|published| {
        if !is_native_only(published) {
            let mut frame = Vec::new();
            data_frame(published, &mut frame);
            bytes += frame.len();
            messages.extend(String::from_utf8(frame));
        }
        if bytes < BURST_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    messages
}

describe!(Fired, 200, "The event is on the master's bus.", {"success": true});

/// Fire `salt/netapi/hook`
#[utoipa::path(post, path = "/hook", tag = "salt-api", operation_id = "salt_api_bare_hook",
    request_body(content = Option<Value>, example = json!({"build": 7})), responses(Fired, (status = 504)))]
async fn fire_bare_hook(
    api: State<Api>,
    caller: Option<Extension<Principal>>,
    from: ClientAddress,
    headers: HeaderMap,
    accept: Accept,
    body: CompatBody,
) -> Result<Response, Problem> {
    fire_hook(api, caller, from, headers, accept, Path(String::new()), body).await
}

/// Fire `salt/netapi/hook/PATH`
///
/// The event's data is `{body, post, headers}`: the body as text and as a value, and the headers without credentials.
/// Its `_sender` names you. saltgate's own users and keys, and OIDC users, need the permission `@events`.
/// With the master's `webhook_disable_auth` it takes no token, and has no `_sender`.
#[utoipa::path(post, path = "/hook/{*path}", tag = "salt-api", operation_id = "salt_api_hook",
    params(("path" = String, Path, example = "ci/done")),
    request_body(content = Option<Value>, example = json!({"build": 7})), responses(Fired, (status = 504)))]
async fn fire_hook(
    State(api): State<Api>,
    caller: Option<Extension<Principal>>,
    ClientAddress(from): ClientAddress,
    headers: HeaderMap,
    accept: Accept,
    Path(path): Path<String>,
    CompatBody(body): CompatBody,
) -> Result<Response, Problem> {
    let (text, post) = body.parse_with(|body| Ok((body.text.clone(), body::value(body)?))).await?;
    let mut headers = event_headers(&headers);
    headers.insert("Remote-Addr".into(), from.to_string().into());
    let post = if python::is_true(&post) { post } else { json!({}) };
    let data = [("body", text.into()), ("post", post), ("headers", headers.into())];
    let data = data.map(|(name, value)| (name.to_owned(), value)).into_iter().collect();
    api.jobs.events.fire_webhook(caller.as_deref(), from, &path, data).await?;
    Ok(accept.reply(json!({"success": true})).await)
}

/// The headers, named as reactors expect from salt-api: CherryPy begins each run of letters with a capital.
fn event_headers(headers: &HeaderMap) -> Map {
    let header = |name: &axum::http::HeaderName| {
        let words = name.as_str().split_inclusive(|c: char| !c.is_ascii_alphabetic());
        let title = words.map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect();
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        (title, Value::from(values.join(", ")))
    };
    headers.keys().filter(|name| !CREDENTIAL_HEADERS.contains(&name.as_str())).map(header).collect()
}
