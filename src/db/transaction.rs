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
