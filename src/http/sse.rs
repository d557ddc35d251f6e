//! Server-sent events.

use std::{convert::Infallible, ops::ControlFlow, pin::pin, time::Duration};

use axum::{
    body::Body,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::Stream;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{problem::Problem, state::Api};
use crate::{
    events::Published,
    identity::Principal,
    jobs::{EventStream, Watch},
    model::Event,
};

const HEARTBEAT: Duration = Duration::from_secs(15);
/// The events that wait for a stream go out in writes of about this size.
const CHUNK: usize = 32 << 10;

/// Counts as one of a user's open streams until it is dropped.
pub struct StreamPermit {
    api: Api,
    pub viewer: Principal,
}

impl Api {
    pub fn stream_permit(&self, viewer: &Principal) -> Result<StreamPermit, Problem> {
        self.limits.streams.open(viewer.user())?;
        Ok(StreamPermit { api: self.clone(), viewer: viewer.clone() })
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.api.limits.streams.close(self.viewer.user());
    }
}

pub fn is_wanted(headers: &HeaderMap) -> bool {
    super::extract::accepts(headers, "text/event-stream")
}

pub fn last_event_id(headers: &HeaderMap) -> Option<String> {
    let id = headers.get("last-event-id").filter(|id| !id.is_empty())?;
    Some(String::from_utf8_lossy(id.as_bytes()).into_owned())
}

/// Appends an event's frame, or nothing if the stream leaves that event out.
pub type Framing = fn(&Published, &mut Vec<u8>);

pub fn native_frame(published: &Published, out: &mut Vec<u8>) {
    // A gap has no id, so that a client that reconnects asks for what it missed.
    if published.event.tag != Event::GAP {
        out.extend_from_slice(b"id: ");
        out.extend_from_slice(published.id().as_bytes());
        out.push(b'\n');
    }
    out.extend_from_slice(b"data: ");
    published.write_json_with_master(out);
    out.extend_from_slice(b"\n\n");
}

impl StreamPermit {
    /// Sends events until the viewer's token ends or saltgate stops; with a job, until that has ended.
    pub fn stream(
        self,
        greeting: &'static str,
        framing: Framing,
        mut source: EventStream,
        job: Option<Watch>,
    ) -> Response {
        respond(async_stream::stream! {
            let stop = if job.is_some() { &self.api.shutdown.closing } else { &self.api.shutdown.draining }.child_token();
            let mut over = pin!(stop.run_until_cancelled(self.viewer.ended()));
            let mut heartbeat = pin!(sleep(HEARTBEAT));
            let mut job_has_ended = false;
            yield Bytes::from_static(greeting.as_bytes());
            loop {
                tokio::select! {
                    biased;
                    _ = &mut over => return,
                    () = source.ready() => {}
                    () = &mut heartbeat => {
                        heartbeat.as_mut().reset(Instant::now() + HEARTBEAT);
                        // No blank line: the client in salt-api's manual would take that for an empty event.
                        yield Bytes::from_static(b": heartbeat\n");
                    }
                    // Wake for the job's end only once. It stays ready, and would interrupt each later read of the store.
                    Some(()) = async { job.as_ref()?.ended().await; Some(()) }, if job.is_some() && !job_has_ended => {}
                }
                // Checked before the read, so that the read includes every event from before the job's end.
                job_has_ended |= job.as_ref().is_some_and(|job| job.peek().end().is_some());
                let mut chunk = Vec::new();
                let is_behind = source.read(|published| {
                    framing(published, &mut chunk);
                    if chunk.len() < CHUNK { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                });
                let is_complete = job_has_ended && !is_behind && !source.reread_if_end_is_missing();
                if let Some(job) = job.as_ref().filter(|_| is_complete) {
                    if Box::pin(job.stored()).await.is_ok() {
                        private_frames(job, &mut chunk);
                        yield chunk.into();
                    }
                    return;
                }
                if !chunk.is_empty() {
                    yield chunk.into();
                }
            }
        })
    }
}

/// The secrets that redaction removed from the returns. Only the job's caller gets them.
fn private_frames(job: &Watch, out: &mut Vec<u8>) {
    for (minion, value) in job.take_private() {
        let event =
            json!({"tag": format!("saltgate/job/{}/private", job.jid()), "data": {"id": minion, "return": value}});
        out.extend(format!("data: {event}\n\n").bytes());
    }
}

pub fn respond(frames: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    use futures_util::StreamExt;
    // `X-Accel-Buffering` tells nginx to pass each event on at once.
    let headers = [("content-type", "text/event-stream"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(frames.map(Ok::<_, Infallible>))).into_response()
}

/// Sent first, which flushes the headers and tells the client that it is subscribed.
pub const GREETING: &str = ": connected\n\n";
