//! What a job's status alone does not say.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::{
    Event, Jid, MasterName, Part,
    rollout::{Step, Steps},
};

/// Why a minion has no return, or why its return does not decide. Where two replicas disagree, the later variant stands, since it knows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NoAnswer,
    CancelUnconfirmed,
    BatchInterrupted,
    NotRunning,
    StillQueued,
    GatewayStopped,
    Killed,
    NotStarted,
    MissedPing,
    UnknownMinion,
    MayNotMatch,
    SyndicDown,
    MinionsUnknown,
    MasterUnanswered,
    MasterFailed,
    OverBudget,
    TooLate,
    Refused,
    NeverBack,
    NoPlan,
    PlanChanged,
    Unchecked,
    CheckFailed,
    NoRestart,
    NeverChecked,
    ReturnLost,
    PreviewFailed,
    StayedBusy,
    CommandTimedOut,
    CommandNotRun,
    StatesDisabled,
    NoKeyChanged,
    ReturnNotStored,
    BeforeFailed,
    AfterFailed,
    UnsafeId,
    NoPlace,
    NoEarlierSuccess,
    MasterNotKnown,
}

impl Reason {
    pub fn words(self) -> &'static str {
        match self {
            Self::NoAnswer => "The minion did not answer, so it may or may not have run the job.",
            Self::CancelUnconfirmed => {
                "The minion did not answer the cancel, so the job may still run to its end there."
            }
            Self::BatchInterrupted => "saltgate stopped during this batch, so the minion may never have got the job.",
            Self::NotRunning => "The minion said that it is not running the job, and no return came from it.",
            Self::StillQueued => {
                "The job waits in the minion's queue, where no cancel reaches it, so it may still run to its end there."
            }
            Self::GatewayStopped => "saltgate stopped before the job ended, and embedded minions stop with it.",
            Self::Killed => "The job was killed while it ran, so a part of its work may be done.",
            Self::NotStarted => "The job never started here: it stopped before this minion's turn.",
            Self::MissedPing => "The job never started here: the minion did not answer the ping before it.",
            Self::UnknownMinion => "The master has no accepted key for a minion of this name.",
            Self::MasterNotKnown => "No master that took the job has a minion of this name. It may belong to another.",
            Self::MayNotMatch => {
                "The minion did not answer, and the master has no data to tell whether the target means it."
            }
            Self::SyndicDown => {
                "This syndic did not answer, so the minions below it are not known to have got the job."
            }
            Self::MinionsUnknown => "saltgate could not find out which other minions of this master got the job.",
            Self::MasterUnanswered => "This master did not say whether it took the job, so it may or may not have run.",
            Self::MasterFailed => "The job never started here: its master did not take it.",
            Self::OverBudget => "The job never started here: more minions had failed than max_failures allows.",
            Self::TooLate => "The job never started here: not_after had passed before this minion's turn.",
            Self::Refused => "The job never started here: it was no longer allowed by this minion's turn.",
            Self::NeverBack => "The job never started here: the minion was away until deliver_within had passed.",
            Self::NoPlan => "The job never started here: the minion's test run gave no plan.",
            Self::PlanChanged => "The job never started here: the minion's plan had changed since it was approved.",
            Self::Unchecked => "The job has succeeded here, and its check has not passed.",
            Self::CheckFailed => "The minion's check did not pass within its timeout.",
            Self::NoRestart => "The minion was not seen to restart within the check's timeout, so it was not checked.",
            Self::NeverChecked => {
                "No return came, and the minion was not seen to restart within the check's timeout. It may or may not have run the job."
            }
            Self::ReturnLost => "The job's own return never came. The minion has restarted, and has passed its check.",
            Self::ReturnNotStored => {
                "The job ran here, with this status. saltgate stopped before it had stored the return."
            }
            Self::PreviewFailed => "The job never started here: the minion's test run gave this error, and no plan.",
            Self::StayedBusy => "The job never started here: the minion was busy with another state run for too long.",
            Self::BeforeFailed => "The job never started here: a step before it did not succeed.",
            Self::AfterFailed => "The job has succeeded here, and a step after it has not.",
            Self::UnsafeId => "The job never started here: a step would read this minion's id as more than a name.",
            Self::NoPlace => {
                "The job never started here: its rollout had left as many minions drained as max_unavailable allows."
            }
            Self::NoEarlierSuccess => {
                "The job never started here: it has succeeded on none of the minions that go first."
            }
            Self::CommandTimedOut => "The command was killed at its timeout.",
            Self::CommandNotRun => "Salt could not run the command.",
            Self::StatesDisabled => "No state was run: state.disable has turned this run off on the minion.",
            Self::NoKeyChanged => "No key was changed: none that the call matches was in a state that it acts on.",
        }
    }

    /// Whether saltgate has not sent the job to the minion.
    pub fn is_unsent(self) -> bool {
        use Reason::*;
        self.is_withheld()
            || matches!(
                self,
                NotStarted
                    | MissedPing
                    | MasterFailed
                    | NeverBack
                    | NoPlan
                    | PlanChanged
                    | PreviewFailed
                    | StayedBusy
                    | BeforeFailed
                    | UnsafeId
            )
    }

    /// Whether a cancel may not have stopped the job there.
    pub fn is_unconfirmed(self) -> bool {
        matches!(self, Self::CancelUnconfirmed | Self::StillQueued)
    }

    /// Whether a rollout held the job back from a minion that could have run it. Such a result is `cancelled`.
    pub fn is_withheld(self) -> bool {
        matches!(self, Self::OverBudget | Self::TooLate | Self::Refused | Self::NoPlace | Self::NoEarlierSuccess)
    }
}

