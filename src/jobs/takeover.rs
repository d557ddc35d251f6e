//! Takes over the running jobs whose driver is gone, and keeps those that others drive fresh for their watchers.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{
    JobError, Rollouts,
    state::{Input, Role},
    tracker::{Supervisor, Tracker},
};
use crate::{
    cluster::{Lease, Leases},
    model::{JobStatus, JobSummary, Load, MasterName, Timestamp},
    returner::{JobFilter, Returner},
};

const EVERY: Duration = Duration::from_secs(1);
const PAGE: usize = 500;
/// How long a job waits for a replica beside its own master.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(60);
/// How long a job that was opened by a post waits for its return.
const POSTED_PATIENCE: Duration = Duration::from_secs(24 * 3600);

pub(super) async fn run(tracker: Arc<Tracker>, rollouts: Arc<Rollouts>) {
    let mut leases = Leases::new("job", tracker.journal.replica.clone());
    loop {
        if tracker.journal.check_current().is_ok()
            && let Err(error) = review(&tracker, &rollouts, &mut leases).await
        {
            tracing::debug!(%error, "cannot review the running jobs");
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn review(tracker: &Arc<Tracker>, rollouts: &Arc<Rollouts>, leases: &mut Leases) -> Result<(), JobError> {
    let mut ended_unheard: HashSet<_> = tracker.table.followed().into_iter().collect();
    let mut filter = JobFilter { status: Some(JobStatus::Running), ..JobFilter::default() };
    let mut running = Vec::new();
    loop {
        let page = tracker.journal.store.jobs(&filter, PAGE).await?;
        filter.before = page.get(PAGE - 1).map(|last| last.load.jid.clone());
        running.extend(page.iter().map(|job| (first_lease(job), job.load.clone())));
        if filter.before.is_none() {
            break;
        }
    }
    for (_, load) in &running {
        ended_unheard.remove(&load.jid);
        if load.is_pinned() {
            tracker.find(&load.jid).await?;
        }
    }
    for jid in ended_unheard {
        tracker.refresh(&jid).await?;
    }
    let offers = leases.review(running).await?;
    for (lease, load) in offers {
        if tracker.table.get(&load.jid).is_none_or(|live| live.lock().state.role() == Role::Follower) {
            take_over(tracker, rollouts, leases, lease, &load).await?;
        }
    }
    Ok(())
}

/// A job's load records its first lease, so a call costs no write for it.
fn first_lease(JobSummary { load, counts, .. }: &JobSummary) -> Lease {
    let due = if load.posted && counts.silent() > 0 { load.started_at + POSTED_PATIENCE } else { Timestamp::default() };
    Lease { id: load.jid.to_string(), master: load.master.clone(), holder: load.replica, epoch: 0, due }
}

async fn take_over(
    tracker: &Arc<Tracker>,
    rollouts: &Arc<Rollouts>,
    leases: &mut Leases,
    lease: Lease,
    load: &Load,
) -> Result<(), JobError> {
    let replica = tracker.replica();
    let masters = &tracker.masters;
    let master = tracker.address_of(load).name;
    // A job stays with the replicas of its master. Any other steps in only so that it ends, once they are all gone.
    let is_own = load.is_on(masters.own()) && (load.is_fan_out() || master == *masters.own());
    let is_abandoned = || {
        let has_replica = |name: &MasterName| !masters.routes(&name.clone().into()).is_empty();
        !(has_replica(&master) || load.masters.iter().any(has_replica))
            && lease.holder.is_none_or(|slot| replica.absence(slot) > ORPHAN_PATIENCE)
    };
    if !(is_own || lease.holder == Some(replica.slot()) || is_abandoned()) {
        return Ok(());
    }
    let Some(live) = tracker.refresh(&load.jid).await? else { return Ok(()) };
    // Embedded minions stop with the replica that they run in.
    let ran_in_holder =
        !load.is_fan_out() && lease.holder.and_then(|slot| masters.master_at(slot)).is_none_or(|name| name == master);
    let survived = !load.posted && (masters.capabilities(&master).outlives_gateway || !ran_in_holder);
    if survived && is_own {
        tracker.recall(&load.jid).await?;
    }
    if !live.lock().state.has_ended()
        && let Some(lease) = leases.acquire(lease).await?
        && (!load.is_rollout || rollouts.resume(&live, lease.epoch).await?)
    {
        tracing::info!(jid = %load.jid, "taking over a job that was left running");
        let lost_returns = survived && !load.is_fan_out() && !load.ssh && !masters.capabilities(&master).keeps_returns;
        Supervisor::spawn_foreign(tracker, &live, |timing| Input::TakenOver { timing, survived, lost_returns });
    }
    Ok(())
}
