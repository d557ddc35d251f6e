//! Drives one rollout: it feeds the state with what happens to the job and its row, and carries out what that says.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use indexmap::IndexSet;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Definition, Rollouts,
    control::Detail,
    state::{Action, Answer, Entry, Input, Rollout, Stage},
    store::{Row, Stamp},
    work::{Context, FirstWave},
};
use crate::{
    auth::Principal,
    jobs::{
        state::{self as job, News},
        tracker::LiveJob,
    },
    model::{Jid, Json, Reason, Return, Timestamp, Verdict, rollout::StepKind},
    returner,
    salt::{RENDERER, plan::Pin},
};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// The wall clock decides, and it may be stepped during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// What a task of the driver's has come to.
pub enum Report {
    Input(Input),
    /// A write on this version has gone through.
    Written(i64),
    Row(Row),
}

pub struct Driver {
    context: Arc<Context>,
    state: Rollout,
    places: HashMap<String, usize>,
    row: Row,
    reports: mpsc::Receiver<Report>,
    stamps: watch::Receiver<Stamp>,
    tasks: JoinSet<()>,
    delicate: Option<TaskTrackerToken>,
}

impl Driver {
    /// From here on the job does not end before the rollout does. `caller` made the call, on this replica.
    pub fn new(
        rollouts: &Arc<Rollouts>,
        live: &Arc<LiveJob>,
        definition: Definition,
        ledger: Vec<(String, Entry)>,
        row: Row,
        caller: Option<Principal>,
    ) -> Self {
        let tracker = &rollouts.tracker;
        let job = live.job();
        let own = tracker.address_of(&job.load).name;
        let mut masters = IndexSet::new();
        let mut minions = Vec::new();
        let mut entries = Vec::new();
        let mut unsent = Vec::new();
        let is_indivisible = definition.call.is_indivisible();
        for (name, entry) in ledger {
            let (master, id) = job.place_of(&name).unwrap_or((&own, &name));
            let lane = masters.insert_full(master.clone()).0;
            let id = id.to_owned();
            unsent.extend((!entry.stage.is_at_work()).then(|| (name.clone(), Some(Reason::NotStarted))));
            entries.push((lane, entry));
            minions.push((name, id));
        }
        if is_indivisible {
            unsent = job.silent().iter().map(|name| (name.clone(), Some(Reason::NotStarted))).collect();
        }
        let load = job.load.clone();
        drop(job);
        tracker.apply(live, job::Input::Found(unsent));
        tracker.apply(live, job::Input::RolloutBegan);

        let state = Rollout::new(definition.terms(&load), entries, row.halted.clone(), Timestamp::now());
        let places = minions.iter().enumerate().map(|(place, (name, _))| (name.clone(), place)).collect();
        let (sender, reports) = mpsc::channel(256);
        let (seen, stamps) = watch::channel(Stamp::default());
        rollouts.drivers.lock().insert(live.jid.clone(), seen);
        let context = Context::new(rollouts, live, definition, Vec::from_iter(masters), minions, caller, sender);
        let tasks = JoinSet::new();
        let delicate = Some(rollouts.delicate.token());
        let mut driver =
            Self { context: context.into(), state, places, row: row.clone(), reports, stamps, tasks, delicate };
        driver.take_row(row);

        let returned = Vec::from_iter(live.job().returns().keys().cloned());
        driver.take_news(returned.into_iter().map(News::Returned).collect());
        if is_indivisible && driver.state.entry(0).stage.is_at_work() {
            let child = driver.state.entry(0).job.clone();
            driver.tasks.spawn(driver.context.clone().follow_approved(child));
        }
        driver
    }

