//! The worker for schedules.
//!
//! A due time first becomes a run that waits. Its jid is stored just before it is sent, and its outcome afterwards. So
//! after a crash the next holder starts a run without a jid, and never sends one that has a jid.

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use backon::Retryable;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    error::ActionError,
    run::{Outcome, Run},
    runner::{Prepared, Runner},
    schedule::{Overdue, Overlap, Schedule},
    store::{Saved, Store},
};
use crate::{
    cluster::work::{Fence, FenceError, Kind, Lease, Next, WorkError, Worker},
    jobs::{JobError, Submission},
    model::{Jid, RawEvent, Timestamp},
    returner::Returner,
    tasks::{Offload, Tasks, backoff, retry},
};

const ACTIONS_AT_ONCE: usize = 200;
/// A crash leaves the outcome of only these unknown.
const SENDS_AT_ONCE: usize = 4;
/// A send that takes longer no longer counts among those, so that a silent master or minion holds up no other schedule.
const SLOW_SEND: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A queued run looks at the job before it at least this often. It holds no turn in between.
const LONGEST_QUEUE_PAUSE: Duration = Duration::from_secs(5);
const TOO_LATE: &str = "no gateway could start it in time; only the latest is made up, and only within catch_up";

static PLANNING: Offload = Offload::new(1);

pub struct Scheduler {
    store: Store,
    runner: Runner,
    sends: Semaphore,
    stopping: CancellationToken,
}

/// How far a turn has brought an open run.
enum Progress {
    /// Its outcome is known.
    Ended(Run),
    /// It has not been sent, and gets another try at that time.
    Waiting(Timestamp),
}

/// An earlier run whose job has not ended.
struct Running {
    due_at: Timestamp,
    jid: Jid,
}

#[async_trait]
impl Worker for Scheduler {
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError> {
        let Some(action) = self.store.named(lease.id()).await? else { return Ok(Next::Done) };
        let fence = &lease.fence;
        let mut next_turn = self.add_due_runs(fence, &action).await?;
        let mut ahead = None;
        for run in self.store.open_runs(&action.name).await? {
            let due_at = run.due_at;
            let progress = match (run.outcome, &run.jid) {
                (Outcome::Starting, None) => self.start_in_turn(fence, &run, ahead).await?,
                (Outcome::Starting, Some(jid)) => Progress::Ended(self.recover(&run, jid).await?),
                _ => Progress::Ended(run),
            };
            match progress {
                Progress::Ended(run) => self.settle(fence, &action, &run).await?,
                Progress::Waiting(until) => {
                    ahead = ahead.or(Some(due_at));
                    next_turn = next_turn.into_iter().chain([until]).min();
                }
            }
        }
        Ok(next_turn.map_or(Next::Done, Next::At))
    }
}

impl Scheduler {
    pub fn register(store: Store, runner: Runner, tasks: &Tasks) {
        let work = runner.jobs.masters().work.clone();
        let scheduler =
            Self { store, runner, sends: Semaphore::new(SENDS_AT_ONCE), stopping: tasks.stopping().clone() };
        work.register(Kind::Schedule, Arc::new(scheduler), ACTIONS_AT_ONCE, tasks);
    }

    /// Stores a run for the times that have come, and gives the next time.
    async fn add_due_runs(&self, fence: &Fence, action: &Saved) -> Result<Option<Timestamp>, FenceError> {
        let now = Timestamp::now();
        let Some(first) = action.due_at.filter(|first| *first <= now) else { return Ok(action.due_at) };
        let Ok(Some(schedule)) = self.runner.schedule_of(action).await else {
            let why =
                "the action was encrypted with another --secret-file; its schedule is off until it is saved again";
            self.store.add_runs(fence, action, &[Run::waiting(first).ended(Outcome::Refused, why)], None).await?;
            return Ok(None);
        };
        let next = schedule.next_after(now);
        let Overdue { missed, run: latest } = PLANNING.run(move || schedule.overdue(first, now)).await;
        let missed = missed.map(|(first, last)| Run {
            until: (last != first).then_some(last),
            ..Run::waiting(first).ended(Outcome::Missed, TOO_LATE)
        });
        let runs = Vec::from_iter(missed.into_iter().chain(latest.map(Run::waiting)));
        self.store.add_runs(fence, action, &runs, next).await?;
        Ok(next)
    }

