//! What callers do to jobs: submit, pause, cancel, retry, and post a return.

mod follow_ups;
mod idempotency;
mod limit;
mod posted;
mod remaining;
mod retry;
mod rollouts;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio_util::task::TaskTracker;

pub use self::{
    follow_ups::{FollowUps, mark_begun},
    idempotency::{Idempotency, IdempotencyKey},
    posted::PostedLoad,
    rollouts::{Accepted, RolloutService, check_options},
};
use self::{
    idempotency::{Claim, Settled},
    limit::CallLimit,
};
use super::{
    JobError, Submission, Watch,
    events::refuse_forgery,
    history::History,
    open::{self, Opened},
    tracker::{self, KILL_JOB, Tracker},
};
use crate::{
    audit,
    engine::EngineError,
    events::Hidden,
    identity::{Principal, acl::Right},
    model::{Call, Client, Job, MasterChoice, MasterName, Target},
    policy::{Authorized, Policy},
    salt::{matcher, secrets::is_credential_made_by},
};

pub struct Calls {
    tracker: Arc<Tracker>,
    history: Arc<History>,
    rollouts: OnceLock<Arc<dyn RolloutService>>,
    policy: Arc<Policy>,
    idempotency: Idempotency,
    limit: CallLimit,
    /// Work that would be lost if saltgate stopped: a submit under way, a job of the embedded engine.
    unfinished: TaskTracker,
}

impl Calls {
    pub(super) fn new(history: Arc<History>, idempotency: Idempotency, most: usize) -> Self {
        let tracker = history.tracker.clone();
        let policy = history.policy.clone();
        Self {
            tracker,
            history,
            rollouts: OnceLock::new(),
            policy,
            idempotency,
            limit: CallLimit::new(most),
            unfinished: TaskTracker::new(),
        }
    }

    /// Call it once, before the first submit.
    pub fn hand_rollouts_to(&self, service: Arc<dyn RolloutService>) {
        assert!(self.rollouts.set(service).is_ok(), "the rollouts are started twice");
    }

    fn rollouts(&self) -> &Arc<dyn RolloutService> {
        self.rollouts.get().expect("the rollouts start before any call is taken")
    }

    /// Starts a job. It is started, stored and ended also if the caller hangs up.
    pub async fn submit(self: &Arc<Self>, call: Authorized, mut submission: Submission) -> Result<Watch, JobError> {
        self.check_submission(&call, &mut submission).await?;
        let caller = call.principal().clone();
        let key = submission.idempotency.take();
        self.start_once(caller, key, |calls| async move { calls.open(&call, &submission).await }).await
    }

    /// What [`Self::submit`] asks of a call that the ACL and the rules allow. It is also for a step, whose arguments are
    /// whole only in its turn.
    pub async fn check_submission(&self, call: &Authorized, submission: &mut Submission) -> Result<(), JobError> {
        call.call().fun.check().map_err(JobError::Invalid)?;
        if let Some(target) = &call.call().target {
            matcher::check(target).map_err(|error| EngineError::BadTarget(error.to_string()))?;
        }
        if call.call().options.ssh.is_some() && !call.parts().is_empty() {
            return Err(JobError::Invalid("master: an ssh call takes one".into()));
        }
        refuse_forgery(call.principal(), call.call())?;
        check_options(call.call()).map_err(JobError::Invalid)?;
        let Call { arg, kwarg, options, .. } = call.call();
        if let Some(asked) = options.rollout.approvals.as_ref().filter(|_| is_credential_made_by(call.call())) {
            return Err(JobError::Invalid(format!(
                "fun: the rule {} has this call wait for an approval, and the key or token that it makes would be lost, \
                 since only the call's own reply has it",
                asked.rule
            )));
        }
        // A plan or a return could show an approver what the call's own arguments do not.
        if options.rollout.preview || options.rollout.approvals.is_some() {
            let all = options.rollout.arguments().chain([(arg, kwarg)]);
            let secrets =
                Vec::from_iter(all.flat_map(|(arg, kwarg)| self.tracker.masking.redactor.secrets_in(arg, kwarg)));
            Hidden::check_size(&secrets).map_err(|why| {
                JobError::Invalid(format!("kwarg: with a preview or an approval, a call's secrets {why}"))
            })?;
            submission.hidden.extend(secrets);
        }
        self.history.refuse_prying(call).await
    }

    /// Has `start` make a job, unless a request with this key has made one. It goes on if the caller hangs up.
    pub async fn start_once<F: Future<Output = Result<Watch, JobError>> + Send + 'static>(
        self: &Arc<Self>,
        caller: Principal,
        key: Option<IdempotencyKey>,
        start: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<Watch, JobError> {
        let Some(key) = key else { return self.detached(start).await };
        self.detached(|calls| async move {
            match Box::pin(calls.idempotency.claim(&caller, &key)).await? {
                Claim::Repeat(first) => calls.history.watch(&caller, &first.jid()?).await,
                Claim::First(claim) => {
                    let mut opened = start(calls.clone()).await;
                    if let Ok(watch) = &opened {
                        opened = watch.stored().await.and(opened);
                    }
                    claim.settle(opened.as_ref().map(|watch| Settled::Job(watch.jid().clone()))).await;
                    opened
                }
            }
        })
        .await
    }

