//! Which resources may begin next.

use std::collections::VecDeque;

use super::{
    frontier::Frontier,
    machine::{Lifecycle, MAX_CONCURRENT_CALLS},
    state::{Resource, Status, Verb},
};
use crate::stacks::graph::{reachable, reversed};

impl Lifecycle {
    /// Whether the walk is the one that makes resources.
    pub(super) fn goes_forwards(&self) -> bool {
        self.head.status == Status::CreateInProgress
            || (self.head.status == Status::UpdateInProgress && !self.head.is_converged)
    }

    /// What each resource depends on now: as the new template says once an update has reached it, and until then as
    /// the old one did. Those that were reached depend only on each other, so there is no cycle.
    pub(super) fn present_dependencies(&self) -> Vec<Vec<usize>> {
        let head = &self.head;
        let nodes = &self.graph.nodes;
        let begun = self.resources.iter().map(|resource| head.is_converged || resource.revision == head.revision);
        let reached = reachable(begun.collect(), |index| &nodes[index].depends_on);
        let each = nodes.iter().zip(reached);
        each.map(|(node, is_reached)| {
            if is_reached && !node.is_removed { &node.depends_on } else { &node.depended_on }.clone()
        })
        .collect()
    }

    /// Works out from the stored statuses which resources are ready.
    pub(super) fn rebuild_frontier(&mut self) {
        if !self.head.status.is_in_progress() {
            return;
        }
        let (predecessors, followers) = if self.goes_forwards() {
            (Vec::from_iter(self.graph.nodes.iter().map(|node| node.depends_on.clone())), self.graph.dependents())
        } else {
            let needs = self.present_dependencies();
            (reversed(needs.iter()), needs)
        };
        let blockers: Vec<_> = predecessors.iter().map(Vec::len).collect();
        let first = (0..blockers.len()).filter(|index| blockers[*index] == 0).collect();
        let half_replaced = (0..blockers.len()).filter(|index| self.is_half_replaced(*index)).collect();
        let is_earlier = |resource: &&Resource| resource.status.is_in_progress() && resource.round != self.head.round;
        let earlier_steps = self.resources.iter().filter(is_earlier).count();
        self.frontier = Frontier { followers, blockers, half_replaced, earlier_steps, ..Frontier::default() };
        self.enqueue(first);
    }

    pub(super) fn is_half_replaced(&self, index: usize) -> bool {
        self.goes_forwards()
            && self.resources[index].status == Status::DeleteComplete
            && self.resources[index].round == self.head.round
    }

    pub(super) fn unblock_followers(&mut self, index: usize) {
        let freed = self.frontier.free_followers(index);
        self.enqueue(freed.into());
    }

    /// Queues resources that wait for no other. One that needs no work in this round unblocks its followers at once.
    fn enqueue(&mut self, mut reached: VecDeque<usize>) {
        while let Some(index) = reached.pop_front() {
            let resource = &self.resources[index];
            let is_removed = self.graph.nodes[index].is_removed;
            let (is_settled, verb) = match self.goes_forwards() {
                true => {
                    (is_removed || (resource.status.is_made() && resource.revision == self.head.revision), Verb::Create)
                }
                false => {
                    let has_failed = resource.status == Status::DeleteFailed && resource.round == self.head.round;
                    let stays = self.head.status == Status::UpdateInProgress && !is_removed;
                    (!resource.exists || has_failed || stays, Verb::Delete)
                }
            };
            // What an update does to a resource that is there shows only when its turn has come.
            let may_be_call = self.work(index, verb).is_call() || (verb == Verb::Create && resource.earlier.is_some());
            if resource.status.is_in_progress() || self.is_half_replaced(index) {
                continue;
            } else if is_settled {
                reached.extend(self.frontier.free_followers(index));
            } else if may_be_call {
                self.frontier.ready_calls.push_back(index);
            } else {
                self.frontier.ready_others.push_back(index);
            }
        }
    }

    pub(super) fn next_ready(&mut self) -> Option<usize> {
        let has_room = self.running_calls < MAX_CONCURRENT_CALLS;
        if let Some(index) = self.frontier.half_replaced.pop_front_if(|_| has_room) {
            return Some(index);
        }

        let may_begin =
            if self.goes_forwards() { self.head.failure.is_none() } else { self.frontier.earlier_steps == 0 };
        let frontier = Some(&mut self.frontier).filter(|_| may_begin)?;
        frontier.ready_others.pop_front().or_else(|| frontier.ready_calls.pop_front_if(|_| has_room))
    }
}
