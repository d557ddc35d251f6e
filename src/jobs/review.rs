//! Compares the jobs that run in the store with those in memory, and with who is alive.
//!
//! A plain job has no row of work: its load names its first driver, so a call costs no write for its lease. Only when
//! that driver is gone does the job get a row.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::{JobError, tracker::Tracker};
use crate::{
    cluster::work::{Item, Kind},
    model::{Jid, JobKind, JobSummary, MasterName, Timestamp},
    returner::Returner,
    tasks::{Periodic, Tasks},
};

/// The usual pause. A replica that goes, or records that were missed, end it early.
const POLL: Duration = Duration::from_secs(10);
/// The pause while a job in memory is one that another replica may end, or the store is away.
const QUICK_POLL: Duration = Duration::from_secs(1);
const PAGE: usize = 100;
/// How long a job waits for a replica beside its own master.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(60);
/// How long a job that was opened by a post waits for its return.
const POSTED_PATIENCE: Duration = Duration::from_secs(24 * 3600);

pub struct Review {
    tracker: Arc<Tracker>,
    /// The running jobs that this replica does not drive. They are kept so that each one's load is read once.
    known: Mutex<HashMap<Jid, Arc<Running>>>,
}

struct Running {
    kind: Kind,
    first_driver: Option<u8>,
    masters: Vec<MasterName>,
    /// Until then it needs no driver.
    due_at: Timestamp,
}

impl Review {
    pub fn start(tracker: Arc<Tracker>, tasks: &Tasks) {
        let waker = tracker.replica().missed().subscribe();
        let review = Arc::new(Self { tracker, known: Mutex::default() });
        Periodic::new("running_jobs", POLL).woken_by(waker).spawn_paced(tasks, review, Self::run);
    }

    async fn run(self: Arc<Self>) -> Result<Option<Duration>, JobError> {
        let tracker = &self.tracker;
        if tracker.journal.check_current().is_err() {
            return Ok(Some(QUICK_POLL));
        }
        let outcome = self.review().await;
        let is_following = tracker.replica().has_peers() && !tracker.table.followed().is_empty();
        match outcome {
            // The spool logs a store that is down.
            Err(JobError::Store(_) | JobError::Db(_)) if tracker.journal.store.ping().await.is_err() => {
                Ok(Some(QUICK_POLL))
            }
            outcome => outcome.map(|()| (is_following || !tracker.table.behind().is_empty()).then_some(QUICK_POLL)),
        }
    }

    async fn review(&self) -> Result<(), JobError> {
        let tracker = &self.tracker;
        let followed = tracker.table.followed();
        let running = HashSet::from_iter(tracker.journal.store.running().await?);
        let ended_unheard = followed.into_iter().filter(|jid| !running.contains(jid));
        for jid in HashSet::<_>::from_iter(ended_unheard.chain(tracker.table.behind())) {
            tracker.refresh(&jid).await?;
        }
        let others = self.driven_elsewhere(running).await?;
        if others.is_empty() {
            return Ok(());
        }
        if others.values().any(|job| job.first_driver.is_some_and(|slot| self.is_gone(slot))) {
            // The driver may have joined since this replica last looked.
            tracker.replica().look_around().await?;
        }
        let work = &tracker.masters.work;
        let rows = work.masters_of(&[Kind::Job, Kind::Rollout]).await?;
        for (jid, job) in others {
            let item = Item::new(job.kind, &jid);
            let is_attended = match rows.get(&item) {
                Some(master) => master.as_ref().is_none_or(|master| self.has_replica(master)),
                None => job.first_driver.is_some_and(|slot| tracker.replica().is_peer(slot)),
            };
            if !is_attended && job.due_at <= Timestamp::now() && self.may_adopt(&job) {
                work.adopt(&item).await?;
            }
        }
        Ok(())
    }

    async fn driven_elsewhere(&self, mut jids: HashSet<Jid>) -> Result<HashMap<Jid, Arc<Running>>, JobError> {
        let tracker = &self.tracker;
        jids.retain(|jid| tracker.table.get(jid).is_none_or(|live| live.lock().state.is_followed()));
        let mut known = self.known.lock().clone();
        known.retain(|jid, _| jids.contains(jid));
        if tracker.take_missed_records() {
            known.clear();
        }
        for page in Vec::from_iter(jids.into_iter().filter(|jid| !known.contains_key(jid))).chunks(PAGE) {
            for job in tracker.journal.store.summaries(page).await? {
                if job.load.is_pinned() {
                    tracker.refresh(&job.load.jid).await?;
                }
                known.insert(job.load.jid.clone(), self.describe(&job).into());
            }
        }
        *self.known.lock() = known.clone();
        Ok(known)
    }

    fn describe(&self, JobSummary { load, counts, .. }: &JobSummary) -> Running {
        Running {
            kind: if load.kind.is_rollout() { Kind::Rollout } else { Kind::Job },
            first_driver: load.replica,
            masters: load.all_masters().to_vec(),
            due_at: if load.kind == JobKind::Posted && counts.silent() > 0 {
                load.started_at + POSTED_PATIENCE
            } else {
                Timestamp::ZERO
            },
        }
    }

    /// A job stays with the replicas of its masters. Any other steps in only so that it ends, once they are all gone.
    fn may_adopt(&self, job: &Running) -> bool {
        let replica = self.tracker.replica();
        let is_abandoned = || {
            !job.masters.iter().any(|master| self.has_replica(master))
                && job.first_driver.is_none_or(|slot| replica.absence(slot) > ORPHAN_PATIENCE)
        };
        job.masters.contains(replica.master()) || job.first_driver == Some(replica.slot()) || is_abandoned()
    }

    fn is_gone(&self, slot: u8) -> bool {
        let replica = self.tracker.replica();
        slot != replica.slot() && !replica.is_peer(slot)
    }

    fn has_replica(&self, master: &MasterName) -> bool {
        !self.tracker.masters.routes(&master.clone().into()).is_empty()
    }
}
