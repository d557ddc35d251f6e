//! The target to publish for a user who is limited to some minions, where saltgate is the only check.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    decision::{Resolution, decide},
    error::PolicyError,
};
use crate::{
    engine::EngineError,
    identity::acl::Acl,
    model::{Call, Map, Target, TargetType, User},
    salt::{listed_minions, matcher, python},
};

/// Gives the `checked` minions, with the names in the call's lists that no accepted minion has. The engine reports
/// those as missing, and so the job fails for them as it does for any other user.
///
/// Such a name must lie within the permission too, judged by the id alone. Otherwise the call is refused in the
/// same words as for a minion that exists.
pub async fn narrow<F: Future<Output = Resolution>>(
    user: &User,
    acl: &Acl,
    call: &Call,
    mut checked: BTreeSet<String>,
    nodegroups: &Map,
    resolve: impl Fn(Target) -> F,
) -> Result<Target, PolicyError> {
    let Some(target) = &call.target else { return Ok(Target::list(checked)) };
    let expanded = matcher::expand_nodegroups(target, nodegroups);
    let listed = listed_minions(&expanded.map_err(|error| EngineError::BadTarget(error.to_string()))?);
    let unmatched = &listed - &checked;
    if unmatched.is_empty() {
        return Ok(Target::list(checked));
    }
    let unknown = &unmatched - &resolve(Target::list(unmatched.clone())).await?;
    let mut missing = match_ids(target, nodegroups, &unknown).await?;
    missing.retain(|_, is_meant| *is_meant != Some(false));

    let resolve = &resolve;
    let missing_ids = &missing.keys().cloned().collect::<BTreeSet<_>>();
    let checked_before = &checked;
    let as_if_they_existed = |scope: Target| async move {
        if scope == *target {
            return Ok(checked_before | missing_ids);
        }
        let covered = match_ids(&scope, nodegroups, missing_ids).await?;
        let covered = covered.into_iter().filter_map(|(id, is_covered)| (is_covered == Some(true)).then_some(id));
        Ok(resolve(scope).await?.into_iter().chain(covered).collect())
    };
    decide(user, acl, call, as_if_they_existed).await?;

    let (certain, uncertain): (Vec<_>, Vec<_>) = missing.into_iter().partition(|(_, is_meant)| is_meant.is_some());
    checked.extend(certain.into_iter().map(|(id, _)| id));
    if uncertain.is_empty() {
        return Ok(Target::list(checked));
    }
    // Whether the target means these hangs on their grains or pillar. They are reported, but must not get the job if
    // they do exist, as they can below a syndic.
    if checked.iter().any(|id| id.contains(|c| c == ',' || python::is_space(c))) {
        return Err(EngineError::Unresolvable("it lists a minion that has no accepted key".into()).into());
    }
    let uncertain: Vec<_> = uncertain.into_iter().map(|(id, _)| id).collect();
    let text = format!("L@{} or ( L@{} and not * )", Target::list(checked), uncertain.join(","));
    Ok(Target::new(text, TargetType::Compound))
}

/// The hosts of a roster that a target means.
pub(super) async fn hosts_meant(target: &Target, nodegroups: &Map, roster: &BTreeSet<String>) -> Resolution {
    let hosts = match_ids(target, nodegroups, roster).await?;
    Ok(hosts.into_iter().filter_map(|(host, is_meant)| (is_meant == Some(true)).then_some(host)).collect())
}

/// Whether a target means each id. `None` where that hangs on grains or pillar.
pub(super) async fn match_ids(
    target: &Target,
    nodegroups: &Map,
    ids: &BTreeSet<String>,
) -> Result<BTreeMap<String, Option<bool>>, EngineError> {
    let unresolvable = |error: matcher::TargetError| EngineError::Unresolvable(error.to_string());
    let target = matcher::expand_nodegroups(target, nodegroups).map_err(unresolvable)?;
    matcher::match_ids(target, ids.clone()).await.map_err(unresolvable)
}
