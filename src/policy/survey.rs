//! Finds out what the rules need to know of a call's minions on one master.

use std::collections::BTreeSet;

use super::{
    error::PolicyError,
    narrow::{hosts_meant, match_ids, narrow},
    rules::Survey,
};
use crate::{
    engine::{EngineError, Inventory},
    identity::acl::Acl,
    model::{Call, Map, Target, User},
    salt::listed_minions,
};

/// Tries `targets` on the minions of a `local` call. `None` if those cannot be known.
pub async fn survey(
    engine: &dyn Inventory,
    nodegroups: &Map,
    has_syndics: bool,
    call: &Call,
    targets: Vec<Target>,
) -> Result<Option<Survey>, EngineError> {
    let Some(target) = &call.target else { return Ok(None) };
    let survey = match &call.options.ssh {
        Some(ssh) => of_hosts(engine.roster(ssh).await?, nodegroups, target, targets).await,
        None => of_minions(engine, nodegroups, has_syndics, call, target, targets).await,
    };
    match survey {
        Err(EngineError::Unresolvable(_)) => Ok(None),
        other => other.map(Some),
    }
}

async fn of_minions(
    engine: &dyn Inventory,
    nodegroups: &Map,
    has_syndics: bool,
    call: &Call,
    target: &Target,
    targets: Vec<Target>,
) -> Result<Survey, EngineError> {
    let resolve = |target| async move { engine.resolve_everywhere(&target).await };
    let mut minions = resolve(target.clone()).await?;
    if minions.is_empty() {
        return Err(EngineError::NoMinions);
    }
    // The caller's own permissions have been checked. This only keeps a list's unknown names, which fail the job.
    let anyone = User::new("", "");
    let anything = Acl::unlimited();
    let target = narrow(&anyone, &anything, call, minions.clone(), nodegroups, resolve).await;
    let target = target.map_err(|error| match error {
        PolicyError::Engine(error) => error,
        other => EngineError::BadCall(other.to_string()),
    })?;
    if has_syndics {
        // Such a name may be that of a minion below, which is back by the time of the publish.
        minions.extend(listed_minions(&target));
    }
    Ok(Survey { count: minions.len(), verdicts: engine.verdicts(minions, targets).await?, target })
}

/// A roster has no grains and no pillar.
async fn of_hosts(
    roster: BTreeSet<String>,
    nodegroups: &Map,
    target: &Target,
    targets: Vec<Target>,
) -> Result<Survey, EngineError> {
    let hosts = hosts_meant(target, nodegroups, &roster).await?;
    if hosts.is_empty() {
        return Err(EngineError::NoMinions);
    }
    let mut each = Vec::new();
    for target in &targets {
        each.push(match_ids(target, nodegroups, &hosts).await.unwrap_or_default());
    }
    let verdicts = hosts.iter().map(|host| each.iter().map(|meant| *meant.get(host)?).collect()).collect();
    Ok(Survey { count: hosts.len(), verdicts, target: Target::list(hosts) })
}
