//! What a write of a ledger changes in the places. It is one transaction with the ledger's, so the two always agree.

use std::time::Duration;

use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use super::{
    bounds::Bounds,
    rows::{NO_RULE, Rows},
};
use crate::{
    db::{Db, DbError, Lock, Topic, Transaction, sql, to_json},
    model::{Jid, Reason, Timestamp},
    rollouts::state::{
        Entry, Stage, Write,
        occupancy::{Host, Need},
    },
};

/// How long a minion whose turn has ended in silence keeps its places. By then each replica knows whether it is down.
const SILENT_FOR: Duration = Duration::from_secs(10);

/// Of a rollout with steps after its job.
#[derive(Clone)]
pub struct Drainable {
    /// A digest of those steps.
    pub steps: String,
    /// Without steps before its job it drains nothing, and only ends what an earlier rollout has left.
    pub drains: bool,
}

#[derive(Default)]
pub struct PlaceChanges {
    bounds: Bounds,
    /// By index: the minions whose turn begins, and that need a place or have steps.
    claims: Vec<(usize, Need)>,
    /// The indexes whose rows go, or are written anew.
    renewed: Vec<usize>,
    silent: Vec<usize>,
    steps: Option<String>,
    /// The index, the master and the id of each minion that its turn is about to drain, or has left drained.
    draining: Vec<Value>,
    left: Vec<Value>,
    /// The master and the id of each minion whose earlier row goes: its steps have all run, or it gets a new one.
    /// Then the time after which a row is not an earlier one.
    superseded: Vec<Value>,
}

impl PlaceChanges {
    pub fn new(
        write: &Write,
        bounds: Bounds,
        has_steps: bool,
        drainable: Option<Drainable>,
        minion: impl Fn(usize) -> Host,
    ) -> Self {
        let drains = drainable.as_ref().is_some_and(|own| own.drains);
        let needs = write.starts.iter().map(|index| (*index, Need { has_steps, ..bounds.need(&minion(*index)) }));
        let claims = needs.filter(|(_, need)| has_steps || !need.quotas.is_empty()).collect();
        let mut changes =
            Self { bounds, claims, steps: drainable.as_ref().map(|own| own.steps.clone()), ..Self::default() };
        // Both are in the order of their indexes.
        let is_start = |index| write.starts.binary_search(index).is_ok();
        for (index, entry) in write.entries.iter().filter(|(index, entry)| is_start(index) || !entry.stage.is_at_work())
        {
            if has_ended_in_silence(entry) { &mut changes.silent } else { &mut changes.renewed }.push(*index);
            if drainable.is_none() {
                continue;
            }
            let Host { master, id } = minion(*index);
            let is_drained = drains && entry.is_drained();
            if entry.stage == Stage::Succeeded {
                changes.superseded.push(json!([master, id, entry.sent_at.unwrap_or_default().micros()]));
            } else if is_drained && entry.stage.is_final() {
                changes.superseded.push(json!([master, id, i64::MAX]));
            }
            if is_drained {
                if entry.stage.is_final() { &mut changes.left } else { &mut changes.draining }
                    .push(json!([index, master, id]));
            }
        }
        changes
    }

    /// False if a minion gets no place. The transaction must then be dropped.
    pub async fn apply(
        &self,
        db: &Db,
        transaction: &mut Transaction,
        job: &Jid,
        write: &Write,
    ) -> Result<bool, DbError> {
        if !self.claims.is_empty() {
            transaction.lock_exclusive(Lock::Places).await?;
        }
        let mut changed = self.release(db, transaction, job).await?;
        if let Some(steps) = &self.steps {
            changed += self.clear_drained(db, transaction, job, steps).await?;
            changed += self.add_drained(db, transaction, job, steps, true).await?;
        }
        if !self.claims.is_empty() && !self.claim(db, transaction, job, write.waited_since).await? {
            return Ok(false);
        }
        // After the claims: a minion that is drained already would get its place for nothing.
        if let Some(steps) = &self.steps {
            changed += self.add_drained(db, transaction, job, steps, false).await?;
        }
        if let Some(queued) = &write.queued {
            changed += sql("DELETE FROM place_queue WHERE jid = $1").bind(job).execute(&mut *transaction).await?;
            if !queued.wants.is_empty() {
                let insert = sql("INSERT INTO place_queue VALUES ($1, $2, $3)").bind(job).bind(queued.since);
                changed += insert.bind(to_json(&queued.wants)?).execute(&mut *transaction).await?;
            }
        }
        if write.is_last {
            release_all(transaction, job).await?;
        }
        if changed > 0 || !self.claims.is_empty() {
            transaction.notify(Topic::Places);
        }
        Ok(true)
    }

