//! Answers "could this user run that?", and runs nothing.

use serde_json::Value;

use super::{
    authorizer::{Authorizer, Sending},
    decision::{Decision, decide},
    error::PolicyError,
    rules::Binding,
};
use crate::{
    engine::EngineError,
    identity::acl::Acl,
    model::{Batch, Call, Target, User, rollout::Approvals},
};

/// Why a call is allowed, and on which terms.
pub fn reasons(
    acl: &Acl,
    decision: Decision,
    batch: Option<(Batch, String)>,
    approvals: Option<Approvals>,
    limits: &[Binding],
) -> Vec<String> {
    let entries =
        decision.entries.into_iter().map(|(what, entry)| format!("{what} is permitted by {}", acl.perms()[entry]));
    let minions = decision.minions.map(|minions| format!("the target means {}", Target::list(minions)));
    let batch = batch.map(|(batch, rule)| format!("{rule} has it run with the batch {}", Value::from(batch)));
    let approvals = approvals.map(|own| format!("the rule {} has it wait for approval by {}", own.rule, own.needed));
    let limits = limits.iter().map(|Binding { rule, is_exclusive, .. }| match is_exclusive {
        true => format!("the rule {rule} has it hold its minions, and refuses it while another job does"),
        false => format!("the rule {rule} has each minion wait while too many are unavailable"),
    });
    entries.chain(minions).chain(batch).chain(approvals).chain(limits).collect()
}

impl Authorizer {
    /// The decision that the call would get, with its reasons: `Err` has why the call would be refused.
    pub async fn explain(
        &self,
        user: User,
        perms: Vec<Value>,
        call: Call,
    ) -> Result<Result<Vec<String>, String>, PolicyError> {
        let principal = self.stand_ins.imagined(user, perms);
        let verdict =
            async { self.enforce(self.check_everywhere(&principal, call.clone(), Sending::Now).await?, None).await };
        let allowed = match verdict.await {
            Ok(allowed) => allowed,
            Err(PolicyError::Engine(EngineError::NoMinions)) => return Ok(Err(EngineError::NoMinions.to_string())),
            Err(error @ (PolicyError::Forbidden(_) | PolicyError::Denied(_) | PolicyError::NoPermissions)) => {
                return Ok(Err(error.to_string()));
            }
            Err(error) => return Err(error),
        };
        // Another master's minions cannot be named from here.
        let acl = allowed.principal().acl();
        let is_here = allowed.parts().is_empty() && allowed.principal().master() == self.minions.masters.own();
        let resolve = |target| async move {
            if is_here { self.minions.engine.resolve_everywhere(&target).await } else { Err(EngineError::NoMinions) }
        };
        let decision = decide(principal.user(), acl, &call, resolve).await.unwrap_or_default();
        let options = &allowed.call().options;
        Ok(Ok(reasons(
            acl,
            decision,
            options.batch.map(|batch| (batch, "a rule".into())),
            options.rollout.approvals.clone(),
            &allowed.limits,
        )))
    }
}
