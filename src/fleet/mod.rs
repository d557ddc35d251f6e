//! What is known of every master's minions, without asking one: their grains, presence and health.
//!
//! Each replica has all of it in an [`index`]. That is fed by the jobs' sightings, by the `census` of the own master's
//! keys and cache, and by the `history`. `sync` stores it, and brings in the other replicas' part.

mod census;
mod contact;
mod facts;
mod history;
mod index;
mod matching;
mod minion;
mod reports;
mod sync;
mod texts;
mod view;

use std::{sync::Arc, time::Duration};

use indexmap::IndexSet;
use parking_lot::{Mutex, RwLock};
use tokio::{sync::watch, time::sleep};

pub use self::{
    contact::Presence,
    facts::note_import,
    reports::{MinionReport, StateCount, Summary},
    view::{Filter, View},
};
use self::{history::Progress, index::Index, sync::Sync};
use crate::{
    auth::Auth,
    config::Settings,
    db::Db,
    engine::Engine,
    jobs::{JobError, Jobs, Seen},
    model::MasterName,
    returner::StoreError,
    salt::Sign,
    tasks::{Offload, Tasks},
};

/// How long a sign of life counts as up, unless pings are rarer than that.
const UP_FOR: Duration = Duration::from_secs(15 * 60);
/// Sightings gather this long, so that a burst takes few turns at the lock.
const PACE: Duration = Duration::from_millis(50);
/// How long a reader waits for a start to be complete.
const START_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Starting,
    /// The stored facts are in.
    Loaded,
    /// The master's files and the history have been read too.
    Current,
}

pub struct Fleet {
    /// It is locked only off the runtime.
    index: RwLock<Index>,
    stage: watch::Sender<Stage>,
    /// The own master's minions whose key or grains an event has called in doubt.
    changed: Mutex<IndexSet<String>>,
    /// Held from reading minions' records until they are in the index.
    reading: tokio::sync::Mutex<()>,
    sync: tokio::sync::Mutex<Sync>,
    history: Mutex<Progress>,
    jobs: Jobs,
    auth: Auth,
    engine: Arc<dyn Engine>,
    db: Db,
}

impl Fleet {
    /// It fills in the background, so calls need not wait for it.
    pub fn start(
        jobs: Jobs,
        auth: Auth,
        engine: Arc<dyn Engine>,
        db: Db,
        settings: &Settings,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let ping_every = settings.ping_every;
        let keep = settings.places.keep_jobs();
        let up_for = UP_FOR.max(ping_every.saturating_mul(2));
        let is_embedded = !engine.capabilities().outlives_gateway;
        let index = RwLock::new(Index::new(jobs.masters().own().clone(), up_for, is_embedded));
        let (changed, reading, sync, history) = Default::default();
        let stage = watch::Sender::new(Stage::Starting);
        let fleet = Arc::new(Self { index, stage, changed, reading, sync, history, jobs, auth, engine, db });
        let running = fleet.clone();
        tasks.spawn(async move {
            running.load().await;
            running.stage.send_replace(Stage::Loaded);
            let read = async {
                let pause = running.take_census().await;
                tokio::join!(running.repeat_census(pause), running.follow_history());
            };
            tokio::join!(read, running.follow_sightings(), running.keep_in_sync(keep), running.ping(ping_every));
        });
        fleet
    }

    fn own(&self) -> &MasterName {
        self.jobs.masters().own()
    }

    async fn read<T: Send + 'static>(self: &Arc<Self>, read: impl FnOnce(&Index) -> T + Send + 'static) -> T {
        static READERS: Offload = Offload::new(2);
        let fleet = self.clone();
        READERS.run(move || read(&fleet.index.read())).await
    }

    async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        write: impl FnOnce(&Self, &mut Index) -> T + Send + 'static,
    ) -> T {
        static WRITERS: Offload = Offload::new(4);
        let fleet = self.clone();
        WRITERS.run(move || write(&fleet, &mut fleet.index.write())).await
    }

    /// Waits until the index shows all that this replica has heard, so that a caller finds the effect of their own job.
    async fn catch_up(self: &Arc<Self>) -> Result<(), JobError> {
        let mut stage = self.stage.subscribe();
        let _ = tokio::time::timeout(START_PATIENCE, stage.wait_for(|stage| *stage == Stage::Current)).await.map(drop);
        if *stage.borrow() == Stage::Starting {
            return Err(StoreError::Unavailable("the fleet is still being read from the database".into()).into());
        }
        self.take_sightings().await;
        self.read_changed().await;
        Ok(())
    }

    async fn follow_sightings(self: &Arc<Self>) {
        loop {
            self.take_sightings().await;
            while self.read_changed().await {
                self.take_sightings().await;
            }
            sleep(PACE).await;
            self.jobs.sightings().arrived().await;
        }
    }

    /// They are taken under the lock, so a reader who finds none waiting then finds them all in the index.
    async fn take_sightings(self: &Arc<Self>) {
        if self.jobs.sightings().is_empty() && !self.index.is_locked_exclusive() {
            return;
        }
        self.write(|fleet, index| {
            for sighting in fleet.jobs.sightings().take() {
                if matches!(sighting.seen, Seen::Sign(Sign::Changed)) {
                    fleet.note_changed(sighting.id);
                    continue;
                }
                for (event, time) in index.see(sighting) {
                    fleet.jobs.events.announce(event, time, None, Some(fleet.own().clone()));
                }
            }
        })
        .await;
    }

    async fn ping(&self, every: Duration) {
        while !every.is_zero() {
            let pause = sleep(every.max(Duration::from_secs(1)));
            // One replica of a master pings for all of them.
            if self.jobs.masters().rank() == 0
                && let Err(error) = self.jobs.ping_all().await
            {
                tracing::debug!(%error, "cannot ping the fleet");
            }
            pause.await;
        }
    }
}
