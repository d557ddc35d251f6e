//! Drives one rollout: it feeds the state with what happens to the job and its row, and carries out what that says.

use std::{collections::HashMap, sync::Arc, time::Duration};

use indexmap::IndexSet;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tokio_util::task::{AbortOnDropHandle, task_tracker::TaskTrackerToken};

use super::{
    definition::Definition,
    service::Rollouts,
    state::{Action, Answer, Entry, Input, Rollout, Stage, Terms, Write},
    store::{Head, Written},
    work::{Context, FirstWave, Member, Report, RolledBack},
};
use crate::{
    cluster::work::{Fence, FenceError, Lease, WorkError},
    identity::Principal,
    jobs::{
        state::{self as job, News},
        tracker::LiveJob,
    },
    model::{Client, Reason, Return, Timestamp, rollout::StepKind},
    tasks::retry,
};

/// The wall clock decides, and it may be stepped during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// A rollout as it is stored.
pub struct Start {
    pub definition: Definition,
    pub ledger: Vec<(String, Entry)>,
    pub head: Head,
    /// Who made the call, if that was on this replica.
    pub caller: Option<Principal>,
}

/// Why a driver has stopped before its job's end.
pub enum Interruption {
    /// There is nothing to do until someone takes a step, or until this time.
    Waits(Option<Timestamp>),
    Failed(WorkError),
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Driver {
    context: Arc<Context>,
    lease: Lease,
    state: Rollout,
    indexes: HashMap<String, usize>,
    /// Of the rollout's row, as this driver knows it.
    version: i64,
    reports: mpsc::Receiver<Report>,
    tasks: JoinSet<()>,
    /// Counts the places, for as long as a limit holds a minion up.
    counter: Option<AbortOnDropHandle<()>>,
    rolled_back: RolledBack,
    blocks_stop: Option<TaskTrackerToken>,
}

impl Driver {
    /// From here on the job does not end before the rollout does.
    pub fn new(rollouts: &Arc<Rollouts>, live: &Arc<LiveJob>, lease: Lease, start: Start) -> Self {
        let Start { definition, ledger, head, caller } = start;
        let tracker = &rollouts.tracker;
        let job = live.job();
        let own = job.load.master.clone();
        let mut masters = IndexSet::new();
        let mut minions = Vec::new();
        let mut entries = Vec::new();
        let mut not_awaited = Vec::new();
        let is_indivisible = definition.call.is_indivisible();
        for (name, entry) in ledger {
            let (master, id) = job.place_of(&name).unwrap_or((&own, &name));
            let master_index = masters.insert_full(master.clone()).0;
            let id = id.to_owned();
            not_awaited.extend((!entry.stage.is_at_job()).then(|| (name.clone(), Some(Reason::NotStarted))));
            entries.push((master_index, entry));
            minions.push(Member { name, id, master: master_index });
        }
        if is_indivisible {
            not_awaited = job.silent().iter().map(|name| (name.clone(), Some(Reason::NotStarted))).collect();
        }
        let load = job.load.clone();
        drop(job);
        tracker.apply(live, job::Input::Found(not_awaited));
        tracker.apply(live, job::Input::RolloutBegan);

        let indexes = minions.iter().enumerate().map(|(index, minion)| (minion.name.clone(), index)).collect();
        let (sender, reports) = mpsc::channel(256);
        let context = Context::new(rollouts, live, definition, Vec::from_iter(masters), minions, caller, sender);
        let terms = Terms { is_limited: !context.limits().is_empty(), ..context.definition.terms(&load) };
        let clock = tracker.replica().clock().clone();
        let is_local = Vec::from_iter(load.options.rollout.steps().map(|step| step.client() == Client::Local));
        let jid_for_step = Box::new(move |position: usize| is_local[position].then(|| clock.next()));
        let state = Rollout::new(terms, entries, head.halted.clone(), jid_for_step, Timestamp::now());
        let mut driver = Self {
            context: context.into(),
            lease,
            state,
            indexes,
            version: head.version,
            reports,
            tasks: JoinSet::new(),
            counter: None,
            rolled_back: RolledBack::default(),
            blocks_stop: Some(rollouts.blocking_stop.token()),
        };
        driver.take_head(head);

        let returned = Vec::from_iter(live.job().returns().keys().cloned());
        driver.take_news(returned.into_iter().map(News::Returned).collect());
        driver.state.forget_tellings();
        if is_indivisible && driver.state.entry(0).stage.is_at_work() {
            let child = driver.state.entry(0).job.clone();
            driver.tasks.spawn(driver.context.clone().follow_approved(child));
        }
        driver
    }

    pub fn tell_of_first_wave(&self, caller: Option<oneshot::Sender<FirstWave>>) {
        // Under a limit, the first wave may be a long time away.
        *self.context.first_wave.lock() = caller.filter(|_| !self.state.needs_counts());
    }

