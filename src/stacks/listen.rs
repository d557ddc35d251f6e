//! Waiting on the event bus.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use crate::{jobs::EventStream, model::Event};

/// Waits until the bus has new events, and gives those of them that are for the stream. There may be none.
pub async fn next_events(stream: &mut EventStream) -> Vec<Arc<Event>> {
    let mut events = Vec::new();
    stream.ready().await;
    stream.read(|next| {
        events.push(next.event.clone());
        ControlFlow::Continue(())
    });
    events
}

/// Waits until the stream has had an event, and no longer than `limit`.
pub async fn next_event(stream: &mut EventStream, limit: Duration) {
    let _ = tokio::time::timeout(limit, async { while next_events(stream).await.is_empty() {} }).await;
}
