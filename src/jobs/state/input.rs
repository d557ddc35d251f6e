//! What can happen to a job, and what follows from it.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::Timing;
use crate::{
    model::{Job, Load, MasterName, Part, Progress, Reason, Return, Timestamp, rollout::Steps},
    returner::Record,
    salt::BatchProgress,
};

/// What can happen to a job.
#[derive(Clone, Debug)]
pub enum Input {
    /// The engine has taken the call.
    Published {
        minions: Vec<String>,
        timing: Timing,
    },
    /// The call never reached a minion.
    Refused {
        why: String,
        at: Timestamp,
    },
    /// The job's `new` event names its minions. The master has no key for the `missing` among them.
    Announced {
        load: Option<Arc<Load>>,
        minions: Vec<String>,
        missing: Vec<String>,
    },
    /// A return has told more of the load than the `new` event did.
    Completed(Arc<Load>),
    /// More of the job's results are still to be found. It does not end until each of these has its `Released`.
    Held,
    Released,
    /// More results that the job has. One with a reason is not waited for.
    Found(Vec<(String, Option<Reason>)>),
    /// News of one master's part of a call to several. Its results are not waited for until they are `Sending`.
    Part {
        master: MasterName,
        part: Part,
    },
    Sending(Vec<String>),
    /// The master has not taken the call for these results, or has not said so. It is sent nothing more.
    PartFailed {
        master: MasterName,
        part: Part,
        names: Vec<String>,
    },
    /// Salt runs the job as a batch of its own.
    BatchProgress(BatchProgress),
    /// A return, in time or late. If the job cache `has_more` of it, the job's end waits for that.
    Returned {
        answer: Arc<Return>,
        has_more: bool,
    },
    /// A minion has run one more state.
    Progressed(String, Progress),
    /// The job cache was asked for trimmed returns.
    Fetched {
        asked: Vec<String>,
        found: HashSet<String>,
    },
    /// The orchestration or the rollout has started a job.
    StartedChild(Arc<Load>),
    /// The store has this of the job.
    Loaded(Arc<Job>),
    /// Another replica stores this.
    Relayed(Record),
    /// The store may have more of the job than this replica has heard.
    Missed,
    /// This replica drives a job that began elsewhere, or a rollout that has waited.
    Followed(Timing),
    /// The job's driver is gone, and this replica takes its place.
    TakenOver {
        timing: Timing,
        /// False for a job of the embedded engine, which ends with its process.
        survived: bool,
        /// The master has no job cache, so the returns that nobody heard are lost.
        lost_returns: bool,
    },
    /// Of the minions that were asked, the `gone` do not run the job. The `idle` among them said so.
    Probed {
        gone: Vec<String>,
        idle: Vec<String>,
    },
    /// The master was away, so the minions' silence says nothing.
    ProbeFailed,
    /// A rollout on this replica decides which minions get the job, and when it is over. It takes the job's [`News`].
    RolloutBegan,
    /// The rollout has taken these steps so far.
    Stepped(Steps),
    /// The rollout no longer waits for these minions.
    Settled(Vec<(String, Reason)>),
    /// A call in a minion's turn has ended. It is told as an event, with this data.
    TurnAdvanced(serde_json::Value, Timestamp),
    /// The rollout leaves these minions drained.
    Drained(BTreeSet<String>),
    /// A retry or a rollback that covers the job's minions has begun.
    FollowedUp(Arc<Load>),
    RolloutEnded {
        cancelled: bool,
        reason: Option<String>,
        at: Timestamp,
    },
    /// This replica no longer drives the job: another has taken it over, or its rollout only waits.
    Deposed,
    /// Nobody is left to wait for.
    TimedOut(Timestamp),
    CancelBegan,
    /// What minions answered when they were told to kill the job.
    KillAnswered {
        killed: Vec<String>,
        idle: Vec<String>,
    },
    /// These said that they do not run the job, and may still.
    KillMissed(Vec<(String, Reason)>),
    CancelFailed,
    Cancelled {
        reason: Option<String>,
        at: Timestamp,
    },
}

/// What follows from an [`Input`].
#[derive(Debug, Default)]
pub struct Effects {
    /// To be stored.
    pub records: Vec<Record>,
    /// The job has just ended. These are its end event and its end, to be stored after `records`.
    pub end: Vec<Record>,
    /// Start to fetch [trimmed](super::JobState::trimmed) returns, until there are none.
    pub fetch: bool,
    /// Read the job from the store.
    pub fell_behind: bool,
    /// Results that the job did not have before, for the audit trail. A follower leaves them to the job's driver.
    pub new_results: Vec<String>,
}

/// What a job tells its rollout.
#[derive(Debug)]
pub enum News {
    Returned(String),
    /// The minion is no longer waited for.
    Gone(String, Reason),
}
