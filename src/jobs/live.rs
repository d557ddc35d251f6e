//! The jobs that are in memory: those that run, and those that were just seen. Events find a job's watchers here, by jid.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::watch;

use super::recorder::Ticket;
use crate::{
    bus::Hidden,
    metrics::METRICS,
    model::{Jid, Job, Json, User},
    returner::Record,
};

/// How much memory the jobs that nothing holds on to may take.
const IDLE_BYTES: usize = 16 << 20;

pub struct LiveJob {
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

pub struct State {
    /// Copied on write, so that a reader's snapshot is free.
    pub job: Arc<Job>,
    pub owner: Option<User>,
    pub hidden: Hidden,
    pub role: Role,
    /// Whether its `new` event has come.
    pub announced: bool,
    /// How many cancels are under way. If the job ends meanwhile, it ends as cancelled.
    pub cancels: usize,
    /// Minions whose trimmed return is being fetched whole. The job's end waits for them.
    pub completing: HashSet<String>,
    /// Returns as they were before redaction, until the job's own caller takes them.
    pub private: Vec<(String, Json)>,
    /// Of the latest record that may have changed the job.
    pub ticket: Ticket,
    /// A reply that was made of the job as it is now, for the next poller.
    pub reply: Option<Bytes>,
    weight: usize,
    touched: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// This replica has sent it to the engine, and has no answer yet.
    Opening,
    /// This replica ends it.
    Driver,
    /// Something else ends it, or has.
    Mirror,
}

impl State {
    /// Tells whether the record was news.
    pub fn apply(&mut self, record: &Record) -> bool {
        self.touched = Instant::now();
        match record {
            Record::Load(load) if load.authority > self.job.load.authority => {
                self.owner = load.owner();
                Arc::make_mut(&mut self.job).save_load(load.clone());
            }
            Record::Minions { minions, .. } if !minions.iter().all(|minion| self.knows(minion)) => {
                Arc::make_mut(&mut self.job).expect(minions.iter().cloned());
            }
            Record::Return(answer) if Arc::make_mut(&mut self.job).record(answer.clone()) => {}
            Record::End { end, .. } => Arc::make_mut(&mut self.job).finish(*end),
            _ => return false,
        }
        self.reply = None;
        self.weight += record.weight();
        true
    }

    pub fn knows(&self, minion: &str) -> bool {
        self.job.silent().contains(minion) || self.job.returns().contains_key(minion)
    }

    /// Whether the engine has taken the call. From then on it is stored.
    pub fn is_a_job(&self) -> bool {
        self.role != Role::Opening || self.announced
    }

    pub fn has_ended(&self) -> bool {
        self.job.end().is_some()
    }

    /// Whether the last expected minion has answered.
    pub fn is_complete(&self) -> bool {
        self.job.silent().is_empty() && !self.job.returns().is_empty() && self.completing.is_empty()
    }
}

impl LiveJob {
    pub fn new(job: Job, hidden: Hidden, role: Role) -> Arc<Self> {
        let returns: usize = job.returns().values().map(|answer| 256 + answer.value.text().len()).sum();
        let state = State {
            owner: job.load.owner(),
            weight: Record::Load(job.load.clone()).weight() + returns + 64 * job.silent().len(),
            job: Arc::new(job),
            hidden,
            role,
            announced: false,
            cancels: 0,
            completing: HashSet::new(),
            private: Vec::new(),
            ticket: Ticket::default(),
            reply: None,
            touched: Instant::now(),
        };
        Arc::new(Self { state: Mutex::new(state), changed: watch::Sender::new(()) })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state and wakes the watchers.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.changed.send_replace(());
        outcome
    }

    pub async fn until(&self, mut holds: impl FnMut(&State) -> bool) {
        let mut changed = self.changed.subscribe();
        while !holds(&self.state.lock()) {
            // The sender is `self`'s own.
            let _ = changed.changed().await;
        }
    }
}

#[derive(Default)]
pub struct Table(RwLock<HashMap<Jid, Arc<LiveJob>>>);

impl Table {
    pub fn get(&self, jid: &Jid) -> Option<Arc<LiveJob>> {
        self.0.read().get(jid).cloned()
    }

    /// Gives the job that is in the table afterwards, which is another if that was there first.
    pub fn insert(&self, live: Arc<LiveJob>) -> Arc<LiveJob> {
        let jid = live.state().job.jid().clone();
        self.0.write().entry(jid).or_insert(live).clone()
    }

    pub fn remove(&self, jid: &Jid) {
        self.0.write().remove(jid);
    }

    /// The running jobs that someone here holds on to, as a watcher does, and that this replica does not drive.
    pub fn watched_mirrors(&self) -> Vec<Jid> {
        let table = self.0.read();
        let watched = table.iter().filter(|(_, live)| {
            let state = live.state();
            Arc::strong_count(live) > 1 && state.role == Role::Mirror && !state.has_ended()
        });
        watched.map(|(jid, _)| jid.clone()).collect()
    }

    /// Forgets the stored jobs that nothing holds on to: those untouched for `linger`, and the oldest beyond the budget.
    pub fn sweep(&self, linger: Duration, stored: Ticket) {
        let mut table = self.0.write();
        let (mut idle, mut running) = (Vec::new(), 0);
        for (jid, live) in table.iter() {
            let state = live.state();
            running += i64::from(state.role == Role::Driver && !state.has_ended());
            if Arc::strong_count(live) == 1 && state.ticket <= stored {
                idle.push((
                    state.touched.elapsed(),
                    state.weight + state.reply.as_ref().map_or(0, Bytes::len),
                    jid.clone(),
                ));
            }
        }
        METRICS.jobs_running.set(running);
        idle.sort_unstable_by_key(|(age, ..)| *age);
        let mut bytes = 0;
        let gone: Vec<_> = idle
            .into_iter()
            .filter_map(|(age, weight, jid)| {
                bytes += weight;
                (age > linger || bytes > IDLE_BYTES).then(|| table.remove(&jid))
            })
            .collect();
        let room = 4 * table.len() + 64;
        if table.capacity() > 2 * room {
            table.shrink_to(room);
        }
        // Freeing large jobs need not keep others from the table.
        drop(table);
        drop(gone);
    }
}
