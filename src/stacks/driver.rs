//! One turn at a stack: it applies what the steps report, stores the changes in one write, and only then fires their
//! events and runs the steps that they begin. The turn lasts until the stack is no longer in progress.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    announcer::Announcer,
    lifecycle::{Input, MAX_CONCURRENT_CALLS, Outcome, Progress, Status, StepId, Verb},
    shared::Shared,
    stack::{Entry, Stack, Summary},
    step::{self, Report, Step, StepContext},
    store::{self, until_answered},
    template::Template,
};
use crate::{
    cluster::work::{FenceError, Lease, Next, WorkError, Worker},
    identity::Delegation,
    model::Timestamp,
};

/// Another turn, as soon as a replica can take it.
const AT_ONCE: Next = Next::At(Timestamp::ZERO);

#[async_trait]
impl Worker for Shared {
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError> {
        drive_stored(self, lease, None).await
    }
}

/// A turn that begins with what is stored. `template` saves it from parsing the request again.
pub async fn drive_stored(shared: Arc<Shared>, lease: Lease, template: Option<Template>) -> Result<Next, WorkError> {
    let db = &shared.db;
    let id = Summary::key_of(lease.id()).ok_or("that is no stack's id")?;
    let Some(summary) = store::summary(db, id).await? else { return Ok(Next::Done) };
    let mut announcer = Announcer::new(shared.clone(), lease.fence.clone(), &summary);
    if !summary.head.status.is_in_progress() {
        announcer.catch_up(&summary).await?;
        announcer.confirm().await?;
        return Ok(Next::Done);
    }
    if summary.master != *shared.jobs.masters().own() {
        return Err(format!("its steps are for the master {}", summary.master).into());
    }
    let Some(stack) = store::load(db, &summary).await? else { return Ok(Next::Done) };
    let Some(definition) = store::definition(db, id).await? else { return Ok(Next::Done) };
    let delegation = definition.delegation.clone();
    let template = match template {
        Some(template) => Some(template),
        None => definition.decrypt_request(&shared.keyring).await.map(|request| request.template),
    };
    announcer.catch_up(&summary).await?;
    let mut driver = Driver::new(shared, lease, announcer, stack, delegation, template);
    driver.adopt_stored_state();
    driver.run().await
}

/// A new stack as its create has stored it, with its first steps begun.
pub struct Created {
    pub stack: Stack,
    pub delegation: Delegation,
    pub template: Template,
    pub entries: Vec<Entry>,
    pub begun: Vec<StepId>,
    /// When the write began.
    pub written_at: Instant,
}

/// A stack's first turn, which needs to read nothing.
pub async fn drive_created(shared: Arc<Shared>, lease: Lease, created: Created) -> Result<Next, WorkError> {
    let Created { stack, delegation, template, entries, begun, written_at } = created;
    let mut announcer = Announcer::new(shared.clone(), lease.fence.clone(), &stack.summary);
    announcer.fire(&stack.summary, &entries);
    let mut driver = Driver::new(shared, lease, announcer, stack, delegation, Some(template));
    begun.into_iter().for_each(|id| driver.launch(id, Some(written_at)));
    driver.run().await
}

struct Driver {
    context: Arc<StepContext>,
    lease: Lease,
    announcer: Announcer,
    stack: Stack,
    steps: JoinSet<StepEnd>,
    /// The steps that this turn has launched, until their end is stored.
    launched: HashSet<StepId>,
    reports: mpsc::Receiver<Report>,
    unstored: Vec<Unstored>,
    deleting: CancellationToken,
}

struct StepEnd {
    id: StepId,
    /// `None` if the step is left to the next turn.
    outcome: Option<Outcome>,
}

/// A step's progress that the next write will hold.
struct Unstored {
    id: StepId,
    progress: Progress,
    /// See [`Report::stored`]. A step that has ended waits for nothing.
    stored: Option<oneshot::Sender<Instant>>,
}

/// Why a turn cannot go on.
enum Interruption {
    /// The stack has ended and begun again unseen, perhaps with another template or owner.
    Outdated,
    Failed(WorkError),
}

impl From<FenceError> for Interruption {
    fn from(error: FenceError) -> Self {
        Self::Failed(error.into())
    }
}

impl Driver {
    fn new(
        shared: Arc<Shared>,
        lease: Lease,
        announcer: Announcer,
        stack: Stack,
        delegation: Delegation,
        template: Option<Template>,
    ) -> Self {
        let (sender, reports) = mpsc::channel(MAX_CONCURRENT_CALLS);
        let context = StepContext {
            shared,
            fence: lease.fence.clone(),
            id: stack.summary.created_at,
            name: stack.summary.name.clone(),
            delegation,
            template,
            reports: sender,
        };
        Self {
            context: Arc::new(context),
            lease,
            announcer,
            stack,
            steps: JoinSet::new(),
            launched: HashSet::new(),
            reports,
            unstored: Vec::new(),
            deleting: CancellationToken::new(),
        }
    }

