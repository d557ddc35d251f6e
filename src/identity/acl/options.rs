//! The options of a publish that a call may set, and those that take more than the right to its function.

use crate::{
    model::{Call, Client, Functions},
    salt::{python, runs},
};

/// Options of a publish that change nothing of what runs, where, or as whom.
const HARMLESS_EXTRAS: [&str; 3] = ["start_event", "show_jid", "show_timeout"];
/// Options that have a minion run other code than the function, or run it another way.
const PRIVILEGED_EXTRAS: [&str; 4] = ["module_executors", "executor_opts", "ret_config", "ret_kwargs"];

pub fn check_known(call: &Call) -> Result<(), String> {
    let is_known = |key: &str| HARMLESS_EXTRAS.contains(&key) || PRIVILEGED_EXTRAS.contains(&key);
    match call.options.extras.keys().find(|key| !is_known(key)) {
        Some(key) => Err(format!("{key:?} is not an option that a call may set")),
        None => Ok(()),
    }
}

/// The first option of the call that needs the permission `.*` on its minions.
pub fn privileged_option(call: &Call) -> Option<&'static str> {
    let is_set = |key: &&str| call.options.extras.get(*key).is_some_and(python::is_true);
    PRIVILEGED_EXTRAS
        .into_iter()
        .find(is_set)
        .or((!call.options.ret.is_empty()).then_some("ret"))
        .or(call.is_raw_shell().then_some("raw_shell"))
}

/// What the master would let through without a check of its own, if the call has any such thing.
pub fn unchecked_by_master(call: &Call) -> Option<String> {
    match &call.fun {
        _ if runs::of_call(call).iter().any(|run| run.cause != runs::Cause::Called && run.needs_permission()) => {
            Some("what this function goes on to run".into())
        }
        _ if call.client != Client::Local => None,
        _ if call.options.ssh.is_some() => Some("an ssh call".into()),
        Functions::Several(_) => Some("a list of functions".into()),
        fun if fun.is("saltutil.find_job") => Some("this function".into()),
        _ => privileged_option(call).map(|option| format!("the option {option}")),
    }
}
