//! Stacks in the SQL database. A stack's row has its head; its resources are rebuilt from its log of changes.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    driver::Term,
    graph::Graph,
    lifecycle::{Change, Head, Lifecycle, Resource, Status},
};
use crate::{
    auth::{Delegation, Principal},
    cluster::Lease,
    db::{Db, DbError, decode, encode, execute, in_time, read, select, write_to},
    model::{JidClock, Map, MasterName, Owner, RawEvent, Timestamp, User},
};

/// A stack without its resources.
#[derive(Clone)]
pub struct Summary {
    /// Also what the stack is known by, since its name may be used again.
    pub created_at: Timestamp,
    pub name: String,
    pub owner: Owner,
    /// Where its steps run unless they name a master, and beside which it is driven.
    pub master: Option<MasterName>,
    /// With the hidden ones masked.
    pub parameters: Map,
    pub updated_at: Timestamp,
    pub head: Head,
    pub counts: BTreeMap<Status, usize>,
    pub(super) epoch: i64,
    pub(super) version: i64,
}

impl Summary {
    pub fn is_owned_by(&self, user: &Principal) -> bool {
        user.owns(Some(&self.owner), self.created_at)
    }

    pub fn is_visible_to(&self, viewer: &Principal) -> bool {
        viewer.sees(self.is_owned_by(viewer), self.master.as_ref())
    }

    /// Tells this stack from the others that had or will have its name.
    pub fn id(&self) -> String {
        format!("{:016x}", self.created_at.micros())
    }
}

pub struct Stack {
    pub summary: Summary,
    pub lifecycle: Lifecycle,
}

pub struct Definition {
    pub delegation: Delegation,
    /// The request, encrypted.
    pub ciphertext: String,
    /// Of a stack that was updated: all values to hide, encrypted.
    pub secrets: Option<String>,
}

/// What an update replaces.
pub struct Revision {
    definition: Definition,
    graph: Arc<Graph>,
    resources: Vec<Resource>,
    /// The last entry of the log that is in `resources` already.
    base_at: Timestamp,
}

impl Revision {
    pub fn new(definition: Definition, stack: &Lifecycle, base_at: Timestamp) -> Self {
        Self { definition, graph: stack.graph.clone(), resources: stack.resources().to_vec(), base_at }
    }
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

/// Changes that are yet to be stored.
pub struct Write {
    expected_version: i64,
    pub entries: Vec<Entry>,
    revision: Option<Revision>,
    command: Option<Commander>,
}

/// Who has asked for a retry or a delete.
pub enum Commander {
    Owner(Box<Delegation>),
    /// Someone else, who could make all of the stack's calls.
    Sponsor,
}

impl Write {
    /// For [`Store::change`].
    pub fn with(self, revision: Revision) -> Self {
        Self { revision: Some(revision), ..self }
    }

    /// For [`Store::change`].
    pub fn by(self, commander: Commander) -> Self {
        Self { command: Some(commander), ..self }
    }
}

impl Stack {
    /// Takes the lifecycle's changes, if it has any, and updates the summary with them.
    pub(super) fn next_write(&mut self, clock: &JidClock) -> Option<Write> {
        let summary = &mut self.summary;
        let changes = self.lifecycle.take_changes();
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
        summary.head = self.lifecycle.head().clone();
        summary.counts = self.lifecycle.counts();
        Some(Write {
            expected_version: std::mem::replace(&mut summary.version, fastrand::i64(..)),
            entries,
            revision: None,
            command: None,
        })
    }
}

type Row = (i64, String, String, String, i64, String, String, i64, i64, Option<String>, Option<i64>);

macro_rules! with_columns {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " id, name, owner, parameters, updated_at, head, counts, epoch, version, master, account ",
            $after
        )
    };
}

fn summary(
    (id, name, owner, parameters, updated_at, head, counts, epoch, version, master, account): Row,
) -> sqlx::Result<Summary> {
    Ok(Summary {
        created_at: Timestamp::from_micros(id),
        name,
        owner: Owner { user: decode(&owner)?, account: account.map(Timestamp::from_micros) },
        master: master.map(Into::into),
        parameters: decode(&parameters)?,
        updated_at: Timestamp::from_micros(updated_at),
        head: decode(&head)?,
        counts: decode(&counts)?,
        epoch,
        version,
    })
}

