//! Limits how many requests of each kind the master gets at a time, since its minions need its few workers too.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::engine::EngineError;

/// How long a request may wait for a permit.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestKind {
    /// Publishes, and whatever else a worker answers at once.
    Quick,
    /// A wheel function holds a worker while it runs, and a runner while it forks.
    Slow,
    /// A wrong password holds a worker for a second.
    Login,
    /// Anyone may ask `/readyz`, so its pings have a queue of their own.
    Ping,
}

/// One queue for each [`RequestKind`].
pub struct RequestLimits {
    quick: Queue,
    slow: Queue,
    login: Queue,
    ping: Queue,
}

struct Queue {
    /// Limits the requests that wait or are in flight.
    length: Arc<Semaphore>,
    /// A request in flight holds a permit of each. They are taken in this order, the smallest limit first.
    limits: Vec<Arc<Semaphore>>,
}

/// The right to have one request in flight.
pub type Permit = Vec<OwnedSemaphorePermit>;

impl RequestLimits {
    /// `workers` is how many of the master's workers serve publishes, and `slow_workers` how many serve runners and
    /// wheels.
    pub fn new(workers: usize, slow_workers: usize) -> Self {
        let limit = |count: usize| Arc::new(Semaphore::new(count.clamp(1, 1024)));
        let all = limit(workers.saturating_sub(1));
        let not_quick = limit(workers.saturating_sub(2));
        let slow = limit(workers.saturating_sub(3).min(slow_workers.saturating_sub(1)));
        Self {
            quick: Queue { length: limit(1024), limits: vec![all.clone()] },
            slow: Queue { length: limit(256), limits: vec![slow, not_quick.clone(), all.clone()] },
            login: Queue { length: limit(128), limits: vec![limit(1), not_quick, all] },
            ping: Queue { length: limit(16), limits: vec![limit(1)] },
        }
    }

    pub async fn acquire(&self, kind: RequestKind) -> Result<Permit, EngineError> {
        let queue = match kind {
            RequestKind::Quick => &self.quick,
            RequestKind::Slow => &self.slow,
            RequestKind::Login => &self.login,
            RequestKind::Ping => &self.ping,
        };
        let all = async {
            let mut permits = vec![queue.length.clone().try_acquire_owned().ok()?];
            for limit in &queue.limits {
                permits.push(limit.clone().acquire_owned().await.ok()?);
            }
            Some(permits)
        };
        tokio::time::timeout(MAX_WAIT, all).await.ok().flatten().ok_or(EngineError::Busy)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    fn fill(limits: &RequestLimits, kind: RequestKind) -> Vec<Permit> {
        std::iter::from_fn(|| limits.acquire(kind).now_or_never()?.ok()).collect()
    }

    #[tokio::test]
    async fn wheels_and_logins_leave_a_worker_to_publishes_and_one_to_the_minions() {
        for (workers, expected) in [(5, [2, 1, 1]), (3, [1, 0, 1]), (10, [7, 1, 1])] {
            let limits = RequestLimits::new(workers, workers);
            let permits = [RequestKind::Slow, RequestKind::Login, RequestKind::Quick].map(|kind| fill(&limits, kind));
            assert_eq!(permits.each_ref().map(Vec::len), expected);
        }
        assert_eq!(fill(&RequestLimits::new(5, 5), RequestKind::Quick).len(), 4);
    }

    #[tokio::test]
    async fn pings_and_publishes_take_nothing_from_each_other() {
        for (order, expected) in
            [([RequestKind::Ping, RequestKind::Quick], [1, 4]), ([RequestKind::Quick, RequestKind::Ping], [4, 1])]
        {
            let limits = RequestLimits::new(5, 5);
            assert_eq!(order.map(|kind| fill(&limits, kind)).each_ref().map(Vec::len), expected);
        }
        assert_eq!(crate::engine::salt::request::Command::Ping.kind(), RequestKind::Ping);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_refuses_at_once_and_nobody_waits_for_ever() {
        let limits = RequestLimits::new(5, 5);
        let _held = limits.acquire(RequestKind::Login).await.unwrap();
        let start = tokio::time::Instant::now();
        let waits = join_all((0..200).map(|_| async {
            assert!(matches!(limits.acquire(RequestKind::Login).await, Err(EngineError::Busy)));
            start.elapsed()
        }))
        .await;
        assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 200 - 127);
    }
}
