//! A rollout under `max_unavailable`: which of its minions could have a place, and what it queues for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Rollout, Stage,
    minion::Work,
    occupancy::{Host, Needs, Occupancy, Outage, PoolId, Queued, Quota},
};
use crate::model::{Jid, Reason, Timestamp};

/// A rollout queues in this many pools at a time, so that its row stays small.
const MAX_POOLS: usize = 100;

pub(super) type Wants = BTreeMap<PoolId, usize>;

#[derive(Default)]
pub(super) struct Limits {
    /// `None` until the places have been counted.
    needs: Option<Arc<Needs>>,
    index_of: HashMap<Host, usize>,
    occupancy: Occupancy,
    /// Nothing may start until the next count.
    pub awaits_count: bool,
    /// Since when the rollout has waited for a place.
    pub since: Option<Timestamp>,
    wants: Wants,
    /// The stored row may differ from `wants`.
    pub is_dirty: bool,
}

/// The places during one search for the next minions.
pub(super) struct Search {
    needs: Arc<Needs>,
    occupancy: Occupancy,
    since: Option<Timestamp>,
    /// Waiting minions that are unavailable already, so that they may get a place which their class does not.
    pub unavailable: BTreeSet<usize>,
    pub wants: Wants,
    /// The first of each class that only the rollout's own drained minions hold up.
    pub hopeless: Vec<usize>,
}

impl Search {
    /// Takes a minion's places, or else notes that `count` minions like it want them.
    pub fn take(&mut self, index: usize, count: usize) -> bool {
        let Needs { job, parent, by_index } = &*self.needs;
        let need = &by_index[index];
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

fn want(wants: &mut Wants, quota: &Quota, count: usize) {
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
        self.awaits_count || !self.wants.is_empty()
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

impl Rollout {
    pub(super) fn counted(&mut self, needs: Arc<Needs>, occupancy: Occupancy) {
        if !self.limits.is_known() {
            // An earlier driver's place in the queue is kept.
            let own = occupancy.pools.values().flat_map(|pool| &pool.waiters).find(|waiter| waiter.job == needs.job);
            self.limits.since = own.map(|waiter| waiter.since).or(self.limits.since);
            self.limits.is_dirty = own.is_some();
        }
        if !self.limits.needs.as_ref().is_some_and(|known| Arc::ptr_eq(known, &needs)) {
            let hosts = needs.by_index.iter().map(|need| need.host.clone());
            self.limits.index_of = hosts.zip(0..).collect();
            let keys = self.minions.iter().zip(&needs.by_index);
            self.waiting.classify(keys.map(|(minion, need)| (minion.class(), &need.quotas)));
            self.limits.needs = Some(needs);
        }
        self.limits.occupancy = occupancy;
        self.limits.awaits_count = false;
    }

    /// `None` where no limit is known. The rollout knows its own minions better than the last count does.
    pub(super) fn search_places(&self) -> Option<Search> {
        let Limits { needs, index_of, occupancy, since, .. } = &self.limits;
        let needs = needs.clone()?;
        let mut occupancy = occupancy.clone();
        let has_succeeded =
            |host: &Host| index_of.get(host).is_some_and(|index| self.entry(*index).stage == Stage::Succeeded);
        occupancy.retain(|host, outage| match outage {
            Outage::AtWork(job) => *job != needs.job,
            Outage::Drained(job) | Outage::Left(job) if *job == needs.job || Some(job) == needs.parent.as_ref() => {
                !has_succeeded(host)
            }
            _ => true,
        });
        let hosts = occupancy.pools.values().flat_map(|pool| pool.unavailable.keys());
        let own = hosts.filter_map(|host| index_of.get(host).copied());
        let unavailable = own.filter(|index| self.waiting.contains(*index)).collect();
        self.active.iter().for_each(|index| occupancy.occupy(&needs.job, &needs.by_index[*index]));
        Some(Search { needs, occupancy, since: *since, unavailable, wants: Wants::new(), hopeless: Vec::new() })
    }

    /// To wait would be to wait for itself: only once it has ended can a retry repair those that it has left drained.
    pub(super) fn give_up(&mut self, firsts: Vec<usize>, now: Timestamp) {
        for first in firsts {
            for index in self.waiting.class(first).clone() {
                self.finish(index, Stage::Skipped, Some(Reason::NoPlace), now);
            }
        }
    }

    /// `wants` are for the minions that are held up. Those being prepared keep their place in the queue too.
    pub(super) fn queue_for(&mut self, mut wants: Wants, now: Timestamp) {
        if self.limits.awaits_count && self.may_start(now) {
            return;
        }
        if let Some(needs) = self.limits.needs.as_ref().filter(|_| self.limits.since.is_some()) {
            let is_about_to_start =
                |index: &&usize| self.minions[**index].work == Work::Preparing && !self.busy.contains_key(index);
            let quotas = self.active.iter().filter(is_about_to_start).flat_map(|index| &needs.by_index[*index].quotas);
            quotas.take(MAX_POOLS).for_each(|quota| want(&mut wants, quota, 1));
        }
        if !wants.is_empty() {
            self.limits.since.get_or_insert(now);
        }
        self.limits.is_dirty |= wants != self.limits.wants;
        self.limits.wants = wants;
        if self.limits.is_dirty {
            self.store_soon(now);
        }
    }
}
