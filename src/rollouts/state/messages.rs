//! What a rollout asks its driver to do, and what it is told.

use std::sync::Arc;

use super::{
    Plan, Write,
    occupancy::{Needs, Occupancy},
};
use crate::model::{
    Jid, Reason,
    rollout::{After, StepKind, Steps},
};

/// Minions of one master.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The master's index.
    pub master: usize,
    /// The minions' indexes.
    pub indexes: Vec<usize>,
}

#[derive(Debug)]
pub enum Action {
    /// Gives [`Input::Planned`] or [`Input::Busy`] for each, or a setback.
    Preview(Group),
    /// Checks rights, presence and plans. Gives [`Input::Prepared`] and [`Input::Busy`], or a setback.
    Prepare(Group),
    /// Gives [`Input::Published`] or [`Input::NotPublished`].
    Publish(Group),
    /// Sends a minion's step at this position. Gives [`Input::StepNotSent`], or [`Input::StepSent`] and then
    /// [`Input::StepEnded`].
    SendStep(usize, usize),
    /// The same for a step that an earlier driver may have sent. Gives [`Input::StepEnded`].
    FollowStep(usize, usize),
    /// Tell that a call in a minion's turn has succeeded or failed.
    Tell(usize, TurnCall, bool),
    /// Starts the rollback, unless an earlier driver has. Gives [`Input::RolledBack`].
    RollBack,
    /// Gives [`Input::Pinged`].
    Ping(Group),
    /// A master's minions, each with what must have happened on it first. Gives [`Input::Tried`] for each.
    Check(usize, Vec<(usize, After)>),
    /// Gives [`Input::Stored`], [`Input::NotStored`] or [`Input::NoPlace`]. There is one at a time.
    Store(Write),
    /// Gives [`Input::Steps`].
    AddStep(StepKind),
    /// Gives [`Input::Killed`].
    Kill,
    /// These minions' entries are final: tell the job.
    Settle(Vec<usize>),
    End {
        cancelled: bool,
        reason: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub enum Input {
    Steps(Steps),
    /// A cancel that could not be stored as a step.
    Cancel,
    /// saltgate is stopping, and leaves the rest to the next driver. Where the minions stop with it, it `ends_turns` first.
    Drain {
        ends_turns: bool,
    },
    /// What the rules ask of each minion now, and who has the places.
    Counted(Arc<Needs>, Occupancy),
    Planned(usize, Result<Plan, NoPlan>),
    /// Another state run is in the way, so the minion has given no plan, or is not ready.
    Busy(usize),
    Prepared(Vec<(usize, Readiness)>),
    /// The job has gone out, or `is_certain` is false and it may have. `job` runs an indivisible call.
    Published {
        indexes: Vec<usize>,
        is_certain: bool,
        job: Option<Jid>,
    },
    /// A preview or a preparation has failed.
    Setback(Group, Setback),
    /// The job has surely not gone out.
    NotPublished(Group, Setback),
    Pinged {
        master: usize,
        up: Vec<usize>,
    },
    /// A minion's step has gone out as this job, or may have.
    StepSent(usize, Option<Jid>),
    StepNotSent(usize, Setback),
    /// Of a minion's process, as its last step before the job ends.
    Pid(usize, Option<u64>),
    /// A minion's step at this position has ended. An error says why it has failed.
    StepEnded(usize, usize, Result<(), String>),
    Returned(usize, Answer),
    /// The minion does not run the job, or does not say, and no return has come.
    Gone(usize, Reason),
    Tried(usize, Trial, Option<Jid>),
    Stored,
    /// The write has failed, or its outcome is unknown.
    NotStored,
    /// The write was refused, since a minion that it starts has no place.
    NoPlace,
    Killed,
    RolledBack,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TurnCall {
    /// By its position.
    Step(usize),
    Job,
    Check,
}

#[derive(Clone, Debug)]
pub enum NoPlan {
    Silent,
    /// With the job that has the error.
    Failed(Jid),
}

#[derive(Clone, Debug)]
pub enum Readiness {
    /// With the pid of its process.
    Ready(Option<u64>),
    Away,
    /// With the test run that showed it.
    PlanChanged(Jid),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Succeeded,
    Unchecked,
    Failed,
}

#[derive(Clone, Debug)]
pub enum Setback {
    /// The master is away or busy, and may take it soon.
    Later(String),
    /// A rule allows only this many at a time.
    Capped(usize),
    KeysGone,
    Refused(String),
}

/// What one try has shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Trial {
    Passed,
    /// With what it returned, or why it returned nothing.
    NotPassed(String),
    /// The minion is not known to have restarted, so its check was not run.
    NotRestarted,
    /// Its job was given up too soon.
    StillRunning,
}
