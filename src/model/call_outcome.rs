//! How a call went, as the audit trail keeps it after the job has expired.

use serde::{Deserialize, Serialize};

use super::{Job, JobStatus, NEVER_SENT, ResultStatus, Timestamp, rollout::Phase};

/// Its JSON form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallOutcome {
    pub status: JobStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// `None` if nothing was sent.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// How many minions have answered. Of a job's outcomes, the one with the most is the latest.
    pub answered: usize,
    /// Of each minion that `results` does not name. `None` where this only corrects an earlier outcome.
    pub usual: Option<ResultStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<Results>,
}

/// The minions that have one result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub result: ResultStatus,
    pub minions: Vec<String>,
    /// Where they are many, the trail stores the digest of their set in the place of `minions`.
    pub set: Option<String>,
}

impl CallOutcome {
    pub fn of(job: &Job) -> Self {
        let mut outcome = Self::after(job, job.returns().keys().chain(job.silent()));
        let largest = (0..outcome.results.len()).max_by_key(|at| outcome.results[*at].minions.len());
        outcome.usual = largest.map(|at| outcome.results.swap_remove(at).result);
        outcome
    }

    /// With the results of those names alone, whose returns have come after the end.
    pub fn after<'a>(job: &Job, names: impl IntoIterator<Item = &'a String>) -> Self {
        let mut results = Vec::<Results>::new();
        for name in names {
            let result = job.status_of(name);
            let minion = job.id_of(name).to_owned();
            match results.iter_mut().find(|group| group.result == result) {
                Some(group) => group.minions.push(minion),
                None => results.push(Results { result, minions: vec![minion], set: None }),
            }
        }
        let reason = job.reason();
        let is_unsent = |name: &String| job.notes.reasons.get(name).is_some_and(|reason| reason.is_unsent());
        let has_sent_nothing = job.returns().is_empty()
            && (reason.as_ref().is_some_and(|reason| reason.starts_with(NEVER_SENT))
                || (job.end().is_some() && !job.silent().is_empty() && job.silent().iter().all(is_unsent)));
        Self {
            status: job.summary().status(),
            phase: job.phase(),
            reason,
            started_at: (job.may_have_been_sent() && !has_sent_nothing)
                .then(|| job.released_at().unwrap_or(job.load.started_at)),
            ended_at: job.end().map(|end| end.at),
            answered: job.final_returns(),
            usual: None,
            results,
        }
    }

    /// `is_in` tells whether the minion is in the set with that digest.
    pub fn result_of(&self, minion: &str, is_in: impl Fn(&str) -> bool) -> Option<ResultStatus> {
        let has_it = |group: &&Results| {
            group.minions.iter().any(|own| own == minion) || group.set.as_deref().is_some_and(&is_in)
        };
        self.results.iter().find(has_it).map(|group| group.result).or(self.usual)
    }
}
