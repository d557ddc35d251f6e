//! Writes the index's changes to the database, and reads those of the other replicas.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Fleet, Stage,
    facts::{self, CHECKPOINT, IMPORT, Row},
    minion::Fact,
};
use crate::{
    db::{DbError, PATIENCE},
    model::{MasterName, Timestamp},
};

const EVERY: Duration = Duration::from_secs(1);
/// How often the times at which minions were heard are stored. Any other change is stored at once.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
const MINIONS_AT_ONCE: usize = 250;
const ROWS_AT_ONCE: usize = 500;

#[derive(Default)]
pub struct Sync {
    /// Of the last row that the index has.
    serial: i64,
    /// Taken from the index, and not yet written.
    unwritten: Vec<Row>,
}

impl Fleet {
    pub(super) async fn load(self: &Arc<Self>) {
        while let Err(error) = self.pull().await {
            tracing::warn!(%error, "cannot read the fleet from the database yet");
            sleep(EVERY).await;
        }
    }

    pub(super) async fn keep_in_sync(self: &Arc<Self>, keep: Option<Duration>) {
        let mut checkpoint_at = Instant::now() + CHECKPOINT_EVERY;
        loop {
            sleep(EVERY).await;
            let round = async {
                self.pull().await?;
                if Instant::now() < checkpoint_at {
                    return self.push().await;
                }
                checkpoint_at = Instant::now() + CHECKPOINT_EVERY;
                self.checkpoint().await?;
                self.expire(keep).await
            };
            if let Err(error) = round.await {
                tracing::debug!(%error, "cannot keep the fleet in step with the database");
            }
        }
    }

    /// Stores what is still only in memory, for a process that is about to end.
    pub async fn close(self: &Arc<Self>) {
        if *self.stage.borrow() > Stage::Starting && self.jobs.replica().reaches_database() {
            // The next start reads the rest from the history and the master's files.
            let _ = tokio::time::timeout(PATIENCE, self.checkpoint()).await;
        }
    }

    async fn pull(self: &Arc<Self>) -> Result<(), DbError> {
        let mut sync = self.sync.lock().await;
        let is_loaded = *self.stage.borrow() > Stage::Starting;
        loop {
            let rows = facts::read(&self.db, sync.serial, ROWS_AT_ONCE).await?;
            let Some((last, has_more)) = rows.last().map(|(serial, _)| (*serial, rows.len() == ROWS_AT_ONCE)) else {
                return Ok(());
            };
            self.write(move |fleet, index| {
                let mut master = fleet.own().clone();
                for (_, row) in rows {
                    if *master != row.master {
                        master = MasterName::from(row.master);
                    }
                    match row.kind.as_str() {
                        IMPORT => fleet.history.lock().note_import(row.as_of),
                        CHECKPOINT if master == *fleet.own() && !is_loaded => {
                            fleet.history.lock().resume(row.as_of, &row.data)
                        }
                        kind => Fact::read(kind, &row.data)
                            .into_iter()
                            .for_each(|fact| index.restore(&master, &row.minion, fact, row.as_of, is_loaded)),
                    }
                }
                index.compact();
            })
            .await;
            sync.serial = last;
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Writes what is queued now. What is queued meanwhile waits for the next round.
    async fn push(self: &Arc<Self>) -> Result<(), DbError> {
        let mut sync = self.sync.lock().await;
        self.write_rows(&mut sync).await?;
        let queued = match self.index.try_read().map(|index| index.queued()) {
            Some(queued) => queued,
            None => self.read(|index| index.queued()).await,
        };
        for _ in 0..queued.div_ceil(MINIONS_AT_ONCE) {
            sync.unwritten = self.write(|_, index| index.take_unsaved(MINIONS_AT_ONCE)).await;
            self.write_rows(&mut sync).await?;
        }
        Ok(())
    }

    async fn write_rows(&self, sync: &mut Sync) -> Result<(), DbError> {
        if !sync.unwritten.is_empty() {
            let last = facts::write(&self.db, &sync.unwritten).await?;
            // With nobody else's rows between, there is no need to read these back.
            if last - std::mem::take(&mut sync.unwritten).len() as i64 == sync.serial {
                sync.serial = last;
            }
        }
        Ok(())
    }

    /// Stores everything, and then from when a restart has to read the history.
    pub(super) async fn checkpoint(self: &Arc<Self>) -> Result<(), DbError> {
        let checkpoint = self.history.lock().checkpoint(Timestamp::now());
        self.take_sightings().await;
        self.write(|_, index| index.queue_all()).await;
        self.push().await?;
        let Some((until, data)) = checkpoint else { return Ok(()) };
        facts::write(&self.db, &[Row::new(self.own(), "", CHECKPOINT, until, data)]).await.map(drop)
    }

    /// A minion without a key is forgotten with its last job.
    async fn expire(self: &Arc<Self>, keep: Option<Duration>) -> Result<(), DbError> {
        let Some(before) = keep.map(|keep| Timestamp::now() - keep) else { return Ok(()) };
        let masters = Vec::from_iter(self.jobs.masters().names());
        let gone = self.write(move |_, index| (index.expire(before, &masters), index.compact()).0).await;
        for (master, id) in gone {
            facts::remove(&self.db, &master, &id, before).await?;
        }
        Ok(())
    }
}
