use serde::{Deserialize, Serialize};

use super::state::Terms;
use crate::{
    identity::Delegation,
    model::{Call, Load, Reason, Target, deploy::MINION, rollout::After},
    salt::reboot,
};

/// What a rollout runs, and on whose rights. It is stored as JSON, encrypted.
#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub call: Call,
    pub delegation: Delegation,
    pub hidden: Vec<String>,
    /// How many minions could get the job.
    pub total: usize,
    /// Of a rollback that its rollout has set off: how many approvals that one had.
    #[serde(default)]
    pub approvals: usize,
    /// See [`Terms::awaited_ranks`].
    #[serde(default)]
    pub awaited_ranks: Vec<usize>,
}

/// A rollout's calls on its own minions, by which the limits across jobs bind it. Their targets are left out.
pub fn bound_calls(call: &Call) -> Vec<Call> {
    if call.is_indivisible() {
        return Vec::new();
    }
    let mut call = Call { target: Some(Target::list([])), ..call.clone() };
    call.options.rollout.rollback = None;
    let own = call.side_calls(MINION).into_iter().filter(|side| !side.is_elsewhere).map(|side| side.call);
    own.chain([call]).collect()
}

impl Definition {
    pub fn bound_calls(&self) -> Vec<Call> {
        bound_calls(&self.call)
    }

    pub fn terms(&self, load: &Load) -> Terms {
        let options = &self.call.options;
        let rollout = &self.call.options.rollout;
        let by_default = if reboot::is_in(&self.call) { After::Reboot } else { After::Job };
        let budget = rollout.max_failures.map(|budget| (budget.of(self.total), Reason::OverBudget));
        let check = rollout.check.as_ref().map(|check| (check.after.unwrap_or(by_default), check.timeout.0));
        Terms {
            accepted_at: load.started_at,
            gates: load.gates(),
            total: self.total,
            window: options.batch,
            waves: rollout.waves.clone(),
            batch_wait: options.batch_wait,
            budget: budget.or(options.failhard.then_some((0, Reason::NotStarted))),
            check: check.or(rollout.reboot_within.map(|period| (After::Reboot, period.0))),
            deliver_within: rollout.deliver_within.map(|period| period.0),
            not_after: rollout.not_after,
            before: rollout.before.len(),
            after: rollout.after.len(),
            awaited_ranks: self.awaited_ranks.clone(),
            has_rollback: rollout.rollback.is_some(),
            is_rollback: load.cause.rollback_of.is_some(),
            is_limited: false,
        }
    }
}
