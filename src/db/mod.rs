//! The SQL database: its pools and its migrations, for Postgres and SQLite.

mod postgres_url;

use std::{path::Path, time::Duration};

use include_dir::{Dir, File, include_dir};
use sqlx::{
    ConnectOptions, PgPool, SqlSafeStr, SqlitePool,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::PgPoolOptions,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

pub use self::postgres_url::connect_options;

/// How long a query on a request's path may take before the database counts as down.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// In the data folder.
pub const SQLITE_FILE: &str = "saltgate.db";
const POSTGRES_CONNECTIONS: u32 = 12;
const SQLITE_READERS: u32 = 6;
/// Compiling a query takes Postgres longer than running any of saltgate's. And a replica that freezes in a transaction
/// must lose its locks within [`PATIENCE`], or no other could take its work over.
const SESSION_SETTINGS: &str =
    "SELECT set_config('jit', 'off', false), set_config('idle_in_transaction_session_timeout', '3s', false)";

#[derive(Clone, Debug)]
pub enum Db {
    Postgres(PgPool),
    /// SQLite has one writer at a time. Queueing for one connection is quicker and fairer than its busy handler.
    Sqlite {
        reader: SqlitePool,
        writer: SqlitePool,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum DbError {
    #[error("the database is unavailable: {0}")]
    Sql(#[from] sqlx::Error),
    #[error("the database did not answer within {} seconds", PATIENCE.as_secs())]
    Timeout,
    #[error("write postgres://USER:PASSWORD@HOST/DATABASE, or leave it out for SQLite")]
    NotPostgres,
    #[error("{0}")]
    Url(String),
    #[error("the database could not be migrated: {0}")]
    Migrate(#[from] MigrateError),
}

impl DbError {
    /// Whether waiting could help, as with a server that is starting; a wrong URL or password stays wrong.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Timeout | Self::Sql(sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut) => true,
            Self::Sql(sqlx::Error::Database(error)) => error.code().is_some_and(|code| code.starts_with("57P")),
            _ => false,
        }
    }
}

/// Runs the same code on either kind of pool: `read!(db, |pool| sqlx::query(..).fetch_all(pool).await)`.
/// Both dialects take `$1` placeholders.
macro_rules! read {
    ($db:expr, |$pool:ident| $body:expr) => {
        match &$db {
            $crate::db::Db::Postgres($pool) => $body,
            $crate::db::Db::Sqlite { reader: $pool, .. } => $body,
        }
    };
}

/// As [`read`], for code that changes something.
macro_rules! write_to {
    ($db:expr, |$pool:ident| $body:expr) => {
        match &$db {
            $crate::db::Db::Postgres($pool) => $body,
            $crate::db::Db::Sqlite { writer: $pool, .. } => $body,
        }
    };
}

/// Runs one query with its parameters and a timeout, and gives its rows as tuples.
macro_rules! select {
    ($db:expr, $sql:expr $(, $parameter:expr)*) => {
        $crate::db::in_time(async {
            $crate::db::read!($db, |pool| sqlx::query_as($sql)$(.bind($parameter))*.fetch_all(pool).await)
        })
        .await
    };
}

/// As [`select`], for one statement that changes something. Tells whether it touched a row.
macro_rules! execute {
    ($db:expr, $sql:expr $(, $parameter:expr)*) => {
        $crate::db::in_time(async {
            $crate::db::write_to!($db, |pool| Ok(sqlx::query($sql)$(.bind($parameter))*.execute(pool).await?.rows_affected() > 0))
        })
        .await
    };
}

pub(crate) use {execute, read, select, write_to};

/// Adds a timeout. A frozen or unreachable database gives no socket error.
pub async fn in_time<T>(query: impl Future<Output = Result<T, sqlx::Error>>) -> Result<T, DbError> {
    Ok(tokio::time::timeout(PATIENCE, query).await.map_err(|_| DbError::Timeout)??)
}

/// Reads a column of JSON.
pub fn decode<T: serde::de::DeserializeOwned>(json: &str) -> sqlx::Result<T> {
    serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))
}

pub fn encode(value: &impl serde::Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

/// Pings with a timeout. If this fails, the pool drops the connection without waiting for the server.
async fn responds(connection: &mut sqlx::PgConnection) -> Result<bool, sqlx::Error> {
    let ping = tokio::time::timeout(Duration::from_secs(1), sqlx::Connection::ping(connection));
    ping.await.map_err(std::io::Error::from)?.map(|()| true)
}

/// A file is named `VERSION_DESCRIPTION.sql`.
fn migration(file: &'static File) -> Option<Migration> {
    let (version, description) = file.path().to_str()?.strip_suffix(".sql")?.split_once('_')?;
    let sql = file.contents_utf8()?.into_sql_str();
    Some(Migration::new(version.parse().ok()?, description.into(), MigrationType::Simple, sql, false))
}

impl Db {
    /// Opens Postgres at `url`, or else SQLite in `data_dir`, and migrates it.
    pub async fn open(url: Option<&str>, data_dir: &Path) -> Result<Self, DbError> {
        let db = Self::connect(url, data_dir).await?;
        // `sqlx::migrate!` would have all of sqlx built a second time, for the compiler.
        static POSTGRES: Dir = include_dir!("$CARGO_MANIFEST_DIR/migrations/postgres");
        static SQLITE: Dir = include_dir!("$CARGO_MANIFEST_DIR/migrations/sqlite");
        let folder = if matches!(db, Self::Postgres(_)) { &POSTGRES } else { &SQLITE };
        let mut migrator = Migrator::with_migrations(folder.files().filter_map(migration).collect());
        // In a rolling upgrade an older replica may start on the newer schema.
        migrator.set_ignore_missing(true);
        write_to!(db, |pool| migrator.run(pool).await)?;
        Ok(db)
    }

    /// As [`Db::open`], and changes nothing in the schema.
    pub async fn connect(url: Option<&str>, data_dir: &Path) -> Result<Self, DbError> {
        match url {
            Some(url) => Self::postgres(url).await,
            None => Self::sqlite(&data_dir.join(SQLITE_FILE)).await,
        }
    }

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
                // A busy connection needs no ping; an idle one may have outlived its server.
                let idle = about.idle_for > Duration::from_secs(1);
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
            .disable_statement_logging();
        let pool = || SqlitePoolOptions::new().acquire_timeout(PATIENCE).test_before_acquire(false);
        let writer = pool().max_connections(1).idle_timeout(None).connect_with(options.clone()).await?;
        let reader = pool().max_connections(SQLITE_READERS).connect_lazy_with(options.read_only(true));
        Ok(Self::Sqlite { reader, writer })
    }

    /// Begins a transaction that writes. On SQLite a read that turns into a write fails if another process wrote between.
    pub fn begin(&self) -> &'static str {
        if matches!(self, Self::Postgres(_)) { "BEGIN" } else { "BEGIN IMMEDIATE" }
    }

    /// How many connections reads of the job history may take. The rest stay free for logins, writes and pings.
    pub fn connections_for_history(&self) -> usize {
        let pool = if matches!(self, Self::Postgres(_)) { POSTGRES_CONNECTIONS } else { SQLITE_READERS };
        pool as usize * 2 / 3
    }

    pub async fn ping(&self) -> Result<(), DbError> {
        in_time(async { read!(self, |pool| sqlx::query("SELECT 1").execute(pool).await.map(drop)) }).await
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
        let Db::Postgres(pool) = &db else { unreachable!() };
        let mut frozen = pool.begin().await.unwrap();
        sqlx::query(LOCK).execute(&mut *frozen).await.unwrap();
        let other = tokio::time::timeout(Duration::from_secs(60), sqlx::query(LOCK).execute(pool));
        other.await.expect("the lock is still held").unwrap();
        assert!(frozen.commit().await.is_err());
    }
}
