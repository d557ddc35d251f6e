//! What a call needs of the rollouts, which are built on jobs.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{
    identity::Principal,
    jobs::{
        JobError, Submission,
        tracker::{LiveJob, Supervisor},
    },
    model::{Call, Jid, Target, TargetType, Timestamp},
    policy::{Authorized, check_side_calls},
    salt::{is_grain_name, matcher, plan},
};

const MAX_ORDER: usize = 20;

#[async_trait]
pub trait RolloutService: Send + Sync {
    /// Refuses a rollout before it has a job: if another job holds one of its minions, or if it would wait and its owner
    /// has too many that do.
    async fn check_room(&self, call: &Authorized, submission: &Submission) -> Result<(), JobError>;

    /// Stores the rollout, and starts to drive it. After an error nothing has run, and the job has ended.
    async fn begin(self: Arc<Self>, job: Accepted, call: &Authorized, submission: &Submission) -> Result<(), JobError>;

    /// The caller's right to do so has been checked.
    async fn cancel(&self, caller: &Principal, live: &Arc<LiveJob>) -> Result<(), JobError>;

    /// The call as it was accepted, with its hidden values.
    async fn call_of(&self, jid: &Jid) -> Result<Option<(Call, Vec<String>)>, JobError>;

    /// Starts no further wave, and waits until the next driver could go on with each rollout.
    async fn drain(&self);
}

/// A rollout's job, which is held and has been sent to nobody.
pub struct Accepted {
    pub live: Arc<LiveJob>,
    pub supervisor: Supervisor,
    /// The minions that answered its ping.
    pub up: Vec<String>,
    /// Counts it among its caller's running calls.
    pub permit: Box<dyn Send>,
}

/// Refuses a call whose rollout fields cannot work together.
pub fn check_options(call: &Call) -> Result<(), String> {
    let options = &call.options.rollout;
    if options.arguments().next().is_some() {
        check_side_calls(call)?;
    }
    if options.order.len() > MAX_ORDER {
        return Err(format!("order: it may have {MAX_ORDER} targets"));
    } else if !options.order.is_empty() && call.options.subset.is_some() {
        return Err("order: a subset is chosen at random, and could leave out those that must go first".into());
    } else if options.one_per.as_ref().is_some_and(|grain| !is_grain_name(grain)) {
        return Err("one_per: must be the name of a grain".into());
    }
    for (at, text) in options.order.iter().enumerate() {
        matcher::check(&Target::new(text, TargetType::Compound)).map_err(|error| format!("order[{at}]: {error}"))?;
    }
    if options.check.as_ref().is_some_and(|check| check.timeout.0 < Duration::from_secs(1)) {
        return Err("check.timeout: must be a second at least".into());
    } else if options.not_after.is_some_and(|time| time <= Timestamp::now().max(options.not_before.unwrap_or_default()))
    {
        return Err("not_after: must be in the future, and later than not_before".into());
    }
    if options.preview { plan::check(call) } else { Ok(()) }
}
