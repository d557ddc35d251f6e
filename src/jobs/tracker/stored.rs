//! Holds what a reader is told of a job to the store: no more than it can show, and no older than an end that it has.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{LiveJob, Tracker};
use crate::{
    model::Jid,
    returner::{Returner, StoreError},
};

/// A write that takes longer goes to its replica's spool, where no other replica can see it.
const RELAYED_END_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// A reader waits this long for the store, and then gets the job as it is in memory.
const LOOK_WITHIN: Duration = Duration::from_secs(1);

impl Tracker {
    /// [`Self::find`] for a reader, who may already have had the job's end from its driver, on another replica.
    pub async fn find_current(self: &Arc<Self>, jid: &Jid) -> Result<Option<Arc<LiveJob>>, StoreError> {
        // `find` itself reads a job that is known to be behind.
        let may_have_ended = self.table.get(jid).is_some_and(|live| {
            let state = &live.lock().state;
            state.is_followed() && !state.is_behind()
        });
        if may_have_ended && !self.replica().has_been_alone() && self.journal.check_current().is_ok() {
            let look = Box::pin(timeout(LOOK_WITHIN, self.has_stored_end(jid)));
            if let Ok(Ok(true)) = look.await {
                // The job in memory is incomplete but not wrong, so it will do if the store cannot be read.
                let _ = Box::pin(self.refresh(jid)).await;
            }
        }
        self.find(jid).await
    }

    /// Waits until the job, as it is now, would survive a crash.
    pub async fn stored(&self, live: &LiveJob) -> Result<(), StoreError> {
        let (ticket, relayed_end) = {
            let entry = live.lock();
            (entry.ticket, entry.relayed_end.clone())
        };
        self.journal.recorder.reached(ticket).await?;
        if let Some(awaited) = relayed_end {
            Box::pin(awaited.get_or_init(|| self.await_stored_end(&live.jid))).await;
        }
        Ok(())
    }

    /// The relay is quicker than the sender's write. The end is true either way, so a store that fails changes nothing.
    async fn await_stored_end(&self, jid: &Jid) {
        let look = async {
            while let Ok(false) = self.has_stored_end(jid).await {
                sleep(LOOK_EVERY).await;
            }
        };
        let _ = timeout(RELAYED_END_WITHIN, look).await;
    }

    async fn has_stored_end(&self, jid: &Jid) -> Result<bool, StoreError> {
        let stored = self.journal.store.summaries(std::slice::from_ref(jid)).await?;
        Ok(stored.iter().any(|job| job.end.is_some()))
    }
}
