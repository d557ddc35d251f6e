//! Fills the index in from stored jobs: all of them after an upgrade or an import, and the latest after a restart.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt};

use super::state::{Fleet, Stage};
use crate::{
    jobs::{Channel, Seen, Sighting},
    model::{JobSummary, Origin, Timestamp},
    returner::{JobFilter, Returner, StoreError},
    salt::state_run::{FUNCTIONS, Highstate},
};

const PAGE: usize = 500;
/// How far the events that are still in queues may be behind the clock.
const LAG: Duration = Duration::from_secs(60);
/// Jobs are searched by their start, so the search begins this long before the returns that it wants.
const LONGEST_RUN: Duration = Duration::from_secs(24 * 3600);

impl Fleet {
    /// It asks the store only after a start, an import or dropped sightings.
    pub(super) async fn read_unread_history(self: Arc<Self>) -> Result<(), StoreError> {
        if self.jobs.sightings().take_dropped() {
            self.history.lock().note_gap();
        }
        let imported_at = self.history.lock().imported_at();
        let Some(from) = self.history.lock().unread() else {
            self.advance_to(Stage::Current);
            return Ok(());
        };
        self.read_history(from - LAG).await?;
        self.advance_to(Stage::Current);
        self.history.lock().note_read(imported_at);
        self.checkpoint().await.map_err(|error| StoreError::Unavailable(error.to_string()))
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
            && self.lacks(vec![(target.to_string(), end.at)]).await == [false]
        {
            return Ok(());
        }
        let Some(job) = self.jobs.history.outline(&load.jid).await? else { return Ok(()) };
        let own = job.returns().values().filter_map(|answer| {
            let (master, id) = job.place_of(&answer.minion).unwrap_or((self.own(), &answer.minion));
            (master == self.own()).then(|| (answer.clone(), (id.to_owned(), answer.ended_at)))
        });
        let (returns, times): (Vec<_>, Vec<_>) = own.unzip();
        let wanted = returns.into_iter().zip(self.lacks(times).await).filter(|(_, lacks)| *lacks);
        let mut pages = self.jobs.history.loaded(wanted.map(|(answer, _)| answer).collect()).try_chunks(16);
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| error.1)?;
            self.recall(page.iter().filter_map(|answer| Sighting::of_return(&job, answer, self.own())).collect()).await;
        }
        Ok(())
    }

    /// For each minion, whether a run that ended at that time would be news.
    async fn lacks(self: &Arc<Self>, runs: Vec<(String, Timestamp)>) -> Vec<bool> {
        self.read(move |index| {
            let lacks = |(id, at): &(String, Timestamp)| {
                index.own(id).and_then(|minion| minion.run.as_ref()).is_none_or(|run| run.about.ended_at < *at)
            };
            runs.iter().map(lacks).collect()
        })
        .await
    }

    /// Adds sightings from the history. They are old, so they fire no events.
    async fn recall(self: &Arc<Self>, sightings: Vec<Sighting>) {
        self.write(|_, index| sightings.into_iter().for_each(|sighting| drop(index.see(sighting)))).await;
    }
}
