//! Stacks in the SQL database. A stack's row has its head; its resources are what its log adds up to.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    graph::Graph,
    lifecycle::{Change, Head, Lifecycle, Status},
};
use crate::{
    auth::Delegation,
    db::{Db, DbError, in_time, read, write_to},
    model::{JidClock, Map, RawEvent, Timestamp, User},
};

/// A stack without its resources.
#[derive(Clone)]
pub struct Summary {
    /// Also what the stack is known by, since its name may be used again.
    pub created_at: Timestamp,
    pub name: String,
    pub owner: User,
    /// With the hidden ones masked.
    pub parameters: Map,
    pub updated_at: Timestamp,
    pub head: Head,
    pub counts: BTreeMap<Status, usize>,
    pub(super) epoch: i64,
    pub(super) version: i64,
}

pub struct Stack {
    pub summary: Summary,
    pub lifecycle: Lifecycle,
}

pub struct Definition {
    pub delegation: Delegation,
    pub sealed_request: String,
}

/// A stack that is in progress, and who drives it.
pub struct Lead {
    pub id: Timestamp,
    pub driver: u8,
    pub epoch: i64,
    pub version: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// Later than that of the entry before, whatever the clocks of the replicas say.
    pub at: Timestamp,
    #[serde(flatten)]
    change: Change,
}

impl Entry {
    pub fn event(&self, stack: &str) -> RawEvent {
        let (tag, mut data) = match &self.change {
            Change::Stack { status, reason } => {
                (format!("saltgate/stack/{stack}"), json!({"stack": stack, "status": status, "reason": reason}))
            }
            Change::Resource { name, state, .. } => (
                format!("saltgate/stack/{stack}/resource/{name}"),
                json!({"stack": stack, "resource": name, "status": state.status, "reason": state.reason, "jid": state.jid}),
            ),
        };
        data.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        RawEvent::new(tag, data).stamped(self.at)
    }
}

/// Changes on their way to the database.
pub struct Write {
    over_version: i64,
    pub entries: Vec<Entry>,
}

impl Stack {
    /// Takes the lifecycle's changes, if it has any, and brings the summary up to them.
    pub(super) fn next_write(&mut self, clock: &JidClock) -> Option<Write> {
        let (summary, changes) = (&mut self.summary, self.lifecycle.take_changes());
        if changes.is_empty() {
            return None;
        }
        let mut next = clock.tick(Timestamp::now()).micros().max(summary.updated_at.micros() + 1);
        let entries = changes.into_iter().map(|change| {
            summary.updated_at = Timestamp::from_micros(next);
            next += 1;
            Entry { at: summary.updated_at, change }
        });
        let entries = entries.collect();
        (summary.head, summary.counts) = (self.lifecycle.head().clone(), self.lifecycle.counts().clone());
        Some(Write { over_version: std::mem::replace(&mut summary.version, fastrand::i64(..)), entries })
    }
}

type Row = (i64, String, String, String, i64, String, String, i64, i64);

macro_rules! with_columns {
    ($before:literal, $after:literal) => {
        concat!($before, " id, name, owner, parameters, updated_at, head, counts, epoch, version ", $after)
    };
}

fn summary((id, name, owner, parameters, updated_at, head, counts, epoch, version): Row) -> sqlx::Result<Summary> {
    Ok(Summary {
        created_at: Timestamp::from_micros(id),
        name,
        owner: decode(&owner)?,
        parameters: decode(&parameters)?,
        updated_at: Timestamp::from_micros(updated_at),
        head: decode(&head)?,
        counts: decode(&counts)?,
        epoch,
        version,
    })
}

fn decode<T: DeserializeOwned>(json: &str) -> sqlx::Result<T> {
    serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))
}

