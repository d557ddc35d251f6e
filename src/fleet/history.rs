//! Fills the index in from stored jobs: all of them after an upgrade or an import, and the latest after a restart.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use tokio::time::sleep;

use super::{Fleet, Stage};
use crate::{
    jobs::{Channel, Seen, Sighting},
    model::{JobSummary, Origin, Timestamp},
    returner::{JobFilter, Returner, StoreError},
    salt::state_run::{FUNCTIONS, Highstate},
};

const EVERY: Duration = Duration::from_secs(1);
const PAGE: usize = 500;
/// How far the events that are still in queues may be behind the clock.
const LAG: Duration = Duration::from_secs(60);
/// A job is found by when it began.
const LONGEST_RUN: Duration = Duration::from_secs(24 * 3600);

/// How much of the history the index has.
pub struct Progress {
    /// Returns from this time on may be missing from it.
    unread_from: Option<Timestamp>,
    last_checkpoint: Timestamp,
    read_whole_at: Timestamp,
    imported_at: Timestamp,
}

impl Default for Progress {
    fn default() -> Self {
        let never = Timestamp::default();
        Self { unread_from: Some(never), last_checkpoint: never, read_whole_at: never, imported_at: never }
    }
}

impl Progress {
    pub fn note_import(&mut self, at: Timestamp) {
        self.imported_at = self.imported_at.max(at);
    }

    pub fn resume(&mut self, checkpoint: Timestamp, data: &str) {
        self.unread_from = Some(checkpoint);
        self.last_checkpoint = checkpoint;
        self.read_whole_at = serde_json::from_str(data).unwrap_or_default();
    }

    /// The checkpoint to store, unless some history is still to be read.
    pub fn checkpoint(&mut self, now: Timestamp) -> Option<(Timestamp, String)> {
        self.unread().is_none().then(|| {
            self.last_checkpoint = now;
            (now, serde_json::json!(self.read_whole_at).to_string())
        })
    }

    fn unread(&self) -> Option<Timestamp> {
        if self.imported_at > self.read_whole_at { Some(Timestamp::default()) } else { self.unread_from }
    }
}

impl Fleet {
    pub(super) async fn follow_history(self: &Arc<Self>) {
        loop {
            let (unread, imported_at) = {
                let mut progress = self.history.lock();
                if self.jobs.sightings().take_dropped() {
                    progress.unread_from = progress.unread_from.or(Some(progress.last_checkpoint));
                }
                (progress.unread(), progress.imported_at)
            };
            let mut has_read = false;
            if let Some(from) = unread {
                match self.read_history(from - LAG).await {
                    Ok(()) => has_read = true,
                    Err(error) => tracing::debug!(%error, "cannot fill the fleet in from the history yet"),
                }
            }
            self.stage.send_replace(Stage::Current);
            if has_read {
                {
                    let mut progress = self.history.lock();
                    progress.unread_from = None;
                    progress.read_whole_at = progress.read_whole_at.max(imported_at);
                }
                let _ = self.checkpoint().await;
            }
            sleep(EVERY).await;
        }
    }

    async fn read_history(self: &Arc<Self>, from: Timestamp) -> Result<(), StoreError> {
        // The store does not say of which master a minion is.
        if from == Timestamp::default() && self.jobs.masters().names().len() == 1 {
            self.read_last_returns().await?;
        }
        for (fun, origin) in
            FUNCTIONS.iter().flat_map(|fun| [Origin::Minion, Origin::Api, Origin::Master].map(|origin| (fun, origin)))
        {
            // A job that a minion began gets its jid when it returns.
            let since = if origin == Origin::Minion { from } else { from - LONGEST_RUN };
            let mut filter = JobFilter {
                fun: Some((*fun).to_owned()),
                origin: Some(origin),
                since: Some(since),
                ..JobFilter::default()
            };
            loop {
                let page = self.jobs.history.store().await?.jobs(&filter, PAGE).await?;
                filter.before = page.get(PAGE - 1).map(|last| last.load.jid.clone());
                for job in page.iter().filter(|job| job.end.is_none_or(|end| end.at >= from)) {
                    self.read_job(job).await?;
                }
                if filter.before.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn read_last_returns(self: &Arc<Self>) -> Result<(), StoreError> {
        let mut after = None;
        loop {
            let page = self.jobs.history.store().await?.minions(after.as_deref(), PAGE).await?;
            after = page.get(PAGE - 1).map(|last| last.id.clone());
            let sightings = page.into_iter().map(|minion| Sighting {
                master: self.own().clone(),
                id: minion.id,
                at: minion.last_seen,
                seen: Seen::Return(Channel::Master, None),
            });
            self.recall(sightings.collect()).await;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// Reads only the returns that are later than their minion's last known run.
    async fn read_job(self: &Arc<Self>, JobSummary { load, end, .. }: &JobSummary) -> Result<(), StoreError> {
        if !load.is_on(self.own()) || Highstate::of(load).is_none() {
            return Ok(());
        }
        // Most jobs of a minion's schedule are outdated, which shows without reading them.
        if let Some((target, end)) = load.target.as_ref().zip(*end).filter(|_| load.origin == Origin::Minion)
            && self.lacks(vec![(target.to_string(), end.at)], false).await == [false]
        {
            return Ok(());
        }
        let Some(job) = self.jobs.history.outline(&load.jid).await? else { return Ok(()) };
        let own = job.returns().values().filter_map(|answer| {
            let (master, id) = job.place_of(&answer.minion).unwrap_or((self.own(), &answer.minion));
            (master == self.own()).then(|| (answer.clone(), (id.to_owned(), answer.ended_at)))
        });
        let (returns, times): (Vec<_>, Vec<_>) = own.unzip();
        // Among several masters, a job that names none is of those that have its minions' keys.
        let needs_key = load.master.is_none() && self.jobs.masters().names().len() > 1;
        let wanted = returns.into_iter().zip(self.lacks(times, needs_key).await).filter(|(_, lacks)| *lacks);
        let mut pages = self.jobs.history.loaded(wanted.map(|(answer, _)| answer).collect()).try_chunks(16);
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| error.1)?;
            self.recall(page.iter().filter_map(|answer| Sighting::of_return(&job, answer, self.own())).collect()).await;
        }
        Ok(())
    }

    /// For each minion, whether a run that ended at that time would be news.
    async fn lacks(self: &Arc<Self>, runs: Vec<(String, Timestamp)>, needs_key: bool) -> Vec<bool> {
        self.read(move |index| {
            let lacks = |(id, at): &(String, Timestamp)| {
                let minion = index.own(id);
                (!needs_key || minion.is_some_and(|minion| minion.key.is_accepted))
                    && minion.and_then(|minion| minion.run.as_ref()).is_none_or(|run| run.about.ended_at < *at)
            };
            runs.iter().map(lacks).collect()
        })
        .await
    }

    /// What is past fires no events.
    async fn recall(self: &Arc<Self>, sightings: Vec<Sighting>) {
        self.write(|_, index| sightings.into_iter().for_each(|sighting| drop(index.see(sighting)))).await;
    }
}
