//! Moves all of an SQLite database to an empty Postgres, in one transaction.

use std::path::Path;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, PgConnection, Row, SqliteConnection};

use super::backup::draft_beside;
use crate::{
    db::{Db, DbError, Pools},
    returner::keep_floats,
};

/// A database with a row in any of these has been used.
const IN_USE: &str =
    "SELECT EXISTS (SELECT FROM replicas) OR EXISTS (SELECT FROM jobs) OR EXISTS (SELECT FROM accounts)
    OR EXISTS (SELECT FROM rules) OR EXISTS (SELECT FROM signing_keys) OR EXISTS (SELECT FROM stored_events)";
/// In the order in which they were made, so that each comes after those that it refers to.
const TABLES: &str = "SELECT relname::TEXT FROM pg_class WHERE relnamespace = current_schema()::REGNAMESPACE
    AND relkind = 'r' AND relname <> '_sqlx_migrations' ORDER BY oid";
const COLUMNS: &str = "SELECT attname::TEXT AS name, atttypid::REGTYPE::TEXT AS kind FROM pg_attribute
    WHERE attrelid = $1::REGCLASS AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum";
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("it is no database of saltgate's")]
    NotOurs,
    #[error("a gateway is running on it: stop that first")]
    SourceInUse,
    #[error("the Postgres database has been used already: name an empty one")]
    TargetInUse,
    #[error("it is of an earlier release, and no copy to migrate can be made beside it: {0}")]
    NoCopy(std::io::Error),
    #[error(transparent)]
    Db(#[from] DbError),
    #[error("{0}")]
    Sql(#[from] sqlx::Error),
}

/// `copied` is told of each table and its number of rows. What the file holds stays as it is.
pub async fn transfer(file: &Path, target: &Db, copied: impl FnMut(&str, u64)) -> Result<(), TransferError> {
    let source = Db::connect_to_file(file).await?;
    let outcome = async {
        if !source.has_table("auth_state").await? {
            return Err(TransferError::NotOurs);
        } else if source.has_live_replica().await? {
            return Err(TransferError::SourceInUse);
        } else if source.is_migrated().await? {
            return copy_all(&source, target, copied).await;
        }
        source.check_version().await?;
        let draft = draft_beside(file).map_err(TransferError::NoCopy)?;
        source.copy_to(&draft).await?;
        let copy = Db::connect_to_file(&draft).await?;
        let outcome = async {
            copy.migrate().await?;
            copy_all(&copy, target, copied).await
        };
        let outcome = outcome.await;
        copy.close().await;
        outcome
    };
    let outcome = outcome.await;
    source.close().await;
    outcome
}

async fn copy_all(source: &Db, target: &Db, mut copied: impl FnMut(&str, u64)) -> Result<(), TransferError> {
    let (Pools::Sqlite { reader, .. }, Pools::Postgres(pool)) = (source.pools(), target.pools()) else {
        return Err(DbError::NotPostgres.into());
    };
    let mut snapshot = reader.begin().await?;
    let mut transaction = pool.begin().await?;
    // A gateway that starts meanwhile waits for the commit.
    let begin = "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK replicas, auth_state";
    sqlx::raw_sql(begin).execute(&mut *transaction).await?;
    if sqlx::query_scalar(IN_USE).fetch_one(&mut *transaction).await? {
        return Err(TransferError::TargetInUse);
    }
    for table in sqlx::query_scalar::<_, String>(TABLES).fetch_all(&mut *transaction).await? {
        if source.has_table(&table).await? {
            copied(&table, copy_table(&table, &mut snapshot, &mut transaction).await?);
        }
    }
    for table in ["pieces", "layouts"] {
        let go_on = format!("SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}");
        sqlx::raw_sql(AssertSqlSafe(go_on)).execute(&mut *transaction).await?;
    }
    sqlx::raw_sql("ANALYZE jobs, stored_returns, stored_events, audit, changes").execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

/// Both have the same columns, and Postgres reads each value from the text that SQLite gives for it.
async fn copy_table(table: &str, source: &mut SqliteConnection, target: &mut PgConnection) -> Result<u64, sqlx::Error> {
    let mut names = Vec::new();
    let mut texts = Vec::new();
    let mut is_jsonb = Vec::new();
    for column in sqlx::query(COLUMNS).bind(table).fetch_all(&mut *target).await? {
        let name = format!("\"{}\"", column.try_get::<&str, _>("name")?);
        let kind: &str = column.try_get("kind")?;
        texts.push(match kind {
            "bytea" => format!(r"CASE WHEN {name} IS NOT NULL THEN '\x' || hex({name}) END"),
            _ => format!("CAST({name} AS TEXT)"),
        });
        is_jsonb.push(kind == "jsonb");
        names.push(name);
    }
    // A migration gives some tables their one row.
    sqlx::raw_sql(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&mut *target).await?;
    let mut copy = target.copy_in_raw(&format!("COPY {table} ({}) FROM STDIN (FORMAT csv)", names.join(", "))).await?;
    let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT {} FROM {table}", texts.join(", ")))).fetch(source);
    let mut chunk = String::new();
    while let Some(row) = rows.try_next().await? {
        for (at, is_jsonb) in is_jsonb.iter().enumerate() {
            // Only a field without quotes is a null.
            if let Some(mut text) = row.try_get::<Option<&str>, _>(at)?.map(std::borrow::Cow::from) {
                if *is_jsonb {
                    keep_floats(&mut text);
                }
                chunk.extend(["\"", &text.replace('"', "\"\""), "\""]);
            }
            chunk.push(if at + 1 < names.len() { ',' } else { '\n' });
        }
        if chunk.len() >= CHUNK_BYTES {
            copy.send(std::mem::take(&mut chunk).into_bytes()).await?;
        }
    }
    copy.send(chunk.into_bytes()).await?;
    copy.finish().await
}
