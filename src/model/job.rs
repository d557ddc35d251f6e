use std::{fmt, sync::Arc};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Jid, Json, Load, Timestamp};

/// The name that a runner's or a wheel's result stands under.
pub const MASTER: &str = "master";

/// What one minion, or the master, answered. Its JSON form is stored, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Return {
    pub jid: Jid,
    pub minion: String,
    /// Several functions are joined by commas.
    pub fun: String,
    pub value: Json,
    /// Of several functions, the first that is not zero.
    pub retcode: i64,
    pub success: bool,
    pub ended_at: Timestamp,
    /// What salt-api's clients also see of a return: `out`, and the `retcode` of each of several functions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Json>,
    /// Not the minion's whole answer, but the master's trimmed copy or saltgate's word on a silent runner.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
}

impl Return {
    /// The first return of a minion stands, unless it is provisional and the later one is not.
    pub fn replaces(&self, stored: &Self) -> bool {
        stored.provisional && !self.provisional
    }
}

/// That a job is no longer waited for. Returns may still come, and correct its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub cancelled: bool,
}

impl End {
    /// Of two ends the earlier time stands, and a cancel holds.
    pub fn merge(self, other: Self) -> Self {
        Self { at: self.at.min(other.at), cancelled: self.cancelled || other.cancelled }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobStatus {
    pub fn of(end: Option<End>, counts: Counts) -> Self {
        match end {
            None => Self::Running,
            Some(End { cancelled: true, .. }) => Self::Cancelled,
            Some(_) if counts.total > 0 && counts.succeeded == counts.total => Self::Succeeded,
            Some(_) => Self::Failed,
        }
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResultStatus {
    Pending,
    Succeeded,
    Failed,
    NoResponse,
    Cancelled,
}

impl ResultStatus {
    pub fn of(answer: Option<&Return>, end: Option<End>) -> Self {
        match (answer, end) {
            (Some(answer), _) if answer.success => Self::Succeeded,
            (Some(_), _) => Self::Failed,
            (None, None) => Self::Pending,
            (None, Some(End { cancelled: true, .. })) => Self::Cancelled,
            (None, Some(_)) => Self::NoResponse,
        }
    }
}

/// A job's results, counted. `total` takes in every minion that was expected or that answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: usize,
    pub succeeded: usize,
    pub failed: usize,
}

impl Counts {
    pub fn silent(self) -> usize {
        self.total.saturating_sub(self.succeeded + self.failed)
    }
}

/// A job without its results.
#[derive(Clone, Debug, PartialEq)]
pub struct JobSummary {
    pub load: Arc<Load>,
    pub end: Option<End>,
    pub counts: Counts,
}

impl JobSummary {
    pub fn status(&self) -> JobStatus {
        JobStatus::of(self.end, self.counts)
    }
}

/// All that is known of a job. Each change is idempotent, and their order does not matter: this is the model that
/// every store follows.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub load: Arc<Load>,
    end: Option<End>,
    /// In the order of their arrival.
    returns: IndexMap<String, Arc<Return>>,
    silent: IndexSet<String>,
}

impl Job {
    pub fn new(load: Arc<Load>) -> Self {
        Self { load, end: None, returns: IndexMap::new(), silent: IndexSet::new() }
    }

    pub fn jid(&self) -> &Jid {
        &self.load.jid
    }

    pub fn save_load(&mut self, load: Arc<Load>) {
        if load.authority > self.load.authority {
            self.load = load;
        }
    }

    pub fn expect(&mut self, minions: impl IntoIterator<Item = String>) {
        self.silent.extend(minions.into_iter().filter(|minion| !self.returns.contains_key(minion)));
    }

    /// Whether the return was news.
    pub fn record(&mut self, answer: Arc<Return>) -> bool {
        if self.returns.get(&answer.minion).is_some_and(|stored| !answer.replaces(stored)) {
            return false;
        }
        self.silent.swap_remove(&answer.minion);
        self.returns.insert(answer.minion.clone(), answer);
        true
    }

    pub fn finish(&mut self, end: End) {
        self.end = Some(self.end.map_or(end, |earlier| earlier.merge(end)));
    }

    pub fn end(&self) -> Option<End> {
        self.end
    }

    pub fn returns(&self) -> &IndexMap<String, Arc<Return>> {
        &self.returns
    }

    /// The expected minions that have not answered.
    pub fn silent(&self) -> &IndexSet<String> {
        &self.silent
    }

    /// Every minion by name, with its return if there is one.
    pub fn results(&self) -> Vec<(&str, Option<&Arc<Return>>)> {
        let answered = self.returns.iter().map(|(minion, answer)| (minion.as_str(), Some(answer)));
        let mut results: Vec<_> = answered.chain(self.silent.iter().map(|minion| (minion.as_str(), None))).collect();
        results.sort_unstable_by_key(|(minion, _)| *minion);
        results
    }

    pub fn summary(&self) -> JobSummary {
        let succeeded = self.returns.values().filter(|answer| answer.success).count();
        let (total, failed) = (self.returns.len() + self.silent.len(), self.returns.len() - succeeded);
        JobSummary { load: self.load.clone(), end: self.end, counts: Counts { total, succeeded, failed } }
    }
}
