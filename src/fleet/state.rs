//! What the fleet's tasks and readers share.

use std::{sync::Arc, time::Duration};

use indexmap::IndexSet;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{facts::StoredFact, index::Index, progress::Progress};
use crate::{db::Db, engine::Engine, jobs::Jobs, model::MasterName, policy::Policy, tasks::Offload};

/// How long a sign of life counts as up, unless pings are rarer than that.
const UP_FOR: Duration = Duration::from_secs(15 * 60);

/// How far the start has come.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Starting,
    /// The stored facts are in the index.
    Loaded,
    /// The master's files have been read too.
    CensusTaken,
    /// So has the history.
    Current,
}

#[derive(Default)]
pub(super) struct SyncState {
    /// Of the last stored fact that the index has.
    pub serial: i64,
    /// Taken from the index, and not yet written.
    pub unwritten: Vec<StoredFact>,
}

pub struct Fleet {
    /// It is locked only off the runtime.
    pub(super) index: RwLock<Index>,
    pub(super) stage: watch::Sender<Stage>,
    /// The own master's minions whose key or grains may have changed, by what an event said.
    pub(super) changed: Mutex<IndexSet<String>>,
    /// Held from reading minions' records until they are in the index.
    pub(super) reading: tokio::sync::Mutex<()>,
    pub(super) sync: tokio::sync::Mutex<SyncState>,
    /// Of the last row of `minion_packages` that the index has.
    pub(super) packages_serial: tokio::sync::Mutex<i64>,
    pub(super) history: Mutex<Progress>,
    pub(super) jobs: Jobs,
    pub(super) policy: Arc<Policy>,
    pub(super) engine: Arc<dyn Engine>,
    pub(super) db: Db,
}

impl Fleet {
    pub(super) fn new(jobs: Jobs, policy: Arc<Policy>, engine: Arc<dyn Engine>, db: Db, ping_every: Duration) -> Self {
        let up_for = UP_FOR.max(ping_every.saturating_mul(2));
        let is_embedded = !engine.capabilities().outlives_gateway;
        Self {
            index: RwLock::new(Index::new(jobs.masters().own().clone(), up_for, is_embedded)),
            stage: watch::Sender::new(Stage::Starting),
            changed: Mutex::default(),
            reading: tokio::sync::Mutex::default(),
            sync: tokio::sync::Mutex::default(),
            packages_serial: tokio::sync::Mutex::default(),
            history: Mutex::default(),
            jobs,
            policy,
            engine,
            db,
        }
    }

    /// A stage that has been passed changes nothing.
    pub(super) fn advance_to(&self, stage: Stage) {
        if *self.stage.borrow() < stage {
            self.stage.send_replace(stage);
        }
    }

    pub(super) fn own(&self) -> &MasterName {
        self.jobs.masters().own()
    }

    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Index) -> T + Send + 'static,
    ) -> T {
        static READERS: Offload = Offload::new(2);
        let fleet = self.clone();
        READERS.run(move || read(&fleet.index.read())).await
    }

    pub(super) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        write: impl FnOnce(&Self, &mut Index) -> T + Send + 'static,
    ) -> T {
        static WRITERS: Offload = Offload::new(4);
        let fleet = self.clone();
        WRITERS.run(move || write(&fleet, &mut fleet.index.write())).await
    }
}
