//! Pings the minions that a limit counts. A minion that has died is not `down` until something asks it, and one whose
//! network is back is not `up` until then either.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::bounds::Bounds;
use crate::{
    engine::EngineError,
    jobs::tracker::{PING, Tracker, requests},
    model::{MasterName, Target},
    rollouts::state::occupancy::{Host, Occupancy, Outage, PoolId},
};

/// A pool's ping holds for this long for each of its minions, so a pair is asked before each turn, and a fleet once a minute.
const VALID_PER_MINION: Duration = Duration::from_millis(10);
const LONGEST_VALID: Duration = Duration::from_secs(60);
const ASK_DOWN_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Presence {
    pools: Mutex<HashMap<PoolId, Asked>>,
    /// By rule.
    down: Mutex<HashMap<String, Instant>>,
    /// The masters that did not take the latest ping.
    unreachable: Mutex<BTreeSet<MasterName>>,
}

struct Asked {
    valid_until: Instant,
    answered: CancellationToken,
}

impl Presence {
    /// Pings the other minions of these minions' pools, but for those that count as unavailable anyway. Gives those that
    /// were silent.
    pub async fn ask_pools(
        &self,
        tracker: &Arc<Tracker>,
        bounds: &Bounds,
        occupancy: &Occupancy,
        minions: &[Host],
    ) -> Vec<Host> {
        let needs = Vec::from_iter(minions.iter().map(|minion| bounds.need(minion)));
        let own = BTreeSet::from_iter(needs.iter().map(|need| &need.host));
        let answered = CancellationToken::new();
        let guard = answered.clone().drop_guard();
        let mut others = BTreeSet::new();
        let mut under_way = Vec::new();
        {
            let now = Instant::now();
            let mut asked = self.pools.lock();
            asked.retain(|_, known| now < known.valid_until || !known.answered.is_cancelled());
            for pool in BTreeSet::from_iter(needs.iter().flat_map(|need| &need.quotas).map(|quota| &quota.pool)) {
                if let Some(known) = asked.get(pool) {
                    under_way.push(known.answered.clone());
                    continue;
                }
                let members = bounds.members(pool);
                let valid_for = VALID_PER_MINION.saturating_mul(members.len() as u32).min(LONGEST_VALID);
                asked.insert(pool.clone(), Asked { valid_until: now + valid_for, answered: answered.clone() });
                let is_counted = |host| {
                    let outages = occupancy.pools.get(pool).and_then(|pool| pool.unavailable.get(host));
                    outages.is_some_and(|outages| outages[..] != [Outage::Unknown])
                };
                others.extend(members.iter().filter(|host| !own.contains(host) && !is_counted(*host)));
            }
        }
        let silent = self.ping(tracker, bounds, others.into_iter().cloned().collect()).await;
        drop(guard);
        for other in under_way {
            other.cancelled().await;
        }
        silent
    }

    /// Pings the minions that are down or out of reach. It does not wait for the answers.
    pub fn ask_down(self: &Arc<Self>, tracker: &Arc<Tracker>, bounds: &Bounds) {
        let mut asked = self.down.lock();
        asked.retain(|_, at| at.elapsed() < ASK_DOWN_EVERY);
        for (limit, population) in &bounds.limits {
            let members = population.down.iter().chain(population.out_of_reach(&bounds.unreachable));
            let mut hosts = members.map(|member| member.host.clone()).peekable();
            if !asked.contains_key(&limit.rule) && hosts.peek().is_some() {
                asked.insert(limit.rule.clone(), Instant::now());
                let (presence, own, bounds, hosts) = (self.clone(), tracker.clone(), bounds.clone(), hosts.collect());
                tracker.tasks.spawn(async move { _ = presence.ping(&own, &bounds, hosts).await });
            }
        }
    }

    /// For a look at the places. With no job waiting, nothing else would find that a master is back.
    pub(super) fn ask_unreachable(self: &Arc<Self>, tracker: &Arc<Tracker>, bounds: &Bounds) {
        if !bounds.unreachable.is_empty() {
            self.ask_down(tracker, bounds);
        }
    }

    pub(super) fn unreachable(&self) -> BTreeSet<MasterName> {
        self.unreachable.lock().clone()
    }

    /// Asks each minion through all of its masters. Gives those that were asked, and answered through none.
    async fn ping(&self, tracker: &Arc<Tracker>, bounds: &Bounds, mut open: BTreeSet<Host>) -> Vec<Host> {
        let own = tracker.masters.own();
        // Embedded minions are up for as long as their replica is.
        if !tracker.masters.capabilities(own).outlives_gateway {
            open.retain(|host| host.master != *own);
        }
        let mut by_master = BTreeMap::<_, Vec<_>>::new();
        for host in &open {
            for master in bounds.masters_of(host) {
                by_master.entry(master.clone()).or_default().push(host.clone());
            }
        }
        let mut pings = FuturesUnordered::from_iter(by_master.into_iter().map(async |(master, hosts)| {
            let target = Target::list(hosts.iter().map(|host| host.id.clone()));
            let request = requests::Probe { target, fun: PING.into(), arg: None, patience: None };
            let answers = tracker.ask(&master.clone().into(), request).await;
            (master, hosts, answers)
        }));
        let mut asked = BTreeSet::new();
        while !open.is_empty()
            && let Some((master, hosts, answers)) = pings.next().await
        {
            match answers {
                Ok(answers) => {
                    hosts.iter().filter(|host| answers.contains_key(&host.id)).for_each(|host| _ = open.remove(host));
                    asked.extend(hosts);
                }
                Err(EngineError::NoMinions) => {}
                Err(_) => {
                    self.unreachable.lock().insert(master);
                    continue;
                }
            }
            if self.unreachable.lock().remove(&master) {
                // A pool's last ping may have left this master's minions out.
                self.pools.lock().retain(|_, known| !known.answered.is_cancelled());
            }
        }
        open.intersection(&asked).cloned().collect()
    }
}
