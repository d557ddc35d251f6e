//! Follows the events of a job or a stack, also over a restart of the gateway.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use backon::Retryable;
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;

use super::{
    connection::{Connection, parse},
    exit::NO_ANSWER,
};
use crate::{
    cli::Failure,
    model::{EventId, RawEvent},
    tasks,
};

/// How long a gateway that does not answer is tried again.
const RECONNECT_FOR: Duration = Duration::from_secs(60);
/// Between two streams, where the first has ended before its job or stack.
pub const PAUSE: Duration = Duration::from_millis(500);

/// Hands each event of `path/events` to `show`, once. Whenever the stream ends it sends `look_up`, and gives that reply
/// as soon as it `is_over`.
pub async fn follow<T: DeserializeOwned>(
    gateway: &Connection,
    path: &[&str],
    after: Option<EventId>,
    mut show: impl FnMut(RawEvent),
    look_up: impl Fn() -> RequestBuilder,
    is_over: impl Fn(&T) -> bool,
) -> Result<T, Failure> {
    let path = [path, &["events"]].concat();
    let mut last_id = after.map(|id| id.to_string()).unwrap_or_default();
    let mut seen = HashSet::new();
    loop {
        let stream = || {
            gateway.request(Method::GET, &path).header("accept", "text/event-stream").header("last-event-id", &last_id)
        };
        let mut frames = until_answered(|| gateway.respond(stream())).await?.bytes_stream().eventsource();
        while let Some(Ok(frame)) = frames.next().await {
            if let Ok(event) = parse(&frame.data)
                && seen.insert(frame.id.clone())
            {
                show(event);
                last_id = frame.id;
            }
        }
        let now = gateway.read(&until_answered(|| gateway.text(look_up())).await?)?;
        if is_over(&now) {
            return Ok(now);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub async fn until_answered<T, F: Future<Output = Result<T, Failure>>>(
    attempt: impl FnMut() -> F,
) -> Result<T, Failure> {
    let began = Instant::now();
    attempt
        .retry(tasks::backoff())
        .when(|failure| failure.status() == NO_ANSWER && began.elapsed() < RECONNECT_FOR)
        .await
}
