//! What a test run of states says that it would do, in a form that two runs can be compared by.

mod pin;

use serde_json::{Value, json};

pub use self::pin::Pin;
use super::{
    invocation::Invocation,
    python,
    runs::{self, TESTABLE},
    states::{self, Outcome, State},
};
use crate::model::{Call, Functions};

/// Refuses a call that has no preview.
pub fn check(call: &Call) -> Result<(), String> {
    if !matches!(&call.fun, Functions::One(fun) if TESTABLE.contains(&fun.as_str())) {
        return Err(format!("preview: only one of these has a preview: {}", TESTABLE.join(", ")));
    }
    let invocations = Invocation::all_of(call)?;
    let keywords = invocations.iter().flat_map(Invocation::interpretations).flat_map(|own| &own.keywords);
    for (name, value) in keywords {
        if name.eq_ignore_ascii_case("test") {
            return Err(format!("preview: leave `{name}` out; saltgate sets it for the test run"));
        } else if name == "cache" && python::is_true(value) {
            return Err("preview: a run from the minion's `cache` has none".into());
        }
    }
    let executors = call.options.extras.contains_key("module_executors").then(|| "module_executors".into());
    match call.options.rollout.approvals.as_ref().zip(invocations.iter().find_map(runs::first_unplain).or(executors)) {
        Some((approvals, name)) => Err(format!(
            "preview: the rule {} asks for an approval, and a test run before it could run code in `{name:.64}`. Give only \
             plain words and numbers there, such as 1.2.3, or leave preview out",
            approvals.rule
        )),
        None => Ok(()),
    }
}

/// The states that would change or fail, by key and without their times. `None` if no states were run.
pub fn read(answer: &Value) -> Option<Value> {
    let mut plan = json!({});
    for (key, state) in answer.as_object()? {
        let result = state.get("result").filter(|_| states::id_in(key).is_some())?;
        let changes = &state["changes"];
        if Outcome::of(result, python::is_true(changes)) != Outcome::Unchanged {
            plan[key] =
                json!({"result": result, "changes": changes, "comment": state["comment"], "__sls__": state["__sls__"]});
        }
    }
    plan.sort_all_objects();
    Some(plan)
}

/// The same states as people read them, in the order in which they would run. With a `pin`, a new file and a script
/// have their `text` among their changes.
pub fn shown(mut answer: Value, pin: Option<Pin>) -> Option<Vec<State>> {
    let states = answer.as_object_mut()?;
    states.retain(|_, state| Outcome::of(&state["result"], python::is_true(&state["changes"])) != Outcome::Unchanged);
    for (key, text) in pin.into_iter().flat_map(|pin| pin.texts) {
        if let Some(changes) = states.get_mut(&key).and_then(|state| state.get_mut("changes")?.as_object_mut()) {
            changes.insert("text".into(), text.into());
        }
    }
    states::read(&answer).or_else(|| (answer == json!({})).then(Vec::new))
}

/// Equal for two plans that would do the same.
pub fn fingerprint(mut plan: Value) -> String {
    for state in plan.as_object_mut().into_iter().flat_map(|states| states.values_mut()) {
        // Without changes, the comment is all that tells what a state would do. It may list things in any order.
        let comment = if python::is_true(&state["changes"]) { "".into() } else { python::text(&state["comment"]) };
        let mut words = Vec::from_iter(comment.split([' ', ',', '\n']).filter(|word| !word.is_empty()));
        words.sort_unstable();
        state["comment"] = words.into();
    }
    plan.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plans_differ_by_what_they_would_do_alone() {
        let of = |answer: Value| read(&answer).map(fingerprint);
        let file = |diff, at| json!({"result": null, "changes": {"diff": diff}, "duration": at, "__run_num__": at});
        let packages = |comment| json!({"result": null, "changes": {}, "comment": comment, "start_time": comment});
        let first = of(json!({"file_|-a": file("+x", 1), "pkg_|-b": packages("Would install: a, b")}));
        let unchanged = json!({"result": true, "changes": {}});
        let again =
            json!({"cmd_|-c": unchanged, "pkg_|-b": packages("Would install: b, a"), "file_|-a": file("+x", 2)});
        assert!(first.is_some() && first == of(again));
        assert_ne!(first, of(json!({"file_|-a": file("+y", 1), "pkg_|-b": packages("Would install: a, b")})));
        assert_ne!(first, of(json!({"file_|-a": file("+x", 1), "pkg_|-b": packages("Would install: a, c")})));
        for no_run in [json!(["Rendering SLS failed"]), json!({"result": true, "queued": true}), json!("VALUE_TRIMMED")]
        {
            assert_eq!(of(no_run), None);
        }
    }
}
