//! Failures that Salt reports with the retcode 0, and whether a return is a sign of health.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{FAILURE, Glob, JobTag, Stage, arguments, python, states};
use crate::model::{
    Call, Client, Reason,
    rollout::{Check, is_as_expected},
};

/// Adds [`FAILURE`] to the data of a return that needs it. Call it before any text is masked. `keys_before` is what
/// [`KeyChange::count`] gave before the call, if that is known.
pub fn note_failure(tag: &JobTag, data: &mut Value, keys_before: Option<usize>) {
    data.as_object_mut().map(|fields| fields.shift_remove(FAILURE));
    let (Stage::Return(_), Some(value)) = (&tag.stage, data.get("return")) else { return };
    let funs = tag.functions(data);
    let failure = match (tag.client, funs.names()) {
        (Client::Wheel, [fun]) => of_key_change(fun, value, keys_before),
        (Client::Local, [fun]) => on_minion(fun, value, &data["retcode"], &data["fun_args"]),
        (Client::Local, _) => states::parts(&funs, value).into_iter().enumerate().find_map(|(at, (fun, value))| {
            let retcode = data["retcode"].get(at).or(data["retcode"].get(fun?));
            on_minion(fun?, value, retcode.unwrap_or(&Value::Null), &data["fun_args"][at])
        }),
        _ => None,
    };
    if let Some(reason) = failure {
        data[FAILURE] = serde_json::json!(reason);
    }
}

fn on_minion(fun: &str, value: &Value, retcode: &Value, arguments: &Value) -> Option<Reason> {
    match fun.split_once('.')? {
        ("state", _) => is_disabled(value).then_some(Reason::StatesDisabled),
        ("cmd", name) if !python::is_true(retcode) => of_command(name, value, arguments.as_array()),
        _ => None,
    }
}

fn is_disabled(value: &Value) -> bool {
    let says_so = |line: &Value| line.as_str().is_some_and(|line| line.contains("to re-enable, run state.enable"));
    (value["result"] == "False" && value["comment"] == "Disabled") || value.get(0).is_some_and(says_so)
}

/// Salt leaves `_run` early, before it sets the job's retcode, when a command times out or its script is missing.
fn of_command(name: &str, value: &Value, arguments: Option<&Vec<Value>>) -> Option<Reason> {
    static TIMED_OUT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" : Timed out after [0-9.]+ seconds\z").expect("a fixed pattern"));
    /// No `cmd` function takes `timeout` at an earlier position.
    const FIRST_POSITION: usize = 10;
    let says_so = value.as_str().or(value["stdout"].as_str()).is_some_and(|output| TIMED_OUT.is_match(output));
    let retcode = if name.ends_with("retcode") { value } else { &value["retcode"] };
    let has_failed = retcode.as_i64().is_some_and(|retcode| retcode != 0);
    if !says_so && !has_failed {
        return None;
    }
    let (positional, keywords) = arguments::parse_as_minion(arguments.map_or(&[], Vec::as_slice));
    let has = |name| keywords.get(name).is_some_and(python::is_true);
    let may_time_out = arguments.is_none() || has("timeout") || positional.len() > FIRST_POSITION;
    match () {
        () if says_so && may_time_out => Some(Reason::CommandTimedOut),
        () if has_failed && arguments.is_some() && !has("ignore_retcode") && positional.len() <= FIRST_POSITION => {
            Some(if may_time_out { Reason::CommandTimedOut } else { Reason::CommandNotRun })
        }
        () => None,
    }
}

/// A wheel function that moves or deletes keys. Salt answers with the keys that match afterwards, changed or not.
pub struct KeyChange {
    /// The folders whose keys are counted: the destination of a move, or all folders for a delete.
    pub folders: &'static [&'static str],
    globs: Vec<Glob>,
}

fn folders_of(fun: &str) -> Option<&'static [&'static str]> {
    match fun.trim_end_matches("_dict") {
        "key.accept" => Some(&["minions"]),
        "key.reject" => Some(&["minions_rejected"]),
        "key.delete" => Some(&["minions", "minions_pre", "minions_rejected", "minions_denied"]),
        _ => None,
    }
}

