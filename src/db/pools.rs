//! The pools of connections to Postgres or SQLite.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sqlx::{
    ConnectOptions, PgPool, SqlitePool,
    postgres::PgPoolOptions,
    sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::{Semaphore, watch};

use super::{
    acquire::{PING_AFTER, acquire, responds},
    error::{DbError, PATIENCE, in_time},
    postgres_url::connect_options,
    query::{Executor, sql},
    topics::{Topic, Topics},
    transaction::{Connection, Transaction},
};

/// In the data folder.
pub const SQLITE_FILE: &str = "saltgate.db";
const POSTGRES_CONNECTIONS: u32 = 12;
const SQLITE_READERS: u32 = 8;
const SEARCHES_AT_ONCE: usize = 2;
/// Compiling a query takes Postgres longer than running any of saltgate's. And a replica that freezes in a transaction
/// must lose its locks within [`PATIENCE`], or no other could take its work over.
const SESSION_SETTINGS: &str =
    "SELECT set_config('jit', 'off', false), set_config('idle_in_transaction_session_timeout', '3s', false)";

#[derive(Clone, Debug)]
pub struct Db {
    pools: Pools,
    topics: Arc<Topics>,
    searches: Arc<Semaphore>,
}

#[derive(Clone, Debug)]
pub enum Pools {
    Postgres(PgPool),
    /// SQLite has one writer at a time. Queueing for one connection is quicker and fairer than its busy handler.
    Sqlite {
        reader: SqlitePool,
        writer: SqlitePool,
    },
}

impl Pools {
    async fn postgres(url: &str) -> Result<Self, DbError> {
        // PgBouncer refuses `extra_float_digits`, which no query here needs.
        let options = connect_options(url)?.extra_float_digits(None).application_name("saltgate");
        // A pool hides the reason for a refused connection behind its timeout.
        sqlx::Connection::close(in_time(options.connect()).await?).await?;
        let pool = PgPoolOptions::new()
            .max_connections(POSTGRES_CONNECTIONS)
            .acquire_timeout(Duration::from_secs(2))
            .after_connect(|connection, _| {
                Box::pin(async { sqlx::query(SESSION_SETTINGS).execute(connection).await.map(drop) })
            })
            .test_before_acquire(false)
            .before_acquire(|connection, about| {
                let idle = about.idle_for > PING_AFTER;
                Box::pin(async move { if idle { responds(connection).await } else { Ok(true) } })
            })
            // The pool's own ping at this point has no time limit: connections that went silent would fill it for good.
            .after_release(|connection, _| {
                // Or each connection would keep buffers as large as the largest batch that it has carried.
                sqlx::Connection::shrink_buffers(connection);
                Box::pin(responds(connection))
            })
            .connect_lazy_with(options);
        Ok(Self::Postgres(pool))
    }

    async fn sqlite(path: &Path) -> Result<Self, DbError> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(PATIENCE)
            // A reader needs it for a backup, whose pages would keep stray copies of rows that a purge cannot reach.
            .pragma("secure_delete", "FAST")
            .disable_statement_logging();
        let pool = || SqlitePoolOptions::new().acquire_timeout(PATIENCE).test_before_acquire(false);
        let mut writing = options.clone().pragma("journal_size_limit", "16777216");
        // Setting `auto_vacuum` is a write, and a backup must not wait for the gateway's.
        if !tokio::fs::metadata(path).await.is_ok_and(|file| file.len() > 0) {
            // Three packed state runs do not fit into a page of the usual size.
            writing = writing.page_size(8192).auto_vacuum(SqliteAutoVacuum::Incremental);
        }
        let writer = pool().max_connections(1).idle_timeout(None).connect_with(writing).await?;
        let reader = pool().max_connections(SQLITE_READERS).connect_lazy_with(options.read_only(true));
        Ok(Self::Sqlite { reader, writer })
    }
}

