//! The minions that one limit is about, in their pools.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;

use crate::{
    jobs::JobError,
    model::{MasterName, Timestamp},
    policy::LimitScope,
    rollouts::state::occupancy::Host,
};

/// What the limits need of the fleet, which is built on the rollouts.
#[async_trait]
pub trait FleetSource: Send + Sync {
    /// Changes whenever a minion's key or grains do, or whether it is down. It takes in all that has been heard.
    async fn revision(&self) -> Result<u64, JobError>;

    /// Every minion that takes calls, by id and then by master.
    async fn minions(&self, scope: &LimitScope) -> Vec<FleetMinion>;

    /// Reads the keys and grains of these minions of the own master again.
    async fn refresh(&self, ids: Vec<String>);
}

pub struct FleetMinion {
    pub master: MasterName,
    pub id: String,
    /// A digest, by which a minion is known across masters.
    pub key: Option<u64>,
    /// Whether the limit is about it. `None` if that cannot be known.
    pub is_meant: Option<bool>,
    /// Its value of the limit's grain.
    pub pool: Option<String>,
    pub is_down: bool,
    /// When it was last heard or missed.
    pub as_of: Timestamp,
}

pub struct Member {
    pub host: Host,
    pub is_meant: bool,
    pub pool: Option<String>,
}

#[derive(Default)]
pub struct Population {
    /// Under each of a minion's masters.
    members: HashMap<Host, Member>,
    /// The masters of each minion that has several.
    shared: HashMap<Host, Vec<MasterName>>,
    pools: HashMap<Option<String>, Members>,
    pub down: Vec<Member>,
}

#[derive(Default)]
struct Members {
    hosts: Vec<Host>,
    /// A minion that only may belong to the pool is not counted, since that would raise a percentage.
    size: usize,
}

impl Population {
    pub fn new(minions: &[FleetMinion]) -> Self {
        let mut population = Self::default();
        let is_same = |one: &FleetMinion, other: &FleetMinion| one.key.is_some() && one.key == other.key;
        for with_id in minions.chunk_by(|one, other| one.id == other.id) {
            for (at, first) in with_id.iter().enumerate() {
                if !with_id[..at].iter().any(|earlier| is_same(earlier, first)) {
                    let others = with_id[at + 1..].iter().filter(|other| is_same(first, other));
                    population.add(&Vec::from_iter([first].into_iter().chain(others)));
                }
            }
        }
        population
    }

    /// One minion, as each of its masters knows it.
    fn add(&mut self, views: &[&FleetMinion]) {
        let host_of = |view: &FleetMinion| Host { master: view.master.clone(), id: view.id.clone() };
        let is_meant = views.iter().any(|view| view.is_meant != Some(false));
        let pool = views.iter().find_map(|view| view.pool.clone());
        let member = || Member { host: host_of(views[0]), is_meant, pool: pool.clone() };
        if is_meant {
            let members = self.pools.entry(pool.clone()).or_default();
            members.hosts.push(host_of(views[0]));
            members.size += usize::from(views.iter().any(|view| view.is_meant == Some(true)));
        }
        if is_meant && views.iter().max_by_key(|view| view.as_of).is_some_and(|latest| latest.is_down) {
            self.down.push(member());
        }
        if views.len() > 1 {
            self.shared.insert(host_of(views[0]), views.iter().map(|view| view.master.clone()).collect());
        }
        self.members.extend(views.iter().map(|view| (host_of(view), member())));
    }

    pub fn member(&self, minion: &Host) -> Option<&Member> {
        self.members.get(minion)
    }

    pub fn masters_of<'a>(&'a self, host: &'a Host) -> &'a [MasterName] {
        self.shared.get(host).map_or(std::slice::from_ref(&host.master), Vec::as_slice)
    }

    /// The minions that the limit is about, and that have none but these masters.
    pub fn out_of_reach<'a>(&'a self, masters: &'a BTreeSet<MasterName>) -> impl Iterator<Item = &'a Member> {
        let hosts = self.pools.values().take_while(|_| !masters.is_empty()).flat_map(|pool| &pool.hosts);
        let is_out = |host: &&Host| self.masters_of(host).iter().all(|master| masters.contains(master));
        hosts.filter(is_out).map(|host| &self.members[host])
    }

    pub fn size_of(&self, pool: &Option<String>) -> usize {
        self.pools.get(pool).map_or(0, |members| members.size)
    }

    pub fn hosts_of(&self, pool: &Option<String>) -> &[Host] {
        self.pools.get(pool).map_or(&[], |members| &members.hosts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minion_of_two_masters_counts_once_and_another_with_its_id_counts_by_itself() {
        let minion = |master: &str, key, is_down, as_of| FleetMinion {
            master: master.to_owned().into(),
            id: "db1".into(),
            key: Some(key),
            is_meant: Some(true),
            pool: None,
            is_down,
            as_of: Timestamp::from_micros(as_of),
        };
        let all = [minion("east", 1, true, 5), minion("north", 2, true, 5), minion("west", 1, false, 9)];
        let population = Population::new(&all);
        let master_of = |at: usize| {
            let minion = Host { master: all[at].master.clone(), id: "db1".into() };
            population.member(&minion).unwrap().host.master.to_string()
        };
        assert_eq!([0, 1, 2].map(master_of), ["east", "north", "east"]);
        assert_eq!(population.size_of(&None), 2);
        assert_eq!(Vec::from_iter(population.down.iter().map(|down| &*down.host.master)), ["north"]);
        let out_of_reach = |names: &[&str]| {
            population.out_of_reach(&names.iter().map(|name| name.to_string().into()).collect()).count()
        };
        assert_eq!([&["east"][..], &["east", "north"], &["east", "west"]].map(out_of_reach), [0, 1, 1]);
    }
}
