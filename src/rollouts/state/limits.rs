//! How a rollout under `max_unavailable` takes in a count of the places, and keeps its own place in the queue.

use std::sync::Arc;

use super::{
    Rollout, Stage,
    minion::Work,
    occupancy::{Host, Needs, Occupancy, Outage},
    places::{Limits, MAX_POOLS, Search, Wants, want},
};
use crate::model::{Reason, Timestamp};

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
        Some(Search {
            needs,
            occupancy,
            since: *since,
            unavailable,
            wants: Wants::new(),
            awaits_other_deploy: false,
            hopeless: Vec::new(),
        })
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
