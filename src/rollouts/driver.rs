//! Drives one rollout: it feeds the state with what happens to the job and its row, and carries out what that says.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use indexmap::IndexSet;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    definition::Definition,
    service::Rollouts,
    state::{Action, Answer, Entry, Input, Rollout, Stage, Write},
    store::Head,
    work::{Context, FirstWave, Member, Report},
};
use crate::{
    cluster::work::{Fence, FenceError, Lease, WorkError},
    identity::Principal,
    jobs::{
        state::{self as job, News},
        tracker::LiveJob,
    },
    model::{Jid, Json, Reason, Return, Timestamp, Verdict, rollout::StepKind},
    returner::{self, StoreError},
    salt::{RENDERER, plan::Pin},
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
            not_awaited.extend((!entry.stage.is_at_work()).then(|| (name.clone(), Some(Reason::NotStarted))));
            entries.push((master_index, entry));
            minions.push(Member { name, id });
        }
        if is_indivisible {
            not_awaited = job.silent().iter().map(|name| (name.clone(), Some(Reason::NotStarted))).collect();
        }
        let load = job.load.clone();
        drop(job);
        tracker.apply(live, job::Input::Found(not_awaited));
        tracker.apply(live, job::Input::RolloutBegan);

        let state = Rollout::new(definition.terms(&load), entries, head.halted.clone(), Timestamp::now());
        let indexes = minions.iter().enumerate().map(|(index, minion)| (minion.name.clone(), index)).collect();
        let (sender, reports) = mpsc::channel(256);
        let context = Context::new(rollouts, live, definition, Vec::from_iter(masters), minions, caller, sender);
        let mut driver = Self {
            context: context.into(),
            lease,
            state,
            indexes,
            version: head.version,
            reports,
            tasks: JoinSet::new(),
            blocks_stop: Some(rollouts.blocking_stop.token()),
        };
        driver.take_head(head);

        let returned = Vec::from_iter(live.job().returns().keys().cloned());
        driver.take_news(returned.into_iter().map(News::Returned).collect());
        if is_indivisible && driver.state.entry(0).stage.is_at_work() {
            let child = driver.state.entry(0).job.clone();
            driver.tasks.spawn(driver.context.clone().follow_approved(child));
        }
        driver
    }

    pub fn tell_of_first_wave(&self, caller: Option<oneshot::Sender<FirstWave>>) {
        *self.context.first_wave.lock() = caller;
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
                    self.state.apply(Input::Drain, Timestamp::now());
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

    /// A job may end while the database is away, and its ledger must still come to agree with it.
    async fn finish(mut self) -> Result<(), Interruption> {
        self.tasks.shutdown().await;
        self.take_job_news();
        let Context { rollouts, live, .. } = &*self.context;
        retry("store a rollout's end", || rollouts.tracker.stored(live)).await;
        self.blocks_stop = None;
        if let Some(write) = self.state.last_write() {
            let store = || async {
                match rollouts.store.write(&self.lease.fence, None, &write).await {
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
            Action::Kill => _ = self.tasks.spawn(context.kill()),
            Action::AddStep(kind) => _ = self.tasks.spawn(add_step(context, self.lease.fence.clone(), kind)),
            Action::Store(write) => _ = self.tasks.spawn(store(context, self.lease.fence.clone(), self.version, write)),
            Action::Settle(indexes) => self.settle(indexes).await,
            Action::End { cancelled, reason } => {
                let tracker = &context.rollouts.tracker;
                let live = &context.live;
                let reason = reason.map(|words| live.lock().hidden.mask_text(&words));
                tracker
                    .apply(live, job::Input::RolloutEnded { cancelled, reason, at: tracker.replica().clock().now() });
                context.first_wave.lock().take();
            }
        }
    }

    /// Gives the job each minion's reason, or its return with the verdict.
    async fn settle(&self, indexes: Vec<usize>) {
        let tracker = &self.context.rollouts.tracker;
        let live = &self.context.live;
        let mut silent = Vec::new();
        for index in indexes {
            let Entry { stage, reason, job, .. } = self.state.entry(index);
            let name = &self.context.minions[index].name;
            if self.context.definition.call.is_indivisible() {
                let all = live.job();
                // Without a reason the call has run, so a result that is missing must not say that it never started.
                let why = reason.unwrap_or(Reason::NoAnswer);
                let is_unexplained = |name: &&String| reason.is_some() || live.lock().state.is_said_unsent(name);
                silent.extend(all.silent().iter().filter(is_unexplained).map(|name| (name.clone(), why)));
                continue;
            }
            let own = live.lock().state.job().returns().get(name).cloned();
            let answer = match (own, reason) {
                (Some(own), _) if own.is_unchecked() => Return { provisional: false, ..self.loaded(own).await },
                (None, Some(why @ (Reason::ReturnLost | Reason::CheckFailed | Reason::PlanChanged))) => {
                    self.stand_in(name, *why)
                }
                (None, Some(Reason::PreviewFailed)) => self.failed_preview(index, job.as_ref()).await,
                // The return is in the spool of a replica that is gone, and replaces this if it ever comes.
                (None, None) => self.stand_in(name, Reason::ReturnNotStored),
                (None, Some(why)) => {
                    silent.push((name.clone(), *why));
                    continue;
                }
                _ => continue,
            };
            let reason = match reason {
                Some(Reason::ReturnLost) if !answer.provisional => None,
                None if answer.provisional => Some(Reason::ReturnNotStored),
                None if *stage != Stage::Succeeded => Some(Reason::Unchecked),
                other => *other,
            };
            let answer = Return { ended_at: tracker.replica().clock().now(), ..answer };
            let answer = answer.with_verdict(*stage == Stage::Succeeded, Verdict { reason, job: job.clone() });
            tracker.apply(live, job::Input::Returned { answer: answer.into(), has_more: false });
        }
        if !silent.is_empty() {
            tracker.apply(live, job::Input::Settled(silent));
        }
    }

    /// A return that came before a takeover may be in the store alone.
    async fn loaded(&self, answer: Arc<Return>) -> Return {
        let store = &*self.context.rollouts.tracker.journal.store;
        let read = || async {
            let whole = std::pin::pin!(returner::loaded(store, vec![answer.clone()])).try_next().await?;
            whole.ok_or_else(|| StoreError::Unavailable("it lacks the return".into()))
        };
        Return::clone(&*retry("read a rollout's return", read).await)
    }

    /// With the error that the minion gave in that job.
    async fn failed_preview(&self, index: usize, job: Option<&Jid>) -> Return {
        let tracker = &self.context.rollouts.tracker;
        let Member { name, id } = &self.context.minions[index];
        let found = match job {
            Some(jid) => tracker.find(jid).await.ok().flatten().and_then(|run| run.job().returns().get(id).cloned()),
            None => None,
        };
        let stand_in = self.stand_in(name, Reason::PreviewFailed);
        let Some(found) = found else { return stand_in };
        let is_pin = found.fun == RENDERER;
        let value = tracker.masking.decrypted(self.loaded(found).await.into()).value.clone();
        // More people see the rollout's result than may read a pin.
        let error = if is_pin { Pin::error_in(&value.parse()).map(Json::from) } else { Some(value) };
        let Some(value) = error else { return stand_in };
        Return { value, provisional: false, ..stand_in }
    }

    fn stand_in(&self, name: &str, why: Reason) -> Return {
        Return {
            jid: self.context.live.jid.clone(),
            minion: name.to_owned(),
            fun: self.context.definition.call.fun.to_string(),
            value: Json::from(&Value::from(why.words())),
            retcode: 1,
            success: false,
            ended_at: Timestamp::default(),
            extra: None,
            provisional: true,
            unloaded: false,
        }
    }
}

/// The job's returns are stored first. Otherwise a crash could leave a ledger that says more than the job's results.
async fn store(context: Arc<Context>, fence: Fence, version: i64, write: Write) {
    let Context { rollouts, live, .. } = &*context;
    let has_verdicts = write.entries.iter().any(|(_, entry)| entry.stage.is_final());
    if has_verdicts && rollouts.tracker.stored(live).await.is_err() {
        return context.report(Input::NotStored).await;
    }
    match rollouts.store.write(&fence, Some(version), &write).await {
        Ok(true) => return context.send(Report::Written(version)).await,
        Err(FenceError::Lost) => return context.send(Report::LeaseLost).await,
        Ok(false) => read_head(context.clone()).await,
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
