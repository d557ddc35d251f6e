//! Fills in, from the master's job cache, the jobs of a time when saltgate was off the bus or could store nothing.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::Tracker;
use crate::{
    engine::Link,
    jobs::{
        JobError,
        state::{JobState, Role, records_of},
    },
    model::{Event, RawEvent, Timestamp},
    returner::{JobFilter, Returner},
};

const EVERY: Duration = Duration::from_secs(1);
/// How far the events that are still in sockets and queues may be behind the clock.
const LAG: Duration = Duration::from_secs(20);

/// Keeps the time up to which every event was heard and stored. After a break it reads the job cache from there on.
pub(super) async fn run(tracker: Arc<Tracker>, keep_jobs: Option<Duration>) {
    let journal = &tracker.journal;
    let replica = tracker.replica();
    let recorder = &tracker.journal.recorder;
    let has_cache = tracker.engine.capabilities().outlives_gateway;
    let mut link = tracker.engine.link();
    let mut has_hole = true;
    // A replica that ran meanwhile has stored what this one missed.
    let mut tell_of_gap = replica.heard_until().is_some() && !replica.has_peers();
    loop {
        if recorder.check().is_ok() && recorder.take_dropped() {
            store_again(&tracker).await;
            has_hole = true;
        }
        if has_cache && *link.borrow_and_update() == Link::Up {
            let now = Timestamp::now();
            if std::mem::take(&mut tell_of_gap) {
                let reason = match tracker.engine.capabilities().keeps_returns {
                    true => "saltgate was not on the master's bus; job events are filled in from its job cache",
                    false => "saltgate was not on the master's bus, and its job cache has no returns to fill in",
                };
                journal.announce(
                    RawEvent::new(Event::GAP, json!({"reason": reason})),
                    replica.clock().now(),
                    None,
                    replica.master().clone(),
                );
            }
            if has_hole && journal.check_current().and(recorder.check()).is_ok() {
                match backfill(&tracker, keep_jobs).await {
                    Ok(()) => has_hole = false,
                    Err(error) => tracing::warn!(%error, "cannot fill in jobs from the master's job cache yet"),
                }
            }
            let is_stored = !has_hole && recorder.settled().await.is_ok() && !recorder.has_dropped();
            if is_stored && !link.has_changed().unwrap_or(true) {
                replica.set_heard_until(now);
            }
        }
        let was_up = *link.borrow() == Link::Up && !link.has_changed().unwrap_or(true);
        match tokio::time::timeout(EVERY, link.changed()).await {
            Ok(Ok(())) => (has_hole, tell_of_gap) = (true, tell_of_gap || was_up),
            Ok(Err(_)) => return,
            Err(_) => {}
        }
    }
}

/// Writes the jobs in memory once more. A backfill would find nothing new in them, though the store may lack them.
async fn store_again(tracker: &Tracker) {
    for live in tracker.table.all() {
        tracker.journal.recorder.room().await;
        let mut entry = live.lock();
        if entry.state.is_a_job() {
            entry.ticket = tracker.journal.recorder.push(records_of(entry.state.job()));
        }
    }
}

async fn backfill(tracker: &Arc<Tracker>, keep_jobs: Option<Duration>) -> Result<(), JobError> {
    let replica = tracker.replica();
    let since = match replica.heard_until() {
        Some(time) => time - LAG,
        // A new data folder on an old database goes on from its last job; older history is `import`'s work.
        None => {
            let earlier = JobFilter { until: Some(replica.started_at()), ..JobFilter::default() };
            let last = tracker.journal.store.jobs(&earlier, 1).await?.pop();
            last.map_or(replica.started_at(), |last| last.load.started_at)
        }
    };
    let kept_since = keep_jobs.map_or(Timestamp::default(), |keep| Timestamp::now() - keep);
    let mut jids = tracker.engine.jids_since(since).await?;
    jids.retain(|jid| jid.time() >= kept_since.max(replica.first_started_at().min(since)));
    for jid in &jids {
        let is_wanted = match tracker.find(jid).await? {
            Some(live) => !is_settled(&live.lock().state),
            // A job that a running replica has just begun is that replica's to store, with its owner.
            None => !(Timestamp::now().since(jid.time()) < 2 * EVERY && replica.is_peer(jid.slot())),
        };
        if is_wanted {
            tracker.recall(jid).await?;
        }
    }
    tracing::info!(jobs = jids.len(), %since, "checked the master's job cache");
    Ok(())
}

fn is_settled(state: &JobState) -> bool {
    state.role() == Role::Opening
        || (state.is_complete() && state.job().returns().values().all(|answer| !answer.provisional))
}
