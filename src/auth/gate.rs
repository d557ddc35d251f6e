//! The one way from a call to a call that may run.

use std::collections::BTreeSet;

use super::{
    Acl, Auth, AuthError, Principal,
    acl::{Denial, Refusal, Resolved},
    audit,
};
use crate::{
    engine::{Credential, EngineError},
    model::{Call, Target, Timestamp, User},
};

/// A call that its caller's permissions allow.
#[derive(Clone, Debug)]
pub struct Authorized {
    call: Call,
    principal: Principal,
    narrowed: Option<Target>,
}

impl Authorized {
    /// As the user gave it.
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn credential(&self) -> &Credential {
        &self.principal.grant.credential
    }

    /// What to publish to. Where saltgate is the only check, it is the very minions that were checked.
    pub fn target(&self) -> Option<&Target> {
        self.narrowed.as_ref().or(self.call.target.as_ref())
    }
}

/// Why a call is allowed.
pub struct Decision {
    /// Each function, with the place of the entry that permits it.
    pub entries: Vec<(String, usize)>,
    /// The target's minions, where the user is held to some.
    pub minions: Option<BTreeSet<String>>,
}

type Minions = Result<BTreeSet<String>, EngineError>;

/// Decides a call. `resolve` is asked only where the user is held to some minions.
pub async fn decide<'a, F: Future<Output = Minions>>(
    user: &User,
    acl: &'a Acl,
    call: &'a Call,
    resolve: impl Fn(&'a Target) -> F,
) -> Result<Decision, AuthError> {
    let forbid = |what: &str, why: &str| {
        AuthError::Forbidden(match &call.target {
            Some(target) => format!("{user} may not run {what} on '{target}': {why}"),
            None => format!("{user} may not run the {} function {what}: {why}", call.client),
        })
    };
    let denied = |Denial { what, why }| forbid(&what, why);
    let pending = acl.check(call).map_err(|refusal| match refusal {
        Refusal::Malformed(why) => AuthError::BadCall(why),
        Refusal::Denied(denial) => denied(denial),
    })?;
    let targets = pending.targets();
    let Some(target) = call.target.as_ref().filter(|_| !targets.is_empty()) else {
        let entries = pending.settle(&BTreeSet::new(), &Resolved::new()).map_err(denied)?;
        return Ok(Decision { entries, minions: None });
    };
    let minions = match resolve(target).await {
        Ok(minions) if minions.is_empty() => Err(EngineError::NoMinions.into()),
        Err(error @ EngineError::Unresolvable(_)) => Err(forbid(&call.fun.to_string(), &error.to_string())),
        other => other.map_err(AuthError::from),
    }?;
    let entries = pending.settle(&minions, &resolve_all(targets, resolve).await?).map_err(denied)?;
    Ok(Decision { entries, minions: Some(minions) })
}

/// A permission's target whose minions cannot be told covers none.
async fn resolve_all<'a, F: Future<Output = Minions>>(
    targets: Vec<&'a Target>,
    resolve: impl Fn(&'a Target) -> F,
) -> Result<Resolved<'a>, EngineError> {
    let mut resolved = Resolved::new();
    for target in targets {
        if resolved.contains_key(target) {
            continue;
        }
        let minions = match resolve(target).await {
            Err(EngineError::BadTarget(_) | EngineError::Unresolvable(_) | EngineError::NoMinions) => BTreeSet::new(),
            other => other?,
        };
        resolved.insert(target, minions);
    }
    Ok(resolved)
}

impl Auth {
    pub async fn authorize(&self, principal: &Principal, call: Call) -> Result<Authorized, AuthError> {
        let grant = &principal.grant;
        // A principal may have been held for a while: through a slow body, or a list of calls.
        let decision = match grant.check_standing(Timestamp::now()) {
            Err(error) => Err(error),
            Ok(()) if grant.ended.is_cancelled() => Err(AuthError::TokenRevoked),
            Ok(()) => decide(&grant.user, &grant.acl, &call, |target| self.0.engine.resolve(target)).await,
        };
        let decision = decision.inspect_err(|error| {
            if !matches!(error, AuthError::Engine(_)) {
                let what = format!("{} {}", call.client, call.fun);
                audit::denial(principal, &what, &error.to_string());
            }
        })?;
        // Of several functions, or a function and an option, the master checks only one.
        let only_check = matches!(grant.credential, Credential::MasterKey { .. }) || decision.entries.len() > 1;
        let narrowed = decision.minions.filter(|_| only_check).map(Target::list);
        Ok(Authorized { call, principal: principal.clone(), narrowed })
    }

    /// The minions that the user may know of. `None` for all.
    pub async fn minions_in_reach(&self, principal: &Principal) -> Result<Option<BTreeSet<String>>, AuthError> {
        let Some(targets) = principal.grant.acl.reach() else { return Ok(None) };
        let resolved = resolve_all(targets, |target| self.0.engine.resolve(target)).await?;
        Ok(Some(resolved.into_values().flatten().collect()))
    }
}
