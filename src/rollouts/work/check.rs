//! Tries a rollout's check on minions that have run its job.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures_util::{StreamExt, future::join_all};
use serde_json::Value;

use super::{children::quote, context::Context};
use crate::{
    jobs::tracker::{FIND_JOB, GET_GRAIN, UPTIME},
    model::{Purpose, Timestamp, rollout::After},
    rollouts::state::{Entry, Input, Trial},
    salt::outcome,
};

impl Context {
    /// Tries the check once. A minion that must restart first is tried only if it has.
    pub async fn check(self: Arc<Self>, master: usize, each: Vec<(usize, After, Entry)>) {
        let unsure = Vec::from_iter(each.iter().filter(|(_, after, _)| *after > After::Job).map(|(index, ..)| *index));
        let asked_at = Timestamp::now();
        let jid = self.live.jid.as_str();
        let questions = [(GET_GRAIN, Some("pid")), (UPTIME, None), (FIND_JOB, Some(jid))];
        let answers = join_all(questions.map(|(fun, arg)| self.ask(master, &unsure, fun, arg))).await;
        let mut ready = HashMap::new();
        for (index, after, entry) in each {
            let [pid, uptime, running] = [0, 1, 2].map(|at| answers[at].as_ref().ok()?.get(self.id(index)));
            match is_ready(after, &entry, asked_at, [pid, uptime, running]) {
                Ok(()) => _ = ready.insert(self.id(index), index),
                Err(trial) => self.report(Input::Tried(index, trial, None)).await,
            }
        }
        let indexes = Vec::from_iter(ready.values().copied().collect::<BTreeSet<_>>());
        if indexes.is_empty() {
            return;
        }
        let check = self.definition.call.options.rollout.check.as_ref();
        let Some((check, mut call)) = check.zip(self.call_on(master, &indexes).of_check()) else {
            // Without a check of its own, a host need only be back.
            for index in indexes {
                self.report(Input::Tried(index, Trial::Passed, None)).await;
            }
            return;
        };
        call.options.timeout = self.definition.call.options.timeout;
        let started = async {
            let call = self.rollouts.policy.calls.authorize_in_turn(&self.owner(master).await?, call).await?;
            self.start_child(&call, Purpose::Check, None).await
        };
        let child = started.await;
        let job = child.as_ref().ok().map(|child| child.jid.clone());
        let silence = match child {
            Ok(child) => {
                let mut answers = std::pin::pin!(self.answers_of(child.clone()));
                while let Some((answer, value)) = answers.next().await {
                    let trial = match answer.success && outcome::passes(check, &value) {
                        true => Trial::Passed,
                        false => Trial::NotPassed(quote(&child.job(), &answer)),
                    };
                    if let Some(index) = ready.remove(&answer.minion) {
                        self.report(Input::Tried(index, trial, job.clone())).await;
                    }
                }
                "no answer".to_owned()
            }
            Err(error) => self.live.lock().hidden.mask_text(&format!("it could not be sent: {error}")),
        };
        for index in ready.into_values() {
            self.report(Input::Tried(index, Trial::NotPassed(silence.clone()), job.clone())).await;
        }
    }
}

/// Whether a minion's check would count now. The answers are its pid, its host's uptime and its look for the job.
fn is_ready(after: After, entry: &Entry, asked_at: Timestamp, answers: [Option<&Value>; 3]) -> Result<(), Trial> {
    let [pid, uptime, running] = answers;
    // Windows gives the seconds alone. Salt cuts their fraction off.
    let uptime = uptime.and_then(|uptime| uptime["seconds"].as_f64().or(uptime.as_f64()));
    let since_job = entry.sent_at.map(|sent_at| asked_at.since(sent_at).as_secs_f64());
    let has_booted = uptime.zip(since_job).is_some_and(|(uptime, since_job)| uptime + 1.0 < since_job);
    let is_new = pid.and_then(Value::as_u64).zip(entry.pid).is_some_and(|(now, before)| now != before);
    match (after, running.map(|job| job.as_object().is_some_and(|job| !job.is_empty()))) {
        (After::Job, _) => Ok(()),
        (_, Some(true)) => Err(Trial::StillRunning),
        (After::Restart, Some(false)) if is_new || has_booted => Ok(()),
        (After::Reboot, Some(false)) if has_booted => Ok(()),
        _ => Err(Trial::NotRestarted),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_check_waits_for_the_restart_or_the_reboot_that_it_needs() {
        let entry = Entry { sent_at: Some(Timestamp::ZERO), pid: Some(7), ..Entry::default() };
        let not_yet = &Err(Trial::NotRestarted);
        let running = &Err(Trial::StillRunning);
        for (answers, restart, reboot) in [
            (json!([7, {"seconds": 9000}, {}]), not_yet, not_yet),
            (json!([8, {"seconds": 9000}, {}]), &Ok(()), not_yet),
            (json!([7, {"seconds": 20}, {}]), &Ok(()), &Ok(())),
            (json!([7, 20.5, {}]), &Ok(()), &Ok(())),
            (json!([7, {"seconds": 59}, {}]), not_yet, not_yet),
            (json!([8, {"seconds": 9000}, {"pid": 5}]), running, running),
            (json!(["", "'status.uptime' is not available.", {}]), not_yet, not_yet),
            (json!([8, {"seconds": 20}]), not_yet, not_yet),
        ] {
            let at = |after| {
                is_ready(after, &entry, Timestamp::ZERO + Duration::from_secs(60), [0, 1, 2].map(|at| answers.get(at)))
            };
            assert_eq!((&at(After::Restart), &at(After::Reboot)), (restart, reboot), "{answers}");
        }
    }
}
