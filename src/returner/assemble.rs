//! Puts what a store has read into the shapes that the contract gives.

use std::sync::Arc;

use super::{LastJob, Minion};
use crate::model::{End, Job, Load, Note, Return};

pub fn job_of(
    load: Arc<Load>,
    end: Option<End>,
    mut returns: Vec<Return>,
    silent: Vec<String>,
    notes: Vec<Note>,
) -> Job {
    let mut job = Job::new(load);
    notes.into_iter().for_each(|note| job.notes.add(note));
    returns.sort_unstable_by(|one, other| (one.ended_at, &one.minion).cmp(&(other.ended_at, &other.minion)));
    for answer in returns {
        job.record(Arc::new(answer));
    }
    job.expect(silent);
    if let Some(end) = end {
        job.finish(end);
    }
    job
}

/// The first `limit` minions of last jobs that are ordered by minion.
pub fn minions_of(last_jobs: &[LastJob], limit: usize) -> Vec<Minion> {
    let minions = last_jobs.chunk_by(|one, next| one.minion == next.minion).filter_map(|jobs| {
        let latest = jobs.iter().max_by_key(|job| job.ended_at)?;
        Some(Minion { id: latest.minion.clone(), last_seen: latest.ended_at })
    });
    minions.take(limit).collect()
}