    /// Does work that makes no job, unless a request with this key has done it.
    pub async fn once(
        self: &Arc<Self>,
        caller: &Principal,
        key: Option<IdempotencyKey>,
        work: impl Future<Output = Result<(), JobError>> + Send + 'static,
    ) -> Result<(), JobError> {
        let Some(key) = key else { return work.await };
        let caller = caller.clone();
        self.detached(|calls| async move {
            let Claim::First(claim) = calls.idempotency.claim(&caller, &key).await? else { return Ok(()) };
            let outcome = work.await;
            claim.settle(outcome.as_ref().map(|()| Settled::Done)).await;
            outcome
        })
        .await
    }

    async fn open(&self, call: &Authorized, submission: &Submission) -> Result<Watch, JobError> {
        let tracker = &self.tracker;
        tracker.journal.recorder.check()?;
        let permit = self.limit.acquire(call.principal().requester())?;
        tracker.journal.recorder.room().await;
        let is_rollout = call.call().is_rollout();
        if is_rollout {
            self.rollouts().check_room(call, submission).await?;
        }
        let Opened { live, mut supervisor, unanswered, up } = open::open(tracker, call, submission).await?;
        let watch = Watch::new(tracker, &self.policy, call.principal(), live.clone()).of_caller();
        let has_run = supervisor.as_ref().is_some_and(|own| own.outcome.is_some());
        if let Some((up, supervisor)) = up.zip(supervisor.take_if(|_| is_rollout)) {
            if call.call().options.batch_events {
                Box::pin(tracker.tell_of_batch(&live, "start")).await;
            }
            let accepted = Accepted { live, supervisor, up, permit: Box::new(permit) };
            self.rollouts().clone().begin(accepted, call, submission).await?;
            return Ok(watch);
        }
        // No other replica and no later process could carry these jobs on, so a stop waits for them.
        let dies_with_process =
            !call.parts().is_empty() || !tracker.masters.capabilities(call.principal().master()).outlives_gateway;
        // A logout leaves the caller's Salt token on the master while their principal is held, and a slow part needs it.
        let caller = (!call.parts().is_empty()).then(|| call.principal().clone());
        let held = (permit, caller, dies_with_process.then(|| self.unfinished.token()));
        tracker.tasks.spawn(async move {
            match supervisor {
                Some(supervisor) => supervisor.run().await,
                None => live.until(super::state::JobState::has_ended).await,
            }
            drop(held);
        });
        if has_run {
            watch.ended().await;
        }
        match unanswered {
            Some(cause) => watch.stored().await.and(Err(JobError::Unanswered { jid: watch.jid().clone(), cause })),
            None => Ok(watch),
        }
    }

    /// A job that has ended stays as it is.
    pub async fn cancel(self: &Arc<Self>, caller: &Principal, watch: &Watch) -> Result<(), JobError> {
        if watch.peek().end().is_some() {
            return Ok(());
        }
        self.check_may_stop(caller, watch).await?;
        audit::act_on_job(caller, "cancel", watch.jid(), None);
        let caller = caller.clone();
        let live = watch.live().clone();
        self.detached(|calls| async move {
            match live.load().kind.is_rollout() {
                true => calls.rollouts().cancel(&caller, &live).await,
                false => Ok(tracker::stop(&calls.tracker, &live).await?),
            }
        })
        .await
    }

    /// Seeing someone else's job is not enough to stop it.
    pub async fn check_may_stop(&self, caller: &Principal, watch: &Watch) -> Result<(), JobError> {
        let live = watch.live().clone();
        let job = watch.peek();
        if !(caller.owns_job(&job.load) || (job.load.kind.is_rollout() && caller.has(Right::Admin))) {
            for (master, ids) in self.tracker.by_master(&live, job.silent().iter().cloned().collect()) {
                self.policy.calls.check_permission(caller, call_that_would_stop(&job, master, ids.into_keys())).await?;
            }
            // A job whose minions are not known yet may have any.
            if job.silent().is_empty() {
                for master in job.load.all_masters() {
                    let call = call_that_would_stop(&job, master.clone(), []);
                    self.policy
                        .calls
                        .check_permission(caller, Call { target: job.load.target.clone(), ..call })
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Whether minions can be told that a positional `name=value` is no keyword.
    pub fn takes_literal_arguments(&self, master: &MasterName) -> bool {
        // Salt's protocol has no way to say so; the embedded minions are in saltgate's own process.
        !self.tracker.masters.capabilities(master).outlives_gateway
    }

    /// Runs work that must not stop half-way when its caller goes away.
    async fn detached<T: Send + 'static, F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> Result<T, JobError>
    where
        F: Future<Output = Result<T, JobError>> + Send + 'static,
    {
        let work = self.unfinished.track_future(Box::pin(work(self.clone())));
        self.tracker.tasks.detached(work).await.ok_or(JobError::Stopping)?
    }

    pub(super) async fn drain(&self, patience: Duration) {
        self.unfinished.close();
        if tokio::time::timeout(patience, async { tokio::join!(self.unfinished.wait(), self.rollouts().drain()) })
            .await
            .is_err()
        {
            tracing::warn!(jobs = self.unfinished.len(), "stopping before all jobs have ended");
        }
    }
}

/// What the ACL must allow for someone else's job.
fn call_that_would_stop(job: &Job, master: MasterName, minions: impl IntoIterator<Item = String>) -> Call {
    let load = &job.load;
    let call = match load.client {
        Client::Local => Call::local(Target::list(minions), KILL_JOB, vec![load.jid.as_str().into()]),
        on_master => Call { kwarg: load.kwarg.clone(), ..Call::new(on_master, load.fun.to_string(), load.arg.clone()) },
    };
    Call { master: Some(MasterChoice::One(master)), ..call }
}
