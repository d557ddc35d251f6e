//! Checks a template's calls against a user's permissions before any call runs. Each is checked again when it runs.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::task::{Filled, Task, misread_argument};
use crate::{
    engine::EngineError,
    events::Hidden,
    identity::{
        Principal,
        acl::{Acl, Matching},
    },
    jobs::Jobs,
    model::{Call, document::Faults},
    policy::{Policy, PolicyError},
    salt::runs,
};

const MISREAD: &str = "a minion would read this value as a keyword; give it in kwarg, under its parameter's name";

/// Why the calls are checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// They are about to run as this user. What is not known yet is checked when each runs.
    Start,
    /// They are saved to run later. The rules are not checked now, but when they run.
    Save,
    /// They will run as someone else. This user is not checked again, so what is not known counts against them.
    Sponsor,
}

/// Each of the calls, by its path, that the user may not make.
pub async fn refusals(
    policy: &Policy,
    jobs: &Jobs,
    user: &Principal,
    calls: &[(String, Filled)],
    hidden: &Hidden,
    occasion: Occasion,
) -> Result<Faults, PolicyError> {
    let mut by_master = HashMap::new();
    let matching = Matching::of(&user.user().eauth);
    let mut refusals = Faults::default();
    let mut verdicts = HashMap::new();
    for (path, Filled { task, target_is_unknown, arguments_are_unknown, .. }) in calls {
        let Task::Call(call) = task else { continue };
        if let Err(why) = policy.reach.check_enabled(user, call, |clients| clients.check_stack_call(call)).await {
            refusals.add(path, why);
        }
        // A master that cannot be chosen is refused below.
        let masters = policy.reach.on_masters(user, call.master.as_ref()).unwrap_or_default();
        if let Some(index) = misread_argument(call).filter(|_| !takes_literal_arguments(jobs, &masters)) {
            refusals.add(format_args!("{path}.arg[{index}]"), MISREAD);
        }
        let mut allows_function = !masters.is_empty();
        let mut limits_arguments = false;
        for there in &masters {
            let any_arguments = by_master
                .entry(there.master().clone())
                .or_insert_with(|| Acl::new(there.perms_here().iter().map(without_limits).collect(), matching));
            allows_function &= any_arguments.check(call).is_ok();
            limits_arguments |= any_arguments.perms() != there.perms_here();
        }
        let depends_on_arguments = *arguments_are_unknown && limits_arguments;
        if allows_function && occasion != Occasion::Sponsor && (depends_on_arguments || *target_is_unknown) {
            continue;
        } else if allows_function && depends_on_arguments {
            refusals.add(path, "its arguments are not known yet, and your permissions limit arguments");
            continue;
        }
        // Verdicts are reused: finding a target's minions takes time, and a large stack has few different calls.
        let arguments = (limits_arguments || !allows_function).then_some((&call.arg, &call.kwarg));
        let rollout = &call.options.rollout;
        let is_test = runs::is_test_run(call);
        let kind = (
            json!([call.master, call.client, call.target, arguments, rollout, is_test]).to_string(),
            runs::of_call(call),
        );
        if !verdicts.contains_key(&kind) {
            verdicts.insert(kind.clone(), refusal(policy, user, call, occasion).await?);
        }
        if let Some(why) = &verdicts[&kind] {
            refusals.add(path, hidden.mask_text(why));
        }
    }
    Ok(refusals)
}

fn takes_literal_arguments(jobs: &Jobs, masters: &[Principal]) -> bool {
    masters.iter().all(|there| jobs.calls.takes_literal_arguments(there.master()))
}

/// Why a value that was filled in would not reach the function as data.
pub fn misreading(policy: &Policy, jobs: &Jobs, user: &Principal, call: &Call) -> Option<String> {
    let index = misread_argument(call)?;
    let masters = policy.reach.on_masters(user, call.master.as_ref()).unwrap_or_default();
    (!takes_literal_arguments(jobs, &masters)).then(|| format!("call.arg[{index}]: {MISREAD}"))
}

async fn refusal(
    policy: &Policy,
    user: &Principal,
    call: &Call,
    occasion: Occasion,
) -> Result<Option<String>, PolicyError> {
    let verdict = match occasion {
        Occasion::Save => policy.calls.has_permission(user, call.clone()).await,
        Occasion::Start => policy.calls.check_ahead(user, call).await,
        Occasion::Sponsor => policy.calls.authorize(user, call.clone()).await.map(drop),
    };
    match verdict {
        Ok(()) => Ok(None),
        // An earlier resource may bring the minion up.
        Err(PolicyError::Engine(EngineError::NoMinions)) if occasion != Occasion::Sponsor => Ok(None),
        Err(
            error @ (PolicyError::Forbidden(_)
            | PolicyError::Denied(_)
            | PolicyError::BadCall(_)
            | PolicyError::Engine(EngineError::NoMinions | EngineError::BadTarget(_))),
        ) => Ok(Some(error.to_string())),
        Err(error) => Err(error),
    }
}

/// An entry of an ACL, with each `{function: {args, kwargs}}` in it as the function alone.
fn without_limits(entry: &Value) -> Value {
    let bare = |function: &mut Value| {
        if let Some(name) = function.as_object().and_then(|limits| limits.keys().next()) {
            *function = name.clone().into();
        }
    };
    let mut entry = entry.clone();
    for functions in entry.as_object_mut().into_iter().flat_map(|scopes| scopes.values_mut()) {
        match functions {
            Value::Array(functions) => functions.iter_mut().for_each(bare),
            one => bare(one),
        }
    }
    entry
}
