//! What a job that has ended means for its resource.

use serde_json::Value;

use crate::model::{Job, Return};

pub const UNKNOWN: &str = "the outcome is unknown";
const MAX_MINIONS_NAMED: usize = 3;
const MAX_QUOTED_BYTES: usize = 300;

/// Why the resource has failed, if it has. It quotes the job's returns, in which hidden values are masked already.
pub fn failure(job: &Job) -> Option<String> {
    let results = job.results();
    let fault = |(minion, answer): &(&str, Option<&std::sync::Arc<Return>>)| match answer {
        Some(answer) => fault_in(answer).map(|fault| format!("{minion}: {fault}")),
        None => Some(format!("{minion} did not answer, so {UNKNOWN} there")),
    };
    let faults: Vec<_> = results.iter().filter_map(fault).collect();
    match faults.len() {
        0 if results.is_empty() => Some(format!("{UNKNOWN}: no minion is known to have got the job")),
        0 => None,
        _ if job.end().is_some_and(|end| end.cancelled) => Some("its job was cancelled".into()),
        1..=MAX_MINIONS_NAMED => Some(faults.join("; ")),
        all => {
            Some(format!("{}; and {} more minions", faults[..MAX_MINIONS_NAMED].join("; "), all - MAX_MINIONS_NAMED))
        }
    }
}

pub fn fault_in(answer: &Return) -> Option<String> {
    // What separates the parts of a state's key.
    const STATE: &str = "_|-";
    if answer.success && !answer.value.text().contains(STATE) {
        return None;
    }
    let value = answer.value.parse();
    // Not every function that runs states sets its retcode by them.
    let mut states = value.as_object().into_iter().flatten();
    if let Some((key, state)) = states.find(|(key, state)| key.contains(STATE) && state["result"] == false) {
        let id = key.split(STATE).nth(1).unwrap_or(key);
        return Some(format!("state {} failed: {}", quote(&id.into()), quote(&state["comment"])));
    }
    let said = value.get("stderr").filter(|errors| *errors != "").unwrap_or(&value);
    let fault = format!("retcode {}: {}", answer.retcode, quote(said));
    (!answer.success).then(|| fault.trim_end_matches([':', ' ']).to_owned())
}

/// On one line. The end of a long text is kept, since a traceback or a build log has its cause there.
fn quote(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTED_BYTES));
    let words: Vec<_> =
        text[start..].split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    format!("{}{}", if start > 0 { "…" } else { "" }, words.join(" "))
}
