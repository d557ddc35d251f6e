//! The store in the SQL database. Postgres and SQLite share the tables, the reads and the clean-up, and differ in how a
//! batch is written.

mod clean;
mod packed_batch;
#[cfg(test)]
mod packed_tests;
mod packing;
mod postgres;
mod read_packed;
mod read_rows;
mod reader;
mod repack;
mod rows;
mod select;
mod sqlite;
#[cfg(test)]
pub(super) mod tests;
mod unused;
mod upgrade;
mod write_packed;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use async_trait::async_trait;

use self::{
    packed_batch::{PackedBatch, Reference},
    read_packed::PackedReads,
    read_rows::{EventRow, JobPart, SummaryRow, Unpacked, ValueRow, job_from},
    reader::Reader,
    select::Select,
};
pub use self::{postgres::keep_floats, repack::step as repack, upgrade::name_masters};
use super::{
    EventFilter, JobFilter, LastJob, Minion, Record, Returner, StoreError,
    assemble::minions_of,
    batch::Batch,
    large_reads::{Budget, LargeReads, parse},
    text::unescape,
};
use crate::{
    db::{Db, DbError, FromRow, Insert, Pools, sql},
    model::{Abridged, Event, Jid, Job, JobSummary, Json, Load, Timestamp},
};

/// How often rows are read again whose packed values have been removed in between.
const READ_ATTEMPTS: usize = 4;

pub struct SqlStore {
    db: Db,
    /// `None` on SQLite.
    postgres: Option<postgres::Writer>,
    reader: Reader,
    packed_reads: PackedReads,
    large_reads: LargeReads,
    /// Whether values have been removed since their pieces were last freed. An earlier process may have done so.
    may_have_unused: AtomicBool,
    freeing: tokio::sync::Mutex<()>,
}

impl SqlStore {
    pub fn new(db: Db) -> Self {
        Self {
            postgres: match db.pools() {
                Pools::Postgres(pool) => Some(postgres::Writer::new(pool)),
                Pools::Sqlite { .. } => None,
            },
            reader: Reader::new(db.clone()),
            packed_reads: PackedReads::default(),
            large_reads: LargeReads::new(),
            may_have_unused: AtomicBool::new(true),
            freeing: tokio::sync::Mutex::default(),
            db,
        }
    }

    async fn save(&self, batch: &Batch<'_>, packed: &PackedBatch, inserts: &[Insert]) -> Result<bool, StoreError> {
        match &self.postgres {
            Some(writer) => writer.save(&self.db, batch, packed, inserts).await,
            None => sqlite::save(&self.db, batch, packed, inserts).await,
        }
    }

    /// Some rows, and the packed values that they refer to.
    async fn fetch_with_values<'a, T: FromRow>(
        &self,
        select: impl Fn() -> Select<'a>,
        reference: impl Fn(&T) -> Option<(Jid, Reference)>,
        is_abridged: bool,
    ) -> Result<(Vec<T>, Unpacked), StoreError> {
        for _ in 0..READ_ATTEMPTS {
            let rows: Vec<T> = self.reader.fetch(select()).await?;
            let sizes = rows.iter().filter_map(&reference).map(|(jid, own)| ((jid, own.digest), own.size)).collect();
            if let Some(values) = self.packed_reads.read(&self.reader, sizes, is_abridged).await? {
                return Ok((rows, values));
            }
        }
        Err(StoreError::Refused("a stored return is damaged: its pieces are missing or changed".into()))
    }

    async fn fetch_job(&self, jid: &Jid, budget: Budget) -> Result<Option<Job>, StoreError> {
        let reference = |part: &JobPart| Some((jid.clone(), part.packed()?));
        let (parts, values) = self.fetch_with_values(|| Select::job(&self.db, jid, &budget), reference, false).await?;
        let jid = jid.clone();
        parse(parts.iter().map(JobPart::bytes).sum(), move || job_from(&jid, parts, &values)).await
    }

    async fn fetch_values(
        &self,
        jid: &Jid,
        minions: &[String],
        is_abridged: bool,
    ) -> Result<Vec<(String, Abridged)>, StoreError> {
        let reference = |row: &ValueRow| Some((jid.clone(), row.packed?));
        let (rows, values) = self.fetch_with_values(|| Select::values(jid, minions), reference, is_abridged).await?;
        let jid = jid.clone();
        let bytes = rows.iter().map(|row| row.value.len()).sum();
        parse(bytes, move || rows.into_iter().map(|row| row.into_value(&jid, &values, is_abridged)).collect()).await
    }

    async fn fetch_events(
        &self,
        filter: &EventFilter,
        limit: usize,
        budget: Budget,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        let select = || Select::events(&self.db, filter, limit, &budget);
        let reference = |row: &EventRow| row.jid.clone().zip(row.packed).filter(|_| !row.data.is_empty());
        let (rows, values) = self.fetch_with_values(select, reference, false).await?;
        if rows.iter().any(|row| row.data.is_empty()) {
            return Err(budget.exceeded());
        }
        let bytes = rows.iter().map(|row| row.data.len() + row.packed.map_or(0, |packed| packed.size)).sum();
        parse(bytes, move || rows.into_iter().map(|row| row.into_event(&values)).collect()).await
    }

    async fn fetch_summaries(&self, select: Select<'_>) -> Result<Vec<JobSummary>, StoreError> {
        self.reader.fetch(select).await?.into_iter().map(SummaryRow::into_summary).collect()
    }

    fn note_removal(&self, step: clean::Step) -> bool {
        self.may_have_unused.fetch_or(step.has_removed, Ordering::Relaxed);
        step.may_have_more
    }
}

