//! Claims the work that is due or whose holder is gone, and gives each item a task of its own.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use backon::BackoffBuilder;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    fence::{Fence, FenceError},
    item::{Item, Kind},
    lease::{Lease, Next, WorkError, Worker},
    table::{Claim, PAGE, Table, WorkRow},
};
use crate::{
    cluster::replica::Replica,
    db::{DbError, Topic, Transaction},
    metrics::METRICS,
    model::{MasterName, Timestamp},
    tasks::{Periodic, Tasks, backoff},
};

/// The poll behind the notifications.
const POLL: Duration = Duration::from_secs(5);
/// How long a stop waits for a worker to reach a point from which the next holder can go on.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(4);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub struct Supervisor {
    replica: Arc<Replica>,
    table: Table,
    workers: Mutex<HashMap<Kind, Registration>>,
    turns: Mutex<HashMap<Item, Turn>>,
}

#[derive(Clone)]
struct Registration {
    worker: Arc<dyn Worker>,
    at_once: usize,
    tasks: Tasks,
}

/// An item that this process is at work on.
struct Turn {
    epoch: i64,
    /// When its claim was known to be committed. A scan that began earlier says nothing about it.
    since: Option<Instant>,
    wakes: watch::Sender<i64>,
    lost: CancellationToken,
}

/// A turn that has yet to be run. Dropping it ends the turn.
pub struct Reservation {
    supervisor: Arc<Supervisor>,
    claim: Claim,
    wakes: watch::Receiver<i64>,
    lost: CancellationToken,
}

impl Supervisor {
    pub fn start(replica: Arc<Replica>, tasks: &Tasks) -> Arc<Self> {
        let table = Table { db: replica.db.clone(), slot: replica.slot(), master: replica.master().clone() };
        let waker = replica.db.subscribe(Topic::Work);
        let supervisor = Arc::new(Self { replica, table, workers: Mutex::default(), turns: Mutex::default() });
        Periodic::new("work", POLL).woken_by(waker).spawn_paced(tasks, supervisor.clone(), Self::scan);
        supervisor
    }

    /// From now on this replica takes work of that kind, `at_once` items at most, until `tasks` stop.
    pub fn register(&self, kind: Kind, worker: Arc<dyn Worker>, at_once: usize, tasks: &Tasks) {
        self.workers.lock().insert(kind, Registration { worker, at_once, tasks: tasks.clone() });
        self.table.db.wake(Topic::Work);
    }

    /// Makes new work that this replica holds from the start, which saves the claim and lets the first turn begin with
    /// what is in memory. Commit, and then [run](Reservation::run) it. If the item has a row, it is scheduled for now.
    pub async fn reserve(
        self: &Arc<Self>,
        transaction: &mut Transaction,
        item: Item,
        master: Option<&MasterName>,
    ) -> Result<Option<Reservation>, DbError> {
        match self.table.insert_held(transaction, &item, master).await? {
            Some(claim) => Ok(Some(self.reservation(claim))),
            None => item.schedule(transaction, master, Timestamp::ZERO).await.map(|()| None),
        }
    }

    /// Gives work to the replicas beside this one's master. Without a row it gets one, which is due now.
    pub async fn adopt(&self, item: &Item) -> Result<(), DbError> {
        self.table.adopt(item).await?;
        self.table.db.wake(Topic::Work);
        Ok(())
    }

    /// The items of those kinds that have a row, each with the master that it is for.
    pub async fn masters_of(&self, kinds: &[Kind]) -> Result<HashMap<Item, Option<MasterName>>, DbError> {
        Ok(self.table.of_kinds(kinds).await?.into_iter().map(|row| (row.item, row.master)).collect())
    }

    /// Gives the time until the next scan.
    async fn scan(self: Arc<Self>) -> Result<Option<Duration>, DbError> {
        let began = Instant::now();
        let now = Timestamp::now();
        let mut room = self.room();
        let rows = self.table.scan(self.replica.peers(), &Vec::from_iter(room.keys().copied()), now).await?;
        self.tell_turns(&rows, began);
        self.release_foreign(&rows).await?;
        if rows.iter().any(|row| self.may_take(row) && row.holder.is_some_and(|slot| slot != self.table.slot)) {
            // The holder may have joined since this replica last looked.
            self.replica.look_around().await?;
        }

        let (offered, later): (Vec<_>, Vec<_>) = rows
            .into_iter()
            .filter(|row| self.may_take(row))
            .partition(|row| row.holder.is_some() || row.due_at <= Some(now));
        let may_have_more = offered.len() >= PAGE;
        let has_room = |row: &WorkRow| {
            let left = room.get_mut(&row.item.kind).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_some()
        };
        let taken = Vec::from_iter(offered.into_iter().filter(has_room).take(PAGE));
        if !taken.is_empty() {
            for claim in self.table.claim(taken, self.replica.beats()).await? {
                self.reservation(claim).run_registered();
            }
            if may_have_more {
                return Ok(Some(Duration::ZERO));
            }
        }
        let next = later.iter().filter_map(|row| row.due_at).min();
        Ok(next.map(|due_at| due_at.since(Timestamp::now()).min(POLL)))
    }

    /// How many more items this replica takes, of each kind that it takes any of.
    fn room(&self) -> HashMap<Kind, usize> {
        let workers = self.workers.lock();
        let open = workers.iter().filter(|(_, own)| !own.tasks.stopping().is_cancelled());
        let mut room = HashMap::from_iter(open.map(|(kind, own)| (*kind, own.at_once)));
        for item in self.turns.lock().keys() {
            room.entry(item.kind).and_modify(|left| *left = left.saturating_sub(1));
        }
        room.retain(|_, left| *left > 0);
        room
    }

