//! Keeps the own master's keys and grains current. Events say which minions to read. A regular look at the time of
//! each file finds the changes that no event told of.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::state::{Fleet, Stage};
use crate::{engine::EngineError, model::Timestamp};

const AT_ONCE: usize = 256;
/// The next census finds those for which there is no room.
const MAX_CHANGED: usize = 100_000;
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
/// The pause is this many times as long as the look at the files took.
const PAUSE_FACTOR: u32 = 30;

impl Fleet {
    pub(super) fn note_changed(&self, id: String) {
        let mut changed = self.changed.lock();
        if changed.len() < MAX_CHANGED {
            changed.insert(id);
        }
    }

    /// Reads some of the minions that events have named, and tells whether there are more.
    pub(super) async fn read_changed(self: &Arc<Self>) -> bool {
        let _reading = self.reading.lock().await;
        let ids: Vec<_> = std::iter::from_fn(|| self.changed.lock().pop()).take(AT_ONCE).collect();
        if !ids.is_empty() {
            // The census reports a master whose files cannot be read.
            let _ = self.read_records(ids).await;
        }
        !self.changed.lock().is_empty()
    }

    async fn read_records(self: &Arc<Self>, ids: Vec<String>) -> Result<(), EngineError> {
        let now = Timestamp::now();
        let records = self.engine.records(ids.clone()).await?;
        self.write(move |_, index| {
            ids.iter().zip(records).for_each(|(id, record)| index.record(id, record, now));
            index.compact();
        })
        .await;
        Ok(())
    }

    /// Gives the pause until the next census.
    pub(super) async fn take_census(self: &Arc<Self>) -> Result<Duration, EngineError> {
        let began = Instant::now();
        let ids = self.stale().await?;
        let pause = SHORTEST_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        for some in ids.chunks(AT_ONCE) {
            let _reading = self.reading.lock().await;
            self.read_records(some.to_vec()).await?;
        }
        if ids.len() > AT_ONCE || *self.stage.borrow() < Stage::CensusTaken {
            tracing::info!(minions = ids.len(), "read the keys and grains that had changed");
        }
        Ok(pause)
    }

    /// The minions that are new, changed or gone.
    async fn stale(self: &Arc<Self>) -> Result<Vec<String>, EngineError> {
        let stamps = self.engine.stamps().await?;
        let own = self.own().clone();
        let stale = self.read(move |index| {
            let stamp = |id: &str| index.own(id).filter(|minion| minion.key.is_accepted).map(|minion| minion.key.stamp);
            let changed = stamps.iter().filter(|(id, now)| stamp(id) != Some(**now)).map(|(id, _)| id.clone());
            let accepted = index
                .after(None)
                .filter(|(_, minions)| minions.iter().any(|minion| minion.master == own && minion.key.is_accepted));
            changed.chain(accepted.filter(|(id, _)| !stamps.contains_key(*id)).map(|(id, _)| id.to_owned())).collect()
        });
        Ok(stale.await)
    }
}
