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
    /// The jobs that may have them already: the job itself, and the rollout whose own rollback it is.
    pub own: Vec<Jid>,
    /// Of the rules that ask for them.
    pub revision: i64,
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
            "{HOLDERS} WHERE NOT (jid {})
             AND (rule, master, minion) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM {}) ORDER BY minion LIMIT 1",
            db.in_texts("$1"),
            db.items("$2")
        );
        let select = sql(AssertSqlSafe(select)).bind(to_json(&self.own)?).bind(self.as_json()?);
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
        Ok(self.insert(db, transaction, job).await?)
    }

    /// The open rollouts that have not taken their holds under this revision, oldest first.
    pub async fn outdated(db: &Db, revision: i64) -> Result<Vec<Jid>, DbError> {
        let select = sql("SELECT jid FROM rollouts WHERE phase IS NOT NULL AND holds_revision < $1 ORDER BY jid");
        select.bind(revision).all(db).await
    }

    /// For a rollout that is older than the rules: takes those that no other job has.
    pub async fn take_free(&self, db: &Db, job: &Jid) -> Result<(), DbError> {
        let mut transaction = db.begin().await?;
        // It locks the row, so a rollout that ends meanwhile gives them back.
        let update =
            sql("UPDATE rollouts SET holds_revision = $2 WHERE jid = $1 AND phase IS NOT NULL AND holds_revision < $2");
        if update.bind(job).bind(self.revision).execute(&mut transaction).await? == 1 && !self.wanted.is_empty() {
            transaction.lock_exclusive(Lock::Places).await?;
            self.insert(db, &mut transaction, job).await?;
        }
        transaction.commit().await
    }

    async fn insert(&self, db: &Db, transaction: &mut Transaction, job: &Jid) -> Result<(), DbError> {
        let insert = format!(
            "INSERT INTO held_minions SELECT value ->> 0, value ->> 1, value ->> 2, $1 FROM {} WHERE TRUE
             ON CONFLICT DO NOTHING",
            db.items("$2")
        );
        sql(AssertSqlSafe(insert)).bind(job).bind(self.as_json()?).execute(transaction).await?;
        Ok(())
    }
}
