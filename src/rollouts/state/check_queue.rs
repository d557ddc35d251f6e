//! The minions that wait for their check, ordered by their next try and by their deadline.

use std::collections::{BTreeSet, HashMap};

use crate::model::Timestamp;

/// Tries fall on multiples of this, so that the minions of a wave share a job.
const GRID_MICROS: i64 = 250_000;

pub(super) fn on_grid(time: Timestamp) -> Timestamp {
    Timestamp::from_micros((time.micros() / GRID_MICROS + 1) * GRID_MICROS)
}

pub(super) struct Check {
    pub since: Timestamp,
    pub has_return: bool,
    pub has_been_run: bool,
    /// `None` while a try is under way.
    pub due: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Checks {
    pub by_minion: HashMap<usize, Check>,
    pub by_start: BTreeSet<(Timestamp, usize)>,
    pub by_due: BTreeSet<(Timestamp, usize)>,
    pub with_return: usize,
}

impl Checks {
    pub fn has(&self, index: usize) -> bool {
        self.by_minion.contains_key(&index)
    }

    pub fn has_return(&self, index: usize) -> bool {
        self.by_minion.get(&index).is_some_and(|check| check.has_return)
    }

    pub fn with_return(&self) -> usize {
        self.with_return
    }

    pub fn remove(&mut self, index: usize) {
        let Some(check) = self.by_minion.remove(&index) else { return };
        self.by_start.remove(&(check.since, index));
        check.due.map(|due| self.by_due.remove(&(due, index)));
        self.with_return -= usize::from(check.has_return);
    }

    pub fn insert(&mut self, index: usize, mut check: Check, due: Timestamp) {
        check.due = Some(due);
        self.remove(index);
        self.by_start.insert((check.since, index));
        self.by_due.insert((due, index));
        self.with_return += usize::from(check.has_return);
        self.by_minion.insert(index, check);
    }
}
