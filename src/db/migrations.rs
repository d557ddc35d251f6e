//! Brings a database to this release's schema. Replicas of two releases never share one.

use std::{path::Path, time::Duration};

use include_dir::{Dir, File, include_dir};
use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use super::{
    error::DbError,
    pools::{Db, Pools},
    query::sql,
};

// `sqlx::migrate!` would have all of sqlx built a second time, for the compiler.
static POSTGRES: Dir = include_dir!("$CARGO_MANIFEST_DIR/migrations/postgres");
static SQLITE: Dir = include_dir!("$CARGO_MANIFEST_DIR/migrations/sqlite");

/// A replica of any release beats once a second.
const SEVERAL_BEATS: Duration = Duration::from_secs(3);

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
        db.migrate().await?;
        Ok(db)
    }

    pub async fn migrate(&self) -> Result<(), DbError> {
        self.check_version().await?;
        let migrator = Migrator::with_migrations(self.migrations());
        match self.pools() {
            Pools::Postgres(pool) => migrator.run(pool).await?,
            Pools::Sqlite { writer, .. } => migrator.run(writer).await?,
        }
        Ok(())
    }

    /// Whether it has this release's schema.
    pub async fn is_migrated(&self) -> Result<bool, DbError> {
        Ok(self.version().await? == self.migrations().iter().map(|migration| migration.version).max())
    }

    /// Refuses a newer database, and an older one that a replica is using.
    pub async fn check_version(&self) -> Result<(), DbError> {
        let own = self.migrations().iter().map(|migration| migration.version).max();
        match self.version().await? {
            Some(newer) if Some(newer) > own => Err(DbError::Newer(newer)),
            // The version is read again, since the replica may be of this release, and have migrated meanwhile.
            older if older != own && self.has_live_replica().await? && self.version().await? != own => {
                Err(DbError::OlderReplica)
            }
            _ => Ok(()),
        }
    }

    /// Runs the part of a migration that SQL cannot do, if the migration has asked for it in the table `conversions`.
    /// Replicas that start together may each run it, and so may the next start after a crash.
    pub async fn convert<E: From<DbError>>(
        &self,
        name: &str,
        conversion: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        if sql("SELECT name FROM conversions WHERE name = $1").bind(name).optional::<String>(self).await?.is_some() {
            Box::pin(conversion).await?;
            sql("DELETE FROM conversions WHERE name = $1").bind(name).execute(self).await?;
        }
        Ok(())
    }

    fn migrations(&self) -> Vec<Migration> {
        self.dialect(&POSTGRES, &SQLITE).files().filter_map(migration).collect()
    }

    async fn version(&self) -> Result<Option<i64>, DbError> {
        if !self.has_table("_sqlx_migrations").await? {
            return Ok(None);
        }
        sql("SELECT max(version) FROM _sqlx_migrations").one(self).await
    }

    /// It watches the beats change, since another host's clock may differ. A replica that has stopped has the beat 0.
    pub async fn has_live_replica(&self) -> Result<bool, DbError> {
        if !self.has_table("replicas").await? {
            return Ok(false);
        }
        let beats = || sql("SELECT seen_at FROM replicas WHERE seen_at <> 0").all::<i64>(self);
        let earlier = beats().await?;
        if earlier.is_empty() {
            return Ok(false);
        }
        tokio::time::sleep(SEVERAL_BEATS).await;
        Ok(beats().await?.iter().any(|beat| !earlier.contains(beat)))
    }

    pub async fn has_table(&self, name: &str) -> Result<bool, DbError> {
        let select = self
            .dialect("SELECT to_regclass($1) IS NOT NULL", "SELECT count(*) > 0 FROM sqlite_schema WHERE name = $1");
        sql(select).bind(name).one(self).await
    }
}
