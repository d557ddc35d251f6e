//! Answers "could this user run that?", and runs nothing.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Acl, Auth, AuthError, KEY, LOCAL, Matching, OIDC, Principal, decide,
    principal::{Basis, Grant},
};
use crate::{
    engine::EngineError,
    model::{Batch, Call, Target, User, rollout::Approvals},
};

/// Why a call is allowed, and on which terms.
pub fn reasons(
    acl: &Acl,
    decision: super::gate::Decision,
    batch: Option<(Batch, String)>,
    approvals: Option<Approvals>,
) -> Vec<String> {
    let entries =
        decision.entries.into_iter().map(|(what, entry)| format!("{what} is permitted by {}", acl.perms()[entry]));
    let minions = decision.minions.map(|minions| format!("the target means {}", Target::list(minions)));
    let batch = batch.map(|(batch, rule)| format!("{rule} has it run with the batch {}", Value::from(batch)));
    let approvals = approvals.map(|own| format!("the rule {} has it wait for approval by {}", own.rule, own.needed));
    entries.chain(minions).chain(batch).chain(approvals).collect()
}

impl Auth {
    /// What a user's account or entries give them. A login may add what only it can show.
    pub async fn permissions_of(&self, user: &User, groups: &[String]) -> Result<Vec<Value>, AuthError> {
        let acl = match user.eauth.as_str() {
            LOCAL | KEY => self.0.cache.find(|state| state.accounts.get(user).map(|account| account.acl())).await,
            OIDC => self.0.provider.as_ref().map(|provider| provider.directory().acl(&user.name, groups)),
            eauth => self.external().directory(eauth).map(|directory| directory.acl(&user.name, groups)),
        };
        Ok(acl
            .ok_or_else(|| AuthError::BadCall(format!("user: there is no {:.300}", user.to_string())))?
            .perms()
            .to_vec())
    }

    /// The gate's own decision, with its reasons: `Err` has why the call would be refused.
    pub async fn explain(
        &self,
        user: User,
        perms: Vec<Value>,
        call: Call,
    ) -> Result<Result<Vec<String>, String>, AuthError> {
        let acl = Arc::new(Acl::new(perms, Matching::of(&user.eauth)));
        let grant = Grant::new(user, acl, Basis::Module);
        let principal = Principal::new(Arc::new(grant), None, &self.0.masters);
        let verdict = async { self.enforce(self.check_everywhere(&principal, call.clone(), true).await?, None).await };
        let allowed = match verdict.await {
            Ok(allowed) => allowed,
            Err(AuthError::Engine(EngineError::NoMinions)) => return Ok(Err(EngineError::NoMinions.to_string())),
            Err(error @ (AuthError::Forbidden(_) | AuthError::Denied(_) | AuthError::NoPermissions)) => {
                return Ok(Err(error.to_string()));
            }
            Err(error) => return Err(error),
        };
        // Another master's minions cannot be named from here.
        let acl = &allowed.principal().acl;
        let is_here = allowed.parts().is_empty() && allowed.principal().master() == self.0.masters.own();
        let resolve = |target| async move {
            if is_here { self.0.engine.resolve_everywhere(&target).await } else { Err(EngineError::NoMinions) }
        };
        let decision = decide(principal.user(), acl, &call, resolve).await.unwrap_or_default();
        let options = &allowed.call().options;
        Ok(Ok(reasons(
            acl,
            decision,
            options.batch.map(|batch| (batch, "a rule".into())),
            options.rollout.approvals.clone(),
        )))
    }
}
