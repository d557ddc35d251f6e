//! The jobs that are in memory: those that run, and those that were just seen.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::{
    sync::{OnceCell, watch},
    time::Instant,
};

use crate::{
    audit,
    events::Hidden,
    jobs::{
        recorder::Ticket,
        state::{Effects, JobState, Role, records_of},
    },
    metrics::METRICS,
    model::{AuditRecord, CallOutcome, Client, Jid, Job, Json, Load},
    returner::Record,
};

/// How much memory the jobs that nothing holds on to may take.
const IDLE_BYTES: usize = 16 << 20;
/// A job below this stays whole, and can be read while the store is down.
const LARGE_JOB_BYTES: usize = 8 << 20;
const PINNED_AFTER_END: Duration = Duration::from_secs(60);

pub struct LiveJob {
    pub jid: Jid,
    entry: Mutex<Entry>,
    changed: watch::Sender<()>,
}

/// A job's state, and what this process keeps beside it.
pub struct Entry {
    pub state: JobState,
    pub hidden: Hidden,
    /// Returns as they were before redaction, until the job's own caller takes them.
    pub private: Vec<(String, Json)>,
    /// The replica that took the call, if that is another one. It gets the private returns.
    pub caller: Option<u8>,
    /// This replica took the call, and another hears its returns. Its replies must not depend on that one's writes.
    pub stores_relayed: bool,
    /// The record of the call, until the engine has taken it. The job's minions are then added, and it is stored.
    pub audit: Option<Box<AuditRecord>>,
    /// Of the latest record that changed the job.
    pub ticket: Ticket,
    /// Present if another replica told of the job's end, and stores it. Filled once that write has been waited for.
    pub relayed_end: Option<Arc<OnceCell<()>>>,
    /// A reply that was made of the job as it is now, for the next poller.
    pub reply: Option<Bytes>,
    /// About how many bytes the job takes.
    pub weight: usize,
    touched: Instant,
}

impl Entry {
    /// Whether the job is large, and has values that can leave memory once the store has them.
    pub(super) fn should_unload(&self) -> bool {
        self.weight > LARGE_JOB_BYTES
            && self.state.job().load.client == Client::Local
            && !self.state.unloadable().is_empty()
    }

    /// What the audit trail gets now: the call once the engine has taken it, each minion that is named later, its start
    /// if it had to wait, and its outcome.
    pub(super) fn audit_of(&mut self, effects: &Effects) -> Vec<AuditRecord> {
        let job = self.state.job();
        let mut records = Vec::new();
        if !self.state.is_a_job() || !job.load.is_call() {
            return records;
        }
        if let Some(mut call) = self.audit.take() {
            call.minions.extend(job.results().into_iter().map(|(name, _)| job.id_of(name).to_owned()));
            records.push(*call);
        } else if job.load.client == Client::Local && !effects.new_results.is_empty() {
            let minions = effects.new_results.iter().map(|name| job.id_of(name).to_owned());
            records.push(AuditRecord::more_minions(job, minions.collect()));
        }
        if effects.records.iter().any(Record::starts_rollout) {
            records.extend(audit::start(job));
        }
        let answered = effects.records.iter().filter_map(|record| match record {
            Record::Return(answer) => Some(&answer.minion),
            _ => None,
        });
        if !effects.end.is_empty() {
            records.push(AuditRecord::outcome(job.jid(), &CallOutcome::of(job)));
        } else if job.end().is_some() && answered.clone().next().is_some() {
            records.push(AuditRecord::outcome(job.jid(), &CallOutcome::after(job, answered)));
        }
        records
    }
}

impl LiveJob {
    pub fn new(job: Job, hidden: Hidden, role: Role) -> Arc<Self> {
        let jid = job.jid().clone();
        let weight = records_of(&job).map(|record| record.weight()).sum();
        let state = JobState::new(job, role);
        let private = Vec::new();
        let ticket = Ticket::default();
        let entry = Entry {
            state,
            hidden,
            private,
            caller: None,
            stores_relayed: false,
            audit: None,
            ticket,
            relayed_end: None,
            reply: None,
            weight,
            touched: Instant::now(),
        };
        Arc::new(Self { jid, entry: Mutex::new(entry), changed: watch::Sender::new(()) })
    }

