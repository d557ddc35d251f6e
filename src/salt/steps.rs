//! Keeps a minion's id from being more than data in a rollout's steps. A minion chooses its own id.

use super::{
    arguments::{split_keyword, yamlify},
    runs::{self, DATA_KEYWORDS, Run},
};
use crate::model::{
    Call, Client,
    deploy::{MINION, StepCall, has_function},
};

/// Whether each step of a rollout takes this id as a name and nothing else.
pub fn take_as_data(rollout: &Call, id: &str) -> bool {
    rollout.options.rollout.steps().all(|step| !step.takes_id() || takes_as_data(rollout, step, id))
}

fn takes_as_data(rollout: &Call, step: &StepCall, id: &str) -> bool {
    let call = rollout.of_step(step, id);
    let own = runs::of_call(&call);
    if own != runs::of_call(&rollout.of_step(step, MINION)) || runs::holds_code(&id.into()) {
        return false;
    }
    let mut with_id = step.arg.iter().zip(&call.arg).filter(|(written, _)| has_function(written)).peekable();
    let is_in_arg = with_id.peek().is_some();
    // A runner reads each text of `arg` as YAML, and a minion reads the value of a `name=value` so.
    let is_read_as_yaml = with_id.any(|(_, filled)| {
        filled.as_str().is_some_and(|text| call.client != Client::Local || split_keyword(text).is_some())
    });
    if is_plain(id) {
        return !is_read_as_yaml || yamlify(id) == id;
    }
    let is_in_data_alone = || {
        let mut keywords = step.kwarg.iter().filter(|(_, written)| has_function(written));
        !is_in_arg && keywords.all(|(name, _)| DATA_KEYWORDS.contains(&name.as_str()))
    };
    match call.client {
        _ if is_read_as_yaml => false,
        Client::Local if own.iter().any(Run::starts_shell) => is_in_data_alone(),
        // Any other function may take it for a glob, a path or a part of a command. That can harm only where it runs.
        Client::Local => !step.is_elsewhere() || ["test.echo", "test.arg", "test.kwarg"].contains(&step.fun.as_str()),
        Client::Runner | Client::Wheel => false,
    }
}

fn is_plain(id: &str) -> bool {
    id.starts_with(char::is_alphanumeric) && id.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Target;

    #[test]
    fn an_id_is_refused_wherever_it_would_be_more_than_a_name() {
        let id = json!({"get_param": "minion"});
        let joined = |start: &str| json!({"list_join": ["", [start, id]]});
        let ids = ["web-1.example.com", "1.10", "*", "a; reboot", "name=x", "{{ 7 }}", "-rf"];
        for (step, taken) in [
            (json!({"fun": "test.ping"}), "1111111"),
            (json!({"fun": "test.echo", "arg": [id], "tgt": "lb"}), "1111001"),
            (json!({"fun": "file.touch", "arg": [joined("/run/")]}), "1111101"),
            (json!({"fun": "haproxy.disable_server", "arg": [id, "web"], "tgt": "lb"}), "1100000"),
            (json!({"fun": "haproxy.disable_server", "arg": [joined("name=")], "tgt": "lb"}), "1000000"),
            (json!({"fun": "cmd.run", "arg": [joined("drain ")]}), "1100000"),
            (json!({"fun": "cmd.run", "arg": ["drain"], "kwarg": {"env": {"HOST": id}}, "tgt": "lb"}), "1111101"),
            (json!({"client": "runner", "fun": "cache.clear_all", "arg": [id]}), "1000000"),
            (json!({"client": "wheel", "fun": "key.delete", "kwarg": {"match": id}}), "1100000"),
        ] {
            let mut rollout = Call::local(Target::list([]), "test.ping", Vec::new());
            rollout.options.rollout.before.push(serde_json::from_value(step.clone()).unwrap());
            let found = String::from_iter(ids.map(|id| if take_as_data(&rollout, id) { '1' } else { '0' }));
            assert_eq!(found, taken, "{step}");
        }
    }
}
