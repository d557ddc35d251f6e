//! What goes into the opening of a job, and what comes of it.

use std::sync::Arc;

use crate::{
    jobs::{
        IdempotencyKey,
        tracker::{LiveJob, Supervisor},
    },
    model::{Jid, Load, Purpose},
};

/// What a caller may give beside the call.
#[derive(Default)]
pub struct Submission {
    /// From [`crate::jobs::Jobs::next_jid`]. It holds for a `local` call; the master picks a runner's and a wheel's.
    pub jid: Option<Jid>,
    pub stack: Option<String>,
    pub action: Option<String>,
    /// Values that must show nowhere in the job, its events or its returns.
    pub hidden: Vec<String>,
    pub idempotency: Option<IdempotencyKey>,
    /// The rollout that starts the job.
    pub parent: Option<(Arc<Load>, Purpose)>,
    pub retry_of: Option<Jid>,
    pub rollback_of: Option<Jid>,
}

/// A job that the engine has taken, or may have.
pub struct Opened {
    pub live: Arc<LiveJob>,
    /// For the caller to run. `None` if another replica drives the job.
    pub supervisor: Option<Supervisor>,
    /// Why the engine's answer did not come.
    pub unanswered: Option<String>,
    /// For a rollout, the minions that are up. Its job has been sent to none of them yet.
    pub up: Option<Vec<String>>,
}
