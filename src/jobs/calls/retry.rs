//! Runs a job again, on the minions where it did not succeed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Calls, IdempotencyKey};
use crate::{
    engine::EngineError,
    events::MASK,
    identity::Principal,
    jobs::{
        JobError, Submission, Watch,
        tracker::{Unfinished, requests},
    },
    model::{
        Call, Client, JobKind, Load, LocalOptions, MasterChoice, Origin, Reason, ResultStatus, Target, Timestamp,
        UNKNOWN_MINIONS,
    },
};

impl Calls {
    /// The new job is the caller's own. It goes by their rights and the present rules, and needs its own approval.
    pub async fn retry(
        self: &Arc<Self>,
        caller: &Principal,
        watch: &Watch,
        key: Option<IdempotencyKey>,
    ) -> Result<Watch, JobError> {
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
        }
        let stored = if job.load.kind.is_rollout() { self.rollouts().call_of(job.jid()).await? } else { None };
        let (mut call, hidden) = match stored {
            Some(stored) => stored,
            None => (call_in(&job.load).ok_or_else(|| refuse("saltgate does not have its whole call"))?, Vec::new()),
        };
        let waiting = Box::pin(self.may_still_run(watch)).await?;
        if let Some(first) = waiting.first() {
            let others = if waiting.len() > 1 { format!(" and {} more", waiting.len() - 1) } else { String::new() };
            return Err(refuse(&format!("it still runs, or waits in the queue, on {first}{others}")));
        }
        // A return may have come meanwhile.
        let job = watch.peek();
        let is_left = |name: &&str| job.status_of(name) != ResultStatus::Succeeded && is_minion(name);
        let left = job.results().into_iter().map(|(name, _)| name).filter(is_left).map(str::to_owned).collect();
        let by_master = self.tracker.by_master(watch.live(), left).into_iter();
        let left = BTreeMap::from_iter(by_master.map(|(master, ids)| (master, BTreeSet::from_iter(ids.into_keys()))));
        let masters = Vec::from_iter(left.keys().cloned());
        call.master =
            Some(match masters.first().ok_or_else(|| refuse("it has succeeded on each minion that is known"))? {
                _ if job.load.is_fan_out() => MasterChoice::List(masters),
                only => MasterChoice::One(only.clone()),
            });
        call.target = Some(Target::list(BTreeSet::from_iter(left.values().flatten().cloned())));
        let options = &mut call.options;
        options.subset = None;
        options.batch_events = false;
        options.rollout.approvals = None;
        options.rollout.not_after.take_if(|time| *time <= Timestamp::now());

        self.policy
            .reach
            .check_enabled(caller, &call, |clients| clients.check_stack_call(&call))
            .await
            .map_err(JobError::Forbidden)?;
        let mut call = self.policy.calls.authorize(caller, call).await?;
        call.keep_only(&left);
        let retry_of = Some(job.jid().clone());
        self.submit(call, Submission { hidden, retry_of, idempotency: key, ..Submission::default() }).await
    }

    /// Asks the minions that were sent the job and gave no return. One that is silent counts only if it had the job queued.
    async fn may_still_run(&self, watch: &Watch) -> Result<Vec<String>, JobError> {
        let tracker = &self.tracker;
        let job = watch.peek();
        let mut found = Vec::new();
        let is_open = |why: Reason| {
            !why.is_unsent() && !matches!(why, Reason::Killed | Reason::UnknownMinion | Reason::GatewayStopped)
        };
        let names = job.silent().iter().filter(|name| is_minion(name) && job.why_silent(name).is_some_and(is_open));
        for (master, names) in tracker.by_master(watch.live(), names.cloned().collect()) {
            let minions = names.keys().cloned().collect();
            let patience = tracker.masters.capabilities(&master).timeout;
            let request = requests::FindJob { jid: job.jid().clone(), minions, patience };
            let Unfinished { gone, idle } =
                tracker.ask(&master.into(), request).await.map_err(EngineError::harmless)?;
            let gone = BTreeSet::from_iter(gone);
            let idle = BTreeSet::from_iter(idle);
            let now = watch.peek();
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

/// A result may also stand for all minions of a master or a syndic that did not answer.
fn is_minion(result: &str) -> bool {
    result.split('@').next() != Some(UNKNOWN_MINIONS)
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
