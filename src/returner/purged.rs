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

    /// Gives those that the database has. After a restore it may lack some that are known here.
    pub async fn refresh(&self) -> Result<HashSet<Jid>, DbError> {
        let Some(db) = &self.db else { return Ok(HashSet::new()) };
        let stored: Vec<Jid> = sql("SELECT jid FROM purged_jobs").all(db).await?;
        self.jids.write().extend(stored.iter().cloned());
        Ok(HashSet::from_iter(stored))
    }

    /// The jobs that were [added](Self::add) together with that one.
    pub async fn together_with(db: &Db, jid: &Jid) -> Result<Vec<Jid>, DbError> {
        let select = "SELECT jid FROM purged_jobs WHERE purged_at = (SELECT purged_at FROM purged_jobs WHERE jid = $1)";
        sql(select).bind(jid).all(db).await
    }

    /// Gives those that are new. Its commit wakes the subscribers of [`Topic::Purges`].
    pub async fn add(jids: &[Jid], transaction: &mut Transaction) -> Result<Vec<Jid>, DbError> {
        transaction.notify(Topic::Purges);
        let now = Timestamp::now();
        let mut added = Vec::new();
        for jid in jids {
            let insert = sql("INSERT INTO purged_jobs (jid, purged_at) VALUES ($1, $2) ON CONFLICT DO NOTHING");
            if insert.bind(jid).bind(now).execute(&mut *transaction).await? > 0 {
                added.push(jid.clone());
            }
        }
        Ok(added)
    }
}
