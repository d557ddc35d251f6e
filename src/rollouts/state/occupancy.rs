//! Who has the places that the rules' `max_unavailable` allow, and whether a minion can have one.
//!
//! A driver goes by this to choose its next minions, and the transaction that starts their turns goes by it again.
//!
//! A minion takes all of its places at once or none, and waits for nothing while it has them. Jobs that wait are in one
//! order for all pools, so the first waits only for turns to end. That is why no two can deadlock.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::model::{Jid, Job, MasterName, Timestamp};

/// A minion. In a place, one that several masters share has the first of their names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host {
    pub master: MasterName,
    pub id: String,
}

impl Host {
    /// The minion behind a result's name, under the master through which the job reaches it.
    pub fn of(job: &Job, name: &str) -> Self {
        let (master, id) = job.master_and_id(name);
        Self { master: master.clone(), id: id.to_owned() }
    }
}

/// The minions that one limit counts together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PoolId {
    pub rule: String,
    /// Of the grain `per`. `None` without one, and for the minions that lack it.
    pub value: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub pool: PoolId,
    /// How many of the pool may be unavailable.
    pub most: usize,
}

/// The places that one minion needs for its turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub host: Host,
    pub quotas: Vec<Quota>,
    pub has_steps: bool,
}

/// What a rollout's minions need.
#[derive(Debug, PartialEq)]
pub struct Needs {
    pub job: Jid,
    /// The rollout that waits for it, if it is that one's rollback.
    pub parent: Option<Jid>,
    pub by_index: Vec<Need>,
}

/// Why a minion is unavailable.
#[derive(Clone, Debug, PartialEq)]
pub enum Outage {
    Down,
    /// Its master cannot be asked, so it may be down.
    Unknown,
    /// The job has left it drained.
    Left(Jid),
    /// It is drained for its turn in the job.
    Drained(Jid),
    AtWork(Jid),
    /// Its turn in the job has just ended without an answer, so it may be down.
    Silent(Jid),
}

impl Outage {
    /// Whether it lasts until someone repairs the minion.
    fn is_lasting(&self) -> bool {
        matches!(self, Self::Down | Self::Unknown | Self::Left(_))
    }
}

/// What a job waits for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queued {
    pub since: Timestamp,
    /// How many places it would take in each pool.
    pub wants: Vec<(PoolId, usize)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Waiter {
    pub since: Timestamp,
    pub job: Jid,
    pub wants: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub unavailable: BTreeMap<Host, Vec<Outage>>,
    pub waiters: Vec<Waiter>,
}

impl Pool {
    /// Those that are served before a job that has waited `since` then, or not at all.
    pub fn ahead_of<'a>(&'a self, job: &'a Jid, since: Option<Timestamp>) -> impl Iterator<Item = &'a Waiter> {
        let is_ahead = move |other: &&Waiter| since.is_none_or(|since| (other.since, &other.job) < (since, job));
        self.waiters.iter().filter(move |other| other.job != *job).filter(is_ahead)
    }

    fn admits(&self, job: &Jid, since: Option<Timestamp>, need: &Need, most: usize) -> bool {
        let outages = self.unavailable.get(&need.host).map_or(&[][..], Vec::as_slice);
        // A minion that is unavailable already makes nothing worse. But a place is shared only by a holder that is
        // older than the queue, or a stream of jobs on one minion would keep it for ever.
        let first_waits_since = self.ahead_of(job, since).map(|other| other.since).min();
        let is_shared = |outage: &Outage| match outage {
            Outage::AtWork(holder) | Outage::Drained(holder) => {
                first_waits_since.is_none_or(|since| holder.time() <= since)
            }
            Outage::Down | Outage::Left(_) | Outage::Silent(_) => true,
            Outage::Unknown => false,
        };
        let promised: usize = self.ahead_of(job, since).map(|other| other.wants).sum();
        outages.iter().any(is_shared) || self.unavailable.len() + promised < most
    }

    fn count(&self, is_counted: impl Fn(&Outage) -> bool) -> usize {
        self.unavailable.values().filter(|outages| outages.iter().any(&is_counted)).count()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    pub pools: HashMap<PoolId, Pool>,
    /// The job in which a minion is in a turn with steps, under a rule or not.
    pub in_turn: HashMap<Host, Jid>,
}

impl Occupancy {
    /// The job whose turn a minion must wait for. The turn that ended first would put it back into service under the other.
    pub fn other_turn(&self, job: &Jid, need: &Need) -> Option<&Jid> {
        self.in_turn.get(&need.host).filter(|other| need.has_steps && *other != job)
    }

    pub fn add(&mut self, pool: &PoolId, host: &Host, outage: Outage) {
        self.pools.entry(pool.clone()).or_default().unavailable.entry(host.clone()).or_default().push(outage);
    }

    pub fn add_waiter(&mut self, job: &Jid, Queued { since, wants }: &Queued) {
        for (pool, wants) in wants {
            let waiter = Waiter { since: *since, job: job.clone(), wants: *wants };
            self.pools.entry(pool.clone()).or_default().waiters.push(waiter);
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Host, &Outage) -> bool) {
        for pool in self.pools.values_mut() {
            pool.unavailable.retain(|host, outages| {
                outages.retain(|outage| is_kept(host, outage));
                !outages.is_empty()
            });
        }
    }

    /// The quotas that keep a minion from its turn.
    pub fn lacking<'a>(&self, job: &Jid, since: Option<Timestamp>, need: &'a Need) -> Vec<&'a Quota> {
        let is_full =
            |quota: &&Quota| self.pools.get(&quota.pool).is_some_and(|pool| !pool.admits(job, since, need, quota.most));
        need.quotas.iter().filter(is_full).collect()
    }

    /// Takes all of a minion's places, or none.
    pub fn take(&mut self, job: &Jid, since: Option<Timestamp>, need: &Need) -> bool {
        let is_free = self.other_turn(job, need).is_none() && self.lacking(job, since, need).is_empty();
        if is_free {
            self.occupy(job, need);
        }
        is_free
    }

    pub fn occupy(&mut self, job: &Jid, need: &Need) {
        need.quotas.iter().for_each(|quota| self.add(&quota.pool, &need.host, Outage::AtWork(job.clone())));
    }

    /// Whether no end of a turn can free a place of the quota.
    pub fn is_stuck(&self, quota: &Quota) -> bool {
        self.pools.get(&quota.pool).is_some_and(|pool| pool.count(Outage::is_lasting) >= quota.most)
    }

    /// Whether drained minions alone use the quota up, and `is_own` holds for a job that has left one of them.
    pub fn is_stuck_through(&self, quota: &Quota, is_own: impl Fn(&Jid) -> bool) -> bool {
        self.pools.get(&quota.pool).is_some_and(|pool| {
            pool.count(|outage| matches!(outage, Outage::Left(_))) >= quota.most
                && pool.count(|outage| matches!(outage, Outage::Left(job) if is_own(job))) > 0
        })
    }
}
