use std::{io, path::PathBuf, time::Duration};

use sqlx::migrate::MigrateError;

/// How long a query on a request's path may take before the database counts as down.
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum DbError {
    #[error("the database is unavailable: {0}")]
    Sql(#[from] sqlx::Error),
    #[error("the database did not answer within {} seconds", PATIENCE.as_secs())]
    Timeout,
    #[error("the search has taken too long: narrow its filters, or try again")]
    SlowSearch,
    #[error("{0} after an upgrade: try again in a few minutes")]
    Converting(&'static str),
    #[error("a stored row cannot be read: {0}")]
    Undecodable(String),
    #[error("write postgres://USER:PASSWORD@HOST/DATABASE, or leave it out for SQLite")]
    NotPostgres,
    #[error("{0}")]
    Url(String),
    #[error("the database could not be migrated: {0}")]
    Migrate(#[from] MigrateError),
    #[error("a newer saltgate has migrated this database (to version {0}): run that release, or restore a backup")]
    Newer(i64),
    #[error("the database must be migrated, but a saltgate of an older release is using it: stop all replicas first")]
    OlderReplica,
    #[error("cannot read {}: {cause}; it has what a restore must not undo, so make it readable", path.display())]
    Mirror { path: PathBuf, cause: io::Error },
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

/// Adds a timeout. A frozen or unreachable database gives no socket error.
pub async fn in_time<T>(query: impl Future<Output = Result<T, sqlx::Error>>) -> Result<T, DbError> {
    Ok(tokio::time::timeout(PATIENCE, query).await.map_err(|_| DbError::Timeout)??)
}
