//! A wrapper for any store that keeps writes on disk while the store is down, and replays them when it is back.

mod replay;
mod segments;
#[cfg(test)]
mod tests;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use self::segments::{Segments, lines_of};
use super::{
    EventFilter, JobFilter, LastJob, Minion, Record, Returner, StoreError, Taps, large_reads::LARGE_TIMEOUT, within,
};
use crate::{
    db::PATIENCE,
    metrics::METRICS,
    model::{Abridged, Event, Jid, Job, JobSummary, Json, Load, MasterName, Timestamp},
    tasks::{Periodic, Tasks},
};

/// How long after a replay has begun reads still wait for its end.
const CATCH_UP: Duration = Duration::from_secs(3);
/// A write waits this long for the replay of a backlog up to this size.
const SHORT_REPLAY: Duration = Duration::from_secs(2);
const SHORT_BACKLOG_BYTES: u64 = 8 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(2);
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Spooled {
    store: Arc<dyn Returner>,
    taps: Taps,
    shared: Arc<Shared>,
}

/// What the threads that work on the files share with the rest.
struct Shared {
    segments: Mutex<Segments>,
    state: watch::Sender<State>,
    /// Asks the replay task to ping the store now.
    check_now: watch::Sender<()>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpoolHealth {
    pub backlog_bytes: u64,
    /// Why the store takes no writes.
    pub store_down: Option<String>,
    /// Why the spool took no more, until it has room again.
    pub full: Option<String>,
}

struct State {
    health: SpoolHealth,
    up_since: Instant,
}

impl Spooled {
    /// Replays what an earlier run left in `dir`. At most `max_bytes` wait there. What an earlier
    /// release spooled without a master becomes `unnamed`'s.
    pub async fn open(
        store: Arc<dyn Returner>,
        taps: Taps,
        dir: PathBuf,
        max_bytes: u64,
        unnamed: MasterName,
        tasks: &Tasks,
    ) -> io::Result<Arc<Self>> {
        let segments = tokio::task::spawn_blocking(move || Segments::open(dir, max_bytes, &unnamed)).await??;
        let state = watch::Sender::new(State { health: SpoolHealth::default(), up_since: Instant::now() });
        let shared = Arc::new(Shared { segments: Mutex::new(segments), state, check_now: watch::Sender::default() });
        let spooled = Arc::new(Self { store, taps, shared });
        spooled.with_files(|_| Ok(())).await?;
        let waker = spooled.shared.check_now.subscribe();
        Periodic::new("spool", PING_INTERVAL).woken_by(waker).spawn_paced(
            tasks,
            spooled.clone(),
            Self::check_and_replay,
        );
        Ok(spooled)
    }

    pub fn taps(&self) -> &Taps {
        &self.taps
    }

    pub fn health(&self) -> SpoolHealth {
        self.shared.state.borrow().health.clone()
    }

    /// Works on the files, off the runtime. The backlog's size is published under the same lock, so it is never stale.
    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Segments) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let shared = self.shared.clone();
        let work = move || {
            let mut segments = shared.segments.lock();
            let outcome = work(&mut segments);
            let backlog = segments.bytes().max(u64::from(!segments.is_empty()));
            shared.state.send_modify(|state| state.health.backlog_bytes = backlog);
            METRICS.spool_bytes.set(i64::try_from(backlog).unwrap_or(i64::MAX));
            outcome
        };
        tokio::task::spawn_blocking(work).await?
    }

    fn set_down(&self, reason: Option<String>) {
        self.shared.state.send_modify(|state| {
            match (&state.health.store_down, &reason) {
                (None, Some(reason)) => tracing::error!(%reason, "the job store is down; writes go to the spool"),
                (Some(_), None) => {
                    tracing::info!(backlog_bytes = state.health.backlog_bytes, "the job store is back");
                    state.up_since = Instant::now();
                }
                _ => {}
            }
            state.health.store_down = reason;
        });
    }

    fn set_full(&self, reason: Option<String>) {
        self.shared.state.send_modify(|state| {
            if state.health.full.is_some() != reason.is_some() {
                METRICS.spool_full.set(i64::from(reason.is_some()));
                match &reason {
                    Some(reason) => tracing::error!(%reason, "the spool is full; nothing more can be stored"),
                    None => tracing::info!("the spool has room again"),
                }
            }
            state.health.full = reason;
        });
    }

    async fn spool(&self, records: &[Record]) -> Result<(), StoreError> {
        let records = records.to_vec();
        let outcome = self.with_files(move |segments| segments.append(&lines_of(&records)?)).await;
        let full = outcome.err().map(|error| error.to_string());
        self.set_full(full.clone());
        self.check_soon();
        full.map_or(Ok(()), |reason| Err(StoreError::SpoolFull(reason)))
    }

    /// A store that is known to be down is tried at its own pace.
    fn check_soon(&self) {
        if self.check_up().is_ok() {
            self.shared.check_now.send_replace(());
        }
    }

    fn check_up(&self) -> Result<(), StoreError> {
        self.health().store_down.map_or(Ok(()), |reason| Err(StoreError::Unavailable(reason)))
    }

    /// Gives a short replay the time to end, and tells whether the store has all that was written.
    async fn caught_up(&self) -> Result<bool, StoreError> {
        let mut state = self.shared.state.subscribe();
        let deadline = state.borrow().up_since + CATCH_UP;
        let settled = state.wait_for(|state| state.health.backlog_bytes == 0 || state.health.store_down.is_some());
        let in_time = timeout_at(deadline, settled).await.is_ok();
        self.check_up().map(|()| in_time)
    }

    /// A job's end must not overtake its returns in the spool: another replica would read that the job has failed.
    async fn may_go_to_store(&self, records: &[Record]) -> bool {
        let has_end = || records.iter().any(|record| matches!(record, Record::End { .. }));
        if self.health().backlog_bytes == 0 || !has_end() {
            return self.check_up().is_ok();
        }
        // Without this wait, steady writes could keep the spool from ever running empty.
        let mut state = self.shared.state.subscribe();
        let is_decided = |State { health, .. }: &State| {
            health.store_down.is_some() || health.backlog_bytes == 0 || health.backlog_bytes > SHORT_BACKLOG_BYTES
        };
        drop(timeout(SHORT_REPLAY, state.wait_for(is_decided)).await);
        self.health().backlog_bytes == 0 && self.check_up().is_ok()
    }

    async fn read<T>(&self, read: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        self.caught_up().await?;
        self.while_up(within(PATIENCE, read)).await
    }

    /// Lets a read take its time, unless the store goes down and stays down meanwhile.
    async fn while_up<T>(&self, read: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let outage = async {
            let mut state = self.shared.state.subscribe();
            loop {
                drop(state.wait_for(|state| state.health.store_down.is_some()).await);
                sleep(PATIENCE).await;
                self.check_up()?;
            }
        };
        tokio::select! {
            biased;
            // One failed read does not show that the store is down: the replayer's ping decides that.
            outcome = read => outcome.inspect_err(|_| self.check_soon()),
            error = outage => error,
        }
    }
}