/// Reads the rest of a stack, as it was when its summary was read. `None` if it has been removed since.
macro_rules! load_resources {
    ($connection:expr, $summary:expr) => {{
        let (summary, id): (Summary, _) = ($summary.clone(), $summary.created_at.micros());
        let select = "SELECT graph, base, COALESCE(base_at, 0) FROM stack_definitions WHERE stack = $1";
        let found: Option<(String, Option<String>, i64)> =
            sqlx::query_as(select).bind(id).fetch_optional($connection).await?;
        let log =
            "SELECT changes FROM stack_changes WHERE stack = $1 AND last_at > $2 AND last_at <= $3 ORDER BY last_at";
        let log = sqlx::query_scalar(log).bind(id).bind(found.as_ref().map_or(0, |found| found.2));
        let log: Vec<String> = log.bind(summary.updated_at.micros()).fetch_all($connection).await?;
        found.map(|(graph, base, _)| restore(summary, &graph, base.as_deref(), &log)).transpose()?
    }};
}

fn restore(summary: Summary, graph: &str, base: Option<&str>, log: &[String]) -> sqlx::Result<Stack> {
    let base = base.map(decode).transpose()?.unwrap_or_default();
    let changes = entries(log)?.into_iter().map(|entry| entry.change);
    let lifecycle = Lifecycle::restore(Arc::new(decode::<Graph>(graph)?), summary.head.clone(), base, changes);
    Ok(Stack { summary, lifecycle })
}

fn entries(log: &[String]) -> sqlx::Result<Vec<Entry>> {
    let rows: sqlx::Result<Vec<Vec<Entry>>> = log.iter().map(|row| decode(row)).collect();
    Ok(rows?.into_iter().flatten().collect())
}

