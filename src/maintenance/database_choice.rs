//! Refuses a start on another kind of database than the data folder has had. All rules and keys would be gone, while
//! the master's users could still log in.

use std::path::Path;

use crate::{
    cluster::Replica,
    config::ConfigError,
    db::{Db, DbError, SQLITE_FILE},
};

/// Call it before SQLite's file is made.
pub async fn check_before_opening(data_dir: &Path, url: Option<&str>) -> Result<(), ConfigError> {
    if url.is_none() && Replica::was_on_postgres(data_dir).await {
        return Err(ConfigError(format!(
            "{} last ran on Postgres, which has its rules, keys and jobs: give --database, or another --data-dir to \
             start anew on SQLite",
            data_dir.display()
        )));
    }
    Ok(())
}

/// An import brings the data folder's own row along, and so ends the refusal.
pub async fn check_once_open(data_dir: &Path, db: &Db) -> Result<Result<(), ConfigError>, DbError> {
    let file = data_dir.join(SQLITE_FILE);
    if db.sqlite_file().is_some()
        || !tokio::fs::try_exists(&file).await.unwrap_or(false)
        || Replica::was_on_postgres(data_dir).await
        || Replica::is_known_to(db, data_dir).await?
    {
        return Ok(Ok(()));
    }
    let file = file.display();
    Ok(Err(ConfigError(format!(
        "--database would leave behind the rules, keys and jobs in {file}: move them with \
         `saltgate import sqlite {file} --database URL`, or move that file away to do without them"
    ))))
}
