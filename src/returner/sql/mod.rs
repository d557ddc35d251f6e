//! The store in the SQL database. Postgres and SQLite share the tables, the reads and the clean-up, and differ in how a
//! batch is written.

mod postgres;
mod read_rows;
mod rows;
mod select;
mod sqlite;
#[cfg(test)]
pub(super) mod tests;
mod upgrade;

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::AssertSqlSafe;
use tokio::sync::Semaphore;

pub use self::upgrade::name_masters;
use self::{
    read_rows::{EventRow, JobPart, OldJob, SummaryRow, ValueRow, job_from},
    select::Select,
};
use super::{
    EventFilter, JobFilter, LastJob, Minion, Record, Returner, StoreError,
    assemble::minions_of,
    batch::Batch,
    large_reads::{Budget, LargeReads, parse},
    text::{json_from_stored, unescape},
};
use crate::{
    db::{DateTime, Db, DbError, FromRow, Insert, Pools, sql, to_json},
    model::{Event, EventId, Jid, Job, JobSummary, Json, Load, Timestamp},
};

/// One step of the clean-up takes at most this many jobs, and about this many returns or loose events.
const JOBS_PER_STEP: usize = 500;
const ROWS_PER_STEP: usize = 2_000;

pub struct SqlStore {
    db: Db,
    /// `None` on SQLite.
    postgres: Option<postgres::Writer>,
    /// Tests a jid against `$1`, a JSON list.
    in_list: &'static str,
    /// Lets the clean-up pass over rows that another transaction has locked.
    skip_locked: &'static str,
    /// Estimates a value's bytes without reading it.
    size_of: &'static str,
    connections: Semaphore,
    large_reads: LargeReads,
}

impl SqlStore {
    pub fn new(db: Db) -> Self {
        Self {
            postgres: match db.pools() {
                Pools::Postgres(pool) => Some(postgres::Writer::new(pool)),
                Pools::Sqlite { .. } => None,
            },
            in_list: db.dialect(
                "= ANY (ARRAY(SELECT json_array_elements_text($1::json)))",
                "IN (SELECT value FROM json_each($1))",
            ),
            skip_locked: db.dialect("FOR UPDATE SKIP LOCKED", ""),
            // Postgres knows only the size after compression.
            size_of: db.dialect("4.0 * pg_column_size", "octet_length"),
            connections: Semaphore::new(db.connections_for_history()),
            large_reads: LargeReads::new(),
            db,
        }
    }

    async fn save(&self, batch: &Batch<'_>, inserts: &[Insert]) -> Result<bool, StoreError> {
        match &self.postgres {
            Some(writer) => writer.save(batch, inserts).await,
            None => sqlite::save(&self.db, batch, inserts).await,
        }
    }

    /// The spool sets the time limits.
    async fn fetch<T: FromRow>(&self, select: Select<'_>) -> Result<Vec<T>, StoreError> {
        let _connection = self.connections.acquire().await;
        let query = sql(AssertSqlSafe(select.sql)).bind_all(select.params).keep_plan(select.keep_plan);
        Ok(query.untimed().all(&self.db).await?)
    }

    async fn fetch_job(&self, jid: &Jid, budget: Budget) -> Result<Option<Job>, StoreError> {
        let parts: Vec<JobPart> = self.fetch(Select::job(jid, self.size_of, &budget)).await?;
        let jid = jid.clone();
        parse(parts.iter().map(JobPart::bytes).sum(), move || job_from(&jid, parts)).await
    }

    async fn fetch_events(
        &self,
        filter: &EventFilter,
        limit: usize,
        budget: Budget,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        let rows: Vec<EventRow> = self.fetch(Select::events(filter, limit, self.size_of, &budget)).await?;
        if rows.iter().any(|row| row.data.is_empty()) {
            return Err(budget.exceeded());
        }
        parse(rows.iter().map(|row| row.data.len()).sum(), || rows.into_iter().map(EventRow::into_event).collect())
            .await
    }

    async fn fetch_summaries(&self, select: Select<'_>) -> Result<Vec<JobSummary>, StoreError> {
        self.fetch(select).await?.into_iter().map(SummaryRow::into_summary).collect()
    }

