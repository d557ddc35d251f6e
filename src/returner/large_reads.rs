//! Keeps large reads from crowding out everything else.
//!
//! Nobody knows beforehand how large a job or a page of events is. So each read first runs with a small budget of bytes.
//! One that exceeds it waits for its turn, and then runs again without a budget.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use super::{StoreError, within};
use crate::{
    db::PATIENCE,
    model::{Jid, Job},
};

const SMALL_BYTES: i64 = 1 << 20;
const PARSE_IN_PLACE: usize = 128 << 10;
const LARGE_AT_ONCE: usize = 2;
/// How long a large read may run once it has begun, so that a silent connection does not block the others.
pub const LARGE_TIMEOUT: Duration = Duration::from_secs(120);

/// How many more bytes a read may fetch.
#[derive(Clone)]
pub struct Budget {
    bytes_left: Arc<AtomicI64>,
}

impl Budget {
    pub fn unlimited() -> Self {
        Self { bytes_left: Arc::new(i64::MAX.into()) }
    }

    pub fn is_unlimited(&self) -> bool {
        self.left() > SMALL_BYTES
    }

    pub fn left(&self) -> i64 {
        self.bytes_left.load(Ordering::Relaxed)
    }

    pub fn spend(&self, bytes: usize) -> Result<(), StoreError> {
        self.bytes_left.fetch_sub(bytes as i64, Ordering::Relaxed);
        if self.left() < 0 { Err(self.exceeded()) } else { Ok(()) }
    }

    /// Ends a read with a budget before it fetches something that is known to be large.
    pub fn must_be_unlimited(&self) -> Result<(), StoreError> {
        self.spend(SMALL_BYTES as usize + 1)
    }

    /// The error that ends a read which is too large for this budget.
    pub fn exceeded(&self) -> StoreError {
        self.bytes_left.store(-1, Ordering::Relaxed);
        StoreError::Refused("the read is too large".into())
    }
}

type SharedRead = OnceCell<Result<Option<Job>, StoreError>>;

pub struct LargeReads {
    turns: Semaphore,
    /// The reads of jobs that have not begun. One that has begun takes no more readers, who might get a stale job.
    waiting: Mutex<HashMap<Jid, Weak<SharedRead>>>,
}

impl LargeReads {
    pub fn new() -> Self {
        Self { turns: Semaphore::new(LARGE_AT_ONCE), waiting: Mutex::default() }
    }

    pub async fn run<T, F>(&self, read: impl Fn(Budget) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        if let Some(outcome) = if_small(&read).await {
            return outcome;
        }
        let _turn = self.turns.acquire().await;
        within(LARGE_TIMEOUT, read(Budget::unlimited())).await
    }

    /// As [`Self::run`], but all who wait for the same job share one read.
    pub async fn run_for_job<F>(&self, jid: &Jid, read: impl Fn(Budget) -> F) -> Result<Option<Job>, StoreError>
    where
        F: Future<Output = Result<Option<Job>, StoreError>>,
    {
        if let Some(outcome) = if_small(&read).await {
            return outcome;
        }
        let in_turn = async {
            let _turn = self.turns.acquire().await;
            self.waiting.lock().remove(jid);
            within(LARGE_TIMEOUT, read(Budget::unlimited())).await
        };
        self.join(jid).get_or_init(|| in_turn).await.clone()
    }

    fn join(&self, jid: &Jid) -> Arc<SharedRead> {
        let mut waiting = self.waiting.lock();
        waiting.retain(|_, read| read.strong_count() > 0);
        let read = waiting.get(jid).and_then(Weak::upgrade).unwrap_or_default();
        waiting.insert(jid.clone(), Arc::downgrade(&read));
        read
    }
}

async fn if_small<T, F>(read: impl Fn(Budget) -> F) -> Option<Result<T, StoreError>>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let budget = Budget { bytes_left: Arc::new(SMALL_BYTES.into()) };
    let outcome = within(PATIENCE, read(budget.clone())).await;
    (budget.left() >= 0).then_some(outcome)
}

/// Runs a parser over that many bytes, off the runtime if they would hold up other requests.
pub async fn parse<T: Send + 'static>(
    bytes: usize,
    parser: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    if bytes <= PARSE_IN_PLACE {
        return parser();
    }
    tokio::task::spawn_blocking(parser).await.map_err(|error| StoreError::Unavailable(error.to_string()))?
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::returner::conformance::jid;

    #[tokio::test(start_paused = true)]
    async fn large_reads_take_turns_without_timing_out_and_a_small_one_passes_them() {
        let reads = LargeReads::new();
        let began = Instant::now();
        let seconds_until_done = async |number, bytes: usize| {
            let read = |budget: Budget| async move {
                budget.spend(bytes)?;
                sleep(Duration::from_secs(bytes as u64 >> 20)).await;
                Ok(None)
            };
            reads.run_for_job(&jid(number), read).await.unwrap();
            began.elapsed().as_secs()
        };
        let large = 100 << 20;
        let small = 100;
        let readers = [(1, large), (2, large), (1, large), (3, large), (4, large), (1, large), (5, small)];
        let done = join_all(readers.map(|(number, bytes)| seconds_until_done(number, bytes))).await;
        // The later readers of job 1 share a read, but not the one that began before they came.
        assert_eq!(done, [100, 100, 200, 200, 300, 200, 0]);
    }
}
