//! The webhooks' definitions in the SQL database.

use serde::{Deserialize, Serialize};

use super::message::Format;
use crate::{
    cluster::work::{Fence, FenceError, Item, Kind},
    db::{Db, DbError, FromRow, Row, Topic, sql, to_json},
    identity::Delegation,
    model::{Map, MasterName, Timestamp},
};

/// Which events a webhook carries, and how.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub tags: Vec<String>,
    pub matching: Map,
    pub format: Format,
}

#[derive(Clone, PartialEq)]
pub struct Saved {
    pub name: String,
    /// When it was made, in microseconds. It carries no earlier event.
    pub id: i64,
    pub selection: Selection,
    /// Encrypted.
    pub endpoint: String,
    pub delegation: Delegation,
    pub master: MasterName,
    pub saved_at: Timestamp,
    /// Why it is off.
    pub disabled: Option<String>,
}

impl FromRow for Saved {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            name: row.get("name")?,
            id: row.get("id")?,
            selection: row.json("selection")?,
            endpoint: row.get("endpoint")?,
            delegation: row.json("delegation")?,
            master: row.get("master")?,
            saved_at: row.get("saved_at")?,
            disabled: row.get("disabled")?,
        })
    }
}

/// What a webhook keeps when it is saved again. It can be read even where the rest of the row cannot.
pub struct Kept {
    pub id: i64,
    /// Encrypted, with the signing secret in it.
    pub endpoint: String,
}

impl FromRow for Kept {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { id: row.get("id")?, endpoint: row.get("endpoint")? })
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

    /// By name. One that cannot be read is left out.
    pub async fn all(&self) -> Result<Vec<Saved>, DbError> {
        let rows = sql("SELECT * FROM webhooks ORDER BY name").rows((&self.db).into()).await?;
        let decode = |row: &Row| {
            Saved::from_row(row).inspect_err(|error| {
                let webhook = row.get::<String>("name").ok();
                tracing::warn!(webhook, %error, "a webhook gets no events until it is saved again");
            })
        };
        Ok(rows.iter().flat_map(decode).collect())
    }

    pub async fn count(&self) -> Result<usize, DbError> {
        sql("SELECT COUNT(*) FROM webhooks").one(&self.db).await
    }

    pub async fn named(&self, name: &str) -> Result<Option<Saved>, DbError> {
        sql("SELECT * FROM webhooks WHERE name = $1").bind(name).optional(&self.db).await
    }

    pub async fn with_id(&self, id: i64) -> Result<Option<Saved>, DbError> {
        sql("SELECT * FROM webhooks WHERE id = $1").bind(id).optional(&self.db).await
    }

    pub async fn kept(&self, name: &str) -> Result<Option<Kept>, DbError> {
        sql("SELECT id, endpoint FROM webhooks WHERE name = $1").bind(name).optional(&self.db).await
    }

    /// False if another of that name was made meanwhile. Saving one turns it on.
    pub async fn save(&self, hook: &Saved) -> Result<bool, DbError> {
        let upsert = "INSERT INTO webhooks (name, id, selection, endpoint, delegation, master, saved_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (name) DO UPDATE SET selection = $3, endpoint = $4, delegation = $5, master = $6, saved_at = $7,
                disabled = NULL, paused_until = NULL WHERE webhooks.id = $2";
        let upsert = sql(upsert).bind(&hook.name).bind(hook.id).bind(to_json(&hook.selection)?).bind(&hook.endpoint);
        let upsert = upsert.bind(to_json(&hook.delegation)?).bind(&hook.master).bind(hook.saved_at);
        let mut transaction = self.db.begin().await?;
        if upsert.execute(&mut transaction).await? == 0 {
            return Ok(false);
        }
        Item::new(Kind::Webhook, hook.id).schedule(&mut transaction, None, Timestamp::ZERO).await?;
        transaction.notify(Topic::Webhooks);
        transaction.commit().await.map(|()| true)
    }

    /// False if there is none. Its deliveries may be many, and are left to the sweep.
    pub async fn remove(&self, name: &str) -> Result<bool, DbError> {
        let delete = sql("DELETE FROM webhooks WHERE name = $1 RETURNING id").bind(name);
        let mut transaction = self.db.begin().await?;
        let Some(id) = delete.optional::<i64>(&mut transaction).await? else { return Ok(false) };
        Item::new(Kind::Webhook, id).remove(&mut transaction).await?;
        transaction.notify(Topic::Webhooks);
        transaction.commit().await.map(|()| true)
    }

    /// False if it has been saved since, or is off already.
    pub async fn disable(&self, fence: &Fence, hook: &Saved, why: &str) -> Result<bool, FenceError> {
        let update = sql("UPDATE webhooks SET disabled = $3 WHERE id = $1 AND saved_at = $2 AND disabled IS NULL");
        let mut transaction = self.db.begin().await?;
        let updated = update.bind(hook.id).bind(hook.saved_at).bind(why).execute(&mut transaction).await?;
        transaction.notify(Topic::Webhooks);
        fence.commit(transaction).await.map(|()| updated > 0)
    }

    /// Does nothing if it has been saved since.
    pub async fn pause(&self, fence: &Fence, hook: &Saved, until: Timestamp) -> Result<(), FenceError> {
        let update = sql("UPDATE webhooks SET paused_until = $3 WHERE id = $1 AND saved_at = $2");
        let mut transaction = self.db.begin().await?;
        update.bind(hook.id).bind(hook.saved_at).bind(until).execute(&mut transaction).await?;
        fence.commit(transaction).await
    }
}
