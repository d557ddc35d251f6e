//! How far a job and its results have come.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Load, Timestamp, rollout::Phase};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum ResultStatus {
    Pending,
    Succeeded,
    Failed,
    NoResponse,
    Cancelled,
}

impl ResultStatus {
    /// Of a minion that has no return.
    pub fn of_silent(end: Option<End>) -> Self {
        match end {
            None => Self::Pending,
            Some(End { cancelled: true, .. }) => Self::Cancelled,
            Some(_) => Self::NoResponse,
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

/// What a list shows of a rollout, and no store of jobs can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RolloutCounts {
    pub phase: Option<Phase>,
    /// They count as failed in the store, and are pending while the job runs.
    pub checking: usize,
    /// They count as silent in the store, and are cancelled once the job has ended.
    pub withheld: usize,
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

/// How far a minion is through a run of states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub done: u32,
    pub total: u32,
}