#[async_trait]
impl Returner for SqlStore {
    async fn prep_jid(&self, load: &Arc<Load>) -> Result<bool, StoreError> {
        self.save(&Batch::claiming(load), &PackedBatch::default(), &[]).await
    }

    async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        self.write_with(records, &[]).await
    }

    async fn write_with(&self, records: &[Record], inserts: &[Insert]) -> Result<(), StoreError> {
        let large = Vec::from_iter(records.iter().filter(|record| PackedBatch::bytes_in(record) > 0).cloned());
        let packed = parse(large.iter().map(PackedBatch::bytes_in).sum(), move || Ok(PackedBatch::of(&large))).await?;
        self.save(&Batch::of(records), &packed, inserts).await.map(drop)
    }

    async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        self.large_reads.run_for_job(jid, |budget| self.fetch_job(jid, budget)).await
    }

    async fn values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError> {
        let values = self.fetch_values(jid, minions, false).await?;
        Ok(values.into_iter().map(|(minion, whole)| (minion, whole.value)).collect())
    }

    async fn abridged(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Abridged)>, StoreError> {
        self.fetch_values(jid, minions, true).await
    }

    async fn answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError> {
        Ok(self.reader.fetch(Select::answered(jid, minions)).await?.into_iter().map(unescape).collect())
    }

    async fn summaries(&self, jids: &[Jid]) -> Result<Vec<JobSummary>, StoreError> {
        self.fetch_summaries(Select::summaries(&self.db, serde_json::to_string(jids)?)).await
    }

    async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
        self.fetch_summaries(Select::jobs(filter, limit)).await
    }

    async fn running(&self) -> Result<Vec<Jid>, StoreError> {
        self.reader.fetch(Select::running()).await
    }

    async fn minions(&self, after: Option<&str>, limit: usize) -> Result<Vec<Minion>, StoreError> {
        Ok(minions_of(&self.reader.fetch(Select::last_jobs_after(after, limit)).await?, limit))
    }

    async fn last_jobs(&self, minion: &str) -> Result<Vec<LastJob>, StoreError> {
        self.reader.fetch(Select::last_jobs_of(minion)).await
    }

    async fn events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        self.large_reads.run(|budget| self.fetch_events(filter, limit, budget)).await
    }

    async fn clean_old_jobs(&self, before: Timestamp) -> Result<bool, StoreError> {
        // Jobs go first, so that the search for events without a job has fewer events to scan.
        Ok(self.note_removal(clean::old_jobs(&self.db, before).await?)
            || self.note_removal(clean::old_loose_events(&self.db, before).await?))
    }

    async fn remove(&self, jid: &Jid, copies: &[Arc<Event>]) -> Result<(), StoreError> {
        clean::job(&self.db, jid, &Vec::from_iter(copies.iter().map(|event| event.id.to_string()))).await?;
        self.may_have_unused.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn free_unused(&self) -> Result<(), StoreError> {
        // Whoever has removed a job must not take another's sweep, which began before that, for their own.
        let _turn = self.freeing.lock().await;
        if self.may_have_unused.swap(false, Ordering::Relaxed) {
            let again = scopeguard::guard((), |()| self.may_have_unused.store(true, Ordering::Relaxed));
            unused::free(&self.db).await?;
            scopeguard::ScopeGuard::into_inner(again);
        }
        Ok(())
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