impl KeyChange {
    /// `None` for any other call, and where a key may replace one of the same name, which no count would show.
    pub fn of(call: &Call) -> Option<Self> {
        let folders = folders_of(&call.fun.to_string()).filter(|_| call.client == Client::Wheel)?;
        let (positional, keywords) = arguments::on_master(call);
        if keywords.get("include_denied").or(positional.get(2)).is_some_and(python::is_true) {
            return None;
        }
        let names: Vec<&str> = match keywords.get("match").or(positional.first())? {
            Value::String(names) => names.split(',').collect(),
            Value::Array(names) => names.iter().map(Value::as_str).collect::<Option<_>>()?,
            Value::Object(by_folder) => {
                by_folder.values().filter_map(Value::as_array).flatten().map(Value::as_str).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(Self { folders, globs: Glob::list(&names)? })
    }

    /// How many of the keys in its folders it means.
    pub fn count(&self, ids: &[String]) -> usize {
        ids.iter().filter(|id| self.globs.iter().any(|glob| glob.matches(id))).count()
    }
}

fn of_key_change(fun: &str, value: &Value, keys_before: Option<usize>) -> Option<Reason> {
    let is_unchanged = match folders_of(fun).filter(|_| value.is_object())? {
        [folder] => value[*folder].as_array().map_or(0, Vec::len) <= keys_before.unwrap_or(0),
        _ => keys_before == Some(0),
    };
    is_unchanged.then_some(Reason::NoKeyChanged)
}

/// Whether a return passes a check. Salt must already have called it a success.
pub fn passes(check: &Check, value: &Value) -> bool {
    match &check.expect {
        Some(expected) => is_as_expected(value, expected),
        // A command's verdict is its retcode.
        None if check.fun.starts_with("cmd.") && check.fun.ends_with("retcode") => *value == 0,
        None if check.fun.starts_with("cmd.") && value.is_string() => true,
        None if check.fun == "pkg.version" && value.is_object() => {
            value.as_object().is_some_and(|each| !each.is_empty() && each.values().all(python::is_true))
        }
        None => is_healthy(value),
    }
}

/// Nothing, or an error, is no sign of health.
fn is_healthy(value: &Value) -> bool {
    let Value::Object(fields) = value else {
        return python::is_true(value) || value.is_number();
    };
    let is_error = |(name, own): (&String, &Value)| match name.to_lowercase().as_str() {
        "error" | "errors" => python::is_true(own),
        "result" | "success" => *own == false,
        "retcode" => own.as_i64().is_some_and(|retcode| retcode != 0),
        // An HTTP status. Salt gives 0 for no answer.
        "status" => own.as_u64().is_some_and(|status| status >= 400),
        // A state that failed, or that would change, is unhealthy.
        _ => states::id_in(name).is_some() && own["result"] != true,
    };
    // `service.status` gives a map of booleans for a glob.
    let has_false = fields.values().all(Value::is_boolean) && fields.values().any(|own| *own == false);
    !has_false && !fields.iter().any(is_error) && fields.values().any(|own| python::is_true(own) || own.is_number())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_check_passes_on_what_it_expects() {
        for (expect, value, is_passed) in [
            (json!(false), json!(false), true),
            (json!(null), json!(null), true),
            (json!(null), json!([4242]), false),
            (json!(200), json!(200.0), true),
            (json!("200"), json!(200), false),
            (json!({"a": {"b": 1}}), json!({"a": {"b": 1, "c": 2}, "d": 3}), true),
            (json!({"a": null}), json!({}), false),
            (json!([1]), json!([1, 2]), false),
        ] {
            let check = Check::deserialize(json!({"fun": "f", "timeout": 1, "expect": expect})).unwrap();
            assert_eq!(passes(&check, &value), is_passed, "{expect} {value}");
        }
    }

    #[test]
    fn without_expect_nothing_and_an_error_fail() {
        for (fun, value, is_passed) in [
            ("service.status", json!(true), true),
            ("service.status", json!(false), false),
            ("service.status", json!({"nginx": true, "php": false}), false),
            ("service.status", json!({}), false),
            ("grains.get", json!(0), true),
            ("ps.pgrep", json!([7]), true),
            ("ps.pgrep", json!(null), false),
            ("status.pid", json!(""), false),
            ("file.find", json!([]), false),
            ("pkg.version", json!({"a": "1", "b": ""}), false),
            ("grains.item", json!({"role": ""}), false),
            ("http.query", json!({"body": "", "status": 200, "cached": false}), true),
            ("http.query", json!({"body": ""}), false),
            ("http.query", json!({"status": 503, "body": "down"}), false),
            ("http.query", json!({"error": "[Errno 111] Connection refused", "status": 0}), false),
            ("network.connect", json!({"result": false, "comment": "Unable to connect"}), false),
            ("file.grep", json!({"pid": 7, "retcode": 1, "stdout": ""}), false),
            ("state.test", json!({"pkg_|-a_|-a_|-installed": {"result": null}}), false),
            ("cmd.run", json!(""), true),
            ("cmd.run_all", json!({"pid": 7, "retcode": 0, "stdout": ""}), true),
            ("cmd.retcode", json!(0), true),
            ("cmd.retcode", json!(1), false),
            ("cmd.which", json!(null), false),
        ] {
            let check = Check::deserialize(json!({"fun": fun, "timeout": 1})).unwrap();
            assert_eq!(passes(&check, &value), is_passed, "{fun} {value}");
        }
    }

    #[test]
    fn a_command_fails_by_its_timeout_and_not_by_what_it_prints() {
        let timed_out = "sleep 9 : Timed out after 1 seconds";
        for (fun, arguments, value, failure) in [
            ("cmd.run", json!(["sleep 9", "timeout=1"]), json!(timed_out), json!("command_timed_out")),
            ("cmd.run", json!(["cat log"]), json!(timed_out), json!(null)),
            (
                "cmd.retcode",
                json!(["sleep 9", {"__kwarg__": true, "timeout": 1}]),
                json!(1),
                json!("command_timed_out"),
            ),
            ("cmd.retcode", json!(["false", "ignore_retcode=True"]), json!(1), json!(null)),
            (
                "cmd.script",
                json!(["salt://none"]),
                json!({"retcode": 1, "cache_error": true}),
                json!("command_not_run"),
            ),
            ("test.echo", json!(["timeout=1"]), json!(timed_out), json!(null)),
        ] {
            let mut data = json!({"fun": fun, "fun_args": arguments, "return": value, "retcode": 0, FAILURE: "forged"});
            note_failure(&JobTag::parse("salt/job/20270101000000000000/ret/web1").unwrap(), &mut data, None);
            assert_eq!(data[FAILURE], failure, "{fun} {arguments}");
        }
    }
}
