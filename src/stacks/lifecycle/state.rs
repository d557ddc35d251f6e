//! What is known of a stack and of its resources. The JSON forms are stored, so a new field needs a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Jid, Map, Timestamp};

/// Only a resource is ever `PENDING`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[schema(as = StackStatus)]
pub enum Status {
    #[default]
    Pending,
    CreateInProgress,
    CreateComplete,
    CreateFailed,
    DeleteInProgress,
    DeleteComplete,
    DeleteFailed,
}

impl Status {
    pub fn is_in_progress(self) -> bool {
        matches!(self, Self::CreateInProgress | Self::DeleteInProgress)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The stack as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    pub status: Status,
    pub reason: Option<String>,
    pub outputs: Map,
    /// Whether a failed create is to be undone.
    pub rollback: bool,
    /// Why the create has failed. While it is set nothing is created, and a delete is a rollback.
    pub failure: Option<String>,
    /// Counts the creates, retries, rollbacks and deletes.
    pub round: u32,
    /// A `wait_for` takes events of this time or later.
    pub listens_since: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    /// The round in which its latest step began, and when.
    pub round: u32,
    pub began_at: Timestamp,
    /// Its step is in progress, and its call has surely not been sent.
    pub postponed: bool,
    /// A create of it has begun, or may have, and it has not been deleted since.
    pub exists: bool,
    /// Whether that create was completed.
    pub whole: bool,
    /// What `get_attr` reads, encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Arc<str>>,
}

/// An entry of a stack's log, and the source of one event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Stack { status: Status, reason: Option<String> },
    Resource { place: usize, name: String, state: Resource },
}

/// What can happen to a stack.
#[derive(Clone, Debug)]
pub enum Input {
    Delete,
    Retry,
    Step(StepId, Progress),
}

/// One create or delete of one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepId {
    pub place: usize,
    pub round: u32,
}

#[derive(Clone, Debug)]
pub enum Progress {
    /// Its call was not sent, for a reason that may pass.
    Postponed(String),
    /// It asks to send its call after all, under this jid.
    Resumed(Option<Jid>),
    /// The master has given its call this jid.
    Named(Jid),
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub attributes: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// Done, with no call sent.
    Needless,
    /// It ran, or may have.
    Failed,
    /// It failed before anything ran.
    NotRun,
}

impl Outcome {
    pub fn because(verdict: Verdict, reason: impl ToString) -> Self {
        Self { verdict, reason: Some(reason.to_string()), attributes: None }
    }
}
