//! The store in the SQL database. Postgres and SQLite share the tables, the reads and the clean-up, and differ in how a
//! batch is written.

mod postgres;
mod rows;
mod select;
mod sqlite;
#[cfg(test)]
pub(super) mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use sqlx::{AssertSqlSafe, FromRow, postgres::PgRow, sqlite::SqliteRow};
use tokio::sync::Semaphore;

use self::{
    rows::{counts_of, end_of},
    select::{Param, Select},
};
use super::{
    EventFilter, JobFilter, LastJob, Minion, Record, Returner, StoreError,
    assemble::{job_of, minions_of},
    batch::Batch,
    large_reads::{Budget, LargeReads, parse},
    text::{from_stored, json_from_stored, parsed, unescape},
};
use crate::{
    db::{Db, Pools, read, write_to},
    model::Owner,
    model::{Event, EventId, Jid, Job, JobSummary, Json, Load, Return, Timestamp, User},
};

/// One step of the clean-up takes at most this many jobs, and about this many returns or loose events.
const JOBS_PER_STEP: usize = 500;
const ROWS_PER_STEP: usize = 2_000;

pub struct SqlStore {
    db: Db,
    /// Tests a jid against `$1`, a JSON list.
    in_list: &'static str,
    /// Lets the clean-up pass over rows that another transaction has locked.
    skip_locked: &'static str,
    /// Estimates a value's bytes without reading it.
    size_of: &'static str,
    connections: Semaphore,
    large_reads: LargeReads,
}

type Time = DateTime<Utc>;
type Text = Option<String>;
/// A return, a silent minion or the job itself, as [`Select::job`] gives them.
type JobPart = (Text, Text, Text, Text, i64, Option<Time>, bool, bool);

impl SqlStore {
    pub fn new(db: Db) -> Self {
        let (in_list, skip_locked) = match db.pools() {
            Pools::Postgres(_) => {
                ("= ANY (ARRAY(SELECT json_array_elements_text($1::json)))", "FOR UPDATE SKIP LOCKED")
            }
            Pools::Sqlite { .. } => ("IN (SELECT value FROM json_each($1))", ""),
        };
        // Postgres knows only the size after compression.
        let size_of = if db.dialect(true, false) { "4.0 * pg_column_size" } else { "octet_length" };
        let connections = Semaphore::new(db.connections_for_history());
        Self { db, in_list, skip_locked, size_of, connections, large_reads: LargeReads::new() }
    }

    async fn save(&self, batch: &Batch<'_>) -> Result<bool, StoreError> {
        match self.db.pools() {
            Pools::Postgres(pool) => postgres::save(pool, batch).await,
            Pools::Sqlite { writer, .. } => sqlite::save(writer, batch).await,
        }
    }

