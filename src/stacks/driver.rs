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
    lifecycle::{Input, MAX_CONCURRENT_CALLS, Outcome, Progress, Status, StepId, Verb},
    step::{Report, Step, StepContext},
    store::{Stack, Write},
    template::Template,
};
use crate::{db::DbError, model::Timestamp};

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// One replica's right to drive a stack. `epoch` goes up when another replica gets that right.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Term {
    pub id: Timestamp,
    pub epoch: i64,
}

struct Driver {
    context: Arc<StepContext>,
    term: Term,
    stack: Stack,
    steps: JoinSet<(StepId, Option<Outcome>)>,
    /// The steps that this driver has run or runs, until their end is stored.
    launched: HashSet<StepId>,
    /// Reports that are not stored yet.
    unstored: Vec<(StepId, Progress, Option<oneshot::Sender<Instant>>)>,
    deleting: CancellationToken,
}

/// Ends when the stack is no longer in progress, another replica has taken it over, or saltgate stops.
/// `seen` gets the versions that other tasks read from the database, which show when someone else has written.
pub async fn drive(
    stacks: Stacks,
    term: Term,
    template: Option<Template>,
    mut seen: watch::Receiver<i64>,
) -> Option<()> {
    let stack = load(&stacks, term).await?;
    let definition = retry(|| stacks.store.definition(term.id)).await?;
    let template = match template {
        Some(template) => Some(template),
        None => stacks.decrypt_request(&definition).await.map(|request| request.template),
    };
    let (reports, mut reported) = mpsc::channel(MAX_CONCURRENT_CALLS);
    let name = stack.summary.name.clone();
    let delegation = definition.delegation;
    let stopping = stacks.tasks.stopping().clone();
    let context = Arc::new(StepContext { stacks, id: term.id, name, delegation, template, reports });
    let (steps, launched, unstored, deleting) = Default::default();
    let mut driver = Driver { context, term, stack, steps, launched, unstored, deleting };
    driver.adopt_stored_state();
    loop {
        let is_stopping = stopping.is_cancelled();
        driver.store_and_launch(is_stopping).await?;
        if !driver.stack.summary.head.status.is_in_progress() || (is_stopping && driver.steps.is_empty()) {
            return Some(());
        }
        tokio::select! {
            Some(ended) = driver.steps.join_next() => driver.record_outcome(ended.ok()?),
            Some(Report { id, progress, stored }) = reported.recv() => driver.unstored.push((id, progress, Some(stored))),
            Ok(()) = seen.changed() => {
                let version = *seen.borrow();
                driver.reload_if_changed(version).await?;
            }
            () = stopping.cancelled(), if !is_stopping => {}
        }
        while let Some(ended) = driver.steps.try_join_next() {
            driver.record_outcome(ended.ok()?);
        }
        while let Ok(Report { id, progress, stored }) = reported.try_recv() {
            driver.unstored.push((id, progress, Some(stored)));
        }
    }
}

/// Repeats a query until the database answers.
async fn retry<T, F: Future<Output = Result<T, DbError>>>(mut query: impl FnMut() -> F) -> T {
    let mut has_warned = false;
    loop {
        match query().await {
            Ok(answer) => return answer,
            Err(error) if !has_warned => tracing::warn!(%error, "a stack waits for the database"),
            Err(_) => {}
        }
        has_warned = true;
        sleep(RETRY_AFTER).await;
    }
}

/// `None` if the term is over.
async fn load(stacks: &Stacks, term: Term) -> Option<Stack> {
    let summary = retry(|| stacks.store.summary(term.id)).await.filter(|summary| summary.epoch == term.epoch)?;
    retry(|| stacks.store.load_resources(&summary)).await
}

impl Driver {
    /// Stores the steps' reports in one write, and then launches the steps that have become ready.
    async fn store_and_launch(&mut self, is_stopping: bool) -> Option<()> {
        let (accepted, begun, written_at) = loop {
            let lifecycle = &mut self.stack.lifecycle;
            let now = Timestamp::now();
            let inputs = self.unstored.iter().map(|(id, progress, _)| Input::Step(*id, progress.clone()));
            let accepted: Vec<_> = inputs.map(|input| lifecycle.apply(input, now)).collect();
            let begun = if is_stopping { Vec::new() } else { lifecycle.advance(now, &mut self.context.preparer()) };
            let Some(write) = self.stack.next_write(self.context.stacks.jobs.replica().clock()) else {
                break (accepted, begun, Instant::now());
            };
            match self.save(&write).await {
                Some(written_at) => break (accepted, begun, written_at),
                None => self.reload().await?,
            }
        };
        begun.into_iter().for_each(|id| self.launch(id, Some(written_at)));
        for ((id, _, stored), is_accepted) in self.unstored.drain(..).zip(accepted) {
            match stored {
                Some(stored) if is_accepted => drop(stored.send(written_at)),
                Some(_) => {}
                None => drop(self.launched.remove(&id)),
            }
        }
        Some(())
    }

    /// Gives the time at which the write began, unless someone else wrote first.
    async fn save(&self, write: &Write) -> Option<Instant> {
        let stacks = &self.context.stacks;
        let summary = &self.stack.summary;
        let save = || async {
            let began = Instant::now();
            Ok(stacks.store.save(summary, write).await?.then_some(began))
        };
        retry(save).await.inspect(|_| stacks.announce(summary, write))
    }

    async fn reload_if_changed(&mut self, seen: i64) -> Option<()> {
        let store = &self.context.stacks.store;
        let version = self.stack.summary.version;
        // What was seen may also be older than this driver's own last write.
        if seen != version && retry(|| store.summary(self.term.id)).await?.version != version {
            self.reload().await?;
        }
        Some(())
    }

    async fn reload(&mut self) -> Option<()> {
        self.stack = load(&self.context.stacks, self.term).await?;
        self.adopt_stored_state();
        Some(())
    }

    /// Acts on what others have stored: the steps that an earlier driver began, and a request to delete.
    fn adopt_stored_state(&mut self) {
        if self.stack.summary.head.status == Status::DeleteInProgress {
            self.deleting.cancel();
        }
        for index in 0..self.stack.lifecycle.resources().len() {
            let id = StepId::of(index, &self.stack.lifecycle.resources()[index]);
            if !self.launched.contains(&id) {
                self.launch(id, None);
            }
        }
    }

    fn launch(&mut self, id: StepId, intended_at: Option<Instant>) {
        let lifecycle = &self.stack.lifecycle;
        let Some(resource) = lifecycle.step(id).cloned() else { return };
        let Some(verb) = resource.status.verb() else { return };
        let step = Step {
            context: self.context.clone(),
            id,
            verb,
            name: lifecycle.graph.nodes[id.index].name.clone(),
            resource,
            attributes: self.context.preparer().attributes(id.index, verb, lifecycle.resources()),
            listens_since: lifecycle.head().listens_since,
            intended_at,
            deleting: if verb != Verb::Delete { self.deleting.clone() } else { CancellationToken::new() },
        };
        self.launched.insert(id);
        self.steps.spawn(async move { (id, step.run().await) });
    }

    fn record_outcome(&mut self, (id, outcome): (StepId, Option<Outcome>)) {
        self.unstored.extend(outcome.map(|outcome| (id, Progress::Ended(outcome), None)));
    }
}
