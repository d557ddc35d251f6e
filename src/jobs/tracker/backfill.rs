//! Fills in, from the master's job cache, the jobs of a time when saltgate was off the bus or could store nothing.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::sync::{Mutex, watch};

use super::Tracker;
use crate::{
    engine::Link,
    jobs::{
        JobError,
        state::{JobState, Role, records_of},
    },
    model::{Event, RawEvent, Timestamp},
    returner::{JobFilter, Returner},
    tasks::{Periodic, Tasks},
};

const EVERY: Duration = Duration::from_secs(1);
/// How far the events that are still in sockets and queues may be behind the clock.
const LAG: Duration = Duration::from_secs(20);

/// Keeps the time up to which every event was heard and stored. After a break it reads the job cache from there on.
struct Backfill {
    tracker: Arc<Tracker>,
    keep_jobs: Option<Duration>,
    link: watch::Receiver<Link>,
    /// The link was up when the last run ended.
    was_up: bool,
    /// The store may lack jobs that the job cache has.
    has_hole: bool,
    /// Listeners have missed events, and have not been told so yet.
    must_tell_of_gap: bool,
}

pub(super) fn spawn(tracker: &Arc<Tracker>, keep_jobs: Option<Duration>, tasks: &Tasks) {
    let replica = tracker.replica();
    let backfill = Arc::new(Mutex::new(Backfill {
        tracker: tracker.clone(),
        keep_jobs,
        link: tracker.engine.link(),
        was_up: false,
        has_hole: true,
        // A replica that ran meanwhile has stored what this one missed.
        must_tell_of_gap: replica.heard_until().is_some() && !replica.has_peers(),
    }));
    let link_changes = changes_of(tracker.engine.link(), tasks);
    Periodic::new("backfill", EVERY)
        .woken_by(link_changes)
        .spawn(tasks, backfill, |backfill| async move { backfill.lock().await.run().await });
}

/// The link's changes without their values, which is what wakes a [`Periodic`].
fn changes_of(mut link: watch::Receiver<Link>, tasks: &Tasks) -> watch::Receiver<()> {
    let (changed, changes) = watch::channel(());
    tasks.spawn(async move {
        while link.changed().await.is_ok() {
            changed.send_replace(());
        }
    });
    changes
}

impl Backfill {
    async fn run(&mut self) -> Result<(), JobError> {
        let recorder = &self.tracker.journal.recorder;
        if recorder.check().is_ok() && recorder.take_dropped() {
            store_again(&self.tracker).await;
            self.has_hole = true;
        }
        let is_up = self.read_link();
        let has_cache = self.tracker.engine.capabilities().outlives_gateway;
        let outcome = if is_up && has_cache { self.catch_up().await } else { Ok(()) };
        self.was_up = is_up && self.is_link_unchanged();
        outcome
    }

    /// Tells whether the link is up. If it has changed since the last look, events may have been missed.
    fn read_link(&mut self) -> bool {
        let link = self.link.borrow_and_update();
        if link.has_changed() {
            self.has_hole = true;
            self.must_tell_of_gap |= self.was_up;
        }
        *link == Link::Up
    }

    fn is_link_unchanged(&self) -> bool {
        matches!(self.link.has_changed(), Ok(false))
    }

    /// Without a hole, it reads neither the store nor the job cache.
    async fn catch_up(&mut self) -> Result<(), JobError> {
        let now = Timestamp::now();
        let journal = &self.tracker.journal;
        let recorder = &journal.recorder;
        if std::mem::take(&mut self.must_tell_of_gap) {
            tell_of_gap(&self.tracker);
        }
        if self.has_hole && journal.check_current().and(recorder.check()).is_ok() {
            backfill(&self.tracker, self.keep_jobs).await?;
            self.has_hole = false;
        }
        let is_stored = !self.has_hole && recorder.settled().await.is_ok() && !recorder.has_dropped();
        if is_stored && self.is_link_unchanged() {
            self.tracker.replica().set_heard_until(now);
        }
        Ok(())
    }
}

fn tell_of_gap(tracker: &Tracker) {
    let replica = tracker.replica();
    let reason = match tracker.engine.capabilities().keeps_returns {
        true => "saltgate was not on the master's bus; job events are filled in from its job cache",
        false => "saltgate was not on the master's bus, and its job cache has no returns to fill in",
    };
    let event = RawEvent::new(Event::GAP, json!({"reason": reason}));
    tracker.journal.announce(event, replica.clock().now(), None, replica.master().clone());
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
