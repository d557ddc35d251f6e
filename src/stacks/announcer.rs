//! Fires a stack's events, each after its change is stored. Only the holder of the stack's work does.
//!
//! The stack's row says up to which entry of its log the events are stored, and each turn first fires those of the
//! later entries. An entry always gives the same event with the same id, which the store keeps once.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    shared::Shared,
    stack::{Entry, Summary},
    store::{self, until_answered},
};
use crate::{
    cluster::work::{Fence, FenceError},
    model::Timestamp,
    tasks::retry,
};

/// Events are confirmed together, so that no step waits for that. A crash repeats those of this last while.
const CONFIRM_AFTER: Duration = Duration::from_secs(2);
const PAGE: usize = 5_000;

pub struct Announcer {
    shared: Arc<Shared>,
    fence: Fence,
    stack: Timestamp,
    /// The time of the last entry whose event was fired.
    fired_until: Timestamp,
    /// `None` while the stack's row covers all that was fired.
    confirm_at: Option<Instant>,
}

impl Announcer {
    pub fn new(shared: Arc<Shared>, fence: Fence, stack: &Summary) -> Self {
        Self { shared, fence, stack: stack.created_at, fired_until: stack.announced_until, confirm_at: None }
    }

    /// The entries must be stored, and follow the last that was fired.
    pub fn fire(&mut self, stack: &Summary, entries: &[Entry]) {
        for entry in entries {
            let event = entry.event(&stack.name);
            self.shared.jobs.events.announce(event, entry.at, Some(stack.owner.clone()), stack.master.clone());
            self.fired_until = entry.at;
            self.confirm_at.get_or_insert_with(|| Instant::now() + CONFIRM_AFTER);
        }
    }

    /// Fires the events of what a request or an earlier turn has stored, up to that state of the stack.
    pub async fn catch_up(&mut self, stack: &Summary) -> Result<(), FenceError> {
        while self.fired_until < stack.updated_at {
            let mut entries =
                until_answered(|| store::log(&self.shared.db, self.stack, self.fired_until, PAGE)).await?;
            entries.retain(|entry| entry.at <= stack.updated_at);
            if entries.is_empty() {
                break;
            }
            self.fire(stack, &entries);
        }
        Ok(())
    }

    /// Ends when [`Announcer::try_to_confirm`] is due.
    pub async fn due(&self) {
        match self.confirm_at {
            Some(time) => sleep_until(time).await,
            None => std::future::pending().await,
        }
    }

    /// As [`Announcer::confirm`], but after a failure it is only due again.
    pub async fn try_to_confirm(&mut self) {
        let is_confirmed = self.shared.jobs.events.stored().await.is_ok() && self.mark().await.is_ok();
        self.confirm_at = (!is_confirmed).then(|| Instant::now() + CONFIRM_AFTER);
    }

    /// Waits until the events that were fired are stored, and records that in the stack's row.
    pub async fn confirm(self) -> Result<(), FenceError> {
        if self.confirm_at.is_some() {
            retry("store a stack's events", || self.shared.jobs.events.stored()).await;
            until_answered(|| self.mark()).await?;
        }
        Ok(())
    }

    async fn mark(&self) -> Result<(), FenceError> {
        store::mark_announced(&self.shared.db, &self.fence, self.stack, self.fired_until).await
    }
}
