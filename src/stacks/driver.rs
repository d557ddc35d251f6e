//! Drives one stack: it applies what the steps report, stores the changes in one write, and only then fires their
//! events and runs the steps that they begin.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    Stacks,
    lifecycle::{Input, Outcome, Progress, Resource, SIDE_BY_SIDE, Status, StepId, Surroundings},
    step::{Report, Setting, Step},
    store::{Stack, Write},
    template::Template,
};
use crate::{
    db::DbError,
    model::{Jid, Map, Timestamp},
};

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// The right to drive a stack, from when a replica is given it until another is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Term {
    pub id: Timestamp,
    pub epoch: i64,
}

struct Driver {
    setting: Arc<Setting>,
    term: Term,
    stack: Stack,
    steps: JoinSet<(StepId, Option<Outcome>)>,
    /// The steps that this driver has run or runs, until their end is stored.
    launched: HashSet<StepId>,
    /// Reports that are not stored yet.
    unstored: Vec<(StepId, Progress, Option<oneshot::Sender<Instant>>)>,
    creates_unwanted: CancellationToken,
}

/// Ends when the stack is at rest or another's, or saltgate stops. `seen` has versions that others have read.
pub async fn drive(
    stacks: Stacks,
    term: Term,
    template: Option<Template>,
    mut seen: watch::Receiver<i64>,
) -> Option<()> {
    let stack = load(&stacks, term).await?;
    let definition = insist(|| stacks.store.definition(term.id)).await?;
    let template = match template {
        Some(template) => Some(template),
        None => stacks.open_request(definition.sealed_request).await.map(|request| request.template),
    };
    let (reports, mut reported) = mpsc::channel(SIDE_BY_SIDE);
    let (name, delegation, stopping) =
        (stack.summary.name.clone(), definition.delegation, stacks.tasks.stopping().clone());
    let setting = Arc::new(Setting { stacks, name, delegation, template, reports });
    let (steps, launched, unstored, creates_unwanted) = Default::default();
    let mut driver = Driver { setting, term, stack, steps, launched, unstored, creates_unwanted };
    driver.take_up();
    loop {
        let is_stopping = stopping.is_cancelled();
        driver.turn(is_stopping).await?;
        if !driver.stack.summary.head.status.is_in_progress() || (is_stopping && driver.steps.is_empty()) {
            return Some(());
        }
        tokio::select! {
            Some(ended) = driver.steps.join_next() => driver.note_end(ended.ok()?),
            Some(Report { id, progress, stored }) = reported.recv() => driver.unstored.push((id, progress, Some(stored))),
            Ok(()) = seen.changed() => {
                let version = *seen.borrow();
                driver.catch_up(version).await?;
            }
            () = stopping.cancelled(), if !is_stopping => {}
        }
        while let Some(ended) = driver.steps.try_join_next() {
            driver.note_end(ended.ok()?);
        }
        while let Ok(Report { id, progress, stored }) = reported.try_recv() {
            driver.unstored.push((id, progress, Some(stored)));
        }
    }
}

/// Waits for a database that is away.
async fn insist<T, F: Future<Output = Result<T, DbError>>>(mut query: impl FnMut() -> F) -> T {
    let mut told = false;
    loop {
        match query().await {
            Ok(answer) => return answer,
            Err(error) if !std::mem::replace(&mut told, true) => {
                tracing::warn!(%error, "a stack waits for the database")
            }
            Err(_) => {}
        }
        sleep(RETRY_AFTER).await;
    }
}

/// `None` if the term is over.
async fn load(stacks: &Stacks, term: Term) -> Option<Stack> {
    let summary = insist(|| stacks.store.summary(term.id)).await.filter(|summary| summary.epoch == term.epoch)?;
    insist(|| stacks.store.complete(&summary)).await
}

