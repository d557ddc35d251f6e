//! Writes the index's changes to the database, and reads those of the other replicas.

use std::{sync::Arc, time::Duration};

use super::{
    changes::note_changed_grains,
    facts::{self, CHECKPOINT, IMPORT, NumberedFact, StoredFact},
    minion::Fact,
    packages::PackageTable,
    state::{Fleet, Stage, SyncState},
};
use crate::{
    db::{DbError, PATIENCE},
    model::{MasterName, Timestamp},
};

const MINIONS_AT_ONCE: usize = 250;
const ROWS_AT_ONCE: usize = 500;

impl Fleet {
    /// Stores what is still only in memory, for a process that is about to end.
    pub async fn close(self: &Arc<Self>) {
        if *self.stage.borrow() > Stage::Starting && self.jobs.replica().reaches_database() {
            // The next start reads the rest from the history and the master's files.
            let _ = tokio::time::timeout(PATIENCE, self.checkpoint()).await;
        }
    }

    /// Reads the facts that have been stored since the last time.
    pub(super) async fn pull(self: &Arc<Self>) -> Result<(), DbError> {
        let mut sync = self.sync.lock().await;
        let is_loaded = *self.stage.borrow() > Stage::Starting;
        loop {
            let rows = facts::read(&self.db, sync.serial, ROWS_AT_ONCE).await?;
            let Some(last) = rows.last().map(|row| row.serial) else { return Ok(()) };
            let has_more = rows.len() == ROWS_AT_ONCE;
            self.write(move |fleet, index| {
                let mut master = fleet.own().clone();
                for NumberedFact { fact: row, .. } in rows {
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
    pub(super) async fn push(self: &Arc<Self>) -> Result<(), DbError> {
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

    async fn write_rows(&self, sync: &mut SyncState) -> Result<(), DbError> {
        if !sync.unwritten.is_empty() {
            note_changed_grains(&self.db, &self.jobs, &sync.unwritten).await?;
            let last = facts::write(&self.db, &sync.unwritten).await?;
            // With nobody else's rows between, there is no need to read these back.
            if last - std::mem::take(&mut sync.unwritten).len() as i64 == sync.serial {
                sync.serial = last;
            }
        }
        Ok(())
    }

    /// Stores all unsaved facts, and then the time from which a restart has to read the history.
    pub(super) async fn checkpoint(self: &Arc<Self>) -> Result<(), DbError> {
        let checkpoint = self.history.lock().checkpoint(Timestamp::now());
        self.take_sightings().await;
        self.write(|_, index| index.queue_all()).await;
        self.push().await?;
        let Some((until, data)) = checkpoint else { return Ok(()) };
        facts::write(&self.db, &[StoredFact::new(self.own(), "", CHECKPOINT, until, data)]).await.map(drop)
    }

    /// Forgets a minion without a key once `--keep-jobs` has passed since it was last heard of.
    pub(super) async fn expire(self: &Arc<Self>, keep: Option<Duration>) -> Result<(), DbError> {
        let Some(before) = keep.map(|keep| Timestamp::now() - keep) else { return Ok(()) };
        let masters = Vec::from_iter(self.jobs.masters().names());
        let gone = self
            .write(move |_, index| {
                let gone = index.expire(before, &masters);
                index.compact();
                gone
            })
            .await;
        for (master, id) in gone {
            PackageTable { db: &self.db }.remove(&master, &id).await?;
            facts::remove(&self.db, &master, &id, before).await?;
        }
        Ok(())
    }
}