    pub fn lock(&self) -> MutexGuard<'_, Entry> {
        self.entry.lock()
    }

    pub fn job(&self) -> Arc<Job> {
        self.lock().state.job().clone()
    }

    pub fn load(&self) -> Arc<Load> {
        self.lock().state.job().load.clone()
    }

    /// Changes the job and wakes its watchers.
    pub fn update<T>(&self, change: impl FnOnce(&mut Entry) -> T) -> T {
        let mut entry = self.lock();
        entry.touched = Instant::now();
        entry.reply = None;
        let outcome = change(&mut entry);
        drop(entry);
        self.changed.send_replace(());
        outcome
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub async fn until(&self, mut holds: impl FnMut(&JobState) -> bool) {
        let mut changes = self.changes();
        while !holds(&self.lock().state) {
            // The sender is `self`'s own.
            let _ = changes.changed().await;
        }
    }
}

#[derive(Default)]
pub struct Table {
    jobs: RwLock<HashMap<Jid, Arc<LiveJob>>>,
    /// The jobs that [are pinned](Load::is_pinned), while they run and a little longer.
    pinned: Mutex<HashMap<Jid, Arc<LiveJob>>>,
}

impl Table {
    pub fn get(&self, jid: &Jid) -> Option<Arc<LiveJob>> {
        self.jobs.read().get(jid).cloned()
    }

    /// Gives the job that is in the table afterwards, which is another if that was there first.
    pub fn insert(&self, live: Arc<LiveJob>) -> Arc<LiveJob> {
        let is_pinned = live.load().is_pinned();
        let live = self.jobs.write().entry(live.jid.clone()).or_insert(live).clone();
        if is_pinned {
            self.pinned.lock().insert(live.jid.clone(), live.clone());
        }
        live
    }

    pub fn remove(&self, jid: &Jid) {
        self.jobs.write().remove(jid);
        self.pinned.lock().remove(jid);
    }

    pub fn all(&self) -> Vec<Arc<LiveJob>> {
        self.jobs.read().values().cloned().collect()
    }

    pub fn pinned(&self) -> Vec<Arc<LiveJob>> {
        self.pinned.lock().values().cloned().collect()
    }

    /// The running jobs that this replica does not drive.
    pub fn followed(&self) -> Vec<Jid> {
        self.jobs.read().values().filter(|live| live.lock().state.is_followed()).map(|live| live.jid.clone()).collect()
    }

    /// The running jobs that must be read from the store again. One that has ended is read when it is next asked for.
    pub fn behind(&self) -> Vec<Jid> {
        let is_behind = |state: &JobState| state.is_behind() && !state.has_ended();
        self.jobs.read().values().filter(|live| is_behind(&live.lock().state)).map(|live| live.jid.clone()).collect()
    }

    /// Forgets the stored jobs that nothing holds on to: those untouched for `linger`, and the oldest beyond the budget.
    pub fn sweep(&self, linger: Duration, stored: Ticket) {
        let mut table = self.jobs.write();
        let mut pinned = self.pinned.lock();
        pinned.retain(|_, live| {
            let entry = live.lock();
            !entry.state.has_ended() || entry.touched.elapsed() < PINNED_AFTER_END
        });
        let mut idle = Vec::new();
        let mut running = 0;
        for live in table.values() {
            let entry = live.lock();
            running += i64::from(entry.state.role() == Role::Driver && !entry.state.has_ended());
            // Nothing can repeat the hidden values of a rollout that has sent nothing, so its pin does not keep it.
            let is_loosely_pinned = pinned.contains_key(&live.jid) && !entry.state.job().may_have_been_sent();
            if Arc::strong_count(live) == 1 + usize::from(is_loosely_pinned) && entry.ticket <= stored {
                let weight = entry.weight + entry.reply.as_ref().map_or(0, Bytes::len);
                idle.push((entry.touched.elapsed(), weight, live.jid.clone()));
            }
        }
        METRICS.jobs_running.set(running);
        idle.sort_unstable_by_key(|(age, ..)| *age);
        let mut bytes = 0;
        let mut gone = Vec::new();
        for (age, weight, jid) in idle {
            bytes += weight;
            if age > linger || bytes > IDLE_BYTES {
                pinned.remove(&jid);
                gone.push(table.remove(&jid));
            }
        }
        let room = 4 * table.len() + 64;
        if table.capacity() > 2 * room {
            table.shrink_to(room);
        }
        // Freeing large jobs need not keep others from the table.
        drop((table, pinned));
        drop(gone);
    }
}
