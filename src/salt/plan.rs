//! What a test run of states says that it would do, in a form that two runs can be compared by.

use serde_json::{Value, json};

use super::{
    arguments, python,
    states::{self, Outcome, State},
};
use crate::model::{Call, Functions};

/// They take their states from the master's file server. A test run of states that the caller wrote would run the
/// caller's `unless` and `onlyif` commands before anyone has approved them.
const FUNCTIONS: [&str; 5] = ["state.apply", "state.highstate", "state.sls", "state.sls_id", "state.top"];

/// Refuses a call that has no preview.
pub fn check(call: &Call) -> Result<(), String> {
    if !matches!(&call.fun, Functions::One(fun) if FUNCTIONS.contains(&fun.as_str())) {
        return Err(format!("preview: only one of these has a preview: {}", FUNCTIONS.join(", ")));
    }
    let keywords = arguments::parse_as_minion(&call.arg).1;
    match keywords.keys().chain(call.kwarg.keys()).find(|name| name.eq_ignore_ascii_case("test")) {
        Some(name) => Err(format!("preview: leave `{name}` out; saltgate sets it for the test run")),
        None => Ok(()),
    }
}

/// The states that would change or fail, by key and without their times. `None` if no states were run.
pub fn read(answer: &Value) -> Option<Value> {
    let mut plan = json!({});
    for (key, state) in answer.as_object()? {
        let (result, changes) = (state.get("result").filter(|_| states::id_in(key).is_some())?, &state["changes"]);
        if Outcome::of(result, python::is_true(changes)) != Outcome::Unchanged {
            plan[key] =
                json!({"result": result, "changes": changes, "comment": state["comment"], "__sls__": state["__sls__"]});
        }
    }
    plan.sort_all_objects();
    Some(plan)
}

/// The same states as people read them, in the order in which they would run.
pub fn shown(answer: &Value) -> Option<Vec<State>> {
    let mut all = states::read(answer).or_else(|| (*answer == json!({})).then(Vec::new))?;
    all.retain(|state| state.outcome != Outcome::Unchanged);
    Some(all)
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
