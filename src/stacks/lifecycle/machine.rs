//! What each input does to a stack, and which steps follow.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    frontier::Frontier,
    state::{Change, Head, Input, Outcome, Plan, Progress, Resource, Status, StepId, Verb, Verdict, Waiting},
};
use crate::{
    model::{Jid, Map, Timestamp},
    stacks::graph::{Graph, Work},
};

/// The most calls of one stack that run at a time. A `wait_for` does not count, since it may wait for one of them.
pub const MAX_CONCURRENT_CALLS: usize = 32;
/// An event this long before a create or a delete was asked for still counts for a `wait_for`.
pub const EARLY_EVENT_WINDOW: Duration = Duration::from_secs(2);

/// What the lifecycle needs from outside.
pub trait Environment {
    fn next_jid(&mut self) -> Jid;

    /// Equal for two creates that do the same. `None` if it cannot be filled in.
    fn digest(&mut self, index: usize, resources: &[Resource]) -> Option<String>;

    /// What a `wait_for` that begins now waits for.
    fn waiting(&mut self, index: usize, verb: Verb, resources: &[Resource], now: Timestamp) -> Option<Waiting>;

    /// The outputs of a complete stack, and what is wrong with them.
    fn outputs(&mut self, resources: &[Resource]) -> (Map, Option<String>);
}

#[derive(Clone)]
pub struct Lifecycle {
    pub graph: Arc<Graph>,
    pub(super) head: Head,
    pub(super) resources: Vec<Resource>,
    /// Not stored yet.
    changes: Vec<Change>,
    pub(super) counts: BTreeMap<Status, usize>,
    pub(super) running_calls: usize,
    pub(super) frontier: Frontier,
}

impl Lifecycle {
    pub fn create(graph: Arc<Graph>, rollback: bool, listens_since: Timestamp) -> Self {
        let mut stack = Self::restore(graph, Head { rollback, listens_since, ..Head::default() }, Vec::new(), []);
        stack.begin_round(Status::CreateInProgress, None);
        stack
    }

