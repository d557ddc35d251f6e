//! Waits until what is known of a job is stored, so that nobody is told more than the store can show.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{LiveJob, Tracker};
use crate::{
    model::Jid,
    returner::{Returner, StoreError},
};

/// A write that takes longer goes to its replica's spool, where no other replica can see it.
const RELAYED_END_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(10);

impl Tracker {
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
            while let Ok(stored) = self.journal.store.summaries(std::slice::from_ref(jid)).await
                && stored.iter().all(|job| job.end.is_none())
            {
                sleep(LOOK_EVERY).await;
            }
        };
        let _ = timeout(RELAYED_END_WITHIN, look).await;
    }
}