impl Db {
    /// Connects to Postgres at `url`, or else to SQLite in `data_dir`, and changes nothing in the schema.
    pub async fn connect(url: Option<&str>, data_dir: &Path) -> Result<Self, DbError> {
        let pools = match url {
            Some(url) => Pools::postgres(url).await?,
            None => Pools::sqlite(&data_dir.join(SQLITE_FILE)).await?,
        };
        Ok(Self::new(pools))
    }

    /// As [`Self::connect`], to an SQLite file of any name.
    pub async fn connect_to_file(file: &Path) -> Result<Self, DbError> {
        Pools::sqlite(file).await.map(Self::new)
    }

    fn new(pools: Pools) -> Self {
        Self { pools, topics: Arc::default(), searches: Arc::new(Semaphore::new(SEARCHES_AT_ONCE)) }
    }

    /// `None` on Postgres.
    pub fn sqlite_file(&self) -> Option<PathBuf> {
        let Pools::Sqlite { writer, .. } = &self.pools else { return None };
        Some(writer.connect_options().get_filename().to_owned())
    }

    pub(super) fn searches(&self) -> Arc<Semaphore> {
        self.searches.clone()
    }

    /// For what only one dialect can do.
    pub fn pools(&self) -> &Pools {
        &self.pools
    }

    /// Picks one of two texts, where the dialects differ.
    pub fn dialect<T>(&self, postgres: T, sqlite: T) -> T {
        if matches!(self.pools, Pools::Postgres(_)) { postgres } else { sqlite }
    }

    pub async fn begin(&self) -> Result<Transaction, DbError> {
        let connection = match &self.pools {
            Pools::Postgres(pool) => {
                let begin = async { sqlx::Transaction::begin(acquire(pool).await?, None).await };
                Connection::Postgres(in_time(begin).await?)
            }
            // A read that turns into a write would fail if another process wrote in between.
            Pools::Sqlite { writer, .. } => Connection::Sqlite(in_time(writer.begin_with("BEGIN IMMEDIATE")).await?),
        };
        Ok(Transaction::new(connection, self.topics.clone()))
    }

    /// It changes after each commit that [notified](Transaction::notify) the topic: of any process on Postgres, and of
    /// this process on SQLite.
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.topics.subscribe(topic)
    }

    /// Wakes the topic's subscribers in this process.
    pub fn wake(&self, topic: Topic) {
        self.topics.wake(topic);
    }

    /// How many connections reads of the job history may take. Searches take two more, and the rest stay free
    /// for logins, writes and pings.
    pub fn connections_for_history(&self) -> usize {
        self.dialect(POSTGRES_CONNECTIONS, SQLITE_READERS) as usize / 2
    }

    pub async fn ping(&self) -> Result<(), DbError> {
        sql("SELECT 1").rows(self.into()).await.map(drop)
    }

    /// Closing makes SQLite remove its `-wal` and `-shm` files.
    pub async fn close(self) {
        if let Pools::Sqlite { reader, writer } = self.pools {
            reader.close().await;
            writer.close().await;
        }
    }
}

impl<'c> From<&'c Db> for Executor<'c> {
    fn from(db: &'c Db) -> Self {
        match &db.pools {
            Pools::Postgres(pool) => Self::Postgres(pool),
            Pools::Sqlite { reader, writer } => Self::Sqlite { reader, writer },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::services::Postgres;

    #[tokio::test]
    async fn a_replica_that_freezes_in_a_transaction_loses_its_locks() {
        const LOCK: &str = "UPDATE auth_state SET changes = changes + 1";
        let db = Db::open(Some(&Postgres::shared().fresh_database()), Path::new("")).await.unwrap();
        let Pools::Postgres(pool) = db.pools() else { unreachable!() };
        let mut frozen = pool.begin().await.unwrap();
        sqlx::query(LOCK).execute(&mut *frozen).await.unwrap();
        let other = tokio::time::timeout(Duration::from_secs(60), sqlx::query(LOCK).execute(pool));
        other.await.expect("the lock is still held").unwrap();
        assert!(frozen.commit().await.is_err());
    }
}
