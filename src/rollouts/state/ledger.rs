//! What is stored of each of a rollout's minions.

use serde::{Deserialize, Serialize};

use super::occupancy::Queued;
use crate::model::{Jid, Reason, Timestamp};

/// It is stored as JSON, without its empty fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub stage: Stage,
    /// From 1. It is 0 until the minion is in a wave.
    #[serde(skip_serializing_if = "is_zero")]
    pub wave: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_at: Option<Timestamp>,
    /// Of the minion's process, just before the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// The latest job that the rollout has started for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Jid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Its place in the call's `order`. Minions of two ranks are never at work together.
    #[serde(skip_serializing_if = "is_zero")]
    pub rank: usize,
    /// The rank that `order` gives it, if it was moved to rank 0 since it is drained.
    #[serde(skip_serializing_if = "is_zero")]
    pub moved_from: usize,
    /// From 1, the same for minions with one value of the grain `one_per`.
    #[serde(skip_serializing_if = "is_zero")]
    pub group: usize,
    /// The steps that may have been sent, by their position.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepRun>,
    /// What the last try of its check returned, unless that passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_answer: Option<String>,
}

/// A step that may have been sent, and so is never sent again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRun {
    /// `None` until the master has named it, where the master does that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Jid>,
    /// `None` until it has ended. An error says why it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Result<(), String>>,
    /// It has failed without being sent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unsent: bool,
}

impl Entry {
    /// The rank for which its success counts.
    pub fn rank_in_order(&self) -> usize {
        self.rank.max(self.moved_from)
    }

    /// The position of the step that has not ended.
    pub fn open_step(&self) -> Option<usize> {
        self.steps.last().filter(|step| step.outcome.is_none()).map(|_| self.steps.len() - 1)
    }

    /// Whether a step may have run, and the last has not. It means that only in a rollout with `before` and `after`.
    pub fn is_drained(&self) -> bool {
        self.stage != Stage::Succeeded && self.steps.first().is_some_and(|step| !step.is_unsent)
    }

    pub fn may_have_run(&self) -> bool {
        self.sent_at.is_some() && self.stage != Stage::Skipped
    }
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Its preview is still to run.
    Unplanned,
    #[default]
    Waiting,
    /// It is waited for under `deliver_within`.
    Away,
    /// Its steps before the job have begun.
    Before,
    /// The job may have gone out, so it is never sent again.
    Sending,
    /// The master has taken the job.
    Sent,
    /// Its job and its check have succeeded, and steps are left.
    After,
    Succeeded,
    /// It counts against the budget.
    Failed,
    Skipped,
}

impl Stage {
    pub fn is_final(self) -> bool {
        self >= Self::Succeeded
    }

    pub fn is_at_work(self) -> bool {
        (Self::Before..=Self::After).contains(&self)
    }

    /// Whether its job or its check is under way.
    pub fn is_at_job(self) -> bool {
        matches!(self, Self::Sending | Self::Sent)
    }
}

/// What a minion's test run said that it would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Of what would change, as it is shown. It is keyed, since a plan may hold secrets.
    pub digest: String,
    /// The test run.
    pub job: Jid,
    /// A digest of all that its states render to and read, with the job that gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<(String, Jid)>,
}

impl Plan {
    /// One that was never pinned is the same as no other.
    pub fn is_same(&self, other: &Self) -> bool {
        let pins = self.pin.as_ref().zip(other.pin.as_ref());
        self.digest == other.digest && pins.is_some_and(|((own, _), (others, _))| own == others)
    }
}

/// What to store in one transaction.
#[derive(Clone, Debug)]
pub struct Write {
    /// By the minions' indexes.
    pub entries: Vec<(usize, Entry)>,
    pub halted: Option<String>,
    pub checking: usize,
    pub withheld: usize,
    pub is_last: bool,
    /// The minions whose turn begins. The write fails as a whole unless each gets its places.
    pub starts: Vec<usize>,
    /// Since when the rollout has waited for those.
    pub waited_since: Option<Timestamp>,
    /// What it waits for from now on, if that has changed.
    pub queued: Option<Queued>,
}
