//! The rows of the stacks' tables.

use std::sync::Arc;

use crate::{
    db::{DbError, FromRow, Row},
    identity::Delegation,
    model::{Owner, Timestamp},
    stacks::{
        definition::Definition,
        graph::Graph,
        lifecycle::{Lifecycle, Resource},
        stack::{Entry, Stack, Summary},
    },
};

impl FromRow for Summary {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let mut name: String = row.get("name")?;
        // A deleted stack that has given its name to a new one is stored as `NAME/ID`.
        name.truncate(name.find('/').unwrap_or(name.len()));
        Ok(Self {
            created_at: row.get("id")?,
            name,
            owner: Owner { user: row.json("owner")?, account: row.get("account")? },
            master: row.get("master")?,
            parameters: row.json("parameters")?,
            updated_at: row.get("updated_at")?,
            head: row.json("head")?,
            counts: row.json("counts")?,
            version: row.get("version")?,
            announced_until: row.get("announced_until")?,
        })
    }
}

impl FromRow for Definition {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { delegation: row.json("delegation")?, request: row.get("request")?, secrets: row.get("secrets")? })
    }
}

/// On whose authority a stack's calls run.
pub struct Authority {
    pub delegation: Delegation,
    /// The last retry or delete came from someone other than the owner.
    pub is_sponsored: bool,
}

impl FromRow for Authority {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { delegation: row.json("delegation")?, is_sponsored: row.get("sponsored")? })
    }
}

/// A stack's graph, and its resources as the latest update found them.
pub struct Base {
    pub(super) graph: Graph,
    /// Empty before the first update.
    pub(super) resources: Vec<Resource>,
    /// Only later entries of the log apply to `resources`.
    pub at: Timestamp,
}

impl FromRow for Base {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            graph: row.json("graph")?,
            resources: row.json::<Option<_>>("base")?.unwrap_or_default(),
            at: row.get::<Option<_>>("base_at")?.unwrap_or_default(),
        })
    }
}

impl Base {
    pub fn restore(self, summary: Summary, log: Vec<LogRow>) -> Stack {
        let changes = log.into_iter().flat_map(|row| row.entries).map(|entry| entry.change);
        let lifecycle = Lifecycle::restore(Arc::new(self.graph), summary.head.clone(), self.resources, changes);
        Stack { summary, lifecycle }
    }
}

/// The entries of one write.
pub struct LogRow {
    pub entries: Vec<Entry>,
}

impl FromRow for LogRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { entries: row.json("changes")? })
    }
}
