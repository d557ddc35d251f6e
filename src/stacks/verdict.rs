//! What a job that has ended means for its resource.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use serde_json::Value;

use crate::{
    jobs::Jobs,
    model::{Job, MASK, Map, Reason, Return, rollout::is_as_expected},
    returner::StoreError,
    salt::{secrets, states::SEPARATOR},
};

pub const UNKNOWN: &str = "the outcome is unknown";
const MAX_MINIONS_NAMED: usize = 3;
const MAX_QUOTED_BYTES: usize = 300;

/// What a job's returns say, by minion.
pub struct Returns {
    pub faults: HashMap<String, String>,
    pub attributes: Map,
}

/// A large job's returns come from the store.
pub async fn read_returns(
    jobs: &Jobs,
    job: &Job,
    expect: Option<&Value>,
    wants_attributes: bool,
) -> Result<Returns, StoreError> {
    let history = &jobs.history;
    let mut faults = HashMap::new();
    let mut attributes = Map::new();
    // Everyone who sees the stack sees a resource's reason, so it quotes no secret return.
    let quote = if secrets::are_in(job) { withhold } else { quote };
    let mut returns = history.loaded(job.returns().values().cloned().collect());
    while let Some(answer) = returns.try_next().await? {
        // A failed return is not an attribute: a delete could take its error message for a path.
        if let Some(fault) = fault_in(&answer, quote) {
            faults.insert(answer.minion.clone(), fault);
            continue;
        }
        let Some(value) = (wants_attributes || expect.is_some()).then(|| history.unmasked(&answer)) else {
            continue;
        };
        if expect.is_some_and(|expected| !is_as_expected(&value, expected)) {
            let fault = format!("it returned {}, which is not what `expect` says", quote(&answer.value.parse()));
            faults.insert(answer.minion.clone(), fault);
        }
        attributes.extend(wants_attributes.then(|| (job.shown_name(&answer.minion).to_owned(), value)));
    }
    Ok(Returns { faults, attributes })
}

/// Why the resource has failed, if it has. `faults` are from [`read_returns`].
pub fn failure(job: &Job, faults: &HashMap<String, String>) -> Option<String> {
    let results = job.results();
    let fault = |(minion, answer): &(&str, Option<&std::sync::Arc<Return>>)| match answer {
        Some(_) => faults.get(*minion).map(|fault| format!("{minion}: {fault}")),
        None => Some(match job.why_silent(minion).filter(|why| why.is_unsent() || *why == Reason::UnknownMinion) {
            Some(why) => format!("{minion}: {}", why.words()),
            None => format!("{minion} did not answer, so {UNKNOWN} there"),
        }),
    };
    let faults: Vec<_> = results.iter().filter_map(fault).collect();
    match faults.len() {
        0 if results.is_empty() => Some(format!("{UNKNOWN}: no minion is known to have got the job")),
        0 => None,
        _ if job.end().is_some_and(|end| end.cancelled) => Some(
            job.notes
                .reason
                .clone()
                .filter(|_| job.load.kind.is_rollout())
                .unwrap_or_else(|| "its job was cancelled".into()),
        ),
        1..=MAX_MINIONS_NAMED => Some(faults.join("; ")),
        all => {
            Some(format!("{}; and {} more minions", faults[..MAX_MINIONS_NAMED].join("; "), all - MAX_MINIONS_NAMED))
        }
    }
}

/// Adds what a failed deploy has left drained, and how its rollback went.
pub fn with_deploy_outcome(failure: String, job: &Job) -> String {
    match job.reason().filter(|_| !(job.notes.drained.is_empty() && job.notes.rollbacks.is_empty())) {
        Some(outcome) if outcome.starts_with(&failure) => outcome,
        Some(outcome) => format!("{}. {outcome}", failure.trim_end_matches('.')),
        None => failure,
    }
}

/// It quotes the return, in which hidden values are masked already.
fn fault_in(answer: &Return, quote: fn(&Value) -> String) -> Option<String> {
    let reason = answer.verdict().and_then(|verdict| verdict.reason).or(answer.failure().map(|failure| failure.reason));
    if reason == Some(Reason::PreviewFailed) {
        return Some(format!("its test run failed: {}", quote(&answer.value.parse())));
    } else if let Some(reason) = reason.filter(|_| !answer.success) {
        return Some(reason.words().into());
    } else if answer.success && !answer.value.text().contains(SEPARATOR) {
        return None;
    }
    let value = answer.value.parse();
    // Not every function that runs states sets its retcode by them.
    let mut states = value.as_object().into_iter().flatten();
    if let Some((key, state)) = states.find(|(key, state)| key.contains(SEPARATOR) && state["result"] == false) {
        let id = key.split(SEPARATOR).nth(1).unwrap_or(key);
        return Some(format!("state {} failed: {}", quote(&id.into()), quote(&state["comment"])));
    }
    let message = value.get("stderr").filter(|errors| *errors != "").unwrap_or(&value);
    let fault = format!("retcode {}: {}", answer.retcode, quote(message));
    (!answer.success).then(|| fault.trim_end_matches([':', ' ']).to_owned())
}

/// In the place of [`quote`], for a secret return.
fn withhold(_: &Value) -> String {
    MASK.into()
}

/// On one line. The end of a long text is kept, since a traceback or a build log has its cause there.
fn quote(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTED_BYTES));
    let words: Vec<_> =
        text[start..].split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    format!("{}{}", if start > 0 { "…" } else { "" }, words.join(" "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{model::Timestamp, salt::JobTag};

    #[test]
    fn a_secret_return_is_judged_as_any_other_and_is_not_quoted() {
        let tag = JobTag::parse("salt/job/20270101000000000000/ret/web1").unwrap();
        let states = json!({"cmd_|-db_|-db_|-run": {"result": false, "comment": "hunter2"}});
        let answer = tag.answer(&json!({"fun": "test.try", "return": states, "retcode": 0}), Timestamp::ZERO).unwrap();
        assert!(answer.success);
        assert_eq!(fault_in(&answer, quote).unwrap(), "state db failed: hunter2");
        assert_eq!(fault_in(&answer, withhold).unwrap(), "state [redacted] failed: [redacted]");
    }
}
