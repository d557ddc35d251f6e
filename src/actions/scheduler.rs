//! Runs the actions that are due. Every replica looks, and the one that stores a due time's run starts it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    ActionError, Actions,
    schedule::{Overdue, Overlap, Schedule},
    store::{Claim, Outcome, Run, Saved},
};
use crate::{
    cluster::{Lease, Leases},
    db::DbError,
    jobs::{JobError, Submission},
    model::{RawEvent, Timestamp},
    returner::Returner,
    tasks::Offload,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const REVIEW_EVERY: Duration = Duration::from_secs(2);
const TIDY_EVERY: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const CLAIMED_AT_ONCE: usize = 50;
const MAX_STARTING: usize = 1000;

static PLANNING: Offload = Offload::new(1);

#[derive(Clone)]
pub(super) struct Scheduler {
    pub actions: Arc<Actions>,
    /// The runs that this process is at work on, by the id of their lease.
    pub at_work: Arc<Mutex<HashSet<String>>>,
}

fn lease_id(action: &str, run: &Run) -> String {
    format!("{action}/{}", run.due_at.micros())
}

impl Scheduler {
    pub async fn run(self, keep_runs: Option<Duration>) {
        let mut leases = Leases::new("schedule", self.actions.jobs.replica().clone());
        let mut reviewed = Instant::now();
        let mut tidied = Instant::now();
        loop {
            let pause = self.start_due().await.unwrap_or(LOOK_EVERY);
            if reviewed.elapsed() > REVIEW_EVERY && self.take_over(&mut leases).await.is_ok() {
                reviewed = Instant::now();
            }
            if let Some(keep) = keep_runs.filter(|_| tidied.elapsed() > TIDY_EVERY) {
                tidied = Instant::now();
                let _ = self.actions.store.forget_runs(Timestamp::now() - keep).await;
            }
            sleep(pause).await;
        }
    }

    /// Gives the time until it should look again.
    async fn start_due(&self) -> Result<Duration, DbError> {
        let store = &self.actions.store;
        let room = MAX_STARTING.saturating_sub(self.at_work.lock().len());
        let wait = store.first_due_at().await?.map_or(LOOK_EVERY, |first| first.since(Timestamp::now()));
        if !wait.is_zero() || room == 0 {
            return Ok(wait.clamp(Duration::from_millis(if room == 0 { 50 } else { 1 }), LOOK_EVERY));
        }
        let now = Timestamp::now();
        let scheduler = self.clone();
        let due = store.due(now, room.min(CLAIMED_AT_ONCE)).await?;
        let (claims, schedules): (_, Vec<_>) =
            PLANNING.run(move || due.into_iter().map(|action| scheduler.plan(action, now)).unzip()).await;
        for (claim, schedule) in store.claim(claims, self.slot()).await?.into_iter().zip(schedules) {
            let action = Arc::new(claim.action);
            let next = claim.next;
            for run in claim.runs {
                let scheduler = self.clone();
                let action = action.clone();
                let schedule = schedule.clone();
                self.spawn(lease_id(&action.name, &run), async move {
                    let run = match schedule.filter(|_| run.outcome == Outcome::Starting) {
                        Some(schedule) => scheduler.start(&action, &schedule, run, next).await,
                        None => run,
                    };
                    scheduler.settle(&action, &run).await;
                });
            }
        }
        Ok(Duration::ZERO)
    }

    fn slot(&self) -> u8 {
        self.actions.jobs.replica().slot()
    }

    fn spawn(&self, id: String, work: impl Future<Output = ()> + Send + 'static) {
        let at_work = self.at_work.clone();
        at_work.lock().insert(id.clone());
        self.actions.tasks.spawn_draining(async move {
            work.await;
            at_work.lock().remove(&id);
        });
    }

    fn plan(&self, action: Saved, now: Timestamp) -> (Claim, Option<Arc<Schedule>>) {
        let first = action.due_at.unwrap_or(now);
        let run = |due_at, outcome| Run { due_at, until: None, outcome, at: now, jid: None, reason: None };
        let Some(schedule) = self.actions.open(&action).ok().and_then(|(_, definition)| definition.schedule) else {
            let why =
                "the action was encrypted with another --secret-file; its schedule is off until it is saved again";
            return (
                Claim { action, runs: vec![ended(run(first, Outcome::Refused), Outcome::Refused, why)], next: None },
                None,
            );
        };
        let Overdue { missed, run: latest } = schedule.overdue(first, now);
        let missed = missed.map(|(first, last)| {
            let why = "no gateway could start it in time; only the latest is made up, and only within catch_up";
            ended(Run { until: (last != first).then_some(last), ..run(first, Outcome::Missed) }, Outcome::Missed, why)
        });
        let latest =
            latest.map(|due_at| Run { jid: Some(self.actions.jobs.next_jid()), ..run(due_at, Outcome::Starting) });
        let claim = Claim { action, runs: missed.into_iter().chain(latest).collect(), next: schedule.next_after(now) };
        (claim, Some(schedule.into()))
    }

    /// A call that surely did not start is tried again, within `catch_up` and until the next due time.
    async fn start(&self, action: &Saved, schedule: &Schedule, mut run: Run, next: Option<Timestamp>) -> Run {
        let last_try = next.into_iter().fold(run.due_at + schedule.catch_up, Timestamp::min);
        let mut pause = LOOK_EVERY / 2;
        let stopping = self.actions.tasks.stopping();
        loop {
            let error = match self.try_start(action, schedule, &run).await {
                Ok(run) => return run,
                Err(ActionError::Job(error)) if error.may_have_run() => {
                    return Run { jid: error.jid().cloned(), ..ended(run, Outcome::Unknown, error) };
                }
                Err(ActionError::Job(error)) if error.is_transient() => error,
                Err(error) => return ended(run, Outcome::Refused, error),
            };
            pause = LONGEST_PAUSE.min(pause * 2);
            if Timestamp::now() + pause > last_try || stopping.run_until_cancelled(sleep(pause)).await.is_none() {
                return ended(run, Outcome::Missed, error);
            }
            run.jid = Some(self.actions.jobs.next_jid());
            // If this fails, a crash leaves the outcome unknown, which is true enough.
            let _ = self.actions.store.update(&action.name, &run, Some(self.slot())).await;
        }
    }

    async fn try_start(&self, action: &Saved, schedule: &Schedule, run: &Run) -> Result<Run, ActionError> {
        if schedule.overlap == Overlap::Skip
            && let Some(earlier) = self.still_running(&action.name, run.due_at).await?
        {
            return Ok(ended(
                run.clone(),
                Outcome::Skipped,
                format_args!("the run of {} has not ended", earlier.due_at),
            ));
        }
        let submission = Submission { jid: run.jid.clone(), ..Submission::default() };
        let watch = self.actions.submit(action, None, Value::Null, submission).await?;
        // The run gives out the jid. If nothing can be stored now, the job has started all the same.
        let _ = watch.stored().await;
        Ok(Run { outcome: Outcome::Started, at: Timestamp::now(), jid: Some(watch.jid().clone()), ..run.clone() })
    }

    /// A skipped run keeps no jid, so the search goes back to the last that has one.
    async fn still_running(&self, action: &str, mut before: Timestamp) -> Result<Option<Run>, JobError> {
        let mut limit = 1;
        let earlier = loop {
            let page = self.actions.store.runs(action, Some(before), limit).await?;
            match (page.iter().find(|run| run.jid.is_some()), page.last()) {
                (Some(earlier), _) => break earlier.clone(),
                (None, Some(last)) if page.len() == limit => (before, limit) = (last.due_at, 1000),
                _ => return Ok(None),
            }
        };
        let jobs = self.actions.jobs.history.store().await?.summaries(earlier.jid.as_slice()).await?;
        Ok(jobs.iter().any(|job| job.end.is_none()).then_some(earlier))
    }

    /// Stores the outcome, and fires its event. After a failure [`Scheduler::take_over`] does it again, with the same id.
    async fn settle(&self, action: &Saved, run: &Run) {
        let store = &self.actions.store;
        let jobs = &self.actions.jobs;
        let stopping = self.actions.tasks.stopping();
        while store.update(&action.name, run, Some(self.slot())).await.is_err() {
            if stopping.run_until_cancelled(sleep(LOOK_EVERY)).await.is_none() {
                return;
            }
        }
        let mut data = json!(run);
        data["action"] = action.name.as_str().into();
        let event = RawEvent::new(format!("saltgate/schedule/{}/{}", action.name, run.outcome), data);
        jobs.events.announce(event, run.at, Some(action.delegation.saver()), Some(action.master.clone()));
        if run.outcome != Outcome::Started {
            tracing::warn!(action = action.name, due_at = %run.due_at, outcome = %run.outcome, reason = run.reason, "a scheduled run did not start");
        }
        if jobs.events.stored().await.is_ok() {
            let _ = store.update(&action.name, run, None).await;
        }
    }

    /// Settles the runs of a replica that is gone. None is started: it may have been.
    async fn take_over(&self, leases: &mut Leases) -> Result<(), ActionError> {
        // Before the rows are read, so that a run which ends meanwhile does not look abandoned.
        let at_work = self.at_work.lock().clone();
        let store = &self.actions.store;
        let lease =
            |(action, holder, run): (String, u8, Run)| (Lease::held_by(holder, lease_id(&action, &run)), (action, run));
        for (lease, (name, mut run)) in leases.review(store.open_runs().await?.into_iter().map(lease).collect()).await?
        {
            let Some(lease) = leases.acquire(lease).await?.filter(|lease| !at_work.contains(&lease.id)) else {
                continue;
            };
            let Some(action) = store.named(&name).await? else { continue };
            if let Some(jid) = run.jid.clone().filter(|_| run.outcome == Outcome::Starting) {
                run = match self.actions.jobs.history.outline(&jid).await.map_err(JobError::from)? {
                    Some(_) => Run { outcome: Outcome::Started, at: Timestamp::now(), ..run },
                    None => {
                        let why = "the gateway stopped as it started the run, and no job has shown up";
                        Run { jid: Some(jid), ..ended(run, Outcome::Unknown, why) }
                    }
                };
            }
            let scheduler = self.clone();
            self.spawn(lease.id, async move { scheduler.settle(&action, &run).await });
        }
        Ok(())
    }
}

fn ended(run: Run, outcome: Outcome, why: impl ToString) -> Run {
    Run { outcome, at: Timestamp::now(), jid: None, reason: Some(why.to_string()), ..run }
}