    /// Waits until few other runs are being sent.
    async fn start_in_turn(&self, fence: &Fence, run: &Run, ahead: Option<Timestamp>) -> Result<Progress, FenceError> {
        let Some(permit) = self.stopping.run_until_cancelled(self.sends.acquire()).await else {
            return Ok(Progress::Waiting(Timestamp::ZERO));
        };
        let mut start = pin!(self.start(fence, run, ahead));
        if let Ok(progress) = timeout(SLOW_SEND, &mut start).await {
            return progress;
        }
        drop(permit);
        start.await
    }

    /// One try, which goes by the action as it is stored now. `ahead` is the time of an earlier run that still waits.
    async fn start(&self, fence: &Fence, run: &Run, ahead: Option<Timestamp>) -> Result<Progress, FenceError> {
        let ended = |outcome, why: &str| Ok(Progress::Ended(run.ended(outcome, why)));
        let action = self.store.named(&fence.item().id).await?.ok_or(FenceError::Lost)?;
        let schedule = match self.runner.schedule_of(&action).await {
            Ok(Some(schedule)) if !schedule.paused && schedule.includes(run.due_at) => schedule,
            Ok(_) => return ended(Outcome::Missed, "its schedule was paused, changed or taken off before it started"),
            Err(error) => return ended(Outcome::Refused, &error.to_string()),
        };
        let is_queued = run.waits_for.is_some();
        if !is_queued && Timestamp::now() > deadline_of(run, &schedule) {
            return ended(Outcome::Missed, run.reason.as_deref().unwrap_or(TOO_LATE));
        }
        if let Some(ahead) = ahead.filter(|_| schedule.overlap == Overlap::Queue) {
            return ended(Outcome::Skipped, &format!("the run of {ahead} is waiting already, and only one may wait"));
        }
        if schedule.overlap != Overlap::Allow {
            match self.still_running(&action.name, run.due_at).await {
                Ok(Some(earlier)) if schedule.overlap == Overlap::Queue => {
                    return self.queue(fence, run, earlier).await;
                }
                Ok(Some(Running { due_at, .. })) => {
                    return ended(Outcome::Skipped, &format!("the run of {due_at} has not ended"));
                }
                Ok(None) => {}
                Err(error) if is_queued => {
                    tracing::warn!(action = action.name, %error, "cannot tell whether a queued run may start");
                    return Ok(Progress::Waiting(Timestamp::now() + LONGEST_QUEUE_PAUSE));
                }
                Err(error) => return self.not_sent(fence, run, deadline_of(run, &schedule), error.into()).await,
            }
        }
        let run = &if is_queued { run.released() } else { run.clone() };
        let deadline = deadline_of(run, &schedule);
        let prepared = match self.runner.prepare(&action, None, Value::Null).await {
            Ok(prepared) => prepared,
            Err(error) => return self.not_sent(fence, run, deadline, error).await,
        };
        let jid = self.runner.jobs.next_jid();
        if !self.store.intend(fence, &action, &Run { jid: Some(jid.clone()), reason: None, ..run.clone() }).await? {
            return Ok(Progress::Waiting(Timestamp::ZERO));
        }
        match self.send(prepared, jid).await {
            Ok(jid) => Ok(Progress::Ended(run.started(jid))),
            Err(error) if error.may_have_run() => {
                Ok(Progress::Ended(Run { jid: error.jid().cloned(), ..run.ended(Outcome::Unknown, error) }))
            }
            Err(error) => self.not_sent(fence, run, deadline, error.into()).await,
        }
    }

    /// Has the run wait for the earlier one. The longer it has waited, the less often it looks.
    async fn queue(&self, fence: &Fence, run: &Run, earlier: Running) -> Result<Progress, FenceError> {
        if run.waits_for.as_ref() != Some(&earlier.jid) {
            self.record(fence, &run.queued(earlier.due_at, earlier.jid)).await?;
        }
        let now = Timestamp::now();
        Ok(Progress::Waiting(now + (now.since(run.at) / 10).clamp(SHORTEST_PAUSE, LONGEST_QUEUE_PAUSE)))
    }

