//! What a store is asked for, and the rows that it gives beside jobs and events.

use crate::model::{Client, EventId, Jid, JobStatus, JobSummary, Load, MasterName, Origin, Purpose, Timestamp, User};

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
    /// Leaves out the steps of rollouts, and the tries of their checks.
    pub without_steps: bool,
}

/// The jobs whose load has one of these as its `master`, and those of `or_owner`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub masters: Vec<MasterName>,
    pub or_owner: Option<User>,
}

impl JobFilter {
    /// Whether all fields hold that a summary tells of, but for the range of jids.
    pub fn passes_summary(&self, job: &JobSummary) -> bool {
        let load = &job.load;
        self.status.is_none_or(|status| job.status() == status)
            && self.fun.as_ref().is_none_or(|fun| load.fun.to_string() == *fun)
            && (self.user.is_none() || self.user == load.user)
            && (self.owner.is_none() || self.owner == load.requester())
            && self.client.is_none_or(|client| load.client == client)
            && self.origin.is_none_or(|origin| load.origin == origin)
            && self.passes_unindexed(load)
    }

    /// Whether `master`, `scope` and `without_steps` hold.
    pub fn passes_unindexed(&self, load: &Load) -> bool {
        let is_within = |scope: &Scope| {
            scope.masters.contains(&load.master) || (scope.or_owner.is_some() && scope.or_owner == load.requester())
        };
        let is_step = load.cause.purpose.is_some_and(|purpose| Purpose::OF_TURNS.contains(&purpose));
        self.master.as_ref().is_none_or(|master| load.is_on(master))
            && self.scope.as_ref().is_none_or(is_within)
            && !(self.without_steps && is_step)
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