    async fn fetch<T>(&self, select: Select<'_>) -> Result<Vec<T>, StoreError>
    where
        T: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
    {
        let _connection = self.connections.acquire().await;
        Ok(read!(self.db, |pool| {
            let query = sqlx::query_as(AssertSqlSafe(select.sql)).persistent(select.keep_plan);
            let query = select.params.iter().fold(query, |query, param| match param {
                Param::Text(text) => query.bind(&**text),
                Param::Integer(number) => query.bind(*number),
            });
            query.fetch_all(pool).await
        })?)
    }

    async fn fetch_job(&self, jid: &Jid, budget: Budget) -> Result<Option<Job>, StoreError> {
        let rows: Vec<JobPart> = self.fetch(Select::job(jid, self.size_of, &budget)).await?;
        let bytes = rows.iter().map(|row| 64 + row.2.as_ref().map_or(0, String::len)).sum();
        let jid = jid.clone();
        parse(bytes, move || job_from_rows(&jid, rows)).await
    }

    async fn fetch_events(
        &self,
        filter: &EventFilter,
        limit: usize,
        budget: Budget,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        type EventRow = (String, String, String, Text, Text, Text, Option<i64>, Text);
        let rows: Vec<EventRow> = self.fetch(Select::events(filter, limit, self.size_of, &budget)).await?;
        let bytes = json_bytes(rows.iter().map(|row| &row.2), &budget)?;
        let events = rows.into_iter().map(|(id, tag, data, jid, eauth, name, account, master)| {
            let user = eauth.zip(name).map(|(eauth, name)| User::new(unescape(eauth), unescape(name)));
            Ok(Arc::new(Event {
                id: parsed(&id)?,
                tag: unescape(tag),
                data: json_from_stored(data)?,
                jid: jid.as_deref().map(parsed).transpose()?,
                owner: user.map(|user| Owner { user, account: account.map(Timestamp::from_micros) }),
                master: master.map(|name| unescape(name).into()),
            }))
        });
        parse(bytes, || events.collect()).await
    }

    async fn fetch_summaries(&self, select: Select<'_>) -> Result<Vec<JobSummary>, StoreError> {
        let rows: Vec<(String, Option<Time>, bool, i64, i64, i64)> = self.fetch(select).await?;
        let summaries = rows.into_iter().map(|(load, ended_at, cancelled, total, succeeded, failed)| {
            let end = end_of(ended_at, cancelled);
            let counts = counts_of([total, succeeded, failed]);
            Ok(JobSummary { load: from_stored(&load)?, end, counts })
        });
        summaries.collect()
    }

    async fn fetch_last_jobs(&self, select: Select<'_>) -> Result<Vec<LastJob>, StoreError> {
        let rows: Vec<(String, String, String, bool, Time)> = self.fetch(select).await?;
        let last_jobs = rows.into_iter().map(|(minion, fun, jid, success, ended_at)| {
            let minion = unescape(minion);
            let fun = unescape(fun);
            Ok(LastJob { minion, fun, jid: parsed(&jid)?, success, ended_at: ended_at.into() })
        });
        last_jobs.collect()
    }

    async fn clean_jobs(&self, before: Timestamp) -> Result<bool, StoreError> {
        let pick = format!(
            "SELECT jid, total FROM jobs WHERE jid < $1 AND (authority IS NULL OR ended_at < $2)
             ORDER BY jid LIMIT {JOBS_PER_STEP} {}",
            self.skip_locked
        );
        write_to!(self.db, |pool| {
            let mut transaction = pool.begin_with(self.db.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
            let pick = sqlx::query_as(AssertSqlSafe(pick)).bind(Jid::at(before).to_string()).bind(before.utc());
            let old: Vec<(String, i64)> = pick.persistent(false).fetch_all(&mut *transaction).await?;
            let mut rows_left = ROWS_PER_STEP as i64;
            let step = old.iter().take_while(|(_, results)| {
                rows_left -= results;
                rows_left + results > 0
            });
            let jids: Vec<_> = step.map(|(jid, _)| jid).collect();
            for table in ["events", "returns", "silent_minions", "jobs"].into_iter().filter(|_| !jids.is_empty()) {
                let delete = sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE jid {}", self.in_list)));
                delete.persistent(false).bind(serde_json::to_string(&jids)?).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
            Ok(jids.len() < old.len() || old.len() == JOBS_PER_STEP)
        })
    }

    async fn clean_loose_events(&self, before: Timestamp) -> Result<bool, StoreError> {
        let delete = format!(
            "DELETE FROM events WHERE id IN (
                 SELECT id FROM events WHERE id < $1 AND (SELECT authority FROM jobs WHERE jid = events.jid) IS NULL
                 ORDER BY id LIMIT {ROWS_PER_STEP} {})",
            self.skip_locked
        );
        let removed = write_to!(self.db, |pool| {
            let delete = sqlx::query(AssertSqlSafe(delete)).persistent(false);
            delete.bind(EventId::before(before).to_string()).execute(pool).await?.rows_affected()
        });
        Ok(removed == ROWS_PER_STEP as u64)
    }
}

/// The size of the JSON that a query gave. A query that is over its budget gives empty strings instead.
fn json_bytes<'a>(documents: impl Iterator<Item = &'a String>, budget: &Budget) -> Result<usize, StoreError> {
    documents.map(|json| if json.is_empty() { Err(budget.exceeded()) } else { Ok(json.len()) }).sum()
}

fn job_from_rows(jid: &Jid, rows: Vec<JobPart>) -> Result<Option<Job>, StoreError> {
    let mut head = None;
    let mut returns = Vec::new();
    let mut silent = Vec::new();
    for row in rows {
        match row {
            (Some(minion), Some(fun), Some(value), extra, retcode, Some(ended_at), success, provisional) => {
                // A query that is over its budget gives empty strings.
                let unloaded = value.is_empty();
                returns.push(Return {
                    jid: jid.clone(),
                    minion: unescape(minion),
                    fun: unescape(fun),
                    value: json_from_stored(if unloaded { "null".into() } else { value })?,
                    unloaded,
                    retcode,
                    success,
                    ended_at: ended_at.into(),
                    extra: extra.map(json_from_stored).transpose()?,
                    provisional,
                });
            }
            (Some(minion), ..) => silent.push(unescape(minion)),
            (None, _, Some(load), _, _, ended_at, cancelled, _) => {
                head = Some((from_stored(&load)?, end_of(ended_at, cancelled)));
            }
            (None, _, None, ..) => return Ok(None),
        }
    }
    Ok(head.map(|(load, end)| job_of(load, end, returns, silent)))
}

#[async_trait]
impl Returner for SqlStore {
    async fn prep_jid(&self, load: &Arc<Load>) -> Result<bool, StoreError> {
        self.save(&Batch::claiming(load)).await
    }

