//! The room that the database takes, and giving back what it no longer needs.

use std::path::Path;

use sqlx::AssertSqlSafe;

use super::{
    error::{DbError, PATIENCE},
    pools::{Db, Pools},
    query::{Executor, sql},
};

const FREE_BYTES: &str = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
/// SQLite reuses free pages, so this much is not worth a write.
const MIN_FREE_BYTES: i64 = 64 << 10;

impl Db {
    /// With its indexes. SQLite's write-ahead log, which has a few megabytes, is not counted.
    pub async fn bytes(&self) -> Result<i64, DbError> {
        let select = self.dialect(
            "SELECT pg_database_size(current_database())",
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        );
        sql(select).one(self).await
    }

    /// What is free on the database's disk. Postgres does not tell.
    pub async fn disk_free_bytes(&self) -> Option<u64> {
        let file = self.sqlite_file()?;
        let disk = tokio::task::spawn_blocking(move || rustix::fs::statvfs(&file)).await.ok()?.ok()?;
        Some(disk.f_bavail * disk.f_frsize)
    }

    /// Cuts some of SQLite's free pages off its file, and tells whether there are more. Postgres has its autovacuum.
    pub async fn shrink(&self) -> Result<bool, DbError> {
        let Pools::Sqlite { writer, .. } = self.pools() else { return Ok(false) };
        if sql(FREE_BYTES).one::<i64>(self).await? < MIN_FREE_BYTES || !self.can_shrink().await? {
            return Ok(false);
        }
        sqlx::raw_sql("PRAGMA incremental_vacuum(2000); PRAGMA wal_checkpoint(PASSIVE)").execute(writer).await?;
        Ok(true)
    }

    /// False for an SQLite file of an earlier release, until it has been [rewritten](Self::rewrite).
    pub async fn can_shrink(&self) -> Result<bool, DbError> {
        sql(self.dialect("SELECT TRUE", "SELECT auto_vacuum = 2 FROM pragma_auto_vacuum")).one(self).await
    }

    /// What [`Self::rewrite`] has to copy.
    pub async fn bytes_in_use(&self) -> Result<i64, DbError> {
        Ok(self.bytes().await? - sql(self.dialect("SELECT 0::BIGINT", FREE_BYTES)).one::<i64>(self).await?)
    }

    /// Gives back the room of many rows that have gone at once. On SQLite no other write runs meanwhile.
    pub async fn rewrite(&self) -> Result<(), DbError> {
        let vacuum =
            self.dialect("VACUUM (ANALYZE) stored_returns, stored_events", "PRAGMA auto_vacuum = INCREMENTAL; VACUUM");
        sql(vacuum).keep_plan(false).untimed().execute(self).await?;
        self.erase_free_pages().await
    }

    /// Leaves nothing that was deleted in SQLite's file, nor in its write-ahead log unless a reader still needs that.
    pub async fn erase_free_pages(&self) -> Result<(), DbError> {
        if let Pools::Sqlite { writer, .. } = self.pools() {
            while self.shrink().await? {}
            // A longer wait for a backup's read would hold up all writes.
            let erase = format!(
                "PRAGMA incremental_vacuum(2000); PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE);
                 PRAGMA busy_timeout = {}",
                PATIENCE.as_millis()
            );
            sqlx::raw_sql(AssertSqlSafe(erase)).execute(writer).await?;
        }
        Ok(())
    }

    /// Writes one snapshot of an SQLite database to an empty file. Writers go on meanwhile.
    pub async fn copy_to(&self, file: &Path) -> Result<(), DbError> {
        let copy = sql("VACUUM INTO $1").bind(file.to_string_lossy()).untimed();
        copy.rows(Executor::from(self)).await.map(drop)
    }
}
