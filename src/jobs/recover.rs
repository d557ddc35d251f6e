//! Makes up for the time when saltgate, the master's bus or another replica was away.

use std::{collections::HashSet, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{JobError, Jobs, live::Role};
use crate::{
    engine::Link,
    model::{Event, JobStatus, JobSummary, RawEvent, Timestamp},
    returner::{JobFilter, Returner},
};

const EVERY: Duration = Duration::from_secs(1);
/// How far the events that are still in sockets and queues may be behind the clock.
const LAG: Duration = Duration::from_secs(20);
/// How long the job of a replica that is gone waits for that replica, if no other's master knows the job.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(60);
/// How long a job that was opened by a post waits for its return.
const POSTED_PATIENCE: Duration = Duration::from_secs(24 * 3600);

impl Jobs {
    /// Keeps the time up to which every event was heard and stored. After a break it reads the master's job cache
    /// from that time on.
    pub(super) async fn fill_holes(self) {
        if !self.engine.traits().outlives_gateway {
            return;
        }
        let mut link = self.engine.link();
        let (mut heard_until, mut has_hole) = (self.replica.heard_until(), true);
        // A replica that ran meanwhile has stored what this one missed.
        let mut tell_of_gap = heard_until.is_some() && !self.replica.has_peers();
        loop {
            has_hole |= self.recorder.take_dropped();
            if *link.borrow_and_update() == Link::Up {
                let now = Timestamp::now();
                if std::mem::take(&mut tell_of_gap) {
                    let data = json!({"reason": "saltgate was not on the master's bus; job events are filled in from its job cache"});
                    self.announce(RawEvent::new(Event::GAP, data), self.replica.clock().tick(now), None);
                }
                if has_hole && self.store_is_current() && self.recorder.check().is_ok() {
                    match self.backfill(heard_until).await {
                        Ok(()) => has_hole = false,
                        Err(error) => tracing::warn!(%error, "cannot fill in jobs from the master's job cache yet"),
                    }
                }
                if !has_hole && self.recorder.settled().await.is_ok() && !link.has_changed().unwrap_or(true) {
                    heard_until = Some(now);
                    self.replica.set_heard_until(now);
                }
            }
            let was_up = *link.borrow() == Link::Up && !link.has_changed().unwrap_or(true);
            if let Ok(changed) = tokio::time::timeout(EVERY, link.changed()).await {
                if changed.is_err() {
                    return;
                }
                has_hole = true;
                tell_of_gap |= was_up;
            }
        }
    }

    async fn backfill(&self, heard_until: Option<Timestamp>) -> Result<(), JobError> {
        let since = match heard_until {
            Some(time) => time - LAG,
            // A new data folder on an old database goes on from its last job; older history is `import`'s work.
            None => {
                let earlier = JobFilter { until: Some(self.replica.started_at()), ..JobFilter::default() };
                self.store.jobs(&earlier, 1).await?.pop().map_or(self.replica.started_at(), |last| last.load.started_at)
            }
        };
        let kept_since = self.keep_jobs.map_or(Timestamp::default(), |keep| Timestamp::now() - keep);
        let mut jids = self.engine.jids_since(since).await?;
        jids.retain(|jid| jid.time() >= kept_since.max(self.replica.first_started_at().min(since)));
        jids.sort_unstable();
        for jid in &jids {
            let known = self.find(jid).await?;
            let is_settled = known.as_ref().is_some_and(|live| {
                let state = live.state();
                state.role == Role::Opening
                    || (state.is_complete() && state.job.returns().values().all(|answer| !answer.provisional))
            });
            // A job that a running replica began is that replica's to store, with its owner.
            if !is_settled && (known.is_some() || !self.is_anothers_to_tell(jid)) {
                self.recall(jid).await?;
            }
        }
        tracing::info!(jobs = jids.len(), %since, "checked the master's job cache");
        Ok(())
    }

    fn is_anothers_to_tell(&self, jid: &crate::model::Jid) -> bool {
        Timestamp::now().since(jid.time()) < 2 * EVERY && self.replica.is_peer(jid.slot())
    }

    /// Takes up the running jobs that nobody drives, and keeps those that others drive fresh for their watchers.
    pub(super) async fn adopt_orphans(self) {
        let mut keys_cleaned = Instant::now();
        loop {
            if self.store_is_current()
                && let Err(error) = self.review_running().await
            {
                tracing::debug!(%error, "cannot review the running jobs");
            }
            if keys_cleaned.elapsed() > Duration::from_secs(5) && self.forget_old_keys().await.is_ok() {
                keys_cleaned = Instant::now();
            }
            sleep(EVERY).await;
        }
    }

    async fn review_running(&self) -> Result<(), JobError> {
        const PAGE: usize = 500;
        let mut ended_unheard: HashSet<_> = self.table.watched_mirrors().into_iter().collect();
        let mut filter = JobFilter { status: Some(JobStatus::Running), ..JobFilter::default() };
        loop {
            let page = self.store.jobs(&filter, PAGE).await?;
            for job in &page {
                ended_unheard.remove(&job.load.jid);
                self.adopt_if_orphan(job).await?;
            }
            match page.last() {
                Some(last) if page.len() == PAGE => filter.before = Some(last.load.jid.clone()),
                _ => break,
            }
        }
        for jid in ended_unheard {
            if let Some(job) = self.store.job(&jid).await? {
                self.mirror(job);
            }
        }
        Ok(())
    }

    async fn adopt_if_orphan(&self, job: &JobSummary) -> Result<(), JobError> {
        let load = &job.load;
        let other = load.replica.filter(|slot| *slot != self.replica.slot());
        let is_cared_for = match load.posted {
            true => Timestamp::now().since(load.started_at) < POSTED_PATIENCE && job.counts.silent() > 0,
            false => other.is_some_and(|slot| self.replica.is_peer(slot)),
        };
        if is_cared_for || self.table.get(&load.jid).is_some_and(|live| live.state().role != Role::Mirror) {
            return Ok(());
        }
        let Some(live) = self.store.job(&load.jid).await?.map(|stored| self.mirror(stored)) else { return Ok(()) };
        let may_still_run = self.engine.traits().outlives_gateway && !load.posted;
        if may_still_run {
            // Its replica may be beside another master, and be back soon.
            let is_known_here = self.recall(&load.jid).await?;
            if !is_known_here && other.is_some_and(|slot| self.replica.absence(slot) < ORPHAN_PATIENCE) {
                return Ok(());
            }
        }
        let adopted = live.update(|state| {
            let adopted = state.role == Role::Mirror && !state.has_ended();
            if adopted {
                (state.role, state.announced) = (Role::Driver, true);
                self.end_if_complete(state);
            }
            adopted
        });
        if adopted {
            tracing::info!(jid = %load.jid, "taking up a job that was left running");
            if may_still_run { self.supervise_foreign(live) } else { self.give_up(&live) }
        }
        Ok(())
    }
}
