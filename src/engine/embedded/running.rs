//! The table of running jobs, through which they are found and killed.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    engine::EngineError,
    model::{Jid, Map, Timestamp},
};

/// A job counts once for each of its minions.
const MAX_RUNNING: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worker {
    Master,
    Minion(usize),
}

struct Entry {
    /// The job as its minions got it.
    load: Arc<Map>,
    killed: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Running {
    jobs: Arc<Mutex<BTreeMap<(Worker, Jid), Entry>>>,
}

/// Keeps one worker's job in the table until it is dropped.
pub struct Registration {
    table: Running,
    key: (Worker, Jid),
    killed: CancellationToken,
}

impl Running {
    pub fn check_capacity(&self, workers: usize) -> Result<(), EngineError> {
        let running = self.jobs.lock().len();
        if running > 0 && running + workers > MAX_RUNNING { Err(EngineError::Busy) } else { Ok(()) }
    }

    /// `None` if the worker already runs this job.
    pub fn register(&self, worker: Worker, jid: &Jid, load: &Arc<Map>) -> Option<Registration> {
        let key = (worker, jid.clone());
        let killed = CancellationToken::new();
        let mut table = self.jobs.lock();
        if table.contains_key(&key) {
            return None;
        }
        table.insert(key.clone(), Entry { load: load.clone(), killed: killed.clone() });
        Some(Registration { table: self.clone(), key, killed })
    }

    pub fn find(&self, worker: Worker, jid: &Jid) -> Option<Arc<Map>> {
        self.jobs.lock().get(&(worker, jid.clone())).and_then(Entry::alive)
    }

    pub fn jobs_of(&self, worker: Worker) -> Vec<(Jid, Arc<Map>)> {
        let table = self.jobs.lock();
        let own = table.range((worker, Jid::at(Timestamp::default()))..).take_while(|((owner, _), _)| *owner == worker);
        own.filter_map(|((_, jid), entry)| Some((jid.clone(), entry.alive()?))).collect()
    }

    /// Whether there was such a job.
    pub fn kill(&self, worker: Worker, jid: &Jid) -> bool {
        self.jobs.lock().get(&(worker, jid.clone())).map(|entry| entry.killed.cancel()).is_some()
    }
}

impl Entry {
    fn alive(&self) -> Option<Arc<Map>> {
        (!self.killed.is_cancelled()).then(|| self.load.clone())
    }
}

impl Registration {
    /// `None` if the job is killed, which drops `work` at once.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.killed.run_until_cancelled(work).await
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.table.jobs.lock().remove(&self.key);
    }
}
