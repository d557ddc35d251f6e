//! The SQL database: its pools and its migrations, for Postgres and SQLite.

use std::{path::Path, str::FromStr, time::Duration};

use sqlx::{
    ConnectOptions, PgPool, SqlitePool,
    migrate::MigrateError,
    postgres::{PgConnectOptions, PgPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

/// How long a query on a request's path may take before the database counts as down.
pub const PATIENCE: Duration = Duration::from_secs(5);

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

pub(crate) use {read, write_to};

/// Gives up on a database that is frozen or cut off, which no socket error would tell of.
pub async fn in_time<T>(query: impl Future<Output = Result<T, sqlx::Error>>) -> Result<T, DbError> {
    Ok(tokio::time::timeout(PATIENCE, query).await.map_err(|_| DbError::Timeout)??)
}

/// A pool closes a connection for which this fails, and does not wait for the other end.
async fn answers(connection: &mut sqlx::PgConnection) -> Result<bool, sqlx::Error> {
    let ping = tokio::time::timeout(Duration::from_secs(1), sqlx::Connection::ping(connection));
    ping.await.map_err(std::io::Error::from)?.map(|()| true)
}

impl Db {
    /// Opens Postgres at `url`, or else SQLite in `data_dir`, and migrates it.
    pub async fn open(url: Option<&str>, data_dir: &Path) -> Result<Self, DbError> {
        let db = Self::connect(url, data_dir).await?;
        let mut migrator = match db {
            Self::Postgres(_) => sqlx::migrate!("migrations/postgres"),
            Self::Sqlite { .. } => sqlx::migrate!("migrations/sqlite"),
        };
        // In a rolling upgrade an older replica may start on the newer schema.
        migrator.set_ignore_missing(true);
        write_to!(db, |pool| migrator.run(pool).await)?;
        Ok(db)
    }

    /// As [`Db::open`], and changes nothing in the schema.
    pub async fn connect(url: Option<&str>, data_dir: &Path) -> Result<Self, DbError> {
        match url {
            Some(url) => Self::postgres(url).await,
            None => Self::sqlite(&data_dir.join("saltgate.db")).await,
        }
    }

    async fn postgres(url: &str) -> Result<Self, DbError> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(DbError::NotPostgres);
        }
        let options = PgConnectOptions::from_str(url)?.application_name("saltgate").disable_statement_logging();
        // A pool hides the reason for a refused connection behind its timeout.
        sqlx::Connection::close(in_time(options.connect()).await?).await?;
        let pool = PgPoolOptions::new()
            .max_connections(12)
            .acquire_timeout(Duration::from_secs(2))
            // Compiling a query takes Postgres longer than running any of saltgate's.
            .after_connect(|connection, _| {
                Box::pin(async { sqlx::query("SET jit = off").execute(connection).await.map(drop) })
            })
            .test_before_acquire(false)
            .before_acquire(|connection, about| {
                // A busy connection needs no ping; an idle one may have outlived its server.
                let idle = about.idle_for > Duration::from_secs(1);
                Box::pin(async move { if idle { answers(connection).await } else { Ok(true) } })
            })
            // The pool's own ping at this point has no time limit: connections that went silent would fill it for good.
            .after_release(|connection, _| Box::pin(answers(connection)))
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
        let reader = pool().max_connections(4).connect_lazy_with(options.read_only(true));
        Ok(Self::Sqlite { reader, writer })
    }

    pub async fn ping(&self) -> Result<(), DbError> {
        in_time(async { read!(self, |pool| sqlx::query("SELECT 1").execute(pool).await.map(drop)) }).await
    }
}