fn encode(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

/// Reads the rest of a stack, as it was when its summary was read. `None` if it has been removed since.
macro_rules! complete {
    ($connection:expr, $summary:expr) => {{
        let (summary, id): (Summary, _) = ($summary.clone(), $summary.created_at.micros());
        let log = "SELECT changes FROM stack_changes WHERE stack = $1 AND last_at <= $2 ORDER BY last_at";
        let log: Vec<String> =
            sqlx::query_scalar(log).bind(id).bind(summary.updated_at.micros()).fetch_all($connection).await?;
        let graph = sqlx::query_scalar("SELECT graph FROM stack_definitions WHERE stack = $1").bind(id);
        let graph: Option<String> = graph.fetch_optional($connection).await?;
        graph.map(|graph| restore(summary, &graph, &log)).transpose()?
    }};
}

fn restore(summary: Summary, graph: &str, log: &[String]) -> sqlx::Result<Stack> {
    let changes = entries(log)?.into_iter().map(|entry| entry.change);
    let lifecycle = Lifecycle::restore(Arc::new(decode::<Graph>(graph)?), summary.head.clone(), changes);
    Ok(Stack { summary, lifecycle })
}

fn entries(log: &[String]) -> sqlx::Result<Vec<Entry>> {
    let rows: sqlx::Result<Vec<Vec<Entry>>> = log.iter().map(|row| decode(row)).collect();
    Ok(rows?.into_iter().flatten().collect())
}

/// Tells whether the stack was still at the version that the write is over. To repeat a write does no harm.
macro_rules! store {
    ($connection:expr, $summary:expr, $write:expr) => {{
        let (summary, write): (&Summary, &Write) = ($summary, $write);
        let (id, updated_at, status) = (summary.created_at.micros(), summary.updated_at.micros(), summary.head.status);
        let update =
            "UPDATE stacks SET version = $2, updated_at = $3, in_progress = $4, deleted = $5, head = $6, counts = $7
                      WHERE id = $1 AND version IN ($2, $8)";
        let update = sqlx::query(update).bind(id).bind(summary.version).bind(updated_at);
        let update = update.bind(status.is_in_progress()).bind(status == Status::DeleteComplete);
        let update = update.bind(encode(&summary.head)?).bind(encode(&summary.counts)?).bind(write.over_version);
        let is_stored = update.execute($connection).await?.rows_affected() == 1;
        if is_stored {
            let append =
                "INSERT INTO stack_changes (stack, last_at, changes) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            sqlx::query(append).bind(id).bind(updated_at).bind(encode(&write.entries)?).execute($connection).await?;
        }
        is_stored
    }};
}

pub struct Store(pub Db);

impl Store {
    fn begin(&self) -> &'static str {
        match self.0 {
            // A replica that freezes in a transaction must not keep the others from the stack's row.
            Db::Postgres(_) => "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 3000",
            Db::Sqlite { .. } => "BEGIN IMMEDIATE",
        }
    }

    /// Tells whether the name was free. A deleted stack of that name goes.
    pub async fn insert(
        &self,
        stack: &Stack,
        definition: &Definition,
        first: &Write,
        driver: u8,
    ) -> Result<bool, DbError> {
        let (summary, id) = (&stack.summary, stack.summary.created_at.micros());
        let insert = "INSERT INTO stacks
                (id, name, owner, parameters, driver, epoch, version, updated_at, in_progress, deleted, head, counts)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $1, FALSE, FALSE, '', '') ON CONFLICT (name) DO NOTHING";
        let define = "INSERT INTO stack_definitions (stack, graph, delegation, request) VALUES ($1, $2, $3, $4)";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.begin()).await?;
                let free = sqlx::query("DELETE FROM stacks WHERE name = $1 AND deleted").bind(&summary.name);
                free.execute(&mut *transaction).await?;
                let insert = sqlx::query(insert).bind(id).bind(&summary.name).bind(encode(&summary.owner)?);
                let insert = insert.bind(encode(&summary.parameters)?).bind(i32::from(driver));
                let insert = insert.bind(summary.epoch).bind(first.over_version);
                if insert.execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(false);
                }
                let define = sqlx::query(define).bind(id).bind(encode(&*stack.lifecycle.graph)?);
                let define = define.bind(encode(&definition.delegation)?).bind(&definition.sealed_request);
                define.execute(&mut *transaction).await?;
                let is_stored = store!(&mut *transaction, summary, first);
                transaction.commit().await.map(|()| is_stored)
            })
        })
        .await
    }

    /// Tells whether nobody else has written since the stack was read.
    pub async fn save(&self, summary: &Summary, write: &Write) -> Result<bool, DbError> {
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.begin()).await?;
                let is_stored = store!(&mut *transaction, summary, write);
                transaction.commit().await.map(|()| is_stored)
            })
        })
        .await
    }

    /// Changes a stack under a lock, so that it wins against a busy driver. One that was at rest gets `driver`.
    pub async fn change(
        &self,
        id: Timestamp,
        driver: u8,
        change: impl FnOnce(&mut Stack) -> Option<Write>,
    ) -> Result<Option<(Stack, Option<Write>)>, DbError> {
        let lock = with_columns!(
            "UPDATE stacks SET driver = CASE WHEN in_progress THEN driver ELSE $2 END,
                 epoch = CASE WHEN in_progress THEN epoch ELSE epoch + 1 END WHERE id = $1 RETURNING",
            ""
        );
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.begin()).await?;
                let lock = sqlx::query_as(lock).bind(id.micros()).bind(i32::from(driver));
                let Some(row) = lock.fetch_optional(&mut *transaction).await? else { return Ok(None) };
                let found = summary(row)?;
                let Some(mut stack) = complete!(&mut *transaction, found) else { return Ok(None) };
                let write = change(&mut stack);
                if let Some(write) = &write
                    && store!(&mut *transaction, &stack.summary, write)
                {
                    transaction.commit().await?;
                }
                Ok(Some((stack, write)))
            })
        })
        .await
    }

    /// Takes a stack from a driver that is gone, which from then on can write nothing. Tells whether it was first.
    pub async fn take_over(&self, lead: &Lead, driver: u8) -> Result<bool, DbError> {
        let update = "UPDATE stacks SET driver = $3, epoch = epoch + 1, version = $4 WHERE id = $1 AND epoch = $2";
        in_time(async {
            write_to!(self.0, |pool| {
                let update = sqlx::query(update).bind(lead.id.micros()).bind(lead.epoch).bind(i32::from(driver));
                Ok(update.bind(fastrand::i64(..)).execute(pool).await?.rows_affected() == 1)
            })
        })
        .await
    }

    pub async fn forget_deleted(&self, before: Timestamp) -> Result<(), DbError> {
        let delete =
            "DELETE FROM stacks WHERE id IN (SELECT id FROM stacks WHERE deleted AND updated_at < $1 LIMIT 100)";
        in_time(async {
            write_to!(self.0, |pool| sqlx::query(delete).bind(before.micros()).execute(pool).await.map(drop))
        })
        .await
    }

    pub async fn named(&self, name: &str) -> Result<Option<Summary>, DbError> {
        let select = with_columns!("SELECT", "FROM stacks WHERE name = $1");
        let row = async { read!(self.0, |pool| sqlx::query_as(select).bind(name).fetch_optional(pool).await) };
        in_time(async { row.await?.map(summary).transpose() }).await
    }

    pub async fn summary(&self, id: Timestamp) -> Result<Option<Summary>, DbError> {
        let select = with_columns!("SELECT", "FROM stacks WHERE id = $1");
        let row = async { read!(self.0, |pool| sqlx::query_as(select).bind(id.micros()).fetch_optional(pool).await) };
        in_time(async { row.await?.map(summary).transpose() }).await
    }

    /// Those that are not deleted, newest first.
    pub async fn list(&self, owner: Option<&User>, before: i64, limit: usize) -> Result<Vec<Summary>, DbError> {
        let select = with_columns!(
            "SELECT",
            "FROM stacks WHERE NOT deleted AND id < $1 AND owner = COALESCE($2, owner) ORDER BY id DESC LIMIT $3"
        );
        in_time(async {
            let owner = owner.map(encode).transpose()?;
            let rows = read!(self.0, |pool| {
                sqlx::query_as(select).bind(before).bind(owner).bind(limit as i64).fetch_all(pool).await
            });
            rows?.into_iter().map(summary).collect()
        })
        .await
    }

    pub async fn complete(&self, found: &Summary) -> Result<Option<Stack>, DbError> {
        in_time(async { Ok(read!(self.0, |pool| complete!(pool, found))) }).await
    }

    pub async fn definition(&self, id: Timestamp) -> Result<Option<Definition>, DbError> {
        let select = "SELECT delegation, request FROM stack_definitions WHERE stack = $1";
        in_time(async {
            let row: Option<(String, String)> =
                read!(self.0, |pool| sqlx::query_as(select).bind(id.micros()).fetch_optional(pool).await)?;
            row.map(|(delegation, sealed_request)| Ok(Definition { delegation: decode(&delegation)?, sealed_request }))
                .transpose()
        })
        .await
    }

    /// The first `limit` entries that are later than `after`.
    pub async fn log(&self, id: Timestamp, after: Timestamp, limit: usize) -> Result<Vec<Entry>, DbError> {
        let select = "SELECT changes FROM stack_changes WHERE stack = $1 AND last_at > $2 ORDER BY last_at LIMIT $3";
        in_time(async {
            let log: Vec<String> = read!(self.0, |pool| {
                sqlx::query_scalar(select)
                    .bind(id.micros())
                    .bind(after.micros())
                    .bind(limit as i64)
                    .fetch_all(pool)
                    .await
            })?;
            Ok(entries(&log)?.into_iter().filter(|entry| entry.at > after).take(limit).collect())
        })
        .await
    }

    pub async fn leads(&self) -> Result<Vec<Lead>, DbError> {
        let select = "SELECT id, driver, epoch, version FROM stacks WHERE in_progress";
        let rows: Vec<(i64, i32, i64, i64)> =
            in_time(async { read!(self.0, |pool| sqlx::query_as(select).fetch_all(pool).await) }).await?;
        let lead = |(id, driver, epoch, version)| Lead {
            id: Timestamp::from_micros(id),
            driver: driver as u8,
            epoch,
            version,
        };
        Ok(rows.into_iter().map(lead).collect())
    }
}