    async fn release(&self, db: &Db, transaction: &mut Transaction, job: &Jid) -> Result<u64, DbError> {
        let mut changed = 0;
        let of_minions = format!("WHERE jid = $1 AND minion_index {}", db.in_integers("$2"));
        if !self.renewed.is_empty() {
            let delete = sql(AssertSqlSafe(format!("DELETE FROM places {of_minions}"))).bind(job);
            changed += delete.bind(to_json(&self.renewed)?).execute(&mut *transaction).await?;
        }
        if !self.silent.is_empty() {
            let update = sql(AssertSqlSafe(format!("UPDATE places SET expires_at = $3 {of_minions}"))).bind(job);
            let update = update.bind(to_json(&self.silent)?).bind(Timestamp::now() + SILENT_FOR);
            changed += update.execute(transaction).await?;
        }
        Ok(changed)
    }

    async fn clear_drained(
        &self,
        db: &Db,
        transaction: &mut Transaction,
        job: &Jid,
        steps: &str,
    ) -> Result<u64, DbError> {
        let mut changed = 0;
        let own = [&self.renewed[..], &self.silent].concat();
        if !own.is_empty() {
            let delete =
                format!("DELETE FROM drained_minions WHERE jid = $1 AND minion_index {}", db.in_integers("$2"));
            changed += sql(AssertSqlSafe(delete)).bind(job).bind(to_json(&own)?).execute(&mut *transaction).await?;
        }
        if !self.superseded.is_empty() {
            let delete = format!(
                "DELETE FROM drained_minions WHERE is_left AND steps = $1
                 AND (master, minion) IN (SELECT value ->> 0, value ->> 1 FROM {items})
                 AND EXISTS (SELECT 1 FROM {items} WHERE value ->> 0 = master AND value ->> 1 = minion
                             AND CAST(value ->> 2 AS BIGINT) >= changed_at)",
                items = db.items("$2")
            );
            changed +=
                sql(AssertSqlSafe(delete)).bind(steps).bind(to_json(&self.superseded)?).execute(transaction).await?;
        }
        Ok(changed)
    }

    async fn add_drained(
        &self,
        db: &Db,
        transaction: &mut Transaction,
        job: &Jid,
        steps: &str,
        is_left: bool,
    ) -> Result<u64, DbError> {
        let rows = if is_left { &self.left } else { &self.draining };
        if rows.is_empty() {
            return Ok(0);
        }
        let insert = format!(
            "INSERT INTO drained_minions SELECT $1, CAST(value ->> 0 AS BIGINT), value ->> 1, value ->> 2, $2, $3, $4
             FROM {}",
            db.items("$5")
        );
        let insert = sql(AssertSqlSafe(insert)).bind(job).bind(steps).bind(is_left).bind(Timestamp::now());
        insert.bind(to_json(rows)?).execute(transaction).await
    }

    async fn claim(
        &self,
        db: &Db,
        transaction: &mut Transaction,
        job: &Jid,
        since: Option<Timestamp>,
    ) -> Result<bool, DbError> {
        let now = Timestamp::now();
        let stored = Rows::read_in(transaction).await?;
        let mut occupancy = self.bounds.occupancy(&stored, now);
        let mut rows = Vec::new();
        for (index, need @ Need { host, quotas, has_steps }) in &self.claims {
            if !occupancy.take(job, since, need) {
                return Ok(false);
            }
            for pool in quotas.iter().map(|quota| &quota.pool) {
                rows.push(json!([index, pool.rule, to_json(&pool.value)?, host.master, host.id]));
            }
            rows.extend(has_steps.then(|| json!([index, NO_RULE, "null", host.master, host.id])));
        }
        if stored.places.iter().any(|place| place.expires_at.is_some_and(|time| time <= now)) {
            sql("DELETE FROM places WHERE expires_at <= $1").bind(now).execute(&mut *transaction).await?;
        }
        let insert = format!(
            "INSERT INTO places SELECT $1, CAST(value ->> 0 AS BIGINT), value ->> 1, value ->> 2, value ->> 3, value ->> 4, NULL
             FROM {}",
            db.items("$2")
        );
        sql(AssertSqlSafe(insert)).bind(job).bind(to_json(&rows)?).execute(transaction).await.map(|_| true)
    }
}

fn has_ended_in_silence(entry: &Entry) -> bool {
    use Reason::*;
    let is_silent = |why| matches!(why, NoAnswer | CancelUnconfirmed | BatchInterrupted | NoRestart | NeverChecked);
    entry.stage == Stage::Failed && entry.reason.is_some_and(is_silent)
}

/// For a rollout that is over. Its drained minions stay so.
pub async fn release_all(transaction: &mut Transaction, job: &Jid) -> Result<(), DbError> {
    let mut changed = 0;
    for statement in [
        "DELETE FROM places WHERE jid = $1 AND expires_at IS NULL",
        "DELETE FROM place_queue WHERE jid = $1",
        "DELETE FROM held_minions WHERE jid = $1",
    ] {
        changed += sql(statement).bind(job).execute(&mut *transaction).await?;
    }
    let leave = sql("UPDATE drained_minions SET is_left = TRUE, changed_at = $2 WHERE jid = $1 AND NOT is_left");
    changed += leave.bind(job).bind(Timestamp::now()).execute(&mut *transaction).await?;
    if changed > 0 {
        transaction.notify(Topic::Places);
    }
    Ok(())
}
