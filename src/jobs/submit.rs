//! The one way that a call becomes a job.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{
    IdempotencyKey, JobError, Jobs, Watch,
    idempotency::Claim,
    live::{LiveJob, Role},
    posted, probe,
    supervise::{Plan, Waves},
};
use crate::{
    auth::{Authorized, audit},
    bus::{Hidden, redact_arguments},
    engine::EngineError,
    model::{Authority, Call, Jid, Job, Load, MASTER, Origin, Target, User, matcher},
    returner::Record,
};

/// What a submit may say beside the call.
#[derive(Default)]
pub struct Submission {
    /// From [`Jobs::next_jid`]. It holds for a `local` call; the master picks a runner's and a wheel's.
    pub jid: Option<Jid>,
    pub stack: Option<String>,
    /// Values that must show nowhere in the job, its events or its returns.
    pub hidden: Vec<String>,
    pub idempotency: Option<IdempotencyKey>,
}

impl Jobs {
    /// Starts a job. It is started, stored and ended also if the caller hangs up.
    pub async fn submit(&self, call: Authorized, mut submission: Submission) -> Result<Watch, JobError> {
        call.call().fun.check().map_err(JobError::Invalid)?;
        if let Some(target) = &call.call().target {
            matcher::check(target).map_err(|error| EngineError::BadTarget(error.to_string()))?;
        }
        posted::refuse_forgery(&call)?;
        self.refuse_prying(&call).await?;
        self.detached(|jobs| async move {
            let Some(key) = submission.idempotency.take() else { return jobs.open(call, submission).await };
            match Box::pin(jobs.claim(call.principal().user(), &key)).await? {
                Claim::Repeat(jid) => jobs.watch(call.principal(), &jid).await,
                Claim::First(claim) => {
                    let mut opened = jobs.open(call, submission).await;
                    if let Ok(watch) = &opened {
                        opened = watch.stored().await.and(opened);
                    }
                    claim.settle(opened.as_ref().map(Watch::jid)).await;
                    opened
                }
            }
        })
        .await
    }

