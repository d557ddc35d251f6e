//! What became of each minion's turn in a rollout, beside its return: its steps, its check and its rollback.

use std::collections::BTreeMap;

use super::output::printable;
use crate::{
    api::{jobs::JobOutline, results::ResultDocument},
    model::{ResultStatus, TurnStep, few_names},
};

const MAX_NAMED: usize = 20;

/// In the order in which they are printed: what needs a person comes last, where a terminal still shows it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Remark {
    RolledBack,
    LastAnswer(String),
    FailedStep(String),
    NotRolledBack,
    Drained,
}

/// The minions that each remark is about.
#[derive(Default)]
pub struct Turns(BTreeMap<Remark, Vec<String>>);

impl Turns {
    /// Whether the job's results may say more than the returns in its stream did.
    pub fn may_be_in(job: &JobOutline) -> bool {
        let options = &job.summary.options.rollout;
        options.has_steps() || options.check.is_some() || !job.rollbacks.is_empty()
    }

    pub fn add(&mut self, minion: &str, result: &ResultDocument) {
        let turn = &result.turn;
        let had_no_turn = result.status == ResultStatus::Cancelled && turn.steps.is_empty();
        let rollback = match turn.rolled_back {
            Some(true) => Some(Remark::RolledBack),
            Some(false) if !had_no_turn => Some(Remark::NotRolledBack),
            _ => None,
        };
        let failed = turn.steps.iter().filter(|step| step.status == ResultStatus::Failed);
        let others =
            [turn.last_answer.clone().map(Remark::LastAnswer), rollback, turn.drained.then_some(Remark::Drained)];
        for remark in failed.map(failed_step).chain(others.into_iter().flatten()) {
            self.0.entry(remark).or_default().push(minion.to_owned());
        }
    }

    /// On standard error, so that what `--out` prints stays as Salt has it.
    pub fn print(self) {
        for (remark, minions) in self.0 {
            let words = match remark {
                Remark::RolledBack => "rolled back".into(),
                Remark::LastAnswer(answer) => format!("its check last answered: {answer}"),
                Remark::FailedStep(words) => words,
                Remark::NotRolledBack => "not rolled back".into(),
                Remark::Drained => "drained".into(),
            };
            note!("{}", printable(&format!("{}: {words}", few_names(minions, MAX_NAMED))));
        }
    }
}

fn failed_step(TurnStep { name, fun, jid, reason, .. }: &TurnStep) -> Remark {
    let job = jid.as_ref().map(|jid| format!(" in job {jid}")).unwrap_or_default();
    let why = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Remark::FailedStep(format!("step {name} {fun} failed{job}{why}"))
}