    /// `resources` are as the latest update found them, and `log` is what came after.
    pub fn restore(
        graph: Arc<Graph>,
        head: Head,
        mut resources: Vec<Resource>,
        log: impl IntoIterator<Item = Change>,
    ) -> Self {
        resources.resize(graph.nodes.len(), Resource::default());
        for change in log {
            if let Change::Resource { index, state, .. } = change
                && let Some(resource) = resources.get_mut(index)
            {
                *resource = state;
            }
        }
        let mut stack = Self {
            graph,
            head,
            resources,
            changes: Vec::new(),
            counts: BTreeMap::new(),
            running_calls: 0,
            frontier: Frontier::default(),
        };
        for index in 0..stack.resources.len() {
            *stack.counts.entry(stack.resources[index].status).or_default() += 1;
            stack.running_calls += usize::from(stack.running_work(index).is_call());
        }
        stack.rebuild_frontier();
        stack
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    /// For a resource whose attributes no earlier template took, and so were not kept.
    pub fn supply_attributes(&mut self, index: usize, attributes: Arc<str>) {
        self.resources[index].attributes = Some(attributes);
    }

    /// A resource that has left the template, and is deleted, is no part of the stack.
    pub fn has(&self, index: usize) -> bool {
        !self.graph.nodes[index].is_removed || self.resources[index].exists
    }

    pub fn counts(&self) -> BTreeMap<Status, usize> {
        let mut counts = self.counts.clone();
        let nodes = &self.graph.nodes;
        for index in (nodes.partition_point(|node| !node.is_removed)..nodes.len()).filter(|index| !self.has(*index)) {
            *counts.entry(self.resources[index].status).or_default() -= 1;
        }
        counts.retain(|_, count| *count > 0);
        counts
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// The resource, for as long as that step of it is in progress.
    pub fn step(&self, id: StepId) -> Option<&Resource> {
        self.resources
            .get(id.index)
            .filter(|resource| resource.status.is_in_progress() && StepId::of(id.index, resource) == id)
    }

    /// Tells whether the input was accepted. A refused input changes nothing.
    pub fn apply(&mut self, input: Input, now: Timestamp) -> bool {
        use Status::*;
        match (input, self.head.status) {
            (Input::Delete | Input::Abandon(_), DeleteComplete) => {}
            (Input::Delete, DeleteInProgress) => {
                if self.head.failure.take().is_some() {
                    self.set_status(DeleteInProgress, None);
                }
            }
            (Input::Delete, _) | (Input::Retry, DeleteFailed) => {
                self.head.failure = None;
                self.head.listens_since = now - EARLY_EVENT_WINDOW;
                self.begin_round(DeleteInProgress, None);
            }
            (Input::Retry, CreateFailed | UpdateFailed) => {
                self.head.failure = None;
                for index in self.indexes(|status| matches!(status, CreateFailed | DeleteComplete)) {
                    if !self.graph.nodes[index].is_removed && self.resources[index].earlier.is_none() {
                        self.change(index, |resource| {
                            resource.status = Pending;
                            resource.reason = None;
                            resource.jid = None;
                        });
                    }
                }
                // The stack's own event comes first.
                let resets = self.take_changes();
                self.begin_round(if self.head.revision == 0 { CreateInProgress } else { UpdateInProgress }, None);
                self.changes.extend(resets);
            }
            (Input::Abandon(_), status) if status.is_in_progress() => return false,
            (Input::Abandon(why), _) => self.set_status(DeleteComplete, Some(why)),
            (Input::Retry, _) => return false,
            (Input::Step(id, progress), _) => return self.step(id).is_some() && self.progress(id.index, progress),
        }
        true
    }

    fn progress(&mut self, index: usize, progress: Progress) -> bool {
        let Some(verb) = self.resources[index].status.verb() else { return false };
        match progress {
            Progress::Postponed(why) => self.change(index, |resource| {
                resource.postponed = true;
                resource.reason = Some(why);
                resource.jid = None;
            }),
            Progress::Resumed(_) if verb != Verb::Delete && !self.may_create() => return false,
            Progress::Resumed(jid) => self.change(index, |resource| {
                resource.postponed = false;
                resource.reason = None;
                resource.jid = jid;
            }),
            Progress::Named(jid) => self.change(index, |resource| resource.jid = Some(jid)),
            Progress::Explained(why) => self.change(index, |resource| resource.reason = why),
            Progress::Ended(outcome) => self.end(index, verb, outcome),
        }
        true
    }

    fn end(&mut self, index: usize, verb: Verb, outcome: Outcome) {
        let is_done = matches!(outcome.verdict, Verdict::Done | Verdict::Skipped);
        self.change(index, |resource| resource.end(verb, outcome));
        if self.resources[index].round != self.head.round {
            self.frontier.earlier_steps -= 1;
            if self.frontier.earlier_steps == 0 {
                self.rebuild_frontier();
            }
        } else if !self.goes_forwards() {
            self.unblock_followers(index);
        } else if self.is_half_replaced(index) {
            self.frontier.half_replaced.push_back(index);
        } else if is_done {
            self.unblock_followers(index);
        } else if self.may_create() {
            self.head.failure = Some(self.failure_message(index));
            let why = format!("not begun, because resource {} failed", self.graph.nodes[index].name);
            for index in self.indexes(|status| status == Status::Pending) {
                if !self.graph.nodes[index].is_removed {
                    self.change(index, |resource| {
                        resource.status = Status::CreateFailed;
                        resource.reason = Some(why.clone());
                    });
                }
            }
        }
    }

    /// Begins all that may begin, and ends the stack if nothing is left. Gives the steps to run.
    pub fn advance(&mut self, now: Timestamp, environment: &mut impl Environment) -> Vec<StepId> {
        let mut begun = Vec::new();
        while self.head.status.is_in_progress() {
            while let Some(index) = self.next_ready() {
                let plan = if self.goes_forwards() { self.plan_for(index, environment) } else { Plan::Delete };
                let verb = match plan {
                    Plan::Create | Plan::Unknown => Verb::Create,
                    Plan::Update => Verb::Update,
                    Plan::Replace | Plan::Delete => Verb::Delete,
                    Plan::Keep => {
                        self.keep(index);
                        continue;
                    }
                };
                begun.extend(self.begin(index, verb, now, environment));
            }
            if self.counts.keys().any(|status| status.is_in_progress()) {
                break;
            }
            self.finish(now, environment);
        }
        begun
    }

    /// Leaves an unchanged resource alone. That is not stored: after a restart the same is decided again.
    fn keep(&mut self, index: usize) {
        // A step of an earlier update failed before it had sent anything.
        if !self.resources[index].status.is_made() {
            self.change(index, |resource| {
                resource.status = Status::CreateComplete;
                resource.reason = None;
            });
        }
        self.unblock_followers(index);
    }

    /// `None` if there is nothing to run, and the step has ended at once.
    fn begin(
        &mut self,
        index: usize,
        verb: Verb,
        now: Timestamp,
        environment: &mut impl Environment,
    ) -> Option<StepId> {
        let work = self.work(index, verb);
        let Head { round, revision, .. } = &self.head;
        let round = *round;
        let revision = if verb == Verb::Delete { self.resources[index].revision } else { *revision };
        if work == Work::Nothing {
            self.resources[index].round = round;
            self.resources[index].revision = revision;
            self.end(index, verb, Outcome { verdict: Verdict::Skipped, reason: None, attributes: None });
            return None;
        }
        let jid = (work == Work::OnMinions).then(|| environment.next_jid());
        let waiting = (work == Work::Wait).then(|| environment.waiting(index, verb, &self.resources, now)).flatten();
        self.change(index, |resource| {
            let status = verb.in_progress();
            *resource =
                Resource { status, reason: None, jid, round, revision, waiting, began_at: now, ..resource.clone() };
        });
        Some(StepId::of(index, &self.resources[index]))
    }

    fn finish(&mut self, now: Timestamp, environment: &mut impl Environment) {
        use Status::*;
        let undeleted = self.indexes(|status| status == DeleteFailed).first().map(|index| self.failure_message(*index));
        let (status, reason) = match (self.head.status, self.head.failure.clone(), undeleted) {
            (UpdateInProgress, None, _) if !self.head.is_converged => {
                self.head.is_converged = true;
                self.head.listens_since = now - EARLY_EVENT_WINDOW;
                return self.rebuild_frontier();
            }
            (UpdateInProgress, Some(failure), _) | (UpdateInProgress, None, Some(failure)) => {
                (UpdateFailed, Some(failure))
            }
            (making @ (CreateInProgress | UpdateInProgress), None, _) => {
                let reason;
                (self.head.outputs, reason) = environment.outputs(&self.resources);
                (if making == CreateInProgress { CreateComplete } else { UpdateComplete }, reason)
            }
            (CreateInProgress, Some(failure), _) if self.head.rollback => {
                self.head.listens_since = now - EARLY_EVENT_WINDOW;
                return self.begin_round(DeleteInProgress, Some(format!("rolling back: {failure}")));
            }
            (CreateInProgress, failure, _) => (CreateFailed, failure),
            (_, None, None) => (DeleteComplete, None),
            (_, None, undeleted) => (DeleteFailed, undeleted),
            (_, Some(failure), None) => {
                for index in self.indexes(|status| status == DeleteComplete) {
                    if let Some((reason, jid)) = self.resources[index].failure.clone() {
                        // If its delete was skipped, the reason for that is kept too.
                        let both = [reason, self.resources[index].reason.clone()].into_iter().flatten();
                        let reason = both.reduce(|failure, delete| format!("{failure}; {delete}"));
                        self.change(index, |own| {
                            own.status = CreateFailed;
                            own.reason = reason;
                            own.jid = jid;
                        });
                    }
                }
                (CreateFailed, Some(format!("rolled back: {failure}")))
            }
            (_, Some(failure), Some(undeleted)) => {
                (DeleteFailed, Some(format!("{failure}; in the rollback, {undeleted}")))
            }
        };
        self.set_status(status, reason);
    }

    fn failure_message(&self, index: usize) -> String {
        let reason = self.resources[index].reason.as_deref().unwrap_or_default();
        format!("resource {} failed: {reason}", self.graph.nodes[index].name)
    }

    fn may_create(&self) -> bool {
        self.goes_forwards() && self.head.failure.is_none()
    }

    pub(super) fn begin_round(&mut self, status: Status, reason: Option<String>) {
        self.head.round += 1;
        self.set_status(status, reason);
        self.rebuild_frontier();
    }

    fn set_status(&mut self, status: Status, reason: Option<String>) {
        self.head.status = status;
        self.head.reason = reason.clone();
        self.changes.push(Change::Stack { status, reason });
    }

    fn change(&mut self, index: usize, change: impl FnOnce(&mut Resource)) {
        self.running_calls -= usize::from(self.running_work(index).is_call());
        *self.counts.entry(self.resources[index].status).or_default() -= 1;
        change(&mut self.resources[index]);
        *self.counts.entry(self.resources[index].status).or_default() += 1;
        self.counts.retain(|_, count| *count > 0);
        self.running_calls += usize::from(self.running_work(index).is_call());
        let name = self.graph.nodes[index].name.clone();
        let state = self.resources[index].clone();
        self.changes.push(Change::Resource { index, name, state });
    }

    fn indexes(&self, wanted: impl Fn(Status) -> bool) -> Vec<usize> {
        (0..self.resources.len()).filter(|index| wanted(self.resources[*index].status)).collect()
    }

    pub(super) fn work(&self, index: usize, verb: Verb) -> Work {
        let node = &self.graph.nodes[index];
        match verb {
            Verb::Create => node.create,
            Verb::Update => node.update,
            Verb::Delete => self.resources[index].earlier.as_ref().map_or(node.delete, |earlier| earlier.work),
        }
    }

    pub fn running_work(&self, index: usize) -> Work {
        self.resources[index].status.verb().map_or(Work::Nothing, |verb| self.work(index, verb))
    }
}