    async fn clean_jobs(&self, before: Timestamp) -> Result<bool, DbError> {
        let pick = format!(
            "SELECT jid, total FROM jobs WHERE jid < $1 AND (authority IS NULL OR ended_at < $2)
             ORDER BY jid LIMIT {JOBS_PER_STEP} {}",
            self.skip_locked
        );
        let pick = sql(AssertSqlSafe(pick)).bind(Jid::at(before).to_string()).bind(DateTime(before));
        let mut transaction = self.db.begin().await?;
        let old: Vec<OldJob> = pick.keep_plan(false).untimed().all(&mut transaction).await?;
        let mut jids = Vec::new();
        let mut rows = 0;
        for job in &old {
            if rows < ROWS_PER_STEP {
                jids.push(&job.jid);
                rows += job.results;
            }
        }
        for table in
            ["events", "job_notes", "returns", "silent_minions", "jobs"].into_iter().filter(|_| !jids.is_empty())
        {
            let delete = sql(AssertSqlSafe(format!("DELETE FROM {table} WHERE jid {}", self.in_list)));
            delete.bind(to_json(&jids)?).keep_plan(false).untimed().execute(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(jids.len() < old.len() || old.len() == JOBS_PER_STEP)
    }

    async fn clean_loose_events(&self, before: Timestamp) -> Result<bool, DbError> {
        let delete = format!(
            "DELETE FROM events WHERE id IN (
                 SELECT id FROM events WHERE id < $1 AND (SELECT authority FROM jobs WHERE jid = events.jid) IS NULL
                 ORDER BY id LIMIT {ROWS_PER_STEP} {})",
            self.skip_locked
        );
        let delete = sql(AssertSqlSafe(delete)).bind(EventId::before(before).to_string());
        Ok(delete.keep_plan(false).untimed().execute(&self.db).await? == ROWS_PER_STEP as u64)
    }
}

#[async_trait]
impl Returner for SqlStore {
    async fn prep_jid(&self, load: &Arc<Load>) -> Result<bool, StoreError> {
        self.save(&Batch::claiming(load), &[]).await
    }

    async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        self.write_with(records, &[]).await
    }

    async fn write_with(&self, records: &[Record], inserts: &[Insert]) -> Result<(), StoreError> {
        self.save(&Batch::of(records), inserts).await.map(drop)
    }

    async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        self.large_reads.run_for_job(jid, |budget| self.fetch_job(jid, budget)).await
    }

    async fn values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError> {
        let rows: Vec<ValueRow> = self.fetch(Select::values(jid, minions)).await?;
        let bytes = rows.iter().map(|row| row.value.len()).sum();
        parse(bytes, || rows.into_iter().map(|row| Ok((row.minion, json_from_stored(row.value)?))).collect()).await
    }

    async fn answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError> {
        Ok(self.fetch(Select::answered(jid, minions)).await?.into_iter().map(unescape).collect())
    }

    async fn summaries(&self, jids: &[Jid]) -> Result<Vec<JobSummary>, StoreError> {
        self.fetch_summaries(Select::summaries(self.in_list, serde_json::to_string(jids)?)).await
    }

    async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
        self.fetch_summaries(Select::jobs(filter, limit)).await
    }

    async fn running(&self) -> Result<Vec<Jid>, StoreError> {
        self.fetch(Select::running()).await
    }

    async fn minions(&self, after: Option<&str>, limit: usize) -> Result<Vec<Minion>, StoreError> {
        Ok(minions_of(&self.fetch(Select::last_jobs_after(after, limit)).await?, limit))
    }

    async fn last_jobs(&self, minion: &str) -> Result<Vec<LastJob>, StoreError> {
        self.fetch(Select::last_jobs_of(minion)).await
    }

    async fn events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        self.large_reads.run(|budget| self.fetch_events(filter, limit, budget)).await
    }

    async fn clean_old_jobs(&self, before: Timestamp) -> Result<bool, StoreError> {
        // Jobs go first, so that the search for events without a job has fewer events to scan.
        Ok(self.clean_jobs(before).await? || self.clean_loose_events(before).await?)
    }

    async fn ping(&self) -> Result<(), StoreError> {
        let select = self.db.dialect(
            "SELECT current_setting('transaction_read_only') = 'on'",
            "SELECT false FROM sqlite_schema LIMIT 1",
        );
        let read_only = sql(select).untimed().one(&self.db).await?;
        if read_only { Err(StoreError::Unavailable("the database is read-only".into())) } else { Ok(()) }
    }
}

impl From<DbError> for StoreError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Sql(error) => error.into(),
            DbError::Undecodable(why) => Self::Refused(why),
            other => Self::Unavailable(other.to_string()),
        }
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
