//! The minions that several rollouts share, and the tables of their places.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{Jid, MasterName, Timestamp},
    rollouts::state::{
        Stage, Write,
        occupancy::{Host, Need, Needs, Occupancy, Outage, PoolId, Queued, Quota},
    },
};

/// A `max_unavailable`, for the hosts from `first` on, in that many pools.
#[derive(Clone, Debug)]
pub struct Rule {
    pub most: usize,
    pub pools: usize,
    pub first: usize,
}

#[derive(Clone, Default)]
pub struct Fleet {
    pub rules: Vec<Rule>,
    pub down: BTreeSet<usize>,
    /// By job and index.
    pub places: BTreeMap<(Jid, usize), Need>,
    /// The same, with whether the turn is over.
    pub drained: BTreeMap<(Jid, usize), (Need, bool)>,
    pub queue: BTreeMap<Jid, Queued>,
    /// The job of each turn that has got its places, in their order.
    pub served: Vec<Jid>,
}

impl Fleet {
    fn need(&self, host: usize) -> Need {
        let quota = |(number, rule): (usize, &Rule)| Quota {
            pool: PoolId { rule: number.to_string(), value: Some((host % rule.pools).to_string()) },
            most: rule.most,
        };
        Need {
            host: Host { master: MasterName::unknown(), id: host.to_string() },
            quotas: self.rules.iter().enumerate().filter(|(_, rule)| host >= rule.first).map(quota).collect(),
            has_steps: false,
        }
    }

    pub fn needs(&self, job: usize, hosts: impl Iterator<Item = usize>) -> Needs {
        let job = Jid::at(Timestamp::from_micros(job as i64));
        Needs { job, parent: None, by_index: hosts.map(|host| self.need(host)).collect() }
    }

    pub fn occupancy(&self) -> Occupancy {
        let mut occupancy = Occupancy::default();
        let mut add = |need: &Need, outage: Outage| {
            need.quotas.iter().for_each(|quota| occupancy.add(&quota.pool, &need.host, outage.clone()));
        };
        self.places.iter().for_each(|((job, _), need)| add(need, Outage::AtWork(job.clone())));
        for ((job, _), (need, is_left)) in &self.drained {
            add(need, if *is_left { Outage::Left(job.clone()) } else { Outage::Drained(job.clone()) });
        }
        let in_turn = self.places.iter().filter(|(_, need)| need.has_steps);
        let in_turn = in_turn.map(|((job, _), need)| (need.host.clone(), job.clone())).collect();
        self.down.iter().for_each(|host| add(&self.need(*host), Outage::Down));
        self.queue.iter().for_each(|(job, queued)| occupancy.add_waiter(job, queued));
        Occupancy { in_turn, ..occupancy }
    }

    /// One transaction. False if it is refused. No two jobs here have the same steps, so none undrains for another.
    pub fn write(&mut self, Needs { job, by_index, .. }: &Needs, write: &Write, drains: bool) -> bool {
        let mut next = self.clone();
        for (index, entry) in &write.entries {
            let key = (job.clone(), *index);
            if write.starts.contains(index) || !entry.stage.is_at_work() {
                next.places.remove(&key);
                next.drained.remove(&key);
            }
            if drains && entry.stage > Stage::Succeeded && entry.is_drained() {
                next.drained.insert(key, (by_index[*index].clone(), true));
            }
        }
        let mut occupancy = next.occupancy();
        for index in &write.starts {
            let need = &by_index[*index];
            let before = occupancy.clone();
            if !occupancy.take(job, write.waited_since, need) {
                return false;
            }
            for Quota { pool, most } in &need.quotas {
                let count = |of: &Occupancy| of.pools.get(pool).map_or(0, |pool| pool.unavailable.len());
                assert!(count(&occupancy) <= count(&before).max(*most), "a turn passes a limit");
            }
            let is_in_turn = |other: &Need| other.host == need.host && other.has_steps;
            assert!(!need.has_steps || !next.places.values().any(is_in_turn), "two turns with steps overlap");
            next.places.insert((job.clone(), *index), need.clone());
            next.drained.extend(drains.then(|| ((job.clone(), *index), (need.clone(), false))));
            next.served.push(job.clone());
        }
        if let Some(queued) = &write.queued {
            next.queue.insert(job.clone(), queued.clone());
        }
        // The real last write also removes all of the job's rows. Without that, the test sees any that is left over.
        next.queue.retain(|_, queued| !queued.wants.is_empty());
        *self = next;
        true
    }
}