    async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        self.save(&Batch::of(records)).await.map(drop)
    }

    async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        self.large_reads.run_for_job(jid, |budget| self.fetch_job(jid, budget)).await
    }

    async fn values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError> {
        let rows: Vec<(String, String)> = self.fetch(Select::returns(jid, minions, "CAST(value AS TEXT)")).await?;
        let bytes = rows.iter().map(|(_, value)| value.len()).sum();
        let values = rows.into_iter().map(|(minion, value)| Ok((unescape(minion), json_from_stored(value)?)));
        parse(bytes, || values.collect()).await
    }

    async fn answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError> {
        let rows: Vec<(String, bool)> = self.fetch(Select::returns(jid, minions, "provisional")).await?;
        Ok(rows.into_iter().filter(|(_, provisional)| !provisional).map(|(minion, _)| unescape(minion)).collect())
    }

    async fn summaries(&self, jids: &[Jid]) -> Result<Vec<JobSummary>, StoreError> {
        self.fetch_summaries(Select::summaries(self.in_list, serde_json::to_string(jids)?)).await
    }

    async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
        self.fetch_summaries(Select::jobs(filter, limit)).await
    }

    async fn running(&self) -> Result<Vec<Jid>, StoreError> {
        Ok(crate::db::sql("SELECT jid FROM jobs WHERE status = 'running'")
            .untimed()
            .all(&self.db)
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?)
    }

    async fn minions(&self, after: Option<&str>, limit: usize) -> Result<Vec<Minion>, StoreError> {
        Ok(minions_of(&self.fetch_last_jobs(Select::last_jobs_after(after, limit)).await?, limit))
    }

    async fn last_jobs(&self, minion: &str) -> Result<Vec<LastJob>, StoreError> {
        self.fetch_last_jobs(Select::last_jobs_of(minion)).await
    }

    async fn events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        self.large_reads.run(|budget| self.fetch_events(filter, limit, budget)).await
    }

    async fn clean_old_jobs(&self, before: Timestamp) -> Result<bool, StoreError> {
        // Jobs go first, so that the search for events without a job has fewer events to scan.
        Ok(self.clean_jobs(before).await? || self.clean_loose_events(before).await?)
    }

    async fn ping(&self) -> Result<(), StoreError> {
        let read_only = match self.db.pools() {
            Pools::Postgres(pool) => {
                sqlx::query_scalar("SELECT current_setting('transaction_read_only') = 'on'").fetch_one(pool).await?
            }
            Pools::Sqlite { reader, .. } => {
                sqlx::query_scalar("SELECT false FROM sqlite_schema").fetch_one(reader).await?
            }
        };
        if read_only { Err(StoreError::Unavailable("the database is read-only".into())) } else { Ok(()) }
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let is_permanent = match &error {
            sqlx::Error::Database(refusal) => refusal.code().is_some_and(|code| match code.len() {
                // SQLSTATE's classes for bad data, a broken constraint and a limit that was passed.
                5 => ["22", "23", "54"].iter().any(|class| code.starts_with(class)),
                // SQLITE_TOOBIG, SQLITE_CONSTRAINT and SQLITE_MISMATCH, in the low byte of an extended code.
                _ => code.parse::<u32>().is_ok_and(|code| (18..=20).contains(&(code & 0xff))),
            }),
            sqlx::Error::Encode(_) | sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. } => true,
            _ => false,
        };
        match error {
            sqlx::Error::PoolTimedOut => Self::Unavailable("no connection to the database could be had in time".into()),
            _ if is_permanent => Self::Refused(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
