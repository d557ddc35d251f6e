//! A stack's events, and waiting for its end. Both read the database, which has every change of every replica; the
//! event bus only tells them when to read it.

use std::time::Duration;

use super::{error::StackError, listen::next_event, service::Stacks, stack::Summary, store};
use crate::{
    identity::Principal,
    jobs::{EventStream, Start},
    model::{Event, EventId, Timestamp},
    salt::Glob,
};

/// An event from another replica can be lost, so the database is polled too.
const POLL_EVERY: Duration = Duration::from_secs(5);
const PAGE: usize = 500;

/// Reads a stack's events, in their order, until it is no longer in progress.
pub struct Follower {
    stacks: Stacks,
    summary: Summary,
    after: Option<EventId>,
    stream: EventStream,
}

impl Stacks {
    pub async fn events(
        &self,
        stack: &Summary,
        after: Option<EventId>,
        limit: usize,
    ) -> Result<Vec<Event>, StackError> {
        let after = after.map_or(Timestamp::default(), |id| id.time);
        let events = store::log(&self.db, stack.created_at, after, limit).await?.into_iter().map(|entry| {
            let event = entry.event(&stack.name);
            Event::from_raw(event, entry.at, None, Some(stack.owner.clone()), stack.master.clone())
        });
        Ok(events.collect())
    }

    pub fn follow(&self, viewer: &Principal, summary: Summary, after: Option<EventId>) -> Follower {
        let stream = self.stream(viewer, &summary, &["", "/resource/*"]);
        Follower { stacks: self.clone(), summary, after, stream }
    }

    /// Waits until the stack is no longer in progress.
    pub async fn wait_for_end(&self, viewer: &Principal, stack: &Summary) {
        let mut stream = self.stream(viewer, stack, &[""]);
        let has_ended = |now: Option<Summary>| now.is_none_or(|now| !now.head.status.is_in_progress());
        while !store::summary(&self.db, stack.created_at).await.is_ok_and(has_ended) {
            next_event(&mut stream, POLL_EVERY).await;
        }
    }

    fn stream(&self, viewer: &Principal, stack: &Summary, tag_ends: &[&str]) -> EventStream {
        let tags = tag_ends.iter().map(|end| Glob::new(&format!("saltgate/stack/{}{end}", stack.name)));
        self.jobs.events.stream(viewer, tags.collect(), None, Start::Now)
    }
}

impl Follower {
    /// The next events, or `None` after the last. Safe to cancel.
    pub async fn next(&mut self) -> Option<Vec<Event>> {
        loop {
            let has_ended = !self.summary.head.status.is_in_progress();
            if let Ok(events) = self.stacks.events(&self.summary, self.after, PAGE).await {
                if let Some(last) = events.last() {
                    self.after = Some(last.id);
                    return Some(events);
                } else if has_ended {
                    return None;
                } else if let Ok(fresh) = store::summary(&self.stacks.db, self.summary.created_at).await {
                    self.summary = fresh?;
                    if !self.summary.head.status.is_in_progress() {
                        continue;
                    }
                }
            }
            next_event(&mut self.stream, POLL_EVERY).await;
        }
    }
}
