//! Starts a rollout's own rollback once, whichever drivers try, and waits for it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use backon::BackoffBuilder;
use tokio::time::{Instant, sleep};

use super::context::{Context, Report, RolledBack};
use crate::{
    jobs::{
        JobError,
        state::{self as job, JobState},
        tracker::LiveJob,
    },
    model::{Job, Reason, ResultStatus, few_names},
    rollouts::{rollback::Trigger, state::occupancy::Host},
    tasks::{backoff, retry},
};

/// How long a rollback is tried while its master is away.
const START_WITHIN: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Context {
    pub async fn roll_back(self: Arc<Self>) {
        let outcome = match self.find_or_start_rollback().await {
            Ok(child) => {
                self.tracker().apply(&self.live, job::Input::FollowedUp(child.load()));
                if self.called_off.run_until_cancelled(child.until(JobState::has_ended)).await.is_none() {
                    retry("cancel a rollback", || self.rollouts.call_off(None, &child)).await;
                }
                retry("store a rollback", || self.tracker().stored(&child)).await;
                outcome_of(&self.live.job(), &child.job())
            }
            Err(why) => RolledBack { words: Some(format!("Nothing was rolled back: {why}.")), ..RolledBack::default() },
        };
        self.send(Report::RolledBack(outcome)).await;
    }

    async fn find_or_start_rollback(&self) -> Result<Arc<LiveJob>, String> {
        let began = Instant::now();
        let mut pauses = backoff().with_max_delay(LONGEST_PAUSE).build();
        let mut refusal = None;
        loop {
            // Also after an error, which may have come when the rollback had begun.
            if let Some(child) = retry("look for a rollback", || self.find_rollback()).await {
                return Ok(child);
            }
            let is_cancelled = self.called_off.is_cancelled() || self.live.job().notes.steps.abort().is_some();
            if let Some(why) = refusal.or_else(|| is_cancelled.then(|| "the job was cancelled first".into())) {
                return Err(why);
            }
            let start = async {
                let trigger = Trigger::Budget { approvals: self.approvals() };
                self.rollouts.start_rollback(self.owner(0).await?, self.live.clone(), trigger, None).await
            };
            let error: JobError = match start.await {
                Ok(watch) => return Ok(watch.live().clone()),
                Err(error) => error,
            };
            let may_pass = (error.is_transient() || error.may_have_run()) && began.elapsed() < START_WITHIN;
            refusal = (!may_pass).then(|| error.to_string());
            sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }

    async fn find_rollback(&self) -> Result<Option<Arc<LiveJob>>, JobError> {
        let Some(jid) = self.rollouts.jobs.calls.own_rollback(&self.live.jid).await? else { return Ok(None) };
        // It may be in the spool of a replica that is away.
        self.tracker()
            .find(&jid)
            .await?
            .map(Some)
            .ok_or_else(|| JobError::NotFound(format!("job {jid} in the store yet")))
    }
}

fn outcome_of(rollout: &Job, rollback: &Job) -> RolledBack {
    let in_rollout = |name: &str| {
        let Host { master, id } = Host::of(rollback, name);
        rollout.name_of(&id, &master)
    };
    let with = |is_meant: fn(ResultStatus) -> bool| {
        let names = rollback.results().into_iter().map(|(name, _)| name);
        BTreeSet::from_iter(names.filter(|name| is_meant(rollback.status_of(name))).map(in_rollout))
    };
    let done = with(|status| status == ResultStatus::Succeeded);
    let failed = with(|status| status == ResultStatus::Failed);
    let left = with(|status| status != ResultStatus::Succeeded);
    let jid = rollback.jid();
    let words = match (failed.is_empty(), left.is_empty()) {
        (_, true) => format!("Job {jid} has rolled back each minion that was sent the job."),
        (true, _) => format!("Its rollback, job {jid}, has not rolled back {}.", few_names(&left, 20)),
        (false, _) => format!(
            "Its rollback, job {jid}, failed on {} and stopped there. Not rolled back: {}.",
            few_names(&failed, 20),
            few_names(&left, 20)
        ),
    };
    let was_held_up = rollback.notes.reasons.values().any(|why| *why == Reason::NoPlace);
    let why = if was_held_up { " As many minions were drained as max_unavailable allows." } else { "" };
    RolledBack {
        words: Some(words + why),
        undrained: done,
        drained: rollback.notes.drained.iter().map(|name| in_rollout(name)).collect(),
    }
}
