//! The progress of `salt -b` batches, whose events name their minions before their first wave makes a job.

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::{model::Jid, salt::BatchProgress};

const MAX_WAITING: usize = 256;

/// The latest progress of each batch that has no job yet.
#[derive(Default)]
pub struct Batches {
    waiting: Mutex<IndexMap<Jid, BatchProgress>>,
}

impl Batches {
    pub fn expect(&self, jid: Jid, progress: BatchProgress) {
        let mut waiting = self.waiting.lock();
        waiting.insert(jid, progress);
        if waiting.len() > MAX_WAITING {
            waiting.shift_remove_index(0);
        }
    }

    pub fn take(&self, jid: &Jid) -> Option<BatchProgress> {
        self.waiting.lock().shift_remove(jid)
    }
}
