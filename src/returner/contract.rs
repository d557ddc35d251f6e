use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::model::{
    AuditRecord, Client, End, Event, EventId, Jid, Job, JobStatus, JobSummary, Json, Load, MasterName, Origin, Return,
    Timestamp, User,
};

/// A store of job history. One conformance suite holds each store to this text.
///
/// Writes are idempotent and order-free: a return may come before its load, or twice. What they add up to is what
/// [`Job`] makes of them. A job can be read once it has a load.
#[async_trait]
pub trait Returner: Send + Sync {
    /// Opens the job of a jid that someone passed in, and tells whether it was free. Of many who try at once, one wins.
    async fn prep_jid(&self, load: &Arc<Load>) -> Result<bool, StoreError>;

    /// Stores the records durably. After an error some may be stored: write them all again.
    async fn write(&self, records: &[Record]) -> Result<(), StoreError>;

    /// A job with its notes and every result. Where their values are large together, the returns are [unloaded](Return::unloaded).
    /// The store sets its own time limits here.
    async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError>;

    /// The values of those of the minions' returns that are stored, in any order.
    async fn values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError>;

    /// Those of the minions whose stored return is not provisional, in any order.
    async fn answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError>;

    /// A job with every value, however large.
    async fn job(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        let Some(mut job) = self.outline(jid).await? else { return Ok(None) };
        let loaded: Vec<_> = super::loaded(self, job.unloaded()).try_collect().await?;
        loaded.into_iter().for_each(|answer| job.replace(answer));
        Ok(Some(job))
    }

    /// Those of the jobs that are stored, in any order.
    async fn summaries(&self, jids: &[Jid]) -> Result<Vec<JobSummary>, StoreError>;

    /// Up to `limit` jobs that pass the filter, highest jid first.
    async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError>;

    /// The jobs that have not ended, in any order. It reads no load.
    async fn running(&self) -> Result<Vec<Jid>, StoreError>;

    /// Up to `limit` minions that have a stored return and whose id is above `after`, in the byte order of their ids.
    /// The `master` of a runner or wheel job is no minion.
    async fn minions(&self, after: Option<&str>, limit: usize) -> Result<Vec<Minion>, StoreError>;

    /// The minion's highest jid of each function, ordered by function. Each is of a stored return.
    async fn last_jobs(&self, minion: &str) -> Result<Vec<LastJob>, StoreError>;

    /// Up to `limit` events that pass the filter, in the order of their ids. A large page waits, as a large job does.
    async fn events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError>;

    /// Removes a little of what is older than `before`: ended jobs with their returns and events, records whose load
    /// never came, and events of no job. Tells whether there may be more to remove.
    async fn clean_old_jobs(&self, before: Timestamp) -> Result<bool, StoreError>;

    /// Whether the store takes writes now, and if not, why.
    async fn ping(&self) -> Result<(), StoreError>;
}

/// Keeps what follows from records, apart from the job history. It gets each record that goes to the store, and gets
/// it again until both have taken it.
#[async_trait]
pub trait Tap: Send + Sync {
    async fn write(&self, records: &[Record]) -> Result<(), StoreError>;

    /// Whether the store must wait for it, so that after a crash the store has nothing that it has not seen.
    fn precedes_store(&self) -> bool {
        true
    }

    /// Whether anything may follow from an event with this tag.
    fn wants(&self, _tag: &str) -> bool {
        false
    }
}

/// One fact to store. Its JSON form is the spool's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Load(Arc<Load>),
    /// Adds to the minions that the job waits for.
    Minions {
        jid: Jid,
        minions: Vec<String>,
    },
    Return(Arc<Return>),
    End {
        jid: Jid,
        end: End,
    },
    /// An id is stored once. The [note](crate::model::Note::of) that it tells of is stored with its job.
    Event(Arc<Event>),
    /// For a [`Tap`]. A store leaves it out.
    Audit(Arc<AuditRecord>),
}

impl Record {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Load(load) => 512 + serde_json::to_vec(&(&load.arg, &load.kwarg)).map_or(0, |json| json.len()),
            Self::Minions { minions, .. } => minions.iter().map(|minion| 64 + minion.len()).sum(),
            Self::Return(answer) => 256 + answer.value.text().len(),
            Self::End { .. } => 64,
            Self::Event(event) => event.weight(),
            Self::Audit(record) => 512 + record.minions.iter().map(|minion| 32 + minion.len()).sum::<usize>(),
        }
    }
}

/// Every field that is set must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobFilter {
    /// Jids below this one: a page's cursor.
    pub before: Option<Jid>,
    pub status: Option<JobStatus>,
    /// Equal to the load's functions, joined by commas.
    pub fun: Option<String>,
    /// Expected, or answered.
    pub minion: Option<String>,
    /// A name, under any eauth.
    pub user: Option<String>,
    pub owner: Option<User>,
    pub client: Option<Client>,
    pub origin: Option<Origin>,
    /// Of this master, alone or among several.
    pub master: Option<MasterName>,
    pub scope: Option<Scope>,
    /// The time in the jid is this or later.
    pub since: Option<Timestamp>,
    /// The time in the jid is earlier.
    pub until: Option<Timestamp>,
}

/// The jobs whose load has one of these as its `master`, and those of `or_owner`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub masters: Vec<MasterName>,
    pub or_owner: Option<User>,
}

impl JobFilter {
    /// Whether `master` and `scope` hold.
    pub fn is_of_its_masters(&self, load: &Load) -> bool {
        let is_within = |scope: &Scope| {
            scope.masters.contains(&load.master) || (scope.or_owner.is_some() && scope.or_owner == load.requester())
        };
        self.master.as_ref().is_none_or(|master| load.is_on(master)) && self.scope.as_ref().is_none_or(is_within)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventFilter {
    /// Ids above this one.
    pub after: Option<EventId>,
    pub jid: Option<Jid>,
    /// Exactly this tag.
    pub tag: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Minion {
    pub id: String,
    /// The latest `ended_at` of its last jobs.
    pub last_seen: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LastJob {
    pub minion: String,
    pub fun: String,
    pub jid: Jid,
    pub success: bool,
    pub ended_at: Timestamp,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Trying again later may work.
    #[error("the job store is unavailable: {0}")]
    Unavailable(String),
    /// The store is up, and will never take or give this.
    #[error("the job store refused the data: {0}")]
    Refused(String),
    #[error("the job store is unavailable and the spool cannot take more: {0}")]
    SpoolFull(String),
}

impl StoreError {
    /// The cause, without the words that say which kind of error it is.
    pub fn reason(self) -> String {
        let (Self::Unavailable(reason) | Self::Refused(reason) | Self::SpoolFull(reason)) = self;
        reason
    }
}
