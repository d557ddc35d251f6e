//! What a chat is told of a request for an approval, and of a decision. Nothing here does I/O.

use super::message::{ApprovalStep, names, quoted};
use crate::{
    model::{
        Job, User, big_integers,
        rollout::{Phase, RolloutOptions, StepKind},
    },
    salt::typed_call,
};

/// `job` is as stored, so its secrets are masked. There is none if it is gone, or not for the webhook's saver to see.
pub fn line(ApprovalStep { jid, phase, step }: &ApprovalStep, job: Option<&Job>) -> String {
    let call = job.map_or_else(|| format!("job {jid}"), call_and_minions);
    let requester = job.and_then(|job| job.load.requester());
    if !matches!(step.step, StepKind::Approved | StepKind::Rejected) {
        let needs = job.map_or_else(|| "It waits for an approval.".into(), needs);
        return format!("{} asks to run {call}. {needs}", person(requester.as_ref().or(step.by.as_ref())));
    }
    let asked_by = requester.map(|user| format!(", asked for by {}", person(Some(&user)))).unwrap_or_default();
    let comment = step.comment.as_deref().map(|text| format!(" Comment: {}.", quoted(text))).unwrap_or_default();
    let rest = if *phase == Some(Phase::AwaitingApproval) { " It still needs another approval." } else { "" };
    format!("{} {} {call}{asked_by}.{comment}{rest}", person(step.by.as_ref()), step.step)
}

fn person(user: Option<&User>) -> String {
    user.map_or_else(|| "Someone".into(), |user| quoted(&user.to_string()))
}

fn call_and_minions(job: &Job) -> String {
    let load = &job.load;
    let call = quoted(&big_integers::restore(&typed_call(&load.fun, &load.arg, &load.kwarg)));
    let Some(target) = &load.target else { return format!("{call} on the master") };
    let mut minions = Vec::from_iter(job.results().into_iter().map(|(name, _)| job.shown_name(name)));
    minions.sort_unstable();
    let which = match minions.len() {
        0 => String::new(),
        1 => format!(" (1 minion: {})", names(minions)),
        count => format!(" ({count} minions: {})", names(minions)),
    };
    format!("{call} on {}{which}{}", quoted(&target.to_string()), steps_and_rollback(&load.options.rollout))
}

/// An approval covers these too. The job's page has their arguments.
fn steps_and_rollback(options: &RolloutOptions) -> String {
    let steps = Vec::from_iter(options.steps().map(|step| step.fun.as_str()));
    let steps = (!steps.is_empty()).then(|| format!(", with the steps {}", quoted(&steps.join(", "))));
    let rollback = options.rollback.as_ref().map(|own| format!(", with the rollback {}", quoted(&own.fun)));
    steps.into_iter().chain(rollback).collect()
}

fn needs(job: &Job) -> String {
    match &job.load.options.rollout.approvals {
        Some(asked) if asked.needed == 1 => format!("The rule {} asks for an approval.", quoted(&asked.rule)),
        Some(asked) => format!("The rule {} asks for {} approvals.", quoted(&asked.rule), asked.needed),
        None => "Its preview waits for them to confirm it.".into(),
    }
}
