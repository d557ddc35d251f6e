//! What a job tells its rollout, and what it takes from it.

use std::sync::Arc;

use serde_json::json;

use super::{JobState, News};
use crate::{
    model::{Job, Note, Reason, Return, Verdict, rollout::Steps},
    returner::Record,
};

/// Whether `answer` is the untrimmed form of a return that waits for its check. The store keeps the trimmed one.
pub(super) fn completes(job: &Job, answer: &Return) -> bool {
    let is_trimmed = |known: &Arc<Return>| known.is_trimmed() && known.is_unchecked();
    job.returns().get(&answer.minion).is_some_and(is_trimmed) && answer.is_unchecked() && !answer.is_trimmed()
}

impl JobState {
    pub fn take_news(&mut self) -> Vec<News> {
        self.news.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// If the rollout has a check or steps after the job, a successful return is stored as a provisional failure, which only the rollout's
    /// verdict can replace. So whichever replica crashes, the return is kept and nothing succeeds unchecked.
    pub(super) fn before_check(&self, answer: Arc<Return>) -> Arc<Return> {
        if !self.job.load.options.rollout.awaits_verdict() || !answer.success || answer.verdict().is_some() {
            return answer;
        }
        let judged = self.job.returns().get(&answer.minion).filter(|known| known.is_stand_in());
        Arc::new(match judged.and_then(|known| Some((known.success, known.verdict()?))) {
            Some((true, verdict)) => answer.with_verdict(true, Verdict { reason: None, ..verdict }),
            Some((false, verdict)) => answer.with_verdict(false, verdict),
            None => {
                let verdict = Verdict { reason: Some(Reason::Unchecked), job: None };
                Return { provisional: true, ..answer.with_verdict(false, verdict) }
            }
        })
    }

    pub fn is_said_unsent(&self, name: &str) -> bool {
        self.reasons.get(name) == Some(&Reason::NotStarted)
    }

    /// Stops waiting for these minions. A reason that a minion gave itself, such as its answer to a kill, outranks the
    /// rollout's.
    pub(super) fn settle(&mut self, minions: Vec<(String, Reason)>) {
        self.excuse(minions.iter().map(|(name, _)| name.clone()));
        for (name, reason) in minions {
            let known = self.reasons.entry(name).or_insert(reason);
            if known.is_unsent() || *known < reason {
                *known = reason;
            }
        }
    }

    /// With the same time and content, a step's event is stored once, whichever replicas fire it.
    pub(super) fn note_steps(&mut self, steps: Steps) -> Vec<Record> {
        let gates = self.job.load.gates();
        let mut so_far = Steps::default();
        let mut records = Vec::new();
        for step in steps.0 {
            so_far.0.insert(step.clone());
            if !self.job.notes.steps.0.contains(&step) {
                let at = step.at;
                let phase = so_far.abort().is_none().then(|| gates.phase(&so_far));
                records.push(self.note(
                    Note::PHASE,
                    json!({"phase": phase}),
                    Note { step: Some(step), ..Note::default() },
                    at,
                ));
            }
        }
        records
    }
}
