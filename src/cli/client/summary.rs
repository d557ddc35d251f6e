//! Says in a few lines how a job stands.

use super::{
    exit::STILL_RUNNING,
    output::{printable, text, words},
};
use crate::{
    api::jobs::{Counts, JobOutline, SummaryDocument},
    cli::Failure,
    model::{
        JobStatus,
        rollout::{Phase, Step},
    },
};

pub fn print_summary(job: &JobOutline) {
    let summary = &job.summary;
    note!("job {} {}: {}", summary.jid, status_of(summary), counts_in_words(&summary.counts));
    for (master, part) in &job.masters {
        note!("master {}: {}{}", printable(master), words(&part.status), after_colon(part.reason.as_deref()));
    }
    if let Some(reason) = &job.reason {
        note!("{}", printable(reason));
    }
    if let Some(parent) = &summary.parent {
        note!("started by job {parent}");
    }
    if let Some(earlier) = &summary.retry_of {
        note!("a retry of job {earlier}");
    }
    if let Some(undone) = &summary.rollback_of {
        note!("a rollback of job {undone}");
    }
    let rules = &summary.options.rollout.rules;
    if !rules.is_empty() {
        note!("under the {} {}", if rules.len() == 1 { "rule" } else { "rules" }, text(rules));
    }
    job.retries.iter().for_each(|jid| note!("retried in job {jid}"));
    job.rollbacks.iter().for_each(|jid| note!("its rollback is job {jid}"));
    if !job.children.is_empty() {
        note!("started jobs {}", text(&job.children));
    }
}

fn counts_in_words(counts: &Counts) -> String {
    let each = [
        (counts.pending, "pending"),
        (counts.succeeded, "succeeded"),
        (counts.failed, "failed"),
        (counts.no_response, "no response"),
        (counts.cancelled, "cancelled"),
    ];
    Vec::from_iter(each.iter().filter(|(count, _)| *count > 0).map(|(count, status)| format!("{count} {status}")))
        .join(", ")
}

pub fn print_step(step: &Step) {
    let by = step.by.as_ref().map(|user| format!(" by {}", printable(&user.to_string()))).unwrap_or_default();
    note!("{}{by} at {}{}", step.step, step.at, after_colon(step.comment.as_deref()));
}

fn after_colon(remark: Option<&str>) -> String {
    remark.map(|remark| format!(": {}", printable(remark))).unwrap_or_default()
}

/// A rollout's phase says more than `running`.
pub fn status_of(job: &SummaryDocument) -> String {
    match job.phase {
        None | Some(Phase::Active) => words(&job.status),
        Some(phase) => words(&phase),
    }
}

/// The exit status for a job.
pub fn outcome(job: &SummaryDocument) -> Result<(), Failure> {
    match job.status {
        JobStatus::Succeeded => Ok(()),
        JobStatus::Running => Err(Failure::new("").with_status(STILL_RUNNING)),
        JobStatus::Failed | JobStatus::Cancelled => Err(Failure::new("")),
    }
}
