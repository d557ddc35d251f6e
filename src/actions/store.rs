//! Actions and their scheduled runs in the SQL database.

use super::run::{Outcome, Run};
use crate::{
    cluster::work::{Fence, FenceError, Item, Kind},
    db::{Db, DbError, FromRow, Row, sql, to_json},
    identity::Delegation,
    model::{MasterName, Timestamp},
};

const FORGOTTEN_AT_ONCE: usize = 2000;

pub struct Saved {
    pub name: String,
    /// Encrypted.
    pub document: String,
    pub delegation: Delegation,
    pub master: MasterName,
    pub saved_at: Timestamp,
    /// The first of its schedule's times that has no run yet.
    pub due_at: Option<Timestamp>,
}

impl FromRow for Saved {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            name: row.get("name")?,
            document: row.get("document")?,
            delegation: row.json("delegation")?,
            master: row.get("master")?,
            saved_at: row.get("saved_at")?,
            due_at: row.get("due_at")?,
        })
    }
}

/// A record that cannot be read counts as `unknown`, so that it hides no other and is never sent.
impl FromRow for Run {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let due_at = row.get("due_at")?;
        let unknown = |error: DbError| Self { at: due_at, ..Self::waiting(due_at).ended(Outcome::Unknown, error) };
        Ok(row.json("run").unwrap_or_else(unknown))
    }
}

#[derive(Clone)]
pub struct Store {
    db: Db,
}

impl Store {
    pub fn new(db: Db) -> Self {
        Self { db }
    }

    /// Tells whether it is new. A schedule with the same `timing` keeps its due time, so that saving again loses no run.
    pub async fn save(&self, action: &Saved, timing: Option<String>) -> Result<bool, DbError> {
        let upsert = "INSERT INTO actions (name, document, delegation, master, saved_at, timing, due_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (name) DO UPDATE SET document = $2, delegation = $3, master = $4, saved_at = $5, timing = $6,
                due_at = CASE WHEN actions.timing = $6 THEN COALESCE(actions.due_at, $7) ELSE $7 END
            RETURNING due_at";
        let Saved { name, document, delegation, master, saved_at, due_at } = action;
        let upsert = sql(upsert).bind(name).bind(document).bind(to_json(delegation)?).bind(master).bind(*saved_at);
        let exists = sql("SELECT EXISTS (SELECT 1 FROM actions WHERE name = $1)").bind(name);
        let has_open_run = sql("SELECT EXISTS (SELECT 1 FROM action_runs WHERE action = $1 AND is_open)").bind(name);

        let mut transaction = self.db.begin().await?;
        let existed: bool = exists.one(&mut transaction).await?;
        let due_at: Option<Timestamp> = upsert.bind(timing).bind(*due_at).one(&mut transaction).await?;
        let has_open_run: bool = has_open_run.one(&mut transaction).await?;
        let item = Item::new(Kind::Schedule, name);
        match if has_open_run { Some(Timestamp::ZERO) } else { due_at } {
            Some(turn_at) => item.schedule(&mut transaction, None, turn_at).await?,
            None => item.remove(&mut transaction).await?,
        }
        transaction.commit().await?;
        Ok(!existed)
    }

    pub async fn remove(&self, name: &str) -> Result<bool, DbError> {
        let mut transaction = self.db.begin().await?;
        let removed = sql("DELETE FROM actions WHERE name = $1").bind(name).execute(&mut transaction).await?;
        Item::new(Kind::Schedule, name).remove(&mut transaction).await?;
        transaction.commit().await?;
        Ok(removed > 0)
    }

    pub async fn named(&self, name: &str) -> Result<Option<Saved>, DbError> {
        let select = "SELECT name, document, delegation, master, saved_at, due_at FROM actions WHERE name = $1";
        sql(select).bind(name).optional(&self.db).await
    }

    pub async fn names_after(&self, name: &str, limit: usize) -> Result<Vec<String>, DbError> {
        sql("SELECT name FROM actions WHERE name > $1 ORDER BY name LIMIT $2")
            .bind(name)
            .bind(limit)
            .all(&self.db)
            .await
    }

