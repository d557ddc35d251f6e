//! The minions that jobs hold under `exclusive` rules. A job takes all of its own with its row, or is refused.

use serde_json::json;
use sqlx::AssertSqlSafe;

use super::rows::{host_in, owner_in};
use crate::{
    db::{Db, DbError, Executor, FromRow, Lock, Row, Transaction, sql, to_json},
    jobs::JobError,
    model::{Jid, Owner},
    rollouts::state::occupancy::Host,
};

pub struct Hold {
    pub rule: String,
    pub host: Host,
}

#[derive(Default)]
pub struct Holds {
    pub wanted: Vec<Hold>,
    /// The rollout whose own rollback wants them, and so may have them too.
    pub parent: Option<Jid>,
}

pub struct Holder {
    pub hold: Hold,
    pub job: Jid,
    pub owner: Option<Owner>,
}

impl FromRow for Holder {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let hold = Hold { rule: row.get("rule")?, host: host_in(row)? };
        let owner = owner_in(row)?;
        Ok(Self { hold, job: row.get("jid")?, owner })
    }
}

const HOLDERS: &str = "SELECT held_minions.*, owner FROM held_minions JOIN rollouts USING (jid)";

impl Holder {
    pub async fn all(db: &Db) -> Result<Vec<Self>, DbError> {
        sql(AssertSqlSafe(format!("{HOLDERS} ORDER BY jid, rule, minion"))).all(db).await
    }
}

impl Holds {
    fn as_json(&self) -> Result<String, DbError> {
        to_json(&Vec::from_iter(self.wanted.iter().map(|Hold { rule, host }| json!([rule, host.master, host.id]))))
    }

    pub async fn check_free(&self, db: &Db, on: Executor<'_>) -> Result<(), JobError> {
        if self.wanted.is_empty() {
            return Ok(());
        }
        let select = format!(
            "{HOLDERS} WHERE jid <> $1
             AND (rule, master, minion) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM {}) ORDER BY minion LIMIT 1",
            db.items("$2")
        );
        let select =
            sql(AssertSqlSafe(select)).bind(self.parent.as_ref().map_or("", Jid::as_str)).bind(self.as_json()?);
        let Some(Holder { hold, job, owner }) = select.keep_plan(false).optional(on).await? else { return Ok(()) };
        let user = owner.map(|owner| format!(" of {}", owner.user)).unwrap_or_default();
        Err(JobError::Held(format!(
            "job {job}{user} holds {} under the rule {}, until it ends",
            hold.host.id, hold.rule
        )))
    }

    pub async fn take(&self, db: &Db, transaction: &mut Transaction, job: &Jid) -> Result<(), JobError> {
        if self.wanted.is_empty() {
            return Ok(());
        }
        transaction.lock_exclusive(Lock::Places).await?;
        self.check_free(db, (&mut *transaction).into()).await?;
        let insert = format!(
            "INSERT INTO held_minions SELECT value ->> 0, value ->> 1, value ->> 2, $1 FROM {} WHERE TRUE
             ON CONFLICT DO NOTHING",
            db.items("$2")
        );
        sql(AssertSqlSafe(insert)).bind(job).bind(self.as_json()?).execute(transaction).await?;
        Ok(())
    }
}
