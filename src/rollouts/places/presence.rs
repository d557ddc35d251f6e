//! Pings the minions that a limit counts. A minion that has died is not `down` until something asks it, and one whose
//! network is back is not `up` until then either.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::bounds::Bounds;
use crate::{
    jobs::tracker::{PING, Tracker, requests},
    model::Target,
    rollouts::state::occupancy::{Host, Occupancy, PoolId},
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
                let is_counted =
                    |host| occupancy.pools.get(pool).is_some_and(|pool| pool.unavailable.contains_key(host));
                others.extend(members.iter().filter(|host| !own.contains(host) && !is_counted(*host)));
            }
        }
        let silent = ping(tracker, others.into_iter().cloned().collect()).await;
        drop(guard);
        for other in under_way {
            other.cancelled().await;
        }
        silent
    }

    /// It does not wait for the answers.
    pub fn ask_down(&self, tracker: &Arc<Tracker>, bounds: &Bounds) {
        let mut asked = self.down.lock();
        asked.retain(|_, at| at.elapsed() < ASK_DOWN_EVERY);
        for (limit, population) in bounds.0.iter().filter(|(_, population)| !population.down.is_empty()) {
            asked.entry(limit.rule.clone()).or_insert_with(|| {
                let down = population.down.iter().map(|member| member.host.clone()).collect();
                let own = tracker.clone();
                tracker.tasks.spawn(async move { _ = ping(&own, down).await });
                Instant::now()
            });
        }
    }
}

/// Gives those that were silent. The minions of a master that cannot be asked stay as they were last known.
async fn ping(tracker: &Arc<Tracker>, hosts: Vec<Host>) -> Vec<Host> {
    let mut by_master = BTreeMap::<_, Vec<_>>::new();
    // Embedded minions are up for as long as their replica is.
    for host in hosts.into_iter().filter(|host| tracker.masters.capabilities(&host.master).outlives_gateway) {
        by_master.entry(host.master).or_default().push(host.id);
    }
    let each = by_master.into_iter().map(async |(master, ids)| {
        let request =
            requests::Probe { target: Target::list(ids.clone()), fun: PING.into(), arg: None, patience: None };
        let answers = tracker.ask(&master.clone().into(), request).await.ok();
        let silent = ids.into_iter().filter(|id| answers.as_ref().is_some_and(|answers| !answers.contains_key(id)));
        Vec::from_iter(silent.map(|id| Host { master: master.clone(), id }))
    });
    join_all(each).await.concat()
}
