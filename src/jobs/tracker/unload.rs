//! Takes the values of a large job's returns out of memory, once the store has them, and reads them back.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, TryStreamExt};

use super::{LiveJob, Tracker};
use crate::{
    model::Return,
    returner::{self, Returner, StoreError},
    tasks::{Periodic, Tasks},
};

/// How long returns gather, and have to reach the store, before it is asked about them.
const GATHER_FOR: Duration = Duration::from_millis(200);
/// A job that grows ends this pause.
const IDLE_PAUSE: Duration = Duration::from_secs(3600);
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

pub(super) fn spawn(tracker: &Arc<Tracker>, tasks: &Tasks) {
    Periodic::new("unload_returns", IDLE_PAUSE).woken_by(tracker.grown.additions()).spawn(
        tasks,
        tracker.clone(),
        unload_grown,
    );
}

async fn unload_grown(tracker: Arc<Tracker>) -> Result<(), StoreError> {
    if tracker.grown.is_empty() {
        return Ok(());
    }
    tokio::time::sleep(GATHER_FOR).await;
    let mut outcome = Ok(());
    for jid in tracker.grown.take() {
        let Some(live) = tracker.table.get(&jid).filter(|live| live.lock().should_unload()) else { continue };
        outcome = outcome.and(unload(&tracker, &live).await);
        // The store lacks some of its returns so far.
        if live.lock().should_unload() {
            tracker.grown.add(&jid);
        }
    }
    outcome
}

/// It asks the store which returns it has, since a write may have gone to the spool or been lost.
async fn unload(tracker: &Tracker, live: &LiveJob) -> Result<(), StoreError> {
    let minions = Vec::from_iter(live.lock().state.unloadable().iter().cloned());
    let mut stored = Vec::new();
    for some in minions.chunks(ASKED_AT_ONCE) {
        stored.extend(tracker.journal.store.answered(&live.jid, some).await?);
    }
    if !stored.is_empty() {
        let mut entry = live.lock();
        entry.state.unload(&stored);
        entry.weight = entry.state.weight();
        entry.reply = None;
    }
    Ok(())
}