    /// Stores the runs as open, and moves the due time on to `next`. Does nothing if the action has been saved again.
    pub async fn add_runs(
        &self,
        fence: &Fence,
        action: &Saved,
        runs: &[Run],
        next: Option<Timestamp>,
    ) -> Result<(), FenceError> {
        let advance = sql("UPDATE actions SET due_at = $3 WHERE name = $1 AND saved_at = $2");
        let insert =
            "INSERT INTO action_runs (action, due_at, run, is_open) VALUES ($1, $2, $3, TRUE) ON CONFLICT DO NOTHING";
        let mut transaction = self.db.begin().await?;
        if advance.bind(&action.name).bind(action.saved_at).bind(next).execute(&mut transaction).await? == 0 {
            return Ok(());
        }
        for run in runs {
            sql(insert).bind(&action.name).bind(run.due_at).bind(to_json(run)?).execute(&mut transaction).await?;
        }
        fence.commit(transaction).await
    }

    /// Stores that the run is about to be sent. False if the action has been saved again, and so must be read again.
    pub async fn intend(&self, fence: &Fence, action: &Saved, run: &Run) -> Result<bool, FenceError> {
        let lock = self.db.dialect(
            "SELECT saved_at FROM actions WHERE name = $1 FOR SHARE",
            "SELECT saved_at FROM actions WHERE name = $1",
        );
        let update = sql("UPDATE action_runs SET run = $3 WHERE action = $1 AND due_at = $2");
        let mut transaction = self.db.begin().await?;
        if sql(lock).bind(&action.name).optional(&mut transaction).await? != Some(action.saved_at) {
            return Ok(false);
        }
        update.bind(&action.name).bind(run.due_at).bind(to_json(run)?).execute(&mut transaction).await?;
        fence.commit(transaction).await.map(|()| true)
    }

    pub async fn update(&self, fence: &Fence, run: &Run) -> Result<(), FenceError> {
        let update = sql("UPDATE action_runs SET run = $3 WHERE action = $1 AND due_at = $2");
        let mut transaction = self.db.begin().await?;
        update.bind(&fence.item().id).bind(run.due_at).bind(to_json(run)?).execute(&mut transaction).await?;
        fence.commit(transaction).await
    }

    /// Nothing is left to do for the run.
    pub async fn close(&self, fence: &Fence, run: &Run) -> Result<(), FenceError> {
        let update = sql("UPDATE action_runs SET is_open = FALSE WHERE action = $1 AND due_at = $2");
        let mut transaction = self.db.begin().await?;
        update.bind(&fence.item().id).bind(run.due_at).execute(&mut transaction).await?;
        fence.commit(transaction).await
    }

    /// Newest first.
    pub async fn runs(&self, action: &str, before: Option<Timestamp>, limit: usize) -> Result<Vec<Run>, DbError> {
        let select =
            "SELECT due_at, run FROM action_runs WHERE action = $1 AND due_at < $2 ORDER BY due_at DESC LIMIT $3";
        sql(select).bind(action).bind(before.map_or(i64::MAX, Timestamp::micros)).bind(limit).all(&self.db).await
    }

    /// Oldest first.
    pub async fn open_runs(&self, action: &str) -> Result<Vec<Run>, DbError> {
        let select = "SELECT due_at, run FROM action_runs WHERE action = $1 AND is_open ORDER BY due_at";
        sql(select).bind(action).all(&self.db).await
    }

    /// Tells whether there may be more.
    pub async fn forget_runs(&self, before: Timestamp) -> Result<bool, DbError> {
        let delete = "DELETE FROM action_runs WHERE (action, due_at) IN
            (SELECT action, due_at FROM action_runs WHERE due_at < $1 AND NOT is_open LIMIT $2)";
        let deleted = sql(delete).bind(before).bind(FORGOTTEN_AT_ONCE).execute(&self.db).await?;
        Ok(deleted == FORGOTTEN_AT_ONCE as u64)
    }
}
