//! All that is stored of a stack's past. Only a purge reads it whole, and writes over it.

use sqlx::AssertSqlSafe;

use super::{read::select_base, rows::Base};
use crate::{
    db::{Db, DbError, FromRow, Row, Transaction, sql, to_json},
    jobs::CLOCKS_DIFFER_BY,
    model::{Jid, Timestamp},
    stacks::{
        lifecycle::{Change, Head, Resource},
        stack::{Entry, Stack, Summary},
    },
};

pub struct History {
    pub head: Head,
    /// The resources as the latest update found them, with their names.
    pub base: Vec<(String, Resource)>,
    base_at: Timestamp,
    pub log: Vec<StoredWrite>,
}

pub struct StoredWrite {
    last_at: Timestamp,
    pub entries: Vec<Entry>,
    /// The entries as they are stored.
    json: String,
}

impl FromRow for StoredWrite {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { last_at: row.get("last_at")?, entries: row.json("changes")?, json: row.get("changes")? })
    }
}

impl History {
    /// Each state that a resource has had, with the resource's name, oldest first.
    pub fn states(&self) -> impl Iterator<Item = (&str, &Resource)> {
        fn states_in(writes: &[StoredWrite]) -> impl Iterator<Item = (&str, &Resource)> {
            writes.iter().flat_map(|write| &write.entries).filter_map(|entry| match &entry.change {
                Change::Resource { name, state, .. } => Some((name.as_str(), state)),
                Change::Stack { .. } => None,
            })
        }
        let (before, after) = self.log.split_at(self.log.partition_point(|write| write.last_at <= self.base_at));
        let base = self.base.iter().map(|(name, resource)| (name.as_str(), resource));
        states_in(before).chain(base).chain(states_in(after))
    }
}

/// The stacks whose log has one of those jids.
pub async fn naming(db: &Db, jids: &[Jid]) -> Result<Vec<Summary>, DbError> {
    let Some(first) = jids.iter().min() else { return Ok(Vec::new()) };
    let select = format!(
        "SELECT * FROM stacks WHERE updated_at >= $2 AND EXISTS (
             SELECT 1 FROM stack_changes, {} WHERE stack = stacks.id AND last_at >= $2 AND {}(changes, value) > 0)",
        db.dialect("jsonb_array_elements_text($1::jsonb)", "json_each($1)"),
        db.dialect("strpos", "instr"),
    );
    let select = sql(AssertSqlSafe(select)).bind(to_json(&jids)?).bind(first.time() - CLOCKS_DIFFER_BY);
    select.keep_plan(false).untimed().all(db).await
}

/// The caller has [locked](super::lock) the stack.
pub async fn history(transaction: &mut Transaction, stack: &Stack) -> Result<History, DbError> {
    let Base { graph, resources, at } = select_base(&stack.summary).one(&mut *transaction).await?;
    let select = sql("SELECT last_at, changes FROM stack_changes WHERE stack = $1 ORDER BY last_at");
    Ok(History {
        head: stack.summary.head.clone(),
        base: graph.nodes.into_iter().map(|node| node.name).zip(resources).collect(),
        base_at: at,
        log: select.bind(stack.summary.created_at).untimed().all(transaction).await?,
    })
}

/// The stack gets a new version, so that an update that was checked against the old one is refused.
pub async fn rewrite(transaction: &mut Transaction, id: Timestamp, history: &History) -> Result<(), DbError> {
    let update = sql("UPDATE stacks SET head = $2, version = $3 WHERE id = $1").bind(id);
    update.bind(to_json(&history.head)?).bind(fastrand::i64(..)).execute(&mut *transaction).await?;
    let base = to_json(&Vec::from_iter(history.base.iter().map(|(_, resource)| resource)))?;
    let update = sql("UPDATE stack_definitions SET base = $2 WHERE stack = $1 AND base IS NOT NULL");
    update.bind(id).bind(base).execute(&mut *transaction).await?;
    for write in &history.log {
        let json = to_json(&write.entries)?;
        if json != write.json {
            let update = sql("UPDATE stack_changes SET changes = $3 WHERE stack = $1 AND last_at = $2");
            update.bind(id).bind(write.last_at).bind(json).execute(&mut *transaction).await?;
        }
    }
    Ok(())
}