    /// Ends when the job's end and the last of its ledger are stored.
    pub async fn run(mut self) -> Result<(), Interruption> {
        let live = self.context.live.clone();
        let rollouts = self.context.rollouts.clone();
        let mut changes = live.changes();
        let mut is_draining = false;
        let mut reports = Vec::new();
        let dies_here =
            self.context.masters.iter().any(|name| !rollouts.tracker.masters.capabilities(name).outlives_gateway);
        while !live.lock().state.has_ended() {
            self.take_job_news();
            if live.lock().state.is_cancelled() {
                self.state.apply(Input::Cancel, Timestamp::now());
            }
            let now = Timestamp::now();
            let (actions, due) = self.state.advance(now);
            for action in actions {
                self.act(action).await;
            }
            self.keep_counting();
            if self.state.only_waits(due, now) && self.tasks.is_empty() && self.reports.is_empty() {
                rollouts.tracker.stored(&live).await?;
                self.context.keep_caller();
                return Err(Interruption::Waits(due));
            }
            if is_draining && !self.state.blocks_stop(dies_here) {
                self.blocks_stop = None;
            }
            let pause = due.map_or(LONGEST_SLEEP, |due| due.since(Timestamp::now()).min(LONGEST_SLEEP));
            tokio::select! {
                _ = self.reports.recv_many(&mut reports, 1024) => {}
                _ = changes.changed() => {}
                () = self.lease.woken() => drop(self.tasks.spawn(read_head(self.context.clone()))),
                () = rollouts.draining.cancelled(), if !is_draining => {
                    is_draining = true;
                    self.state.apply(Input::Drain { ends_turns: dies_here }, Timestamp::now());
                }
                Some(ended) = self.tasks.join_next() => ended?,
                () = tokio::time::sleep(pause) => {}
            }
            // Before the reports, so that a wave which is about to go out knows of each failure.
            self.take_job_news();
            for report in reports.drain(..) {
                self.take_report(report)?;
            }
        }
        self.finish().await
    }

    fn keep_counting(&mut self) {
        if !self.state.needs_counts() {
            self.counter = None;
        } else if self.counter.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            self.counter = Some(AbortOnDropHandle::new(tokio::spawn(self.context.clone().count_places())));
        }
    }

    /// A job may end while the database is away, and its ledger must still come to agree with it.
    async fn finish(mut self) -> Result<(), Interruption> {
        self.tasks.shutdown().await;
        self.take_job_news();
        let Context { rollouts, live, .. } = &*self.context;
        retry("store a rollout's end", || rollouts.tracker.stored(live)).await;
        self.blocks_stop = None;
        if let Some(write) = self.state.last_write() {
            let places = self.context.place_changes(&write, Default::default());
            let store = || async {
                match rollouts.store.write(&self.lease.fence, &live.jid, None, &write, &places).await {
                    Err(FenceError::Db(error)) => Err(error),
                    outcome => Ok(outcome),
                }
            };
            retry("store a rollout's ledger", store).await?;
        }
        Ok(())
    }

    fn take_report(&mut self, report: Report) -> Result<(), FenceError> {
        match report {
            Report::Input(Input::NoPlace) => {
                // The next counter begins with a count.
                self.counter = None;
                self.state.apply(Input::NoPlace, Timestamp::now());
            }
            Report::RolledBack(outcome) => {
                self.rolled_back = outcome;
                self.state.apply(Input::RolledBack, Timestamp::now());
            }
            Report::Input(input) => self.state.apply(input, Timestamp::now()),
            Report::Written(version) => {
                self.version = self.version.max(version + 1);
                self.state.apply(Input::Stored, Timestamp::now());
            }
            Report::Head(head) => self.take_head(head),
            Report::LeaseLost => return Err(FenceError::Lost),
        }
        Ok(())
    }

    fn take_head(&mut self, head: Head) {
        self.version = self.version.max(head.version);
        self.context.rollouts.tracker.apply(&self.context.live, job::Input::Stepped(head.steps.clone()));
        self.state.apply(Input::Steps(head.steps), Timestamp::now());
    }

    fn take_job_news(&mut self) {
        let news = self.context.live.lock().state.take_news();
        self.take_news(news);
    }

    fn take_news(&mut self, news: Vec<News>) {
        let entry = self.context.live.lock();
        let now = Timestamp::now();
        let answer = |answer: &Arc<Return>| match answer.success {
            true => Answer::Succeeded,
            false if answer.is_unchecked() => Answer::Unchecked,
            false => Answer::Failed,
        };
        let input = |news| match news {
            News::Returned(name) => {
                Some(Input::Returned(*self.indexes.get(&name)?, answer(entry.state.job().returns().get(&name)?)))
            }
            News::Gone(name, reason) => Some(Input::Gone(*self.indexes.get(&name)?, reason)),
        };
        news.into_iter().filter_map(input).for_each(|input| self.state.apply(input, now));
    }

