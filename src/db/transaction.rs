use std::sync::Arc;

use sqlx::{Postgres, Sqlite};

use super::{
    error::{DbError, in_time},
    query::{Executor, sql},
    topics::{CHANNEL, Topic, Topics},
};

/// A transaction that writes. It is rolled back if it is dropped.
///
/// Await nothing but its own statements: SQLite has one writer, and Postgres ends one that idles for three seconds.
pub struct Transaction {
    connection: Connection,
    topics: Arc<Topics>,
    changed: Vec<Topic>,
}

/// Rows that many transactions rely on.
#[derive(Clone, Copy)]
pub enum Lock {
    PackedValues = 1,
    ChangeNames = 2,
    /// Whoever takes a place or holds a minion has it alone.
    Places = 3,
}

/// The first half of each advisory lock's key, which keeps them apart from other programs' in the same database.
const LOCK_CLASS: i64 = 0x5a17_6a7e << 32;

pub(super) enum Connection {
    Postgres(sqlx::Transaction<'static, Postgres>),
    Sqlite(sqlx::Transaction<'static, Sqlite>),
}

impl Transaction {
    pub(super) fn new(connection: Connection, topics: Arc<Topics>) -> Self {
        Self { connection, topics, changed: Vec::new() }
    }

    /// Picks one of two texts, where the dialects differ.
    pub fn dialect<T>(&self, postgres: T, sqlite: T) -> T {
        if matches!(self.connection, Connection::Postgres(_)) { postgres } else { sqlite }
    }

    /// Waits for whoever holds the lock alone. SQLite has one writer, and so needs no locks.
    pub async fn lock_shared(&mut self, lock: Lock) -> Result<(), DbError> {
        self.lock("SELECT pg_advisory_xact_lock_shared($1)", lock).await
    }

    /// Waits for all who hold the lock, and keeps others from it until this transaction ends.
    pub async fn lock_exclusive(&mut self, lock: Lock) -> Result<(), DbError> {
        self.lock("SELECT pg_advisory_xact_lock($1)", lock).await
    }

    async fn lock(&mut self, statement: &'static str, lock: Lock) -> Result<(), DbError> {
        if matches!(self.connection, Connection::Postgres(_)) {
            sql(statement).bind(LOCK_CLASS | lock as i64).execute(self).await?;
        }
        Ok(())
    }

    /// Has the commit wake the topic's subscribers, on every replica.
    pub fn notify(&mut self, topic: Topic) {
        if !self.changed.contains(&topic) {
            self.changed.push(topic);
        }
    }

    pub async fn commit(mut self) -> Result<(), DbError> {
        let changed = std::mem::take(&mut self.changed);
        if matches!(self.connection, Connection::Postgres(_)) {
            for topic in &changed {
                sql("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(topic.name()).execute(&mut self).await?;
            }
        }
        match self.connection {
            Connection::Postgres(transaction) => in_time(transaction.commit()).await?,
            Connection::Sqlite(transaction) => in_time(transaction.commit()).await?,
        }
        changed.into_iter().for_each(|topic| self.topics.wake(topic));
        Ok(())
    }
}

impl<'c> From<&'c mut Transaction> for Executor<'c> {
    fn from(transaction: &'c mut Transaction) -> Self {
        match &mut transaction.connection {
            Connection::Postgres(connection) => Self::InPostgres(connection),
            Connection::Sqlite(connection) => Self::InSqlite(connection),
        }
    }
}
