//! Starts jobs, follows them to their end, and feeds the returner.
//!
//! Every call goes through [`Jobs::submit`], and waiting for one is a [`Watch`]. Every event goes through `intake`.

mod cancel;
mod error;
mod feed;
mod idempotency;
mod intake;
mod live;
mod posted;
mod probe;
mod query;
mod recorder;
mod recover;
mod relay;
mod replica;
mod submit;
mod supervise;
mod unclaimed;
mod watch;

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, Semaphore, mpsc};

pub use self::{
    error::JobError,
    feed::{Feed, Start},
    idempotency::IdempotencyKey,
    posted::PostedLoad,
    query::{MinionReport, Process},
    replica::Replica,
    submit::Submission,
    watch::Watch,
};
use self::{live::Table, probe::Probes, recorder::Recorder, relay::Relay, submit::CallLimit, unclaimed::Starts};
use crate::{
    auth::{Auth, Keyring},
    bus::Bus,
    db::Db,
    engine::Engine,
    model::{Jid, RawEvent},
    returner::Spooled,
    tasks::Tasks,
};

/// What [`Jobs`] is made of.
pub struct Parts {
    pub engine: Arc<dyn Engine>,
    pub engine_events: mpsc::Receiver<RawEvent>,
    pub store: Arc<Spooled>,
    pub db: Db,
    pub bus: Bus,
    pub auth: Auth,
    pub keyring: Keyring,
    pub replica: Replica,
    pub keep_jobs: Option<Duration>,
    pub max_calls_per_user: usize,
}

#[derive(Clone)]
pub struct Jobs(Arc<Shared>);

pub struct Shared {
    engine: Arc<dyn Engine>,
    store: Arc<Spooled>,
    db: Db,
    bus: Bus,
    auth: Auth,
    keyring: Keyring,
    keep_jobs: Option<Duration>,
    replica: Replica,
    table: Table,
    recorder: Recorder,
    relay: Relay,
    probes: Probes,
    starts: Starts,
    limit: CallLimit,
    /// After a restart every stream resumes at once, and must leave the database's connections to the recorder.
    replays: Semaphore,
    /// A job has become known, or may no longer become so: held events are worth another look.
    claimed: Notify,
    /// Work that would be lost if saltgate stopped: a submit under way, a batch, a job of the embedded engine.
    unfinished: tokio_util::task::TaskTracker,
    tasks: Tasks,
}

impl std::ops::Deref for Jobs {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Jobs {
    /// Its background work runs in `tasks`, which must outlast [`Jobs::drain`].
    pub async fn start(parts: Parts, tasks: &Tasks) -> Self {
        let Parts { engine, engine_events, store, db, bus, auth, keyring, replica, keep_jobs, max_calls_per_user } =
            parts;
        let jobs = Self(Arc::new(Shared {
            replica,
            engine,
            store,
            db,
            bus,
            auth,
            keyring,
            keep_jobs,
            table: Table::default(),
            recorder: Recorder::default(),
            relay: Relay::default(),
            probes: Probes::default(),
            starts: Starts::default(),
            limit: CallLimit::new(max_calls_per_user),
            replays: Semaphore::new(2),
            claimed: Notify::new(),
            unfinished: Default::default(),
            tasks: tasks.clone(),
        }));
        jobs.background(|jobs| async move { jobs.recorder.write_to(&*jobs.store).await });
        jobs.background(|jobs| async move { jobs.replica.keep_beating().await });
        jobs.start_relay().await;
        jobs.background(|jobs| jobs.take_in(engine_events));
        jobs.background(Self::fill_holes);
        jobs.background(Self::adopt_orphans);
        jobs.background(Self::tidy);
        jobs
    }

    fn background<F: Future<Output = ()> + Send + 'static>(&self, work: impl FnOnce(Self) -> F) {
        self.tasks.spawn(work(self.clone()));
    }

    /// A jid for a later [`Submission`], for a caller who must store it before the job can start.
    pub fn next_jid(&self) -> Jid {
        self.replica.clock().next()
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Lets unfinished work end, for `patience` at most, and then stores all that is still in memory.
    pub async fn drain(&self, patience: Duration) {
        self.unfinished.close();
        if tokio::time::timeout(patience, self.unfinished.wait()).await.is_err() {
            tracing::warn!(jobs = self.unfinished.len(), "stopping before all jobs have ended");
        }
        let last_words = async { tokio::join!(self.recorder.settled(), self.relay.sent()).0 };
        if !matches!(tokio::time::timeout(2 * crate::db::PATIENCE, last_words).await, Ok(Ok(()))) {
            tracing::error!("stopping with records that neither the store nor the spool took");
        }
    }

    async fn tidy(self) {
        let mut ticks = tokio::time::interval(Duration::from_millis(500));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.bus.expire();
            // While the store is behind, memory is the only place where a job can be read.
            let linger = Duration::from_secs(if self.store_is_current() { 5 } else { 3600 });
            self.table.sweep(linger.min(self.keep_jobs.unwrap_or(Duration::MAX)), self.recorder.stored());
        }
    }

    /// Whether a read of the store shows all that was written to it.
    fn store_is_current(&self) -> bool {
        let health = self.store.health();
        health.backlog_bytes == 0 && health.store_down.is_none()
    }
}