fn still_replaying() -> StoreError {
    StoreError::Unavailable("it is still taking in what was spooled while it was down".into())
}

/// How long the store may take over a write before it counts as frozen.
fn write_timeout(records: &[Record]) -> Duration {
    let bytes: usize = records.iter().map(Record::weight).sum();
    Duration::from_secs(2) + Duration::from_micros((bytes + 500 * records.len()) as u64)
}

#[async_trait]
impl Returner for Spooled {
    async fn prep_jid(&self, load: &Arc<Load>) -> Result<bool, StoreError> {
        self.caught_up().await?.then_some(()).ok_or_else(still_replaying)?;
        self.read(self.store.prep_jid(load)).await
    }

    async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        if self.may_go_to_store(records).await {
            match self.deliver(records, 1).await {
                Ok(()) => return Ok(()),
                Err(error) => {
                    self.check_soon();
                    self.set_down(Some(error.reason()));
                }
            }
        }
        self.spool(records).await
    }

    async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        let complete = self.caught_up().await?;
        let job = self.while_up(self.store.outline(jid)).await?;
        // The job, or its end, may be in the part of the spool that is yet to come.
        if complete || job.as_ref().is_some_and(|job| job.end().is_some()) { Ok(job) } else { Err(still_replaying()) }
    }

    async fn values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError> {
        self.check_up()?;
        self.while_up(within(LARGE_TIMEOUT, self.store.values(jid, minions))).await
    }

    async fn abridged(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Abridged)>, StoreError> {
        self.check_up()?;
        self.while_up(within(LARGE_TIMEOUT, self.store.abridged(jid, minions))).await
    }

    async fn answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError> {
        self.read(self.store.answered(jid, minions)).await
    }

    async fn summaries(&self, jids: &[Jid]) -> Result<Vec<JobSummary>, StoreError> {
        self.read(self.store.summaries(jids)).await
    }

    async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
        self.read(self.store.jobs(filter, limit)).await
    }

    async fn running(&self) -> Result<Vec<Jid>, StoreError> {
        self.read(self.store.running()).await
    }

    async fn minions(&self, after: Option<&str>, limit: usize) -> Result<Vec<Minion>, StoreError> {
        self.read(self.store.minions(after, limit)).await
    }

    async fn last_jobs(&self, minion: &str) -> Result<Vec<LastJob>, StoreError> {
        self.read(self.store.last_jobs(minion)).await
    }

    async fn events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        // A stream that resumes from these would never learn of the ones that are missing.
        self.caught_up().await?.then_some(()).ok_or_else(still_replaying)?;
        self.while_up(self.store.events(filter, limit)).await
    }

    async fn clean_old_jobs(&self, before: Timestamp) -> Result<bool, StoreError> {
        // Until the replay is over, returns may only seem to have no load.
        if !self.caught_up().await? {
            return Ok(false);
        }
        within(CLEAN_UP_TIMEOUT, self.store.clean_old_jobs(before)).await
    }

    async fn remove(&self, jid: &Jid, copies: &[Arc<Event>]) -> Result<(), StoreError> {
        self.check_up()?;
        within(CLEAN_UP_TIMEOUT, self.store.remove(jid, copies)).await
    }

    async fn free_unused(&self) -> Result<(), StoreError> {
        self.check_up()?;
        self.store.free_unused().await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.check_up()?;
        within(PATIENCE, self.store.ping()).await
    }
}
