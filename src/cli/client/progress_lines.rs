//! One plain line for each state and each step of a rollout that has finished.

use serde::Deserialize;
use serde_json::Value;

use super::{output::printable, states::label};
use crate::{
    model::{Jid, Note},
    salt::{progress_in, python, states::Outcome},
};

const MAX_NAME_CHARS: usize = 200;
/// The comment of a state with `parallel: true`, whose event comes before its result.
const IN_PARALLEL: &str = "Started in a separate process";

/// The data of the event `saltgate/job/JID/step`.
#[derive(Deserialize)]
struct FinishedStep {
    minion: String,
    name: String,
    fun: String,
    status: String,
    #[serde(default)]
    rollback: bool,
}

/// `None` for any other event than that of a finished state.
pub fn state_line(tag: &str, data: &Value) -> Option<String> {
    let (minion, at) = progress_in(tag, data)?;
    let state = &data["data"]["ret"];
    let id = [&state["__id__"], &state["name"]].into_iter().find(|id| !id.is_null());
    let id = id.map_or("-".into(), python::text);
    let outcome = match Outcome::of(&state["result"], python::is_true(&state["changes"])) {
        Outcome::WouldChange if state["comment"] == IN_PARALLEL => "started",
        outcome => label(outcome).0,
    };
    Some(format!("{}: {} of {} {} {outcome}", plain(minion), at.done, at.total, plain(&id)))
}

/// `None` for any other event than that of a finished step of this job.
pub fn step_line(jid: &Jid, tag: &str, data: &Value) -> Option<String> {
    if tag != Note::tag(jid, "step") {
        return None;
    }
    let FinishedStep { minion, name, fun, status, rollback } = FinishedStep::deserialize(data).ok()?;
    let turn = if rollback { "rolling back: " } else { "" };
    Some(format!("{}: {turn}{} {} {}", plain(&minion), plain(&name), plain(&fun), plain(&status)))
}

fn plain(text: &str) -> String {
    console::truncate_str(&printable(text).replace('\t', " "), MAX_NAME_CHARS, "…").into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const JID: &str = "20261225040856123456";

    #[test]
    fn a_step_is_one_plain_line_that_tells_of_a_rollback() {
        let line = |tag: &str, data: &Value| step_line(&JID.parse().unwrap(), tag, data);
        let tag = format!("saltgate/job/{JID}/step");
        let step = json!({"jid": JID, "minion": "web1", "name": "before[0]", "fun": "cmd.run", "status": "succeeded",
            "job": "20261225040856123457", "rollback": false});
        assert_eq!(line(&tag, &step).unwrap(), "web1: before[0] cmd.run succeeded");
        let back = json!({"jid": JID, "minion": "web\x1b[2J\n", "name": "after[1]", "fun": "cmd.run", "status": "failed",
            "rollback": true});
        assert_eq!(line(&tag, &back).unwrap(), r"web\u{1b}[2J\n: rolling back: after[1] cmd.run failed");
        assert_eq!(line(&format!("saltgate/job/{JID}/phase"), &step), None);
        assert_eq!(line(&tag, &json!({"minion": 7})), None);
    }

    #[test]
    fn a_state_is_one_plain_line_whatever_its_minion_sends() {
        for (state, words) in [
            (json!({"__id__": "a\r\x1b[2J\tb", "result": true, "changes": {}}), r"a\r\u{1b}[2J b unchanged"),
            (json!({"__id__": 80, "result": null, "changes": {"port": 80}}), "80 would change"),
            (json!({"name": "slow", "result": null, "comment": IN_PARALLEL}), "slow started"),
            (json!({"result": false}), "- failed"),
        ] {
            let data = json!({"id": "web1", "data": {"len": 3, "ret": state}});
            let line = state_line(&format!("salt/job/{JID}/prog/web1/1"), &data);
            assert_eq!(line.unwrap(), format!("web1: 2 of 3 {words}"));
        }
    }
}
