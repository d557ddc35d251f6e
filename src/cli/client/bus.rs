//! Follows and fires events through `/v1/events`.

use std::{collections::BTreeSet, time::Duration};

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    connection::Connection,
    events::{PAUSE, until_answered},
};
use crate::{
    cli::{Failure, stdio},
    model::{Event, EventId, big_integers},
};

/// A resumed stream repeats up to three seconds of events.
const REMEMBER_FOR: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 100_000;

pub async fn fire(gateway: &Connection, tag: &str, data: Option<Value>) -> Result<(), Failure> {
    let event = json!({"tag": tag, "data": data.unwrap_or_else(|| json!({}))}).to_string();
    let request = gateway.request(Method::POST, &["events"]).header("content-type", "application/json");
    gateway.execute(request.body(big_integers::restore(&event).to_string())).await
}

/// Prints `count` events, each once, also over a restart of the gateway.
pub async fn follow(gateway: &Connection, tags: &[String], mut count: u64) -> Result<(), Failure> {
    let tags = Vec::from_iter(tags.iter().map(|tag| ("tag", tag)));
    let request = || gateway.request(Method::GET, &["events"]).query(&tags).header("accept", "text/event-stream");
    let mut response = gateway.respond(request()).await?;
    let start = response.headers().get("stream-start-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let start = start.ok_or_else(|| Failure::usage(format!("{} does not answer as saltgate does", gateway.url())))?;
    let mut position = Position { start, last: start, is_resumed: false, recent: BTreeSet::new() };
    note!("following {}", gateway.url());
    loop {
        let mut frames = response.bytes_stream().eventsource();
        while count > 0
            && let Some(Ok(frame)) = frames.next().await
        {
            // A gap has no id of its own.
            if is_gap(&frame.data) || frame.id.parse().is_ok_and(|id| position.advance(id)) {
                count = if stdio::write((frame.data + "\n").as_bytes()) { count - 1 } else { 0 };
            }
        }
        if count == 0 {
            return Ok(());
        }
        tokio::time::sleep(PAUSE).await;
        position.is_resumed = true;
        let last = position.last.to_string();
        response = until_answered(|| gateway.respond(request().header("last-event-id", &last))).await?;
    }
}

fn is_gap(event: &str) -> bool {
    #[derive(Deserialize)]
    struct Tagged {
        tag: String,
    }
    serde_json::from_str::<Tagged>(event).is_ok_and(|event| event.tag == Event::GAP)
}

/// How far the command has come in the stream.
struct Position {
    start: EventId,
    last: EventId,
    is_resumed: bool,
    recent: BTreeSet<EventId>,
}

impl Position {
    /// Tells whether the event is new: neither a repeat, nor a replay from before the command began.
    fn advance(&mut self, id: EventId) -> bool {
        if (self.is_resumed && id < self.start) || !self.recent.insert(id) {
            return false;
        }
        self.last = id;
        while self.recent.len() > MAX_REMEMBERED
            || self.recent.first().is_some_and(|oldest| oldest.time < id.time - REMEMBER_FOR)
        {
            self.recent.pop_first();
        }
        true
    }
}
