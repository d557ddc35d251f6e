//! State runs that meet each other on a minion. One is refused, or waits in a queue that `saltutil.find_job` and
//! `saltutil.kill_job` do not see.

use serde_json::Value;

use super::{invocation::Invocation, render_on_minions, runs};
use crate::model::{Call, Client, Functions, Jid, Target};

/// Salt's versions keep the queue in one of these folders.
const IS_QUEUED: &str = "{% set found = [] %}{% for folder in ['queues', 'state_queue'] %}\
    {% set path = opts['cachedir'] ~ '/' ~ folder %}{% if salt['file.directory_exists'](path) %}\
    {% do found.extend(salt['file.find'](path, name='*_' ~ queued_jid ~ '.p')) %}{% endif %}{% endfor %}\
    {{ {'is_queued': found | length > 0} | tojson }}";

/// Salt lets no two functions of this module run at a time.
pub fn may_queue(funs: &Functions) -> bool {
    funs.names().iter().any(|fun| fun.starts_with("state."))
}

/// Whether it is a state run whose caller has not said what to do if another run is in progress.
pub fn should_wait(call: &Call) -> bool {
    let invocations = Invocation::all_of(call).unwrap_or_default();
    let applies_states = |run: &runs::Run| run.cause == runs::Cause::Called && run.does.contains(&"state.apply");
    call.client == Client::Local
        && may_queue(&call.fun)
        && runs::of(call, &invocations).iter().any(applies_states)
        && !invocations.iter().any(|own| own.has_keyword("queue") || own.has_keyword("concurrent"))
}

/// Makes a run wait in Salt's queue, in case another begins just before it.
pub fn enqueue(call: &mut Call) {
    // A second positional argument may be `queue` itself, and `state.pkg` has no queue.
    let takes_keyword = ["state.apply", "state.highstate", "state.sls", "state.top"].iter().any(|fun| call.fun.is(fun))
        && super::arguments::parse_as_minion(&call.arg).0.len() <= 1;
    if takes_keyword || call.fun.is("state.sls_id") || call.fun.is("state.single") {
        call.kwarg.insert("queue".into(), true.into());
    }
}

/// `processes` is the return of `saltutil.running`.
pub fn is_running_states(processes: &Value) -> bool {
    let mut each = processes.as_array().into_iter().flatten();
    each.any(|process| process["fun"].as_str().is_some_and(|fun| fun.starts_with("state.")))
}

/// Whether a state run's return says that another was in its way.
pub fn is_refusal(answer: &Value) -> bool {
    answer[0]
        .as_str()
        .is_some_and(|line| line.starts_with("The function \"state.") && line.contains("is running as PID"))
}

/// Asks whether a job waits in the minions' queues.
pub fn question(minions: Target, jid: &Jid) -> Call {
    let mut call = Call { target: Some(minions), ..render_on_minions(IS_QUEUED) };
    call.kwarg.insert("queued_jid".into(), jid.as_str().into());
    call
}

/// `None` if the minion could not tell.
pub fn is_queued(answer: &Value) -> Option<bool> {
    answer["is_queued"].as_bool()
}