    /// Runs work that must not stop half-way when its caller goes away.
    pub(super) async fn detached<T: Send + 'static, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T, JobError>
    where
        F: Future<Output = Result<T, JobError>> + Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        let work = self.unfinished.track_future(Box::pin(work(self.clone())));
        self.tasks.spawn(async move { drop(reply.send(work.await)) }.in_current_span());
        outcome.await.map_err(|_| JobError::Stopping)?
    }

    async fn open(&self, call: Authorized, submission: Submission) -> Result<Watch, JobError> {
        self.recorder.check()?;
        let place = self.take_place(call.principal().user())?;
        self.recorder.room().await;
        match call.target().cloned() {
            Some(target) => self.open_local(call, target, submission, place).await,
            None => Box::pin(self.open_on_master(call, submission, place)).await,
        }
    }

    async fn open_local(
        &self,
        call: Authorized,
        target: Target,
        submission: Submission,
        place: Place,
    ) -> Result<Watch, JobError> {
        let (options, traits) = (&call.call().options, self.engine.traits());
        let mut plan = Plan::new(
            options.timeout.unwrap_or(traits.timeout),
            options.gather_job_timeout.unwrap_or(traits.gather_job_timeout),
        );
        let mut published = Call { target: Some(target.clone()), ..call.call().clone() };
        let mut expected = Vec::new();
        if options.batch.is_some() || options.subset.is_some() {
            let mut queue;
            (expected, queue) = self.roll_call(call.call(), target, plan.timeout).await?;
            let size = options.batch.map_or(queue.len(), |batch| batch.size(queue.len()));
            plan.running = Some(queue.drain(..size.min(queue.len())).collect());
            published.target = Some(Target::list(plan.running.iter().flatten().cloned()));
            let (authorized, pause) = (call.clone(), options.batch_wait);
            plan.waves = Some(Waves { call: published.clone(), authorized, queue, size, pause });
        }

        // In the table first: a return can overtake the reply to its publish.
        let jid = submission.jid.clone().unwrap_or_else(|| self.next_jid());
        let live = self.table.insert(self.prepare(jid.clone(), &call, &submission));
        // Whoever has stored this jid will look for it after a crash. Refilled from the master's job cache alone, the
        // job would have no owner, and its hidden values would show.
        let is_stored_first = submission.jid.is_some();
        if is_stored_first {
            let load = live.state().job.load.clone();
            let ticket = self.commit(vec![Record::Load(load)], true);
            let must_wait = !submission.hidden.is_empty() || !call.principal().sees_everyone();
            if must_wait && let Err(error) = self.recorder.reached(ticket).await {
                self.abandon(&live);
                return Err(error.into());
            }
        }
        let mut unanswered = None;
        if plan.running.as_ref().is_none_or(|first_wave| !first_wave.is_empty()) {
            match self.engine.publish(&jid, &published, call.credential()).await {
                Ok(minions) if plan.waves.is_none() => expected = minions,
                Ok(_) => {}
                Err(EngineError::Unanswered(cause)) => unanswered = Some(cause),
                Err(error) => {
                    if is_stored_first || live.state().is_a_job() {
                        self.abandon(&live)
                    } else {
                        self.table.remove(&jid)
                    }
                    return Err(refused(&call, error));
                }
            }
        }
        let watch = self.opened(&call, live.clone(), expected);
        let is_ours_alone = plan.waves.is_some() || !traits.outlives_gateway;
        self.drive(is_ours_alone, place, |jobs| jobs.supervise_local(live, plan));
        match unanswered {
            Some(cause) => watch.stored().await.and(Err(JobError::Unanswered { jid, cause })),
            None => Ok(watch),
        }
    }

    /// Ends a job that is stored, and never reached a minion.
    fn abandon(&self, live: &LiveJob) {
        live.state().role = Role::Driver;
        self.give_up(live);
    }

    /// Finds out who is up, for a batch or a subset. Gives the minions of the job, and those of them that will run it.
    async fn roll_call(
        &self,
        call: &Call,
        target: Target,
        patience: Duration,
    ) -> Result<(Vec<String>, VecDeque<String>), JobError> {
        let ping = self.ask(target, probe::PING, Vec::new()).await?;
        ping.gather(patience).await;
        let asked = ping.asked.clone();
        let mut up: Vec<_> = ping.finish().into_keys().collect();
        up.sort_unstable();
        Ok(match call.options.subset {
            Some(size) if !up.is_empty() => {
                let chosen = fastrand::choose_multiple(up, size.get().min(asked.len().max(1)));
                (chosen.clone(), chosen.into())
            }
            _ => (asked.into_iter().chain(up.iter().cloned()).collect(), up.into()),
        })
    }

    async fn open_on_master(&self, call: Authorized, submission: Submission, place: Place) -> Result<Watch, JobError> {
        let unclaimed = self.begin_start();
        let started = self.engine.start(call.call(), call.credential()).await.map_err(|error| refused(&call, error))?;
        let fresh = self.prepare(started.jid, &call, &submission);
        let live = self.table.insert(fresh.clone());
        if !Arc::ptr_eq(&live, &fresh) {
            // Its events could not be held for as long as the reply took.
            let (load, hidden) = { (fresh.state().job.load.clone(), Hidden::new(submission.hidden)) };
            live.update(|state| {
                state.apply(&Record::Load(load));
                state.hidden = hidden;
            });
        }
        let watch = self.opened(&call, live.clone(), vec![MASTER.to_owned()]);
        drop(unclaimed);
        let has_run = started.outcome.is_some();
        self.drive(!self.engine.traits().outlives_gateway, place, |jobs| {
            jobs.supervise_on_master(live, started.outcome)
        });
        if has_run {
            watch.ended().await;
        }
        Ok(watch)
    }

    fn prepare(&self, jid: Jid, authorized: &Authorized, submission: &Submission) -> Arc<LiveJob> {
        let Call { client, fun, mut arg, mut kwarg, mut metadata, target, .. } = authorized.call().clone();
        redact_arguments(&mut arg, &mut kwarg);
        redact_arguments(&mut [], &mut metadata);
        let hidden = Hidden::new(submission.hidden.iter().cloned());
        if !hidden.is_empty() {
            arg.iter_mut().for_each(|argument| hidden.mask(argument));
            [&mut kwarg, &mut metadata].into_iter().for_each(|map| hidden.mask_map(map));
        }
        let User { eauth, name } = authorized.principal().user().clone();
        let load = Load {
            user: Some(name),
            eauth: Some(eauth),
            arg,
            kwarg,
            target,
            metadata,
            stack: submission.stack.clone(),
            replica: Some(self.replica.slot()),
            hidden: self.seal_hidden(&submission.hidden),
            ..Load::new(jid, Authority::Submitted, client, Origin::Api, fun)
        };
        LiveJob::new(Job::new(Arc::new(load)), hidden, Role::Opening)
    }

    /// The engine has answered that it took the call.
    fn opened(&self, call: &Authorized, live: Arc<LiveJob>, expected: Vec<String>) -> Watch {
        live.update(|state| {
            let jid = state.job.jid().clone();
            audit::call(call, &jid);
            let minions = Record::Minions { jid, minions: expected };
            let was_stored_by_its_event = state.role == Role::Opening && state.announced;
            state.role = Role::Driver;
            if state.apply(&minions) || !was_stored_by_its_event {
                state.ticket = self.commit(vec![Record::Load(state.job.load.clone()), minions], true);
            }
            self.end_if_complete(state);
        });
        Watch::new(self.clone(), live, true)
    }

    /// Runs a job's supervisor. A job that is ours alone cannot be taken up by another replica or a later run.
    fn drive<F>(&self, is_ours_alone: bool, place: Place, supervisor: impl FnOnce(Self) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let held = (place, is_ours_alone.then(|| self.unfinished.token()));
        let supervisor = Box::pin(supervisor(self.clone()));
        self.tasks.spawn(async move {
            supervisor.await;
            drop(held);
        });
    }

    fn take_place(&self, user: &User) -> Result<Place, JobError> {
        let mut running = self.limit.running.lock();
        let count = running.entry(user.clone()).or_default();
        if *count >= self.limit.most {
            return Err(JobError::TooManyCalls(self.limit.most));
        }
        *count += 1;
        Ok(Place(self.clone(), user.clone()))
    }

    /// Whether minions can be told that a positional `name=value` is no keyword.
    pub fn takes_literal_arguments(&self) -> bool {
        // Salt's protocol has no way to say so; the embedded minions are in this process.
        !self.engine.traits().outlives_gateway
    }
}

fn refused(call: &Authorized, error: EngineError) -> JobError {
    let (principal, what) = (call.principal(), call.call());
    let described = match &what.target {
        Some(target) => format!("{} on {target}", what.fun),
        None => format!("{} {}", what.client, what.fun),
    };
    match error {
        EngineError::Refused(_) | EngineError::TokenUnknown => {
            audit::denial(principal, &described, &error.to_string());
        }
        EngineError::Unanswered(_) => audit::act(principal, "unanswered call", &described),
        _ => {}
    }
    match error {
        EngineError::Refused(why) => EngineError::Refused(format!("{described}: {why}")),
        other => other,
    }
    .into()
}

/// How many calls each user has running.
pub struct CallLimit {
    most: usize,
    running: Mutex<HashMap<User, usize>>,
}

impl CallLimit {
    pub fn new(most: usize) -> Self {
        Self { most, running: Mutex::default() }
    }
}

struct Place(Jobs, User);

impl Drop for Place {
    fn drop(&mut self) {
        let mut running = self.0.limit.running.lock();
        match running.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(running.remove(&self.1)),
        }
    }
}
