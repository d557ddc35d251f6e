//! What is known of a stack and of its resources. The JSON forms are stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Jid, Map, Timestamp},
    stacks::graph::Work,
};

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
    UpdateInProgress,
    UpdateComplete,
    UpdateFailed,
}

/// What a step does to its resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Update,
    Delete,
}

impl Verb {
    pub fn in_progress(self) -> Status {
        [Status::CreateInProgress, Status::UpdateInProgress, Status::DeleteInProgress][self as usize]
    }

    pub fn ended(self, is_done: bool) -> Status {
        use Status::*;
        let statuses = [[CreateFailed, CreateComplete], [UpdateFailed, UpdateComplete], [DeleteFailed, DeleteComplete]];
        statuses[self as usize][usize::from(is_done)]
    }
}

impl Status {
    /// What is in progress.
    pub fn verb(self) -> Option<Verb> {
        [Verb::Create, Verb::Update, Verb::Delete].into_iter().find(|verb| verb.in_progress() == self)
    }

    pub fn is_in_progress(self) -> bool {
        self.verb().is_some()
    }

    /// Whether it is there as a template describes it.
    pub fn is_made(self) -> bool {
        matches!(self, Self::CreateComplete | Self::UpdateComplete)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The stack as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub status: Status,
    pub reason: Option<String>,
    pub outputs: Map,
    /// Whether a failed create is to be undone.
    pub rollback: bool,
    /// Why the create or the update has failed. While it is set nothing is created, and a delete is a rollback.
    pub failure: Option<String>,
    /// Counts the creates, updates, retries, rollbacks and deletes.
    pub round: u32,
    /// A `wait_for` takes events of this time or later.
    pub listens_since: Timestamp,
    /// Counts the updates.
    pub revision: u32,
    /// The latest update has been through all resources of its template. Only deleting the others may be left.
    pub is_converged: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    pub create_completed: bool,
    /// What `get_attr` reads, encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Arc<str>>,
    /// The stack's revision when its latest create or update began.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub revision: u32,
    /// Set if an earlier template made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Earlier>,
    /// While its step is a `wait_for`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// The reason and the job of its failed create, kept through the delete of a rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<(Option<String>, Option<Jid>)>,
}

impl Resource {
    pub(super) fn end(&mut self, verb: Verb, Outcome { verdict, reason, attributes }: Outcome) {
        let is_done = matches!(verdict, Verdict::Done | Verdict::Skipped);
        self.status = verb.ended(is_done);
        self.reason = reason;
        self.postponed = false;
        self.waiting = None;
        self.jid.take_if(|_| matches!(verdict, Verdict::Skipped | Verdict::NotRun));
        match (verb, verdict) {
            (_, Verdict::NotRun) => {}
            (Verb::Create, _) => {
                // What an earlier try made is still there to be deleted.
                self.attributes = attributes.or(self.attributes.take().filter(|_| self.exists));
                self.exists = true;
                self.create_completed = is_done;
                self.earlier = None;
                self.failure = (!is_done).then(|| (self.reason.clone(), self.jid.clone()));
            }
            (Verb::Update, _) if is_done => {
                self.attributes = attributes;
                self.earlier = None;
            }
            (Verb::Delete, _) if is_done => {
                self.exists = false;
                self.earlier = None;
            }
            _ => {
                // After a failed step it matches no template. One that was partly deleted cannot be updated either.
                if let Some(earlier) = &mut self.earlier {
                    earlier.digest = None;
                    self.create_completed &= verb == Verb::Update;
                }
            }
        }
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// All that is kept of the template that made a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    /// The digest of its create. `None` once a failed step may have changed the resource.
    pub digest: Option<String>,
    /// What its delete takes.
    pub work: Work,
    /// Its delete with the values filled in, encrypted.
    pub delete: Option<Arc<str>>,
    /// The salts of the encrypted attributes that it was filled in from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delete_reads: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Waiting {
    /// Of the event that it waits for.
    pub tag: String,
    /// When it fails, if none has come.
    pub deadline: Timestamp,
}

/// What an entry of a stack's log records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly all are of the large kind")]
pub enum Change {
    Stack { status: Status, reason: Option<String> },
    Resource { index: usize, name: String, state: Resource },
}

impl Change {
    pub fn reason(&self) -> Option<&str> {
        let (Self::Stack { reason, .. } | Self::Resource { state: Resource { reason, .. }, .. }) = self;
        reason.as_deref()
    }
}

/// What an update does to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ResourceChange)]
pub enum Plan {
    Create,
    Update,
    Replace,
    Delete,
    Keep,
    /// It depends on the result of another resource.
    Unknown,
}

/// What can happen to a stack.
#[derive(Clone, Debug)]
pub enum Input {
    Delete,
    Retry,
    /// Counts the stack as deleted, for this reason, and leaves its resources as they are.
    Abandon(String),
    Step(StepId, Progress),
}

/// One create, update or delete of one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepId {
    pub index: usize,
    pub round: u32,
    /// A replacement is a delete and a create in one round.
    pub is_delete: bool,
}

impl StepId {
    pub fn of(index: usize, resource: &Resource) -> Self {
        Self { index, round: resource.round, is_delete: resource.status == Status::DeleteInProgress }
    }
}

#[derive(Clone, Debug)]
pub enum Progress {
    /// Its call was not sent, because of a temporary error.
    Postponed(String),
    /// It asks to try its call again, under this jid.
    Resumed(Option<Jid>),
    /// The master has given its call this jid.
    Named(Jid),
    /// Why its job is held up, or `None` once it no longer is.
    Explained(Option<String>),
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
    Skipped,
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
