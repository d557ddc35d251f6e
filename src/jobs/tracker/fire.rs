//! Fires an event on this replica's master, so that a webhook gets it even if the master dies with it.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use super::{Source, Tracker};
use crate::{engine::EngineError, model::RawEvent, returner::Record};

const COMES_BACK_WITHIN: Duration = Duration::from_secs(2);

impl Tracker {
    /// Where a webhook takes the event, this ends once the event is stored. The event must have its stamp.
    pub async fn fire(self: &Arc<Self>, event: RawEvent) -> Result<(), EngineError> {
        if !self.journal.store.taps().want(&event.tag) {
            return self.engine.fire(event).await;
        }
        let mut subscription = self.journal.bus.subscribe();
        let mut found = None;
        let tag = event.tag.clone();
        let time = event.stamp();
        self.engine.fire(event.clone()).await?;
        let arrival = async {
            while found.is_none() {
                subscription.ready().await;
                subscription.read(|next| {
                    found = found.take().or_else(|| {
                        (next.event.tag == tag && Some(next.event.id.time) == time).then(|| next.event.clone())
                    });
                    ControlFlow::Continue(())
                });
            }
        };
        // The event is fired, so no error may invite the caller to fire it again.
        let _ = tokio::time::timeout(COMES_BACK_WITHIN, arrival).await;
        match found {
            Some(event) => _ = self.journal.recorder.push([Record::Event(event)]),
            // A master that dies takes its unread events with it. This copy has the id that the bus's would have.
            None => self.take([event], Source::Local).await,
        }
        let _ = self.journal.recorder.settled().await;
        Ok(())
    }
}