impl Driver {
    /// One write, and what follows from it.
    async fn turn(&mut self, is_stopping: bool) -> Option<()> {
        let (taken, begun, written_at) = loop {
            let (lifecycle, now) = (&mut self.stack.lifecycle, Timestamp::now());
            let inputs = self.unstored.iter().map(|(id, progress, _)| Input::Step(*id, progress.clone()));
            let taken: Vec<_> = inputs.map(|input| lifecycle.apply(input, now)).collect();
            let begun = if is_stopping { Vec::new() } else { lifecycle.advance(now, &mut &*self.setting) };
            let Some(write) = self.stack.next_write(self.setting.stacks.jobs.replica().clock()) else {
                break (taken, begun, Instant::now());
            };
            match self.save(&write).await {
                Some(written_at) => break (taken, begun, written_at),
                None => self.reload().await?,
            }
        };
        begun.into_iter().for_each(|id| self.launch(id, Some(written_at)));
        for ((id, _, stored), is_taken) in self.unstored.drain(..).zip(taken) {
            match stored {
                Some(stored) if is_taken => drop(stored.send(written_at)),
                Some(_) => {}
                None => drop(self.launched.remove(&id)),
            }
        }
        Some(())
    }

    /// Gives the time at which the write began, unless someone else wrote first.
    async fn save(&self, write: &Write) -> Option<Instant> {
        let (stacks, summary) = (&self.setting.stacks, &self.stack.summary);
        let save = || async {
            let began = Instant::now();
            Ok(stacks.store.save(summary, write).await?.then_some(began))
        };
        insist(save).await.inspect(|_| stacks.announce(summary, write))
    }

    async fn catch_up(&mut self, seen: i64) -> Option<()> {
        let (store, version) = (&self.setting.stacks.store, self.stack.summary.version);
        // What was seen may also be older than this driver's own last write.
        if seen != version && insist(|| store.summary(self.term.id)).await?.version != version {
            self.reload().await?;
        }
        Some(())
    }

    async fn reload(&mut self) -> Option<()> {
        self.stack = load(&self.setting.stacks, self.term).await?;
        self.take_up();
        Some(())
    }

    /// Acts on what others have stored: steps that they began, and a delete.
    fn take_up(&mut self) {
        if self.stack.summary.head.status == Status::DeleteInProgress {
            self.creates_unwanted.cancel();
        }
        for place in 0..self.stack.lifecycle.resources().len() {
            let id = StepId { place, round: self.stack.lifecycle.resources()[place].round };
            if !self.launched.contains(&id) {
                self.launch(id, None);
            }
        }
    }

    fn launch(&mut self, id: StepId, intended_at: Option<Instant>) {
        let lifecycle = &self.stack.lifecycle;
        let Some(resource) = lifecycle.step(id).cloned() else { return };
        let is_create = resource.status == Status::CreateInProgress;
        let action = self.setting.template.as_ref().and_then(|template| template.action(id.place, is_create));
        let step = Step {
            setting: self.setting.clone(),
            id,
            resource,
            attributes: sealed_attributes(lifecycle.resources(), action.iter().flat_map(|action| &action.reads)),
            listens_since: lifecycle.head().listens_since,
            intended_at,
            unwanted: if is_create { self.creates_unwanted.clone() } else { CancellationToken::new() },
        };
        self.launched.insert(id);
        self.steps.spawn(async move { (id, step.run().await) });
    }

    fn note_end(&mut self, (id, outcome): (StepId, Option<Outcome>)) {
        self.unstored.extend(outcome.map(|outcome| (id, Progress::Ended(outcome), None)));
    }
}

fn sealed_attributes<'a>(resources: &[Resource], places: impl Iterator<Item = &'a usize>) -> Vec<(usize, Arc<str>)> {
    places.filter_map(|place| Some((*place, resources.get(*place)?.attributes.clone()?))).collect()
}

impl Surroundings for &Setting {
    fn next_jid(&mut self) -> Jid {
        self.stacks.jobs.next_jid()
    }

    fn outputs(&mut self, resources: &[Resource]) -> (Map, Option<String>) {
        let Some(template) = &self.template else { return Default::default() };
        template.outputs(&self.stacks.open_attributes(sealed_attributes(resources, template.outputs_read.iter())))
    }
}
