//! The audit trail in the SQL database. Records are added and grow old; only a purge takes anything out of one.

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use sqlx::AssertSqlSafe;

use super::{records::count_strangers, rows::Rows, sets::Sets};
use crate::{
    db::{Db, DbError, Insert, Transaction, from_json, sql, to_json},
    model::{AuditRecord, EventId, Jid, Timestamp},
    returner::{Record, StoreError, Tap},
    tasks::{Offload, Periodic, Tasks},
};

/// The records of a call to more minions than this are prepared off the runtime.
const MANY_MINIONS: usize = 500;
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const SWEPT_AT_ONCE: u64 = 5000;
const COUNT_STRANGERS_EVERY: Duration = Duration::from_secs(60);

pub struct Trail {
    pub(super) db: Db,
    pub(super) sets: Sets,
}

/// Stores records that name no minions, with whatever else the transaction does.
pub async fn insert(
    db: &Db,
    transaction: &mut Transaction,
    records: impl IntoIterator<Item = AuditRecord>,
) -> Result<(), DbError> {
    let mut rows = Rows::default();
    records.into_iter().for_each(|record| rows.add(record));
    for insert in rows.inserts(db) {
        insert.query().execute(&mut *transaction).await?;
    }
    Ok(())
}

impl Trail {
    pub fn new(db: Db) -> Self {
        Self { sets: Sets::new(db.clone()), db }
    }

    /// With a `keep` of zero, nothing grows old.
    pub fn start(db: Db, keep: Duration, tasks: &Tasks) -> Arc<Self> {
        let trail = Arc::new(Self::new(db));
        if !keep.is_zero() {
            Periodic::new("audit_retention", SWEEP_EVERY).spawn_sweep(tasks, trail.clone(), move |trail| async move {
                trail.forget(Timestamp::now() - keep).await
            });
        }
        Periodic::new("audit_floods", COUNT_STRANGERS_EVERY).spawn(tasks, (), async |()| {
            count_strangers();
            Ok::<_, Infallible>(())
        });
        trail
    }

    /// Stores the records' sets of minions, and gives what stores the rest.
    pub(super) async fn prepare(&self, records: Vec<Arc<AuditRecord>>) -> Result<Vec<Insert>, DbError> {
        static THREADS: Offload = Offload::new(2);
        let is_large = records.iter().map(|record| record.minions.len()).sum::<usize>() > MANY_MINIONS;
        let prepare = move || {
            let mut rows = Rows::default();
            records.into_iter().for_each(|record| rows.add(Arc::unwrap_or_clone(record)));
            rows
        };
        let mut rows = if is_large { THREADS.run(prepare).await } else { prepare() };
        self.sets.store(std::mem::take(&mut rows.sets)).await?;
        Ok(rows.inserts(&self.db))
    }

    /// Takes a job's arguments out of its records.
    pub async fn purge(&self, jid: &Jid) -> Result<(), DbError> {
        for (table, column) in [("audit", "record"), ("audit_outcomes", "outcome")] {
            let select = sql(AssertSqlSafe(format!("SELECT {column} FROM {table} WHERE jid = $1"))).bind(jid);
            for text in select.all::<String>(&self.db).await? {
                let record: AuditRecord = from_json(&text)?;
                if record.arguments.is_some() {
                    let update =
                        sql(AssertSqlSafe(format!("UPDATE {table} SET {column} = $3 WHERE jid = $1 AND id = $2")));
                    let update =
                        update.bind(jid).bind(record.id.to_string()).bind(to_json(&record.without_arguments())?);
                    update.execute(&self.db).await?;
                }
            }
        }
        Ok(())
    }

    /// Removes a little of what is older, and tells whether there may be more.
    async fn forget(&self, before: Timestamp) -> Result<bool, DbError> {
        let first_kept = EventId::before(before).to_string();
        let mut may_have_more = false;
        for (delete, bound) in [
            ("DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE id < $1 LIMIT $2)", &first_kept),
            (
                "DELETE FROM audit_targets WHERE (target, id) IN (SELECT target, id FROM audit_targets WHERE id < $1 LIMIT $2)",
                &first_kept,
            ),
            (
                "DELETE FROM audit_outcomes WHERE (jid, id) IN (SELECT jid, id FROM audit_outcomes AS own WHERE jid < $1
                 AND (SELECT 1 FROM audit WHERE jid = own.jid LIMIT 1) IS NULL LIMIT $2)",
                &Jid::at(before).to_string(),
            ),
        ] {
            let delete = sql(delete).bind(bound).bind(SWEPT_AT_ONCE as i64).keep_plan(false);
            may_have_more |= delete.execute(&self.db).await? == SWEPT_AT_ONCE;
        }
        Ok(may_have_more || self.sets.forget(before).await?)
    }
}

#[async_trait]
impl Tap for Trail {
    async fn write(&self, records: &[Record]) -> Result<Vec<Insert>, StoreError> {
        let audited = |record: &Record| if let Record::Audit(own) = record { Some(own.clone()) } else { None };
        let prepared = self.prepare(records.iter().filter_map(audited).collect()).await;
        prepared.map_err(|error| StoreError::Unavailable(format!("the audit trail: {error}")))
    }
}