    /// Gives the jid once its job is stored. For a runner or a wheel function the master picks another.
    async fn send(&self, prepared: Prepared, jid: Jid) -> Result<Jid, JobError> {
        let watch = self.runner.submit(prepared, Submission { jid: Some(jid), ..Submission::default() }).await?;
        retry("store a scheduled job", || watch.stored()).await;
        Ok(watch.jid().clone())
    }

    /// After an error that may pass, the run waits for as long again as it has waited so far.
    async fn not_sent(
        &self,
        fence: &Fence,
        run: &Run,
        deadline: Timestamp,
        error: ActionError,
    ) -> Result<Progress, FenceError> {
        let now = Timestamp::now();
        let next_try = now + now.since(run.at).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if !matches!(&error, ActionError::Job(error) if error.is_transient()) {
            Ok(Progress::Ended(run.ended(Outcome::Refused, error)))
        } else if next_try > deadline {
            Ok(Progress::Ended(run.ended(Outcome::Missed, error)))
        } else {
            self.record(fence, &Run { reason: Some(error.to_string()), ..run.clone() }).await?;
            Ok(Progress::Waiting(next_try))
        }
    }

    /// The latest earlier run with a job, if that job has not ended.
    async fn still_running(&self, action: &str, mut before: Timestamp) -> Result<Option<Running>, JobError> {
        let mut limit = 1;
        let earlier = loop {
            let page = self.store.runs(action, Some(before), limit).await?;
            if let Some(earlier) = page.iter().find(|run| run.jid.is_some()) {
                break earlier.clone();
            }
            let Some(last) = page.last().filter(|_| page.len() == limit) else { return Ok(None) };
            before = last.due_at;
            limit = 1000;
        };
        let jobs = self.runner.jobs.history.store().await?.summaries(earlier.jid.as_slice()).await?;
        let is_running = jobs.iter().any(|job| job.end.is_none());
        Ok(earlier.jid.filter(|_| is_running).map(|jid| Running { due_at: earlier.due_at, jid }))
    }

    /// The outcome of a run that an earlier holder was sending. A job's load is stored before the job is sent, so only
    /// its minions show that the master took it.
    async fn recover(&self, run: &Run, jid: &Jid) -> Result<Run, JobError> {
        let job = self.runner.jobs.history.outline(jid).await?;
        if job.is_some_and(|job| !job.results().is_empty()) {
            return Ok(run.started(jid.clone()));
        }
        let why = "the gateway stopped as it sent the run, and nothing shows that the master took it";
        Ok(Run { jid: Some(jid.clone()), ..run.ended(Outcome::Unknown, why) })
    }

    /// Only this turn knows whether the run was sent, so it outwaits a database that is down.
    async fn record(&self, fence: &Fence, run: &Run) -> Result<(), FenceError> {
        let update = || self.store.update(fence, run);
        update.retry(backoff()).when(|error| matches!(error, FenceError::Db(_))).await
    }

    /// Stores the outcome, and fires its event. If a later turn does it again, the event has the same id.
    async fn settle(&self, fence: &Fence, action: &Saved, run: &Run) -> Result<(), WorkError> {
        self.record(fence, run).await?;
        if run.outcome != Outcome::Started {
            let Run { due_at, outcome, reason, .. } = run;
            tracing::warn!(action = action.name, %due_at, %outcome, reason, "a scheduled run did not start");
        }
        let mut data = json!(run);
        data["action"] = action.name.as_str().into();
        let event = RawEvent::new(format!("saltgate/schedule/{}/{}", action.name, run.outcome), data);
        let events = &self.runner.jobs.events;
        events.announce(event, run.at, Some(action.delegation.saver()), action.master.clone());
        events.stored().await?;
        Ok(self.store.close(fence, run).await?)
    }
}

/// The time in the queue does not make a run late.
fn deadline_of(run: &Run, schedule: &Schedule) -> Timestamp {
    run.released_at.map_or_else(|| schedule.deadline(run.due_at), |released_at| released_at + schedule.catch_up)
}