/// What is known of a job beside its results.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    /// Of the job as a whole.
    pub reason: Option<String>,
    /// By minion.
    pub reasons: HashMap<String, Reason>,
    /// The jobs that this orchestration started.
    pub children: BTreeSet<Jid>,
    /// Of a call to several masters.
    pub parts: BTreeMap<MasterName, Part>,
    /// Of a rollout.
    pub steps: Steps,
    /// The minions that a rollout has left between their `before` and the end of their `after`.
    pub drained: BTreeSet<String>,
    /// The jobs that have tried it again.
    pub retries: BTreeSet<Jid>,
    /// The jobs that undo it.
    pub rollbacks: BTreeSet<Jid>,
}

/// One addition to a job's [`Notes`]. An event of saltgate's own tells of it, and a store keeps it with the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reasons: BTreeMap<Reason, BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<Jid>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub masters: BTreeMap<MasterName, Part>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub drained: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried_by: Option<Jid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_back_by: Option<Jid>,
    #[serde(flatten)]
    pub step: Option<Step>,
}

impl Note {
    /// The kinds of events that carry one.
    pub const END: &str = "end";
    pub const CHILD: &str = "child";
    pub const MASTER: &str = "master";
    pub const PHASE: &str = "phase";
    pub const RETRY: &str = "retry";
    pub const ROLLBACK: &str = "rollback";
    /// A kind that carries none.
    pub const STEP: &str = "step";

    pub fn tag(jid: &Jid, kind: &str) -> String {
        format!("saltgate/job/{jid}/{kind}")
    }

    /// Most jobs' end events have none.
    pub fn of(event: &Event) -> Option<Self> {
        let data = event.tag.starts_with("saltgate/job/").then(|| event.data.text())?;
        serde_json::from_str(data).ok().filter(|note| *note != Self::default())
    }
}

impl Notes {
    /// Idempotent, and the order of notes does not matter.
    pub fn add(&mut self, note: Note) {
        self.reason = self.reason.take().max(note.reason);
        self.children.extend(note.child);
        self.steps.0.extend(note.step);
        self.drained.extend(note.drained);
        self.retries.extend(note.retried_by);
        self.rollbacks.extend(note.rolled_back_by);
        self.add_parts(&note.masters);
        for (reason, minions) in note.reasons {
            minions.into_iter().for_each(|minion| self.explain(minion, reason));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.reason = self.reason.take().max(other.reason.clone());
        self.children.extend(other.children.iter().cloned());
        self.add_parts(&other.parts);
        self.steps.0.extend(other.steps.0.iter().cloned());
        self.drained.extend(other.drained.iter().cloned());
        self.retries.extend(other.retries.iter().cloned());
        self.rollbacks.extend(other.rollbacks.iter().cloned());
        other.reasons.iter().for_each(|(minion, reason)| self.explain(minion.clone(), *reason));
    }

    fn add_parts(&mut self, parts: &BTreeMap<MasterName, Part>) {
        parts.iter().for_each(|(master, part)| self.parts.entry(master.clone()).or_default().merge(part));
    }

    fn explain(&mut self, minion: String, reason: Reason) {
        self.reasons.entry(minion).and_modify(|known| *known = reason.max(*known)).or_insert(reason);
    }
}
