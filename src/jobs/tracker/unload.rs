//! Takes the values of a large job's returns out of memory, once the store has them, and reads them back.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, TryStreamExt};

use super::{LiveJob, Tracker};
use crate::{
    jobs::state::records_of,
    model::{Client, Return},
    returner::{self, Returner, StoreError},
};

const EVERY: Duration = Duration::from_millis(200);
/// A job below this stays whole, and can be read while the store is down.
const LARGE_JOB_BYTES: usize = 8 << 20;
const SMALL_VALUE_BYTES: usize = 1 << 10;
const ASKED_AT_ONCE: usize = 500;

impl Tracker {
    /// Each of the returns with its value, and decrypted. Few of them are in memory at a time.
    pub fn loaded(
        self: &Arc<Self>,
        returns: Vec<Arc<Return>>,
    ) -> impl Stream<Item = Result<Arc<Return>, StoreError>> + use<> {
        let tracker = self.clone();
        returner::loaded(self.journal.store.clone(), returns).map_ok(move |answer| tracker.masking.decrypted(answer))
    }

    /// The same for one, if there is one.
    pub async fn load_one(self: &Arc<Self>, answer: Option<Arc<Return>>) -> Result<Option<Arc<Return>>, StoreError> {
        pin!(self.loaded(Vec::from_iter(answer))).try_next().await
    }
}

pub(super) async fn run(tracker: Arc<Tracker>) {
    loop {
        tracker.grew.notified().await;
        tokio::time::sleep(EVERY).await;
        for live in tracker.table.all().into_iter().filter(|live| is_large(live.lock().weight)) {
            if !matches!(unload(&tracker, &live).await, Ok(true)) {
                tracker.grew.notify_one();
            }
        }
    }
}

pub(super) fn is_large(weight: usize) -> bool {
    weight > LARGE_JOB_BYTES
}

/// Tells whether nothing is left to unload. It asks the store, since a write may have gone to the spool or been lost.
async fn unload(tracker: &Tracker, live: &LiveJob) -> Result<bool, StoreError> {
    let is_worth_it = |answer: &&Arc<Return>| !answer.provisional && answer.value.text().len() > SMALL_VALUE_BYTES;
    let minions: Vec<_> = {
        let entry = live.lock();
        let job = entry.state.job();
        let returns = job.returns().values().filter(|_| job.load.client == Client::Local);
        returns.filter(is_worth_it).map(|answer| answer.minion.clone()).collect()
    };
    let mut stored = Vec::new();
    for some in minions.chunks(ASKED_AT_ONCE) {
        stored.extend(tracker.journal.store.answered(&live.jid, some).await?);
    }
    if !stored.is_empty() {
        let mut entry = live.lock();
        entry.state.unload(&stored);
        entry.weight = records_of(entry.state.job()).map(|record| record.weight()).sum();
        entry.reply = None;
    }
    Ok(stored.len() == minions.len())
}
