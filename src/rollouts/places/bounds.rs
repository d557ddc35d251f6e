//! The limits that bind a call, with the minions that each is about.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    holds::Hold,
    population::Population,
    rows::{NO_RULE, Rows},
};
use crate::{
    model::{MasterName, Timestamp},
    policy::Limit,
    rollouts::state::occupancy::{Host, Need, Occupancy, Outage, PoolId, Quota},
};

#[derive(Clone, Default)]
pub struct Bounds {
    pub(super) limits: Vec<(Limit, Arc<Population>)>,
    /// The masters that could not be asked for their minions.
    pub(super) unreachable: BTreeSet<MasterName>,
}

/// Equal bounds give each minion the same needs.
impl PartialEq for Bounds {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |((limit, own), (other_limit, others)): (&(Limit, _), &(Limit, _))| {
            limit == other_limit && Arc::<Population>::ptr_eq(own, others)
        };
        self.limits.len() == other.limits.len() && self.limits.iter().zip(&other.limits).all(is_same)
    }
}

impl Bounds {
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }

    /// Each limit that binds the minion, with its pool there. A minion that is not known is bound by all.
    fn on<'a>(&'a self, minion: &'a Host) -> impl Iterator<Item = (&'a Limit, &'a Population, Option<String>)> {
        self.limits.iter().filter(|(limit, _)| limit.binds.contains(&minion.master)).filter_map(
            |(limit, population)| {
                let member = population.member(minion);
                let pool = member.and_then(|member| member.pool.clone());
                member.is_none_or(|member| member.is_meant).then_some((limit, &**population, pool))
            },
        )
    }

    fn host_of(&self, minion: &Host) -> Host {
        let member = self.limits.first().and_then(|(_, population)| population.member(minion));
        member.map_or(minion, |member| &member.host).clone()
    }

    /// For a turn without steps.
    pub fn need(&self, minion: &Host) -> Need {
        let quota = |(limit, population, value): (&Limit, &Population, _)| {
            let most = limit.max_unavailable?.size(population.size_of(&value));
            Some(Quota { pool: PoolId { rule: limit.rule.clone(), value }, most })
        };
        Need { host: self.host_of(minion), quotas: self.on(minion).filter_map(quota).collect(), has_steps: false }
    }

    pub(super) fn members(&self, pool: &PoolId) -> &[Host] {
        let own = self.limits.iter().find(|(limit, _)| limit.rule == pool.rule);
        own.map_or(&[], |(_, population)| population.hosts_of(&pool.value))
    }

    pub(super) fn masters_of<'a>(&'a self, host: &'a Host) -> &'a [MasterName] {
        let first = self.limits.first();
        first.map_or(std::slice::from_ref(&host.master), |(_, population)| population.masters_of(host))
    }

    pub fn is_down(&self, host: &Host) -> bool {
        self.limits.iter().any(|(_, population)| population.down.iter().any(|member| member.host == *host))
    }

    pub fn holds<'a>(&'a self, minion: &'a Host) -> impl Iterator<Item = Hold> {
        let exclusive = self.on(minion).filter(|(limit, ..)| limit.max_unavailable.is_none());
        exclusive.map(|(limit, ..)| Hold { rule: limit.rule.clone(), host: self.host_of(minion) })
    }

    pub fn occupancy(&self, rows: &Rows, now: Timestamp) -> Occupancy {
        let mut occupancy = Occupancy::default();
        for (limit, population) in self.limits.iter().filter(|(limit, _)| limit.max_unavailable.is_some()) {
            let pool = |value: &Option<String>| PoolId { rule: limit.rule.clone(), value: value.clone() };
            for place in rows.places.iter().filter(|place| place.rule == limit.rule) {
                let outage = match place.expires_at {
                    None => Outage::AtWork(place.job.clone()),
                    Some(time) if now < time => Outage::Silent(place.job.clone()),
                    Some(_) => continue,
                };
                occupancy.add(&pool(&place.pool), &place.host, outage);
            }
            for drained in &rows.drained {
                let Some(member) = population.member(&drained.minion).filter(|member| member.is_meant) else {
                    continue;
                };
                let outage = if drained.is_left { Outage::Left } else { Outage::Drained };
                occupancy.add(&pool(&member.pool), &member.host, outage(drained.job.clone()));
            }
            population.down.iter().for_each(|member| occupancy.add(&pool(&member.pool), &member.host, Outage::Down));
            for member in population.out_of_reach(&self.unreachable) {
                occupancy.add(&pool(&member.pool), &member.host, Outage::Unknown);
            }
        }
        let in_turn = rows.places.iter().filter(|place| place.rule == NO_RULE && place.expires_at.is_none());
        occupancy.in_turn = in_turn.map(|place| (self.host_of(&place.host), place.job.clone())).collect();
        rows.queue.iter().for_each(|waiting| occupancy.add_waiter(&waiting.job, &waiting.queued));
        occupancy
    }
}