    fn may_take(&self, row: &WorkRow) -> bool {
        self.is_beside(row)
            && row.holder.is_none_or(|slot| !self.replica.is_peer(slot))
            && !self.turns.lock().contains_key(&row.item)
    }

    fn is_beside(&self, row: &WorkRow) -> bool {
        row.master.as_ref().is_none_or(|master| *master == self.table.master)
    }

    /// A replica that has restarted beside another master must not keep what it held for the one before.
    async fn release_foreign(&self, rows: &[WorkRow]) -> Result<(), DbError> {
        for row in rows.iter().filter(|row| row.holder == Some(self.table.slot) && !self.is_beside(row)) {
            if !self.turns.lock().contains_key(&row.item) {
                let fence = Fence { item: row.item.clone(), epoch: row.epoch };
                self.table
                    .release(&Claim { fence, wakes: row.wakes, failures: 0 }, Next::At(Timestamp::ZERO), 0)
                    .await?;
            }
        }
        Ok(())
    }

    /// Wakes the turns whose items were woken, and stops those whose lease is lost.
    fn tell_turns(&self, rows: &[WorkRow], scanned_at: Instant) {
        let held = rows.iter().filter(|row| row.holder == Some(self.table.slot));
        let held = HashMap::<_, _>::from_iter(held.map(|row| (&row.item, row)));
        for (item, turn) in &*self.turns.lock() {
            match held.get(item).filter(|row| row.epoch == turn.epoch) {
                Some(row) => _ = turn.wakes.send_if_modified(|wakes| std::mem::replace(wakes, row.wakes) != row.wakes),
                None if turn.since.is_some_and(|since| since < scanned_at) => turn.lost.cancel(),
                None => {}
            }
        }
    }

    fn reservation(self: &Arc<Self>, claim: Claim) -> Reservation {
        let (sender, wakes) = watch::channel(claim.wakes);
        let lost = CancellationToken::new();
        let turn = Turn { epoch: claim.fence.epoch, since: None, wakes: sender, lost: lost.clone() };
        if let Some(earlier) = self.turns.lock().insert(claim.fence.item.clone(), turn) {
            earlier.lost.cancel();
        }
        Reservation { supervisor: self.clone(), claim, wakes, lost }
    }
}

impl Reservation {
    pub fn fence(&self) -> &Fence {
        &self.claim.fence
    }

    /// Runs `turn` in the place of [`Worker::run`], under the same terms.
    pub fn run<F>(self, turn: impl FnOnce(Lease) -> F)
    where
        F: Future<Output = Result<Next, WorkError>> + Send + 'static,
    {
        self.spawn(|_, lease| turn(lease).boxed());
    }

    fn run_registered(self) {
        self.spawn(Worker::run);
    }

    fn spawn(self, turn: impl FnOnce(Arc<dyn Worker>, Lease) -> BoxFuture<'static, Result<Next, WorkError>>) {
        let item = &self.claim.fence.item;
        let registered = self.supervisor.workers.lock().get(&item.kind).cloned();
        let Some(Registration { worker, tasks, .. }) = registered else { return };
        if let Some(own) = self.supervisor.turns.lock().get_mut(item).filter(|own| own.epoch == self.fence().epoch) {
            own.since = Some(Instant::now());
        }
        let turn = turn(worker, Lease { fence: self.fence().clone(), wakes: self.wakes.clone() });
        let stopping = tasks.stopping().clone();
        tasks.spawn_draining(async move {
            let time_is_up = async {
                stopping.cancelled().await;
                tokio::time::sleep(HAND_OVER_WITHIN).await;
            };
            tokio::select! {
                () = self.finish(turn) => {}
                () = time_is_up => {}
            }
        });
    }

    async fn finish(self, turn: BoxFuture<'static, Result<Next, WorkError>>) {
        let item = &self.claim.fence.item;
        let outcome = match self.lost.run_until_cancelled(AssertUnwindSafe(turn).catch_unwind()).await {
            Some(Ok(outcome)) => outcome,
            Some(Err(_)) => Err("it panicked".into()),
            None => Err(FenceError::Lost.into()),
        };
        let count = |outcome: &str| {
            METRICS.work_runs.get_or_create(&[("kind", item.kind.name().into()), ("outcome", outcome.into())]).inc()
        };
        let (next, failures) = match outcome {
            Ok(next) => {
                count("ok");
                (next, 0)
            }
            Err(error) if matches!(error.downcast_ref(), Some(FenceError::Lost)) => {
                count("lost");
                tracing::info!(%item, "stopping work that was removed or taken over");
                (Next::At(Timestamp::ZERO), 0)
            }
            Err(error) => {
                count("failed");
                let pause = backoff().with_max_delay(LONGEST_RETRY).build().nth(self.claim.failures.min(32));
                let pause = pause.unwrap_or(LONGEST_RETRY);
                tracing::warn!(%item, %error, retry_in = ?pause, "a turn at work has failed");
                (Next::At(Timestamp::now() + pause), self.claim.failures + 1)
            }
        };
        let supervisor = self.supervisor.clone();
        let had_room = supervisor.room().contains_key(&item.kind);
        // If this fails, a later scan finds the row held by this replica with no turn, and gives it one.
        let may_be_due = supervisor.table.release(&self.claim, next, failures).await.unwrap_or(false);
        drop(self);
        if may_be_due || !had_room {
            supervisor.table.db.wake(Topic::Work);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Fence { item, epoch } = &self.claim.fence;
        let mut turns = self.supervisor.turns.lock();
        if turns.get(item).is_some_and(|turn| turn.epoch == *epoch) {
            turns.remove(item);
        }
    }
}
