//! What is asked of a rollout's check, steps and rollback, beyond what is asked of any call.

use std::sync::Arc;

use super::{authorized::Authorized, error::PolicyError, minions::Minions, rules::Denied};
use crate::{
    engine::EngineError,
    model::{
        Call, Client, Target,
        deploy::{self, MINION, StepCall},
    },
    salt::{exact_minions, listed_minions, matcher, steps},
};

/// Of `before`, and of `after`.
const MAX_STEPS: usize = 20;

/// Refuses what is wrong whoever asks for it. The error begins with the field's path.
pub fn check(call: &Call) -> Result<(), String> {
    let options = &call.options.rollout;
    for (name, steps) in [("before", &options.before), ("after", &options.after)] {
        if steps.len() > MAX_STEPS {
            return Err(format!("{name}: it may have {MAX_STEPS} steps"));
        }
    }
    for (position, step) in options.steps().enumerate() {
        check_step(step).map_err(|why| format!("{}.{why}", options.step_name(position)))?;
    }
    if options.rollback.iter().flat_map(|own| own.arg.iter().chain(own.kwarg.values())).any(deploy::has_function) {
        return Err("rollback: it is one call for all minions, so it takes no get_param and no list_join".into());
    }
    let mut in_check = options.check.iter().flat_map(|own| own.arg.iter().chain(own.kwarg.values()).chain(&own.expect));
    if options.steps().next().is_some() && in_check.any(deploy::has_function) {
        return Err("check: it is one call for all minions, so it takes no get_param and no list_join".into());
    }
    call.side_calls(MINION)
        .into_iter()
        .try_for_each(|side| side.call.fun.check().map_err(|why| format!("{}.{why}", side.name)))
}

fn check_step(step: &StepCall) -> Result<(), String> {
    let kwarg = step.kwarg.values().map(|value| ("kwarg", value));
    let values = step.arg.iter().map(|value| ("arg", value)).chain(kwarg);
    for (field, value) in values.chain(step.expect.iter().map(|value| ("expect", value))) {
        deploy::fill(value, MINION).map_err(|why| format!("{field}: {why}"))?;
    }
    if step.kwarg.contains_key(deploy::GET_PARAM) || step.kwarg.contains_key(deploy::LIST_JOIN) {
        return Err("kwarg: write its keys out: a function may give only their values".into());
    }
    match step.client() {
        Client::Local if !step.is_elsewhere() && step.master.is_some() => {
            Err("master: a step without a tgt runs on the minion whose turn it is".into())
        }
        Client::Local if step.is_elsewhere() => {
            let target =
                step.target().ok_or("tgt: must be a string or a list of strings, with no minion's id in it")?;
            matcher::check(&target).map_err(|error| format!("tgt: {error}"))
        }
        Client::Runner | Client::Wheel if step.tgt.is_some() => Err("tgt: only a local step has one".into()),
        _ => Ok(()),
    }
}

/// The ids that a rollout's steps will be given, as far as they can be known. Empty if no step takes one.
pub(super) async fn ids_in_steps(minions: &Arc<Minions>, rollout: &Authorized) -> Result<Vec<String>, PolicyError> {
    let mut ids = Vec::new();
    if !rollout.call.options.rollout.steps().any(StepCall::takes_id) {
        return Ok(ids);
    }
    let untargeted = Call { target: Some(Target::list([])), ..rollout.call.clone() };
    for part in rollout.sent() {
        let found = match part.target().and_then(exact_minions) {
            Some(named) => named,
            // A master that cannot tell now fails the call later, or has each step checked when it runs.
            None => match minions.survey(part, Vec::new()).await {
                Ok(Some(survey)) => listed_minions(&survey.target),
                Ok(None) | Err(_) => continue,
            },
        };
        for id in found {
            ids.extend(steps::take_as_data(&untargeted, &id).then_some(id));
            tokio::task::consume_budget().await;
        }
    }
    Ok(ids)
}

/// A step elsewhere goes out whole and at once, so it must not be a way around a batch or a `max_unavailable`.
pub(super) fn check_unslowed(name: &str, step: &Authorized, rollout: &Authorized) -> Result<(), PolicyError> {
    let binds_rollout = |rule: &String| rollout.limits.iter().any(|own| own.rule == *rule);
    let is_kept = |rule: &&String| {
        let limit = step.limits.iter().find(|limit| limit.rule == **rule);
        limit.is_some_and(|limit| limit.is_exclusive || (limit.can_share_place && binds_rollout(rule)))
    };
    let broken = step.call.options.rollout.rules.iter().find(|rule| !is_kept(rule));
    broken.map_or(Ok(()), |rule| Err(PolicyError::Denied(Denied::of_step(rule, name, &step.call))))
}

/// A mistyped target in an `after` would otherwise show only once a host is drained. On several masters, the step needs
/// minions on each that has some of the rollout's.
pub(super) async fn check_has_minions(
    minions: &Arc<Minions>,
    step: &Authorized,
    rollout: &Authorized,
) -> Result<(), PolicyError> {
    let has_none =
        async |part: &Authorized| matches!(minions.survey(part, Vec::new()).await, Err(EngineError::NoMinions));
    if step.parts.is_empty() && has_none(step).await {
        return Err(EngineError::NoMinions.into());
    }
    for (master, part) in &step.parts {
        let lacks_minions = match part {
            Ok(part) => has_none(part).await,
            Err(error) => matches!(error, EngineError::NoMinions),
        };
        let own = rollout.sent().into_iter().find(|own| own.principal().master() == master);
        if let Some(own) = own.filter(|_| lacks_minions)
            && !has_none(own).await
        {
            return Err(PolicyError::BadCall(format!(
                "tgt: no minion of {master} matches it; give the step its `master`"
            )));
        }
    }
    Ok(())
}

/// Says which of a rollout's calls an error is about.
pub(super) fn naming(name: &str, is_elsewhere: bool, error: PolicyError) -> PolicyError {
    match error {
        PolicyError::Forbidden(why) => PolicyError::Forbidden(format!("{name}: {why}")),
        PolicyError::BadCall(why) => PolicyError::BadCall(format!("{name}.{why}")),
        PolicyError::Engine(error @ EngineError::NoMinions) if is_elsewhere => {
            PolicyError::BadCall(format!("{name}.tgt: {error}"))
        }
        other => other,
    }
}
