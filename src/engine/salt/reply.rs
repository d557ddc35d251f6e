//! Reads the master's replies.

use serde::Deserialize;
use serde_json::Value;

use super::request::Command;
use crate::{
    engine::{EngineError, SaltToken, Started},
    model::{Jid, Timestamp},
};

/// Turns an error reply into an error. The name for an unknown token differs by command, so every authentication or
/// authorization error becomes `Refused`.
pub fn check(command: Command, reply: Value) -> Result<Value, EngineError> {
    let error = if reply.is_string() { &reply } else { &reply["error"] };
    match error {
        Value::Null if reply["load"]["cluster_retry"] == true => {
            Err(EngineError::Unavailable("its cluster is not ready".into()))
        }
        Value::Null => Ok(reply),
        Value::String(text) if text.is_empty() => Ok(reply),
        Value::String(text) => {
            let untouched = ["bad load", "No client for pool", "Master failed to assign jid", "Failed to allocate"];
            Err(match untouched.iter().any(|start| text.starts_with(start)) {
                true => EngineError::Unavailable(text.clone()),
                false => command.unanswered(text.clone()),
            })
        }
        _ => {
            let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
            Err(match error["name"].as_str().unwrap_or_default() {
                "SaltInvocationError" => EngineError::BadCall(message),
                name if name.ends_with("AuthenticationError") || name == "AuthorizationError" => {
                    EngineError::Refused(message)
                }
                _ => command.unanswered(message),
            })
        }
    }
}

/// The minions that a publish went to, with those that it named and the master does not know.
pub fn published(reply: &Value) -> Result<Vec<String>, EngineError> {
    let load = &reply["load"];
    match load.get("jid") {
        None => Err(unexpected()),
        Some(Value::Null) => Err(EngineError::NoMinions),
        Some(_) => {
            let names = |key| load[key].as_array().into_iter().flatten().filter_map(Value::as_str);
            let mut minions: Vec<_> = names("minions").chain(names("missing")).map(str::to_owned).collect();
            minions.sort_unstable();
            minions.dedup();
            Ok(minions)
        }
    }
}

pub fn started(mut reply: Value) -> Result<Started, EngineError> {
    let outcome = reply.get_mut("data").map(Value::take);
    let jid = Jid::deserialize(&outcome.as_ref().unwrap_or(&reply)["jid"]).map_err(|_| unexpected())?;
    Ok(Started { jid, outcome })
}

/// The master answers an unknown token or a wrong password with an empty value.
pub fn token(reply: Value) -> Option<SaltToken> {
    let Value::Object(mut fields) = reply else { return None };
    let token = fields.shift_remove("token")?.as_str()?.into();
    let text = |key| Some(fields.get(key)?.as_str()?.to_owned());
    let time = |key| Some(Timestamp::from_micros((fields.get(key)?.as_f64()? * 1e6) as i64));
    let list = |key| fields.get(key)?.as_array();
    Some(SaltToken {
        token,
        name: text("name")?,
        eauth: text("eauth")?,
        start: time("start")?,
        expire: time("expire")?,
        groups: list("groups").into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect(),
        auth_list: list("auth_list").cloned(),
        fields,
    })
}

fn unexpected() -> EngineError {
    EngineError::Unanswered("its reply names no job".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_error_from_before_the_job_says_that_nothing_started() {
        let outcome = |reply| check(Command::Publish, reply).and_then(|reply| published(&reply)).unwrap_err();
        assert!(matches!(outcome(json!("bad load")), EngineError::Unavailable(_)));
        assert!(matches!(outcome(json!({"load": {"cluster_retry": true}})), EngineError::Unavailable(_)));
        assert!(matches!(outcome(json!({"load": {"jid": null, "error": "none"}})), EngineError::NoMinions));
        assert!(matches!(outcome(json!({"error": {"name": "AuthorizationError"}})), EngineError::Refused(_)));
        for reply in [json!("Some exception handling minion payload"), json!({"error": {"name": "OSError"}}), json!({})]
        {
            assert!(matches!(outcome(reply), EngineError::Unanswered(_)));
        }
    }
}
