//! Every change of a stack's state. Nothing here does I/O or reads a clock: a step is begun by marking it as in
//! progress, and whoever has stored that mark runs it.

mod state;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

pub use self::state::{Change, Head, Input, Outcome, Progress, Resource, Status, StepId, Verdict};
use super::graph::{Graph, Work};
use crate::model::{Jid, Map, Timestamp};

/// The most calls of one stack that run at a time. A `wait_for` takes no place, since it may wait for one of them.
pub const SIDE_BY_SIDE: usize = 32;
/// An event this long before a create or a delete was asked for still counts for a `wait_for`.
pub const MOMENT: Duration = Duration::from_secs(2);

/// What the lifecycle cannot know by itself.
pub trait Surroundings {
    fn next_jid(&mut self) -> Jid;

    /// The outputs of a complete stack, and what is wrong with them.
    fn outputs(&mut self, resources: &[Resource]) -> (Map, Option<String>);
}

pub struct Lifecycle {
    pub graph: Arc<Graph>,
    head: Head,
    resources: Vec<Resource>,
    /// Not stored yet.
    changes: Vec<Change>,
    counts: BTreeMap<Status, usize>,
    running_calls: usize,
    frontier: Frontier,
}

/// How far the walk over the graph has come, forwards in a create and backwards in a delete.
#[derive(Default)]
struct Frontier {
    /// For each resource, those that wait for it, and how many it waits for.
    followers: Vec<Vec<usize>>,
    blockers: Vec<usize>,
    ready_calls: VecDeque<usize>,
    ready_others: VecDeque<usize>,
}

impl Lifecycle {
    pub fn create(graph: Arc<Graph>, rollback: bool, listens_since: Timestamp) -> Self {
        let mut stack = Self::restore(graph, Head { rollback, listens_since, ..Head::default() }, []);
        stack.begin_round(Status::CreateInProgress, None);
        stack
    }

