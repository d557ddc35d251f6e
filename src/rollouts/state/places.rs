//! What a rollout knows of the places of `max_unavailable`, and what it queues for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::occupancy::{Host, Needs, Occupancy, PoolId, Queued, Quota};
use crate::model::{Jid, Timestamp};

/// A rollout queues in this many pools at a time, so that its row stays small.
pub(super) const MAX_POOLS: usize = 100;

pub(super) type Wants = BTreeMap<PoolId, usize>;

#[derive(Default)]
pub(super) struct Limits {
    /// `None` until the places have been counted.
    pub needs: Option<Arc<Needs>>,
    pub index_of: HashMap<Host, usize>,
    pub occupancy: Occupancy,
    /// Nothing may start until the next count.
    pub awaits_count: bool,
    /// Since when the rollout has waited for a place.
    pub since: Option<Timestamp>,
    pub wants: Wants,
    /// A minion waits for its turn in another deploy to end.
    pub awaits_other_deploy: bool,
    /// The stored row may differ from `wants`.
    pub is_dirty: bool,
}

/// The places during one search for the next minions.
pub(super) struct Search {
    pub needs: Arc<Needs>,
    pub occupancy: Occupancy,
    pub since: Option<Timestamp>,
    /// Waiting minions that are unavailable already, so that they may get a place which their class does not.
    pub unavailable: BTreeSet<usize>,
    pub wants: Wants,
    pub awaits_other_deploy: bool,
    /// The first of each class that only the rollout's own drained minions hold up.
    pub hopeless: Vec<usize>,
}

impl Search {
    /// Takes a minion's places, or else notes that `count` minions like it want them.
    pub fn take(&mut self, index: usize, count: usize) -> bool {
        let Needs { job, parent, by_index } = &*self.needs;
        let need = &by_index[index];
        if self.occupancy.other_turn(job, need).is_some() {
            self.awaits_other_deploy = true;
            return false;
        }
        let lacking = self.occupancy.lacking(job, self.since, need);
        if lacking.is_empty() {
            self.occupancy.occupy(job, need);
            return true;
        } else if self.wants.len() >= MAX_POOLS {
            return false;
        }
        // While one pool waits for a repair, to queue in the others would keep their places from everyone.
        let stuck = Vec::from_iter(lacking.into_iter().filter(|quota| self.occupancy.is_stuck(quota)));
        let is_own = |other: &Jid| other == job || Some(other) == parent.as_ref();
        if stuck.iter().any(|quota| self.occupancy.is_stuck_through(quota, is_own)) {
            self.hopeless.push(index);
        }
        let wanted = if stuck.is_empty() { need.quotas.iter().collect() } else { stuck };
        wanted.into_iter().for_each(|quota| want(&mut self.wants, quota, count));
        false
    }
}

pub(super) fn want(wants: &mut Wants, quota: &Quota, count: usize) {
    let wanted = wants.entry(quota.pool.clone()).or_default();
    *wanted = quota.most.min(wanted.saturating_add(count));
}

impl Limits {
    /// An earlier driver may have left a row in the queue.
    pub fn new(is_limited: bool) -> Self {
        Self { awaits_count: is_limited, is_dirty: is_limited, ..Self::default() }
    }

    /// An old count does no harm while nothing is held up, since the database has the last word.
    pub fn needs_count(&self) -> bool {
        self.awaits_count || self.awaits_other_deploy || !self.wants.is_empty()
    }

    pub fn is_known(&self) -> bool {
        self.needs.is_some()
    }

    /// What the next write stores. A rollout that is served goes to the end of the queue.
    pub fn take_queued(&mut self, is_served: bool, now: Timestamp) -> Option<Queued> {
        let is_due = std::mem::take(&mut self.is_dirty) || (is_served && self.since.is_some());
        let since = self.since.filter(|_| !is_served).unwrap_or(now);
        is_due.then(|| Queued { since, wants: self.wants.clone().into_iter().collect() })
    }

    pub fn note_stored(&mut self, queued: &Queued) {
        let is_waiting = !(queued.wants.is_empty() && self.wants.is_empty());
        self.since = is_waiting.then_some(queued.since);
    }

    /// The database has refused what the last count allowed.
    pub fn distrust(&mut self, now: Timestamp) {
        self.awaits_count = true;
        self.since.get_or_insert(now);
    }
}
