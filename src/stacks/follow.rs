//! A stack's events, and waiting for its end. Both read the database, which has every change of every replica; the
//! bus only tells them when to look.

use std::{ops::ControlFlow, time::Duration};

use super::{StackError, Stacks, Summary};
use crate::{
    auth::Principal,
    jobs::{Feed, Start},
    model::{Event, EventId, Glob, Json, Timestamp},
};

/// For a change whose event is lost on its way from another replica.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const PAGE: usize = 500;

/// Reads a stack's events, in their order, until it is no longer in progress.
pub struct Follower {
    stacks: Stacks,
    summary: Summary,
    after: Option<EventId>,
    feed: Feed,
}

impl Stacks {
    pub async fn events(
        &self,
        stack: &Summary,
        after: Option<EventId>,
        limit: usize,
    ) -> Result<Vec<Event>, StackError> {
        let after = after.map_or(Timestamp::default(), |id| id.time);
        let events = self.store.log(stack.created_at, after, limit).await?.into_iter().map(|entry| {
            let event = entry.event(&stack.name);
            Event::new(entry.at, event.tag, Json::from(&event.data), None, Some(stack.owner.clone()))
        });
        Ok(events.collect())
    }

    pub fn follow(&self, viewer: &Principal, summary: Summary, after: Option<EventId>) -> Follower {
        let feed = self.feed(viewer, &summary, &["", "/resource/*"]);
        Follower { stacks: self.clone(), summary, after, feed }
    }

    /// Waits until the stack is no longer in progress.
    pub async fn wait_for_rest(&self, viewer: &Principal, stack: &Summary) {
        let mut feed = self.feed(viewer, stack, &[""]);
        let is_at_rest = |now: Option<Summary>| now.is_none_or(|now| !now.head.status.is_in_progress());
        while !self.store.summary(stack.created_at).await.is_ok_and(is_at_rest) {
            news(&mut feed).await;
        }
    }

    fn feed(&self, viewer: &Principal, stack: &Summary, tag_ends: &[&str]) -> Feed {
        let tags = tag_ends.iter().map(|end| Glob::new(&format!("saltgate/stack/{}{end}", stack.name)));
        self.jobs.feed(viewer, tags.collect(), Start::Now)
    }
}

impl Follower {
    /// The next events, or `None` after the last. Safe to cancel.
    pub async fn next(&mut self) -> Option<Vec<Event>> {
        loop {
            let is_at_rest = !self.summary.head.status.is_in_progress();
            if let Ok(events) = self.stacks.events(&self.summary, self.after, PAGE).await {
                if let Some(last) = events.last() {
                    self.after = Some(last.id);
                    return Some(events);
                } else if is_at_rest {
                    return None;
                } else if let Ok(fresh) = self.stacks.store.summary(self.summary.created_at).await {
                    self.summary = fresh?;
                    if !self.summary.head.status.is_in_progress() {
                        continue;
                    }
                }
            }
            news(&mut self.feed).await;
        }
    }
}

async fn news(feed: &mut Feed) {
    let mut heard = false;
    let listen = async {
        while !heard {
            feed.ready().await;
            feed.read(|_| {
                heard = true;
                ControlFlow::Continue(())
            });
        }
    };
    let _ = tokio::time::timeout(LOOK_EVERY, listen).await;
}
