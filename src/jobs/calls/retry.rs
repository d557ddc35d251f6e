//! Runs a job again, on the minions where it did not succeed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Calls, IdempotencyKey,
    remaining::{Missed, is_minion, left_to_do},
};
use crate::{
    engine::EngineError,
    events::MASK,
    identity::Principal,
    jobs::{
        JobError, Submission, Watch,
        tracker::{LiveJob, Unfinished, requests},
    },
    model::{Call, Client, JobKind, Load, LocalOptions, Origin, Reason, Timestamp, few_names},
    salt::list_order,
};

impl Calls {
    /// The new job is the caller's own. It goes by their rights and the present rules, and needs its own approval.
    pub async fn retry(
        self: &Arc<Self>,
        caller: &Principal,
        watch: Watch,
        key: Option<IdempotencyKey>,
    ) -> Result<Watch, JobError> {
        let own = caller.clone();
        self.start_once(caller.clone(), key, |calls| async move { calls.start_retry(&own, &watch).await }).await
    }

    async fn start_retry(&self, caller: &Principal, watch: &Watch) -> Result<Watch, JobError> {
        // Another replica may have stored returns or the end, and told its caller, before this one has heard of them.
        if !self.tracker.replica().has_been_alone() {
            self.tracker.refresh(watch.jid()).await?;
        }
        let job = watch.peek();
        let refuse = |why: &str| JobError::Conflict(format!("job {} cannot be retried: {why}", job.jid()));
        if job.end().is_none() {
            return Err(refuse("it has not ended"));
        } else if job.load.client != Client::Local {
            return Err(refuse("it has no minions"));
        } else if let Some(undone) = &job.load.cause.rollback_of {
            return Err(refuse(&format!("it is a rollback; ask for the rollback of job {undone} again")));
        }
        let stored = if job.load.kind.is_rollout() { self.rollouts().call_of(job.jid()).await? } else { None };
        let (mut call, hidden) = match stored {
            Some(stored) => stored,
            None => (call_in(&job.load).ok_or_else(|| refuse("saltgate does not have its whole call"))?, Vec::new()),
        };
        let follow_ups = self.follow_ups(job.jid(), refuse).await?;
        let all = Vec::from_iter([watch.live()].into_iter().chain(&follow_ups.later));
        for live in &all {
            let waiting = Box::pin(self.may_still_run(live)).await?;
            if !waiting.is_empty() {
                return Err(refuse(&format!("it still runs, or waits in the queue, on {}", few_names(waiting, 1))));
            }
        }
        // A return may have come meanwhile.
        let jobs = Vec::from_iter(all.iter().map(|live| live.job()));
        let Missed { minions, absent } = Box::pin(self.missed(&job, refuse)).await?;
        let mut left = left_to_do(minions, &jobs);
        if let Some(master) = absent.first().filter(|_| left.is_empty()) {
            return Err(refuse(&format!("only the minions of {master} are left, and it still cannot be asked")));
        } else if left.is_empty() {
            return Err(refuse(match follow_ups.later.is_empty() {
                true => "it has succeeded on each minion that is known",
                false => "it or a retry has succeeded on each minion that is known",
            }));
        }
        let listed = call.target.as_ref().or(job.load.target.as_ref()).map(list_order).unwrap_or_default();
        left.sort_by_key(|(_, id)| listed.get_index_of(id));
        call.options.rollout.not_after.take_if(|time| *time <= Timestamp::now());

        let call = self.authorize_again(caller, &job, call, &left, &absent).await?;
        let submission = Submission { hidden, retry_of: Some(job.jid().clone()), ..Submission::default() };
        self.follow_up(&follow_ups, &call, submission, std::slice::from_ref(watch.live())).await
    }

    /// Asks the minions that were sent the job and gave no return. One that is silent counts only if it had the job queued.
    async fn may_still_run(&self, live: &LiveJob) -> Result<Vec<String>, JobError> {
        let tracker = &self.tracker;
        let job = live.job();
        let mut found = Vec::new();
        let is_open = |why: Reason| {
            !why.is_unsent()
                && !matches!(
                    why,
                    Reason::Killed | Reason::UnknownMinion | Reason::MasterNotKnown | Reason::GatewayStopped
                )
        };
        let names = job.silent().iter().filter(|name| is_minion(name) && job.why_silent(name).is_some_and(is_open));
        for (master, names) in tracker.by_master(live, names.cloned().collect()) {
            let minions = names.keys().cloned().collect();
            let patience = tracker.masters.capabilities(&master).timeout;
            let request = requests::FindJob { jid: job.jid().clone(), minions, patience };
            let Unfinished { gone, idle } =
                tracker.ask(&master.into(), request).await.map_err(EngineError::harmless)?;
            let gone = BTreeSet::from_iter(gone);
            let idle = BTreeSet::from_iter(idle);
            let now = live.job();
            let was_queued = |name: &str| job.why_silent(name) == Some(Reason::StillQueued);
            let may_run = |(id, name): &(&String, &String)| {
                now.silent().contains(*name)
                    && (!gone.contains(*id) || (was_queued(name.as_str()) && !idle.contains(*id)))
            };
            found.extend(names.iter().filter(may_run).map(|(_, name)| name.clone()));
        }
        Ok(found)
    }
}

/// Rebuilds a plain job's call from its load. `None` if a part of it was redacted or left out.
fn call_in(load: &Load) -> Option<Call> {
    let is_masked = serde_json::json!([load.arg, load.kwarg]).to_string().contains(MASK) || load.cause.stack.is_some();
    let is_whole = !is_masked && !load.has_other_options;
    let is_plain = load.origin == Origin::Api && load.kind == JobKind::Plain && load.options.batch.is_none();
    let timeout = load.options.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (is_whole && is_plain).then(|| Call {
        fun: load.fun.clone(),
        kwarg: load.kwarg.clone(),
        metadata: load.metadata.clone(),
        options: LocalOptions { timeout, literal_arguments: load.literal_arguments, ..LocalOptions::default() },
        ..Call::new(Client::Local, "", load.arg.clone())
    })
}