    async fn act(&mut self, action: Action) {
        let context = self.context.clone();
        let entries = |indexes: &[usize]| Vec::from_iter(indexes.iter().map(|index| self.state.entry(*index).clone()));
        match action {
            Action::Preview(group) => _ = self.tasks.spawn(context.preview(group)),
            Action::Prepare(group) => _ = self.tasks.spawn(context.prepare(entries(&group.indexes), group)),
            Action::Publish(group) => _ = self.tasks.spawn(context.publish(group)),
            Action::Ping(group) => _ = self.tasks.spawn(context.ping(group)),
            Action::Check(master, each) => {
                let each = each.into_iter().map(|(index, after)| (index, after, self.state.entry(index).clone()));
                self.tasks.spawn(context.check(master, each.collect()));
            }
            Action::SendStep(index, position) => {
                let jid = self.state.entry(index).steps[position].job.clone();
                self.tasks.spawn(context.send_step(self.lease.fence.clone(), index, position, jid));
            }
            Action::FollowStep(index, position) => {
                let jid = self.state.entry(index).steps[position].job.clone();
                self.tasks.spawn(context.follow_step(index, position, jid));
            }
            Action::Tell(index, call, has_succeeded) => {
                context.tell(self.state.entry(index), index, call, has_succeeded)
            }
            Action::RollBack => _ = self.tasks.spawn(context.roll_back()),
            Action::Kill => _ = self.tasks.spawn(context.kill()),
            Action::AddStep(kind) => _ = self.tasks.spawn(add_step(context, self.lease.fence.clone(), kind)),
            Action::Store(write) => _ = self.tasks.spawn(store(context, self.lease.fence.clone(), self.version, write)),
            Action::Settle(indexes) => context.settle(&self.state, indexes).await,
            Action::End { cancelled, reason } => self.end(cancelled, reason),
        }
    }

    fn end(&mut self, cancelled: bool, halted: Option<String>) {
        let Context { rollouts, live, minions, first_wave, .. } = &*self.context;
        let tracker = &rollouts.tracker;
        let RolledBack { words, undrained, mut drained } = std::mem::take(&mut self.rolled_back);
        if live.load().options.rollout.drains() {
            let own = minions.iter().enumerate().filter(|(index, _)| self.state.entry(*index).is_drained());
            drained.extend(own.map(|(_, minion)| minion.name.clone()).filter(|name| !undrained.contains(name)));
        }
        tracker.apply(live, job::Input::Drained(drained));
        let reason = halted.into_iter().chain(words).reduce(|first, second| format!("{first} {second}"));
        let reason = reason.map(|words| live.lock().hidden.mask_text(&words));
        tracker.apply(live, job::Input::RolloutEnded { cancelled, reason, at: tracker.replica().clock().now() });
        first_wave.lock().take();
    }
}

/// The job's returns are stored first. Otherwise a crash could leave a ledger that says more than the job's results.
async fn store(context: Arc<Context>, fence: Fence, version: i64, write: Write) {
    let Context { rollouts, live, .. } = &*context;
    let has_verdicts = write.entries.iter().any(|(_, entry)| entry.stage >= Stage::After);
    if has_verdicts && rollouts.tracker.stored(live).await.is_err() {
        return context.report(Input::NotStored).await;
    }
    let bounds = if write.starts.is_empty() { Ok(Default::default()) } else { context.bounds().await };
    let Ok(bounds) = bounds else { return context.report(Input::NotStored).await };
    let places = context.place_changes(&write, bounds);
    match rollouts.store.write(&fence, &live.jid, Some(version), &write, &places).await {
        Ok(Written::Done) => return context.send(Report::Written(version)).await,
        Ok(Written::NoPlace) => return context.report(Input::NoPlace).await,
        Err(FenceError::Lost) => return context.send(Report::LeaseLost).await,
        Ok(Written::Outdated) => read_head(context.clone()).await,
        Err(FenceError::Db(error)) => tracing::debug!(jid = %live.jid, %error, "a rollout waits for the database"),
    }
    context.report(Input::NotStored).await;
}

async fn read_head(context: Arc<Context>) {
    let head = retry("read a rollout's steps", || context.rollouts.store.head(&context.live.jid)).await;
    context.send(head.map_or(Report::LeaseLost, Report::Head)).await;
}

/// A step that is refused was overtaken by another, which the head then shows.
async fn add_step(context: Arc<Context>, fence: Fence, kind: StepKind) {
    let add = || async {
        match context.rollouts.add_own_step(&context.live, kind, &fence).await {
            Err(FenceError::Db(error)) => Err(error),
            outcome => Ok(outcome),
        }
    };
    match retry("store a rollout's step", add).await {
        Ok(()) => read_head(context).await,
        Err(_) => context.send(Report::LeaseLost).await,
    }
}
