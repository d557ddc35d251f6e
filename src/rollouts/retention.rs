//! A rollout's row and ledger live as long as its job does.

use std::{sync::Arc, time::Duration};

use super::service::Rollouts;
use crate::{
    jobs::JobError,
    model::{Jid, Timestamp},
    returner::Returner,
};

const PAGE: usize = 50;

impl Rollouts {
    /// Removes the call and the ledger of a job that is purged, if it was a rollout.
    pub async fn purge(&self, jid: &Jid) -> Result<(), JobError> {
        Ok(self.store.remove(jid).await?)
    }

    /// Removes a few of those whose job is gone, and tells whether there may be more.
    pub(super) async fn remove_old(self: Arc<Self>, keep_jobs: Duration) -> Result<bool, JobError> {
        let journal = &self.tracker.journal;
        let before = Jid::at(Timestamp::now() - keep_jobs);
        let mut after = Jid::at(Timestamp::ZERO);
        loop {
            let mut old = self.store.closed_between(&after, &before, PAGE).await?;
            let Some(last) = old.last().cloned() else { return Ok(false) };
            // A job that is still in the spool would seem gone.
            journal.check_current()?;
            let kept = journal.store.summaries(&old).await?;
            old.retain(|jid| kept.iter().all(|job| job.load.jid != *jid));
            for jid in &old {
                self.store.remove(jid).await?;
            }
            if !old.is_empty() {
                return Ok(true);
            }
            after = last;
        }
    }
}
