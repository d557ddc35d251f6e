//! Converts an earlier release's history while the gateway serves. Each step may be repeated, and its position is
//! stored after it, so a crash costs one step.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio::time::Instant;

use crate::{
    audit::{self, Trail},
    cluster::work::{Kind, Lease, Next, WorkError, Worker},
    db::{Conversion, Db, DbError},
    jobs::{ANSWERS_IN_JOBS, Jobs, findings},
    model::{Arguments, AuditRecord, CallOutcome, JobSummary, Load},
    returner::{self, JobFilter, Record, Returner, Spooled, StoreError},
    salt,
    tasks::Tasks,
};

const PACKED_RETURNS: Conversion = Conversion("packed returns");
const JOBS_PER_STEP: usize = 100;
const RECORDS_AT_ONCE: usize = 300;
/// SQLite takes no other write while it is rewritten. This much takes a second or two.
const REWRITTEN_WHILE_SERVING: i64 = 256 << 20;

pub struct Converter {
    db: Db,
    store: Arc<Spooled>,
    trail: Arc<Trail>,
}

/// An earlier release's SQLite file never shrinks. Once its returns are packed, one rewrite changes that.
pub async fn make_shrinkable(db: &Db) -> Result<(), DbError> {
    if !db.can_shrink().await? && PACKED_RETURNS.position(db).await?.is_none() {
        tracing::info!(bytes = db.bytes_in_use().await?, "rewriting the database, so that its file can shrink");
        rewrite(db).await;
    }
    Ok(())
}

async fn rewrite(db: &Db) {
    if let Err(error) = db.rewrite().await {
        tracing::warn!(%error, "cannot give the database's free room back to the disk; it is reused meanwhile");
    }
}

#[async_trait]
impl Worker for Converter {
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError> {
        for conversion in [audit::TARGETS, PACKED_RETURNS, ANSWERS_IN_JOBS] {
            let mut position = conversion.position(&self.db).await?;
            if position.is_some() {
                tracing::info!(part = conversion.0, "converting the history of an earlier release");
            }
            while let Some(from) = position {
                let began = Instant::now();
                position = self.step(conversion, &from).await?;
                let mut transaction = self.db.begin().await?;
                conversion.move_to(position.as_deref(), &mut transaction).await?;
                lease.fence.commit(transaction).await?;
                // Others get a third of the database's time at least.
                tokio::time::sleep(began.elapsed() / 2).await;
            }
        }
        tracing::info!("the history has been converted");
        Ok(Next::Done)
    }
}

impl Converter {
    pub fn start(jobs: &Jobs, store: Arc<Spooled>, trail: Arc<Trail>, tasks: &Tasks) {
        let converter = Self { db: jobs.replica().db.clone(), store, trail };
        jobs.masters().work.register(Kind::Conversion, Arc::new(converter), 1, tasks);
    }

    /// Gives the next position, or `None` at the end.
    async fn step(&self, conversion: Conversion, from: &str) -> Result<Option<String>, WorkError> {
        if conversion == audit::TARGETS {
            return Ok(self.trail.index_targets(from).await?);
        } else if conversion == ANSWERS_IN_JOBS {
            return Ok(self.read_jobs(from).await?);
        }
        let next = returner::repack(&self.db, from).await?;
        if next.is_none() && (self.db.sqlite_file().is_none() || !self.db.can_shrink().await?) {
            match self.db.sqlite_file().is_none() || self.db.bytes_in_use().await? <= REWRITTEN_WHILE_SERVING {
                true => rewrite(&self.db).await,
                false => tracing::info!("the returns are packed; the database's file shrinks at the next start"),
            }
        }
        Ok(next)
    }

    /// Gives the taps what they would have had of some jobs, newest first.
    async fn read_jobs(&self, before: &str) -> Result<Option<String>, StoreError> {
        let filter = JobFilter { before: before.parse().ok(), ..JobFilter::default() };
        let jobs = self.store.jobs(&filter, JOBS_PER_STEP).await?;
        let mut records = Vec::new();
        for JobSummary { load, .. } in &jobs {
            records.push(Record::Load(load.clone()));
            match self.read_job(load, &mut records).await {
                Err(StoreError::Refused(why)) => tracing::warn!(jid = %load.jid, why, "passing over a job"),
                other => other?,
            }
        }
        self.store.taps().write(&records).await?;
        Ok(jobs.get(JOBS_PER_STEP - 1).map(|last| last.load.jid.to_string()))
    }

    async fn read_job(&self, load: &Load, records: &mut Vec<Record>) -> Result<(), StoreError> {
        let may_have_findings = salt::findings::may_be_in(load);
        if !may_have_findings && !load.is_call() {
            return Ok(());
        }
        let Some(job) = self.store.outline(&load.jid).await? else { return Ok(()) };
        if load.is_call() {
            let outcome = job.end().map(|_| AuditRecord {
                arguments: Some(Arguments::of(load)),
                ..AuditRecord::outcome(&load.jid, &CallOutcome::of(&job))
            });
            records.extend(audit::start(&job).into_iter().chain(outcome).map(|own| Record::Audit(own.into())));
        }
        let returns = Vec::from_iter(job.returns().values().filter(|_| may_have_findings).cloned());
        let mut returns = Box::pin(returner::loaded(&*self.store, returns));
        while let Some(answer) = returns.try_next().await? {
            records.extend(findings::of_return(&job, &answer));
            if records.len() >= RECORDS_AT_ONCE {
                self.store.taps().write(&std::mem::take(records)).await?;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