    pub async fn run(mut self, first_wave: Option<oneshot::Sender<FirstWave>>) {
        let live = self.context.live.clone();
        let rollouts = self.context.rollouts.clone();
        *self.context.first_wave.lock() = first_wave;
        let mut changes = live.changes();
        let mut is_draining = false;
        let mut reports = Vec::new();
        let dies_here =
            self.context.masters.iter().any(|name| !rollouts.tracker.masters.capabilities(name).outlives_gateway);
        'driving: while !live.lock().state.has_ended() {
            let (news, is_cancelled) = {
                let state = &mut live.lock().state;
                (state.take_news(), state.is_cancelled())
            };
            self.take_news(news);
            if is_cancelled {
                self.state.apply(Input::Cancel, Timestamp::now());
            }
            let (actions, due) = self.state.advance(Timestamp::now());
            for action in actions {
                self.act(action).await;
            }
            if is_draining && !self.state.is_delicate(dies_here) {
                self.delicate = None;
            }
            let pause = due.map_or(LONGEST_SLEEP, |due| due.since(Timestamp::now()).min(LONGEST_SLEEP));
            tokio::select! {
                _ = self.reports.recv_many(&mut reports, 1024) => {}
                _ = changes.changed() => {}
                Ok(()) = self.stamps.changed() => drop(self.tasks.spawn(read_row(self.context.clone()))),
                () = rollouts.draining.cancelled(), if !is_draining => {
                    is_draining = true;
                    self.state.apply(Input::Drain, Timestamp::now());
                }
                Some(ended) = self.tasks.join_next() => ended.expect("a task of a rollout has panicked"),
                () = tokio::time::sleep(pause) => {}
            }
            // Before the reports, so that a wave which is about to go out knows of each failure.
            let news = live.lock().state.take_news();
            self.take_news(news);
            for report in reports.drain(..) {
                match report {
                    Report::Input(input) => self.state.apply(input, Timestamp::now()),
                    Report::Written(version) => {
                        self.row.version = self.row.version.max(version + 1);
                        self.state.apply(Input::Stored, Timestamp::now());
                    }
                    Report::Row(row) if row.epoch != self.row.epoch => {
                        tracing::info!(jid = %live.jid, "another replica has taken a rollout over");
                        rollouts.drivers.lock().remove(&live.jid);
                        rollouts.tracker.apply(&live, job::Input::Deposed);
                        break 'driving;
                    }
                    Report::Row(row) => self.take_row(row),
                }
            }
        }
        if live.lock().state.has_ended() {
            rollouts.drivers.lock().remove(&live.jid);
        }
    }

    fn take_row(&mut self, row: Row) {
        self.row.version = self.row.version.max(row.version);
        self.context.rollouts.tracker.apply(&self.context.live, job::Input::Stepped(row.steps.clone()));
        self.state.apply(Input::Steps(row.steps), Timestamp::now());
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
                Some(Input::Returned(*self.places.get(&name)?, answer(entry.state.job().returns().get(&name)?)))
            }
            News::Gone(name, reason) => Some(Input::Gone(*self.places.get(&name)?, reason)),
        };
        news.into_iter().filter_map(input).for_each(|input| self.state.apply(input, now));
    }

    async fn act(&mut self, action: Action) {
        let context = self.context.clone();
        let entries = |places: &[usize]| Vec::from_iter(places.iter().map(|place| self.state.entry(*place).clone()));
        match action {
            Action::Preview(group) => _ = self.tasks.spawn(context.preview(group)),
            Action::Prepare(group) => _ = self.tasks.spawn(context.prepare(entries(&group.places), group)),
            Action::Publish(group) => _ = self.tasks.spawn(context.publish(group)),
            Action::Ping(group) => _ = self.tasks.spawn(context.ping(group)),
            Action::Check(lane, each) => {
                let each = each.into_iter().map(|(place, after)| (place, after, self.state.entry(place).clone()));
                self.tasks.spawn(context.check(lane, each.collect()));
            }
            Action::Kill => _ = self.tasks.spawn(context.kill()),
            Action::AddStep(kind) => _ = self.tasks.spawn(add_step(context, kind)),
            Action::Store(write) => {
                let version = self.row.version;
                self.tasks.spawn(async move {
                    match context.rollouts.store.write(&context.live.jid, version, &write).await {
                        Ok(true) => return context.send(Report::Written(version)).await,
                        Ok(false) => read_row(context.clone()).await,
                        Err(error) => {
                            tracing::debug!(jid = %context.live.jid, %error, "a rollout waits for the database")
                        }
                    }
                    context.report(Input::NotStored).await;
                });
            }
            Action::Settle(places) => self.settle(places).await,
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
    async fn settle(&self, places: Vec<usize>) {
        let tracker = &self.context.rollouts.tracker;
        let live = &self.context.live;
        let mut silent = Vec::new();
        for place in places {
            let Entry { stage, reason, job, .. } = self.state.entry(place);
            let name = &self.context.minions[place].0;
            if self.context.definition.call.is_indivisible() {
                let all = live.job();
                silent.extend(reason.iter().flat_map(|why| all.silent().iter().map(|name| (name.clone(), *why))));
                continue;
            }
            let own = live.lock().state.job().returns().get(name).cloned();
            let answer = match (own, reason) {
                (Some(own), _) if own.is_unchecked() => Return { provisional: false, ..self.loaded(own).await },
                (None, Some(why @ (Reason::ReturnLost | Reason::CheckFailed | Reason::PlanChanged))) => {
                    self.stand_in(name, *why)
                }
                (None, Some(Reason::PreviewFailed)) => self.failed_preview(place, job.as_ref()).await,
                (None, Some(why)) => {
                    silent.push((name.clone(), *why));
                    continue;
                }
                _ => continue,
            };
            let reason = match reason {
                Some(Reason::ReturnLost) if !answer.provisional => None,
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
        loop {
            match returner::loaded(store, vec![answer.clone()]).try_collect::<Vec<_>>().await.map(|mut all| all.pop()) {
                Ok(Some(whole)) => return Return::clone(&whole),
                _ => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }

    /// With the error that the minion gave in that job.
    async fn failed_preview(&self, place: usize, job: Option<&Jid>) -> Return {
        let tracker = &self.context.rollouts.tracker;
        let (name, id) = &self.context.minions[place];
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

async fn read_row(context: Arc<Context>) {
    if let Ok(row) = context.rollouts.store.row(&context.live.jid).await {
        // A row that is gone is no longer this driver's either.
        context.send(Report::Row(row.unwrap_or(Row { epoch: -1, ..Row::default() }))).await;
    }
}

/// A step that is refused was overtaken by another, which the row then shows.
async fn add_step(context: Arc<Context>, kind: StepKind) {
    while let Err(crate::jobs::JobError::Db(_)) =
        context.rollouts.add_step(&context.live, kind, None, Detail::None).await
    {
        tokio::time::sleep(RETRY_AFTER).await;
    }
    read_row(context).await;
}