    pub fn restore(graph: Arc<Graph>, head: Head, log: impl IntoIterator<Item = Change>) -> Self {
        let mut resources = vec![Resource::default(); graph.nodes.len()];
        for change in log {
            if let Change::Resource { place, state, .. } = change
                && let Some(resource) = resources.get_mut(place)
            {
                *resource = state;
            }
        }
        let (changes, counts, frontier) = Default::default();
        let mut stack = Self { graph, head, resources, changes, counts, running_calls: 0, frontier };
        for place in 0..stack.resources.len() {
            *stack.counts.entry(stack.resources[place].status).or_default() += 1;
            stack.running_calls += usize::from(stack.work_under_way(place).is_call());
        }
        stack.survey();
        stack
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    pub fn counts(&self) -> &BTreeMap<Status, usize> {
        &self.counts
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// The resource, for as long as that step of it is in progress.
    pub fn step(&self, id: StepId) -> Option<&Resource> {
        self.resources.get(id.place).filter(|resource| resource.status.is_in_progress() && resource.round == id.round)
    }

    /// Tells whether the input was taken. One that was not has changed nothing.
    pub fn apply(&mut self, input: Input, now: Timestamp) -> bool {
        use Status::*;
        match (input, self.head.status) {
            (Input::Delete, DeleteComplete) => {}
            (Input::Delete, DeleteInProgress) => {
                if self.head.failure.take().is_some() {
                    self.set_status(DeleteInProgress, None);
                }
            }
            (Input::Delete, _) | (Input::Retry, DeleteFailed) => {
                (self.head.failure, self.head.listens_since) = (None, now - MOMENT);
                self.begin_round(DeleteInProgress, None);
            }
            (Input::Retry, CreateFailed) => {
                self.head.failure = None;
                self.begin_round(CreateInProgress, None);
                for place in self.places(|status| matches!(status, CreateFailed | DeleteComplete)) {
                    self.change(place, |resource| {
                        (resource.status, resource.reason, resource.jid) = (Pending, None, None)
                    });
                }
            }
            (Input::Retry, _) => return false,
            (Input::Step(id, progress), _) => return self.step(id).is_some() && self.progress(id.place, progress),
        }
        true
    }

    fn progress(&mut self, place: usize, progress: Progress) -> bool {
        let is_create = self.resources[place].status == Status::CreateInProgress;
        match progress {
            Progress::Postponed(why) => self.change(place, |resource| {
                (resource.postponed, resource.reason, resource.jid) = (true, Some(why), None);
            }),
            Progress::Resumed(_) if is_create && !self.may_create() => return false,
            Progress::Resumed(jid) => self.change(place, |resource| {
                (resource.postponed, resource.reason, resource.jid) = (false, None, jid);
            }),
            Progress::Named(jid) => self.change(place, |resource| resource.jid = Some(jid)),
            Progress::Ended(outcome) => self.end(place, is_create, outcome),
        }
        true
    }

    fn end(&mut self, place: usize, is_create: bool, Outcome { verdict, reason, attributes }: Outcome) {
        let is_done = matches!(verdict, Verdict::Done | Verdict::Needless);
        self.change(place, |resource| {
            (resource.reason, resource.postponed) = (reason, false);
            resource.jid.take_if(|_| matches!(verdict, Verdict::Needless | Verdict::NotRun));
            resource.status = match (is_create, is_done) {
                (true, true) => Status::CreateComplete,
                (true, false) => Status::CreateFailed,
                (false, true) => Status::DeleteComplete,
                (false, false) => Status::DeleteFailed,
            };
            if is_create && verdict != Verdict::NotRun {
                // What an earlier try made is still there to be deleted.
                resource.attributes = attributes.or(resource.attributes.take().filter(|_| resource.exists));
                (resource.exists, resource.whole) = (true, is_done);
            } else if is_done {
                resource.exists = false;
            }
        });
        if !is_create || (is_done && self.may_create()) {
            self.pass(place);
        } else if self.may_create() {
            self.head.failure = Some(self.blame(place));
            let why = format!("not begun, because resource {} failed", self.graph.nodes[place].name);
            for place in self.places(|status| status == Status::Pending) {
                self.change(place, |resource| {
                    (resource.status, resource.reason) = (Status::CreateFailed, Some(why.clone()))
                });
            }
        } else if self.count(Status::CreateInProgress) == 0 {
            // Only now is it known what a delete has to reach.
            self.survey();
        }
    }

    /// Begins all that may begin, and ends the stack if nothing is left. Gives the steps to run.
    pub fn advance(&mut self, now: Timestamp, surroundings: &mut impl Surroundings) -> Vec<StepId> {
        let mut begun = Vec::new();
        while self.head.status.is_in_progress() {
            let status = self.head.status;
            let is_deleting = status == Status::DeleteInProgress && self.count(Status::CreateInProgress) == 0;
            while (is_deleting || self.may_create())
                && let Some(place) = self.next_ready()
            {
                let (work, round) = (self.work(place, status), self.head.round);
                if work == Work::Nothing {
                    self.end(
                        place,
                        !is_deleting,
                        Outcome { verdict: Verdict::Needless, reason: None, attributes: None },
                    );
                    continue;
                }
                let jid = (work == Work::OnMinions).then(|| surroundings.next_jid());
                self.change(place, |resource| {
                    *resource = Resource { status, reason: None, jid, round, began_at: now, ..resource.clone() };
                });
                begun.push(StepId { place, round });
            }
            if self.count(Status::CreateInProgress) + self.count(Status::DeleteInProgress) > 0 {
                break;
            }
            self.conclude(now, surroundings);
        }
        begun
    }

    fn conclude(&mut self, now: Timestamp, surroundings: &mut impl Surroundings) {
        let left_over = self.places(|status| status == Status::DeleteFailed).first().map(|place| self.blame(*place));
        let (status, reason) = match (self.head.status, self.head.failure.clone(), left_over) {
            (Status::CreateInProgress, None, _) => {
                let reason;
                (self.head.outputs, reason) = surroundings.outputs(&self.resources);
                (Status::CreateComplete, reason)
            }
            (Status::CreateInProgress, Some(failure), _) if self.head.rollback => {
                self.head.listens_since = now - MOMENT;
                return self.begin_round(Status::DeleteInProgress, Some(format!("rolling back: {failure}")));
            }
            (Status::CreateInProgress, failure, _) => (Status::CreateFailed, failure),
            (_, None, None) => (Status::DeleteComplete, None),
            (_, None, left_over) => (Status::DeleteFailed, left_over),
            (_, Some(failure), None) => (Status::CreateFailed, Some(format!("rolled back: {failure}"))),
            (_, Some(failure), Some(left_over)) => {
                (Status::DeleteFailed, Some(format!("{failure}; in the rollback, {left_over}")))
            }
        };
        self.set_status(status, reason);
    }

    fn blame(&self, place: usize) -> String {
        let reason = self.resources[place].reason.as_deref().unwrap_or_default();
        format!("resource {} failed: {reason}", self.graph.nodes[place].name)
    }

    fn may_create(&self) -> bool {
        self.head.status == Status::CreateInProgress && self.head.failure.is_none()
    }

    fn begin_round(&mut self, status: Status, reason: Option<String>) {
        self.head.round += 1;
        self.set_status(status, reason);
        self.survey();
    }

    fn set_status(&mut self, status: Status, reason: Option<String>) {
        (self.head.status, self.head.reason) = (status, reason.clone());
        self.changes.push(Change::Stack { status, reason });
    }

    fn change(&mut self, place: usize, change: impl FnOnce(&mut Resource)) {
        self.running_calls -= usize::from(self.work_under_way(place).is_call());
        *self.counts.entry(self.resources[place].status).or_default() -= 1;
        change(&mut self.resources[place]);
        *self.counts.entry(self.resources[place].status).or_default() += 1;
        self.counts.retain(|_, count| *count > 0);
        self.running_calls += usize::from(self.work_under_way(place).is_call());
        let (name, state) = (self.graph.nodes[place].name.clone(), self.resources[place].clone());
        self.changes.push(Change::Resource { place, name, state });
    }

    fn count(&self, status: Status) -> usize {
        self.counts.get(&status).copied().unwrap_or(0)
    }

    fn places(&self, wanted: impl Fn(Status) -> bool) -> Vec<usize> {
        (0..self.resources.len()).filter(|place| wanted(self.resources[*place].status)).collect()
    }

    fn work(&self, place: usize, status: Status) -> Work {
        match status {
            Status::CreateInProgress => self.graph.nodes[place].create,
            Status::DeleteInProgress => self.graph.nodes[place].delete,
            _ => Work::Nothing,
        }
    }

    pub fn work_under_way(&self, place: usize) -> Work {
        self.work(place, self.resources[place].status)
    }

    /// Finds the frontier anew.
    fn survey(&mut self) {
        let needs: Vec<_> = self.graph.nodes.iter().map(|node| node.depends_on.clone()).collect();
        let (leaders, followers) = match self.head.status {
            Status::CreateInProgress => (needs, self.graph.dependents()),
            Status::DeleteInProgress => (self.graph.dependents(), needs),
            _ => return,
        };
        let blockers: Vec<_> = leaders.iter().map(Vec::len).collect();
        let first = (0..blockers.len()).filter(|place| blockers[*place] == 0).collect();
        self.frontier = Frontier { followers, blockers, ..Frontier::default() };
        self.reach(first);
    }

    fn pass(&mut self, place: usize) {
        let freed = self.frontier.free_followers(place);
        self.reach(freed.into());
    }

    /// Takes resources that wait for no other. The walk goes through those that need no work in this round.
    fn reach(&mut self, mut reached: VecDeque<usize>) {
        while let Some(place) = reached.pop_front() {
            let resource = &self.resources[place];
            let is_settled = match self.head.status {
                Status::CreateInProgress => resource.status == Status::CreateComplete,
                _ => !resource.exists || (resource.status == Status::DeleteFailed && resource.round == self.head.round),
            };
            if resource.status.is_in_progress() {
                continue;
            } else if is_settled {
                reached.extend(self.frontier.free_followers(place));
            } else if self.work(place, self.head.status).is_call() {
                self.frontier.ready_calls.push_back(place);
            } else {
                self.frontier.ready_others.push_back(place);
            }
        }
    }

    fn next_ready(&mut self) -> Option<usize> {
        let (frontier, has_room) = (&mut self.frontier, self.running_calls < SIDE_BY_SIDE);
        frontier.ready_others.pop_front().or_else(|| frontier.ready_calls.pop_front_if(|_| has_room))
    }
}

impl Frontier {
    fn free_followers(&mut self, place: usize) -> Vec<usize> {
        let mut followers = std::mem::take(&mut self.followers[place]);
        followers.retain(|follower| {
            self.blockers[*follower] -= 1;
            self.blockers[*follower] == 0
        });
        followers
    }
}
