//! Decides how many requests of each kind the master gets at a time. Its minions need its few workers too.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::engine::EngineError;

/// How long a request may wait for its turn.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Publishes, and whatever else a worker answers at once.
    Quick,
    /// A wheel function holds a worker while it runs, and a runner while it forks.
    Slow,
    /// A wrong password holds a worker for a second.
    Login,
}

pub struct Lanes {
    quick: Route,
    slow: Route,
    login: Route,
}

struct Route {
    /// A place for each request that waits or is in flight.
    queue: Arc<Semaphore>,
    /// A request passes each, the narrowest first.
    gates: Vec<Arc<Semaphore>>,
}

/// The right to have one request in flight.
pub struct Turn {
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Lanes {
    /// Given how many workers serve publishes, and how many serve runners and wheels.
    pub fn new(workers: usize, slow_workers: usize) -> Self {
        let gate = |width: usize| Arc::new(Semaphore::new(width.clamp(1, 1024)));
        let all = gate(workers.saturating_sub(1));
        let not_quick = gate(workers.saturating_sub(2));
        let slow = gate(workers.saturating_sub(3).min(slow_workers.saturating_sub(1)));
        Self {
            slow: Route { queue: gate(256), gates: vec![slow, not_quick.clone(), all.clone()] },
            login: Route { queue: gate(128), gates: vec![gate(1), not_quick, all.clone()] },
            quick: Route { queue: gate(1024), gates: vec![all] },
        }
    }

    pub async fn enter(&self, lane: Lane) -> Result<Turn, EngineError> {
        let route = match lane {
            Lane::Quick => &self.quick,
            Lane::Slow => &self.slow,
            Lane::Login => &self.login,
        };
        let pass = async {
            let mut permits = vec![route.queue.clone().try_acquire_owned().ok()?];
            for gate in &route.gates {
                permits.push(gate.clone().acquire_owned().await.ok()?);
            }
            Some(Turn { _permits: permits })
        };
        tokio::time::timeout(MAX_WAIT, pass).await.ok().flatten().ok_or(EngineError::Busy)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    fn fill(lanes: &Lanes, lane: Lane) -> Vec<Turn> {
        std::iter::from_fn(|| lanes.enter(lane).now_or_never()?.ok()).collect()
    }

    #[tokio::test]
    async fn wheels_and_logins_leave_a_worker_to_publishes_and_one_to_the_minions() {
        for (workers, expected) in [(5, [2, 1, 1]), (3, [1, 0, 1]), (10, [7, 1, 1])] {
            let lanes = Lanes::new(workers, workers);
            let turns = [Lane::Slow, Lane::Login, Lane::Quick].map(|lane| fill(&lanes, lane));
            assert_eq!(turns.each_ref().map(Vec::len), expected);
        }
        assert_eq!(fill(&Lanes::new(5, 5), Lane::Quick).len(), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_refuses_at_once_and_nobody_waits_for_ever() {
        let lanes = Lanes::new(5, 5);
        let _held = lanes.enter(Lane::Login).await.unwrap();
        let start = tokio::time::Instant::now();
        let waits = join_all((0..200).map(|_| async {
            assert!(matches!(lanes.enter(Lane::Login).await, Err(EngineError::Busy)));
            start.elapsed()
        }))
        .await;
        assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 200 - 127);
    }
}
