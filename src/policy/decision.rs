//! Decides one call by one list of permissions.

use std::collections::BTreeSet;

use super::error::PolicyError;
use crate::{
    engine::EngineError,
    identity::acl::{Acl, Denial, Refusal, Resolved},
    model::{Call, Expression, Target, TargetType, User},
};

/// Why a call is allowed.
#[derive(Default)]
pub struct Decision {
    /// Each function, with the index of the entry that permits it.
    pub entries: Vec<(String, usize)>,
    /// The target's minions, where the user is limited to some.
    pub minions: Option<BTreeSet<String>>,
}

pub(super) type Resolution = Result<BTreeSet<String>, EngineError>;

/// Decides a call. `resolve` is asked only where the user is limited to some minions.
pub async fn decide<F: Future<Output = Resolution>>(
    user: &User,
    acl: &Acl,
    call: &Call,
    resolve: impl Fn(Target) -> F,
) -> Result<Decision, PolicyError> {
    let forbid = |what: &str, why: &str| {
        PolicyError::Forbidden(match &call.target {
            Some(target) => format!("{user} may not run {what} on '{target}': {why}"),
            None => format!("{user} may not run the {} function {what}: {why}", call.client),
        })
    };
    let denied = |Denial { what, why }| forbid(&what, why);
    let pending = acl.check(call).map_err(|refusal| match refusal {
        Refusal::Malformed(why) => PolicyError::BadCall(why),
        Refusal::Denied(denial) => denied(denial),
    })?;
    let targets = pending.targets();
    let Some(target) = call.target.as_ref().filter(|_| !targets.is_empty()) else {
        let entries = pending.check_minions(&BTreeSet::new(), &Resolved::new()).map_err(denied)?;
        return Ok(Decision { entries, minions: None });
    };
    let minions = match resolve(target.clone()).await {
        Ok(minions) if minions.is_empty() => Err(EngineError::NoMinions.into()),
        Err(error @ EngineError::Unresolvable(_)) => Err(forbid(&call.fun.to_string(), &error.to_string())),
        other => other.map_err(PolicyError::from),
    }?;
    // Below syndics, resolving the same target again would take a second ping.
    let resolve = |scope: Target| {
        let own = (scope.to_string() == target.to_string() && is_compound_too(target)).then(|| minions.clone());
        let resolve = &resolve;
        async move { if let Some(own) = own { Ok(own) } else { resolve(scope).await } }
    };
    let entries = pending.check_minions(&minions, &resolve_all(targets, resolve).await?).map_err(denied)?;
    Ok(Decision { entries, minions: Some(minions) })
}

/// Whether a target means the same as the compound target of the same text.
fn is_compound_too(target: &Target) -> bool {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*?._-".contains(&byte));
    target.tgt_type == TargetType::Glob
        && matches!(&target.tgt, Expression::Text(text) if is_plain(text) && text.contains(['*', '?']))
}

/// A permission whose target cannot be resolved covers no minion.
pub(super) async fn resolve_all<'a, F: Future<Output = Resolution>>(
    targets: Vec<&'a Target>,
    resolve: impl Fn(Target) -> F,
) -> Result<Resolved<'a>, EngineError> {
    let mut resolved = Resolved::new();
    for target in targets {
        if resolved.contains_key(target) {
            continue;
        }
        let minions = match resolve(target.clone()).await {
            Err(EngineError::BadTarget(_) | EngineError::Unresolvable(_) | EngineError::NoMinions) => BTreeSet::new(),
            other => other?,
        };
        resolved.insert(target, minions);
    }
    Ok(resolved)
}