    async fn run(mut self) -> Result<Next, WorkError> {
        let next = match self.advance_until_over().await {
            Ok(()) if !self.is_in_progress() => Next::Done,
            Ok(()) | Err(Interruption::Outdated) => AT_ONCE,
            Err(Interruption::Failed(error)) => return Err(error),
        };
        self.announcer.confirm().await?;
        Ok(next)
    }

    /// Until the stack is no longer in progress, or saltgate stops and all steps are handed over.
    async fn advance_until_over(&mut self) -> Result<(), Interruption> {
        let stopping = self.context.shared.tasks.stopping().clone();
        loop {
            let is_stopping = stopping.is_cancelled();
            self.store_and_launch(is_stopping).await?;
            if !self.is_in_progress() || (is_stopping && self.steps.is_empty()) {
                return Ok(());
            }
            tokio::select! {
                Some(end) = self.steps.join_next() => self.take_end(end)?,
                Some(report) = self.reports.recv() => self.take_report(report),
                () = self.lease.woken() => self.reload().await?,
                () = self.announcer.due() => self.announcer.try_to_confirm().await,
                () = stopping.cancelled(), if !is_stopping => {}
            }
            // All that is there by now shares the next write.
            while let Some(end) = self.steps.try_join_next() {
                self.take_end(end)?;
            }
            while let Ok(report) = self.reports.try_recv() {
                self.take_report(report);
            }
        }
    }

    fn is_in_progress(&self) -> bool {
        self.stack.summary.head.status.is_in_progress()
    }

    /// A step that has panicked fails the turn. The next turn goes on from what is stored.
    fn take_end(&mut self, end: Result<StepEnd, tokio::task::JoinError>) -> Result<(), Interruption> {
        let StepEnd { id, outcome } = end.map_err(|_| Interruption::Failed("a step has panicked".into()))?;
        self.unstored.extend(outcome.map(|outcome| Unstored { id, progress: Progress::Ended(outcome), stored: None }));
        Ok(())
    }

    fn take_report(&mut self, Report { id, progress, stored }: Report) {
        self.unstored.push(Unstored { id, progress, stored: Some(stored) });
    }

    /// Stores the steps' progress, and the start of the steps that it makes ready, in one write. Then launches those.
    async fn store_and_launch(&mut self, is_stopping: bool) -> Result<(), Interruption> {
        loop {
            let lifecycle = &mut self.stack.lifecycle;
            let now = Timestamp::now();
            let inputs = self.unstored.iter().map(|step| Input::Step(step.id, step.progress.clone()));
            let accepted: Vec<_> = inputs.map(|input| lifecycle.apply(input, now)).collect();
            let begun = if is_stopping { Vec::new() } else { lifecycle.advance(now, &mut self.context.preparer()) };
            let Some(written_at) = self.save().await? else {
                self.reload().await?;
                continue;
            };
            begun.into_iter().for_each(|id| self.launch(id, Some(written_at)));
            for (step, is_accepted) in self.unstored.drain(..).zip(accepted) {
                match step.stored {
                    Some(stored) if is_accepted => drop(stored.send(written_at)),
                    Some(_) => {}
                    None => drop(self.launched.remove(&step.id)),
                }
            }
            return Ok(());
        }
    }

    /// Stores the lifecycle's changes, and gives the time at which the write began. `None` if a request wrote first.
    async fn save(&mut self) -> Result<Option<Instant>, FenceError> {
        let StepContext { shared, fence, .. } = &*self.context;
        let Some(write) = self.stack.next_write(shared.jobs.replica().clock()) else { return Ok(Some(Instant::now())) };
        let summary = &self.stack.summary;
        let attempt = || async {
            let began = Instant::now();
            store::save(&shared.db, fence, summary, &write).await.map(|is_saved| is_saved.then_some(began))
        };
        let written_at = until_answered(attempt).await?;
        if written_at.is_some() {
            self.announcer.fire(summary, &write.entries);
        }
        Ok(written_at)
    }

    /// Takes in what a request has stored, if one has.
    async fn reload(&mut self) -> Result<(), Interruption> {
        let db = &self.context.shared.db;
        let known = &self.stack.summary;
        let summary = until_answered(|| store::summary(db, known.created_at)).await?.ok_or(Interruption::Outdated)?;
        if summary.version == known.version {
            return Ok(());
        }
        // A delete is the only request that a stack in progress takes.
        if summary.head.status != Status::DeleteInProgress || summary.head.revision != known.head.revision {
            return Err(Interruption::Outdated);
        }
        self.stack = until_answered(|| store::load(db, &summary)).await?.ok_or(Interruption::Outdated)?;
        self.announcer.catch_up(&summary).await?;
        self.adopt_stored_state();
        Ok(())
    }

    /// Acts on what others have stored: the steps that an earlier turn began, and a request to delete.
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
        self.steps.spawn(async move { StepEnd { id, outcome: step::run(step).await } });
    }
}