/// Writes only if the stack still has the expected version, and tells whether it had. Repeating a write is harmless.
macro_rules! store {
    ($connection:expr, $summary:expr, $write:expr) => {{
        let summary: &Summary = $summary;
        let write: &Write = $write;
        let id = summary.created_at.micros();
        let updated_at = summary.updated_at.micros();
        let status = summary.head.status;
        let update =
            "UPDATE stacks SET version = $2, updated_at = $3, in_progress = $4, deleted = $5, head = $6, counts = $7
                      WHERE id = $1 AND version IN ($2, $8)";
        let update = sqlx::query(update).bind(id).bind(summary.version).bind(updated_at);
        let update = update.bind(status.is_in_progress()).bind(status == Status::DeleteComplete);
        let update = update.bind(encode(&summary.head)?).bind(encode(&summary.counts)?).bind(write.expected_version);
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
    /// Tells whether the name was free. A deleted stack of that name is removed.
    pub async fn insert(
        &self,
        stack: &Stack,
        definition: &Definition,
        first: &Write,
        driver: u8,
    ) -> Result<bool, DbError> {
        let summary = &stack.summary;
        let id = stack.summary.created_at.micros();
        let insert = "INSERT INTO stacks
                (id, name, owner, parameters, driver, epoch, version, updated_at, in_progress, deleted, head, counts, master,
                 account)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $1, FALSE, FALSE, '', '', $8, $9) ON CONFLICT (name) DO NOTHING";
        let define = "INSERT INTO stack_definitions (stack, graph, delegation, request) VALUES ($1, $2, $3, $4)";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let free = sqlx::query("DELETE FROM stacks WHERE name = $1 AND deleted").bind(&summary.name);
                free.execute(&mut *transaction).await?;
                let insert = sqlx::query(insert).bind(id).bind(&summary.name).bind(encode(&summary.owner.user)?);
                let insert = insert.bind(encode(&summary.parameters)?).bind(i32::from(driver));
                let insert = insert.bind(summary.epoch).bind(first.expected_version).bind(summary.master.as_deref());
                let insert = insert.bind(summary.owner.account.map(Timestamp::micros));
                if insert.execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(false);
                }
                let define = sqlx::query(define).bind(id).bind(encode(&*stack.lifecycle.graph)?);
                let define = define.bind(encode(&definition.delegation)?).bind(&definition.ciphertext);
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
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let is_stored = store!(&mut *transaction, summary, write);
                transaction.commit().await.map(|()| is_stored)
            })
        })
        .await
    }

    /// Changes a stack under a lock, so that it wins against a busy driver. One that was not in progress gets `driver`.
    pub async fn change(
        &self,
        id: Timestamp,
        driver: u8,
        change: impl FnOnce(&mut Stack) -> Option<Write>,
    ) -> Result<Option<(Stack, Option<Write>)>, DbError> {
        let define = "UPDATE stack_definitions SET graph = $2, delegation = $3, request = $4, secrets = $5, base = $6,
                          base_at = $7, sponsored = FALSE WHERE stack = $1";
        let command =
            "UPDATE stack_definitions SET sponsored = $2, delegation = COALESCE($3, delegation) WHERE stack = $1";
        let lock = with_columns!(
            "UPDATE stacks SET driver = CASE WHEN in_progress THEN driver ELSE $2 END,
                 epoch = CASE WHEN in_progress THEN epoch ELSE epoch + 1 END WHERE id = $1 RETURNING",
            ""
        );
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let lock = sqlx::query_as(lock).bind(id.micros()).bind(i32::from(driver));
                let Some(row) = lock.fetch_optional(&mut *transaction).await? else { return Ok(None) };
                let found = summary(row)?;
                let Some(mut stack) = load_resources!(&mut *transaction, found) else { return Ok(None) };
                let write = change(&mut stack);
                if let Some(write) = &write
                    && store!(&mut *transaction, &stack.summary, write)
                {
                    if let Some(Revision { definition, graph, resources, base_at }) = &write.revision {
                        let define = sqlx::query(define)
                            .bind(id.micros())
                            .bind(encode(&**graph)?)
                            .bind(encode(&definition.delegation)?);
                        let define =
                            define.bind(&definition.ciphertext).bind(&definition.secrets).bind(encode(resources)?);
                        define.bind(base_at.micros()).execute(&mut *transaction).await?;
                        let show = sqlx::query("UPDATE stacks SET parameters = $2 WHERE id = $1").bind(id.micros());
                        show.bind(encode(&stack.summary.parameters)?).execute(&mut *transaction).await?;
                    }
                    if let Some(commander) = &write.command {
                        let own = if let Commander::Owner(own) = commander { Some(encode(own)?) } else { None };
                        let command = sqlx::query(command).bind(id.micros()).bind(own.is_none()).bind(own);
                        command.execute(&mut *transaction).await?;
                    }
                    transaction.commit().await?;
                }
                Ok(Some((stack, write)))
            })
        })
        .await
    }

    /// Records a new term, after which the driver before can write nothing. Tells whether it is the latest.
    pub async fn fence(&self, term: Term, driver: u8) -> Result<bool, DbError> {
        let update = "UPDATE stacks SET driver = $3, epoch = $2, version = $4 WHERE id = $1 AND epoch < $2";
        execute!(self.0, update, term.id.micros(), term.epoch, i32::from(driver), fastrand::i64(..))
    }

    /// Gives a master to the stacks that the first release last drove in this slot.
    pub async fn adopt(&self, driver: u8, master: &str) -> Result<(), DbError> {
        execute!(
            self.0,
            "UPDATE stacks SET master = $2 WHERE driver = $1 AND master IS NULL",
            i32::from(driver),
            master
        )
        .map(drop)
    }

    pub async fn forget_deleted(&self, before: Timestamp) -> Result<(), DbError> {
        let delete =
            "DELETE FROM stacks WHERE id IN (SELECT id FROM stacks WHERE deleted AND updated_at < $1 LIMIT 100)";
        execute!(self.0, delete, before.micros()).map(drop)
    }

    pub async fn named(&self, name: &str) -> Result<Option<Summary>, DbError> {
        let select = with_columns!("SELECT", "FROM stacks WHERE name = $1");
        Ok(select!(self.0, select, name)?.pop().map(summary).transpose()?)
    }

    pub async fn summary(&self, id: Timestamp) -> Result<Option<Summary>, DbError> {
        let select = with_columns!("SELECT", "FROM stacks WHERE id = $1");
        Ok(select!(self.0, select, id.micros())?.pop().map(summary).transpose()?)
    }

    /// Those that are not deleted, newest first.
    pub async fn list(&self, owner: Option<&User>, before: i64, limit: usize) -> Result<Vec<Summary>, DbError> {
        let select = with_columns!(
            "SELECT",
            "FROM stacks WHERE NOT deleted AND id < $1 AND owner = COALESCE($2, owner) ORDER BY id DESC LIMIT $3"
        );
        let owner = owner.map(encode).transpose()?;
        Ok(select!(self.0, select, before, owner, limit as i64)?.into_iter().map(summary).collect::<Result<_, _>>()?)
    }

    pub async fn load_resources(&self, found: &Summary) -> Result<Option<Stack>, DbError> {
        in_time(async { Ok(read!(self.0, |pool| load_resources!(pool, found))) }).await
    }

    pub async fn definition(&self, id: Timestamp) -> Result<Option<Definition>, DbError> {
        let select = "SELECT delegation, request, secrets FROM stack_definitions WHERE stack = $1";
        let Some((delegation, ciphertext, secrets)): Option<(String, _, _)> =
            select!(self.0, select, id.micros())?.pop()
        else {
            return Ok(None);
        };
        Ok(Some(Definition { delegation: decode::<Delegation>(&delegation)?.or_since(id), ciphertext, secrets }))
    }

    /// False if the stack is in progress.
    pub async fn set_owner(&self, id: Timestamp, owner: &Owner, delegation: &Delegation) -> Result<bool, DbError> {
        let own = "UPDATE stacks SET owner = $2, version = $3, account = $4 WHERE id = $1 AND NOT in_progress";
        let delegate = "UPDATE stack_definitions SET delegation = $2, sponsored = FALSE WHERE stack = $1";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let own = sqlx::query(own).bind(id.micros()).bind(encode(&owner.user)?).bind(fastrand::i64(..));
                let own = own.bind(owner.account.map(Timestamp::micros));
                if own.execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(false);
                }
                sqlx::query(delegate).bind(id.micros()).bind(encode(delegation)?).execute(&mut *transaction).await?;
                transaction.commit().await.map(|()| true)
            })
        })
        .await
    }

    /// As the last retry or delete has left it, with whether that came from someone other than the owner.
    pub async fn delegation(&self, id: Timestamp) -> Result<Option<(Delegation, bool)>, DbError> {
        let select = "SELECT delegation, sponsored FROM stack_definitions WHERE stack = $1";
        let Some((delegation, is_sponsored)): Option<(String, bool)> = select!(self.0, select, id.micros())?.pop()
        else {
            return Ok(None);
        };
        Ok(Some((decode::<Delegation>(&delegation)?.or_since(id), is_sponsored)))
    }

    /// The first `limit` entries that are later than `after`.
    pub async fn log(&self, id: Timestamp, after: Timestamp, limit: usize) -> Result<Vec<Entry>, DbError> {
        let select = "SELECT changes FROM stack_changes WHERE stack = $1 AND last_at > $2 ORDER BY last_at LIMIT $3";
        let log = select!(self.0, select, id.micros(), after.micros(), limit as i64)?;
        let log: Vec<String> = log.into_iter().map(|(changes,)| changes).collect();
        Ok(entries(&log)?.into_iter().filter(|entry| entry.at > after).take(limit).collect())
    }

    /// The stacks in progress, each with the lease that its row records, its term and its version.
    pub async fn in_progress(&self) -> Result<Vec<(Lease, (Term, i64))>, DbError> {
        let select = "SELECT id, master, driver, epoch, version FROM stacks WHERE in_progress";
        let rows = select!(self.0, select)?;
        let open = |(id, master, driver, epoch, version): (i64, Option<String>, i32, i64, i64)| {
            let master = master.map(Into::into);
            let holder = Some(driver as u8);
            let due = Timestamp::default();
            (
                Lease { id: id.to_string(), master, holder, epoch, due },
                (Term { id: Timestamp::from_micros(id), epoch }, version),
            )
        };
        Ok(rows.into_iter().map(open).collect())
    }
}
