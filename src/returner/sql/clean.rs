//! Removes jobs and events, with their packed values.

use sqlx::AssertSqlSafe;

use super::read_rows::OldJob;
use crate::{
    db::{DateTime, Db, DbError, Lock, Transaction, sql, to_json},
    model::{EventId, Jid, Timestamp},
};

/// One step takes at most this many jobs, and about this many returns or loose events.
const JOBS_PER_STEP: usize = 500;
const ROWS_PER_STEP: usize = 2_000;

/// What one step has done.
pub struct Step {
    pub has_removed: bool,
    pub may_have_more: bool,
}

/// Lets the clean-up pass over rows that another transaction has locked.
fn skip_locked(db: &Db) -> &'static str {
    db.dialect("FOR UPDATE SKIP LOCKED", "")
}

/// No writer refers to a packed value, a layout or a piece while this transaction removes it.
pub(super) async fn begin(db: &Db) -> Result<Transaction, DbError> {
    let mut transaction = db.begin().await?;
    transaction.lock_exclusive(Lock::PackedValues).await?;
    Ok(transaction)
}

pub async fn old_jobs(db: &Db, before: Timestamp) -> Result<Step, DbError> {
    let pick = |limit: &str| {
        let text = format!(
            "SELECT jid, total FROM jobs WHERE jid < $1 AND (authority IS NULL OR ended_at < $2) ORDER BY jid LIMIT {limit}"
        );
        sql(AssertSqlSafe(text)).bind(Jid::at(before).to_string()).bind(DateTime(before)).keep_plan(false).untimed()
    };
    if pick("1").optional::<OldJob>(db).await?.is_none() {
        return Ok(Step { has_removed: false, may_have_more: false });
    }
    let mut transaction = begin(db).await?;
    let old: Vec<OldJob> = pick(&format!("{JOBS_PER_STEP} {}", skip_locked(db))).all(&mut transaction).await?;
    let mut jids = Vec::new();
    let mut rows = 0;
    for job in &old {
        if rows < ROWS_PER_STEP {
            jids.push(job.jid.as_str());
            rows += job.results;
        }
    }
    delete_jobs(db, &mut transaction, &jids).await?;
    transaction.commit().await?;
    Ok(Step { has_removed: !jids.is_empty(), may_have_more: jids.len() < old.len() || old.len() == JOBS_PER_STEP })
}

pub async fn old_loose_events(db: &Db, before: Timestamp) -> Result<Step, DbError> {
    let select = format!(
        "SELECT id FROM stored_events WHERE id < $1 AND (SELECT authority FROM jobs WHERE jid = stored_events.jid) IS NULL
         ORDER BY id LIMIT {ROWS_PER_STEP}"
    );
    let select = sql(AssertSqlSafe(select)).bind(EventId::before(before).to_string());
    let ids: Vec<String> = select.keep_plan(false).untimed().all(db).await?;
    if !ids.is_empty() {
        let mut transaction = begin(db).await?;
        delete_events(db, &mut transaction, &ids).await?;
        transaction.commit().await?;
    }
    Ok(Step { has_removed: !ids.is_empty(), may_have_more: ids.len() == ROWS_PER_STEP })
}

/// Removes one job, whatever its age, and those further events.
pub async fn job(db: &Db, jid: &Jid, events: &[String]) -> Result<(), DbError> {
    let mut transaction = begin(db).await?;
    delete_events(db, &mut transaction, events).await?;
    delete_jobs(db, &mut transaction, &[jid.as_str()]).await?;
    transaction.commit().await
}

async fn delete_jobs(db: &Db, transaction: &mut Transaction, jids: &[&str]) -> Result<(), DbError> {
    for table in ["stored_events", "job_notes", "stored_returns", "packed_values", "silent_minions", "jobs"] {
        let delete = sql(AssertSqlSafe(format!("DELETE FROM {table} WHERE jid {}", db.in_texts("$1"))));
        delete.bind(to_json(&jids)?).keep_plan(false).untimed().execute(&mut *transaction).await?;
    }
    Ok(())
}

async fn delete_events(db: &Db, transaction: &mut Transaction, ids: &[String]) -> Result<(), DbError> {
    let delete = format!(
        "DELETE FROM stored_events WHERE id {} RETURNING CASE WHEN packed IS NOT NULL THEN jid END AS jid",
        db.in_texts("$1")
    );
    let delete = sql(AssertSqlSafe(delete)).bind(to_json(&ids)?).keep_plan(false).untimed();
    let jids = delete.all::<Option<String>>(&mut *transaction).await?;
    for jid in std::collections::BTreeSet::from_iter(jids.into_iter().flatten()) {
        let unused = "DELETE FROM packed_values WHERE jid = $1 AND digest NOT IN (
            SELECT packed FROM stored_events WHERE jid = $1 AND packed IS NOT NULL
            UNION ALL SELECT packed FROM stored_returns WHERE jid = $1 AND packed IS NOT NULL)";
        sql(unused).bind(jid).keep_plan(false).untimed().execute(&mut *transaction).await?;
    }
    Ok(())
}
