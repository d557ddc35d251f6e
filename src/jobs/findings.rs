//! The record of what a return tells of its minion, from which the fleet's changes and packages are stored.

use crate::{
    model::{Findings, Job, Reason, Return},
    returner::Record,
    salt::findings::{self, Found},
};

/// `None` if it tells nothing.
pub fn of_return(job: &Job, answer: &Return) -> Option<Record> {
    let load = &job.load;
    // A rollout may show a test run as the result of a minion that it has left alone.
    let has_run =
        || !answer.is_stand_in() && !answer.verdict().and_then(|own| own.reason).is_some_and(Reason::is_unsent);
    let Found { minion, states, package_list, package_edits } =
        findings::read(load, &answer.value).filter(|_| has_run())?;
    let (master, id) = job.place_of(&answer.minion)?;
    let findings = Findings {
        jid: load.jid.clone(),
        user: load.user.clone(),
        owner: load.owner(),
        job_master: load.master.clone(),
        master: master.clone(),
        minion: minion.unwrap_or_else(|| id.to_owned()),
        at: answer.ended_at,
        is_draft: answer.provisional,
        states,
        package_list,
        package_edits,
    };
    Some(Record::Findings(findings.into()))
}
