//! The jobs that an admin has removed for good. A master's job cache, a spool or an import may still have them.

use std::{collections::HashSet, sync::Arc};

use parking_lot::RwLock;

use crate::{
    db::{Db, DbError, Topic, Transaction, sql},
    model::{Jid, Timestamp},
};

/// The default has no database, and knows of no purge.
#[derive(Default)]
pub struct Purged {
    db: Option<Db>,
    jids: RwLock<HashSet<Jid>>,
}

impl Purged {
    pub async fn load(db: Db) -> Result<Arc<Self>, DbError> {
        let purged = Self { db: Some(db), jids: RwLock::default() };
        purged.refresh().await?;
        Ok(Arc::new(purged))
    }

    pub fn has(&self, jid: &Jid) -> bool {
        self.jids.read().contains(jid)
    }

    pub async fn refresh(&self) -> Result<(), DbError> {
        if let Some(db) = &self.db {
            let stored: Vec<Jid> = sql("SELECT jid FROM purged_jobs").all(db).await?;
            self.jids.write().extend(stored);
        }
        Ok(())
    }

    pub fn all(&self) -> HashSet<Jid> {
        self.jids.read().clone()
    }

    /// Its commit wakes the subscribers of [`Topic::Purges`].
    pub async fn add(jid: &Jid, transaction: &mut Transaction) -> Result<(), DbError> {
        transaction.notify(Topic::Purges);
        let insert = sql("INSERT INTO purged_jobs (jid, purged_at) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(jid).bind(Timestamp::now()).execute(transaction).await.map(drop)
    }
}
