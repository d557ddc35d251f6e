//! How a stack takes a new template, and what that means for each resource.

use std::{collections::HashMap, sync::Arc};

use super::{
    machine::{Environment, Lifecycle},
    state::{Earlier, Head, Plan, Resource, Status, Verb},
};
use crate::{
    model::Timestamp,
    stacks::graph::{Graph, Node, Work, reachable, reversed},
};

impl Lifecycle {
    pub fn takes_update(&self) -> bool {
        self.head.status.is_made() || matches!(self.head.status, Status::CreateFailed | Status::UpdateFailed)
    }

    /// The stack as its update begins. `earlier` gives what to keep of the present template, for a resource that it made.
    pub fn updated(&self, template: &Graph, mut earlier: impl FnMut(usize) -> Earlier, now: Timestamp) -> Self {
        let old = &self.graph.nodes;
        let needs = self.present_dependencies();
        // A resource that is gone is carried along if one that exists depends on it, to keep the order of deletes.
        let matters = reachable(self.resources.iter().map(|resource| resource.exists).collect(), |index| &needs[index]);
        let mut nodes = template.nodes.clone();
        let mut places = HashMap::<_, _>::from_iter(template.nodes.iter().map(|node| node.name.as_str()).zip(0..));
        let carried = Vec::from_iter((0..old.len()).filter(|index| matters[*index]));
        for &index in &carried {
            places.entry(&old[index].name).or_insert_with(|| {
                nodes.push(Node { depends_on: Vec::new(), is_removed: true, ..old[index].clone() });
                nodes.len() - 1
            });
        }
        let mut resources = vec![Resource::default(); nodes.len()];
        for index in carried {
            let place = places[old[index].name.as_str()];
            let resource = &self.resources[index];
            nodes[place].depended_on = needs[index].iter().map(|needed| places[old[*needed].name.as_str()]).collect();
            if resource.exists {
                let earlier = Some(resource.earlier.clone().unwrap_or_else(|| earlier(index)));
                resources[place] = Resource { earlier, ..resource.clone() };
            }
        }
        // No earlier event counts: it may be the one that approved the template before.
        let revision = self.head.revision + 1;
        let listens_since = now;
        let head = Head { revision, listens_since, failure: None, is_converged: false, ..self.head.clone() };
        let mut stack = Self::restore(Arc::new(Graph { nodes }), head, resources, []);
        stack.begin_round(Status::UpdateInProgress, None);
        stack
    }

    /// What to do with a resource of the template, once all that it depends on is made.
    pub(super) fn plan_for(&self, index: usize, environment: &mut impl Environment) -> Plan {
        let resource = &self.resources[index];
        let Some(earlier) = resource.earlier.as_ref().filter(|_| resource.exists) else { return Plan::Create };
        // Nothing is deleted for a create that could not be sent: it fails as a create, and the resource stays.
        let Some(digest) = environment.digest(index, &self.resources) else { return Plan::Create };
        let node = &self.graph.nodes[index];
        match (earlier.digest == Some(digest), resource.create_completed) {
            (true, true) if !node.always => Plan::Keep,
            (_, true) if node.update != Work::Nothing => Plan::Update,
            (true, _) => Plan::Create,
            (false, _) => Plan::Replace,
        }
    }

    /// Marks each wait that comes before a change to run again, since an earlier approval does not cover that change.
    /// `reads` gives the resources whose attributes a create takes.
    pub fn renew_waits(&mut self, reads: impl Fn(usize) -> Vec<usize>, environment: &mut impl Environment) {
        let nodes = &self.graph.nodes;
        let count = self.graph.nodes.len();
        let readers = reversed(Vec::from_iter((0..count).map(&reads)).iter());
        // Each resource has two marks: at its index that it may run, and at `count` more that a dependant may.
        let before = |node: &Node| {
            let needs = if node.is_removed { &node.depended_on } else { &node.depends_on };
            Vec::from_iter(needs.iter().map(|needed| count + needed))
        };
        let if_it_runs = nodes.iter().zip(readers).map(|(node, readers)| [before(node), readers].concat());
        let if_a_dependant_runs = nodes.iter().enumerate().map(|(index, node)| {
            let is_wait = node.create == Work::Wait && !node.is_removed;
            before(node).into_iter().chain(is_wait.then_some(index)).collect()
        });
        let follows: Vec<Vec<_>> = if_it_runs.chain(if_a_dependant_runs).collect();

        let mut marks = vec![false; 2 * count];
        for (index, plan) in self.plans(reads, environment).into_iter().enumerate() {
            marks[index] = match plan {
                None | Some(Plan::Keep) => false,
                Some(Plan::Delete) => !self.work(index, Verb::Delete).is_nothing(),
                Some(_) => true,
            };
        }
        let marks = reachable(marks, |mark| &follows[mark]);
        for (node, precedes_a_change) in Arc::make_mut(&mut self.graph).nodes.iter_mut().zip(&marks[count..]) {
            node.always |= node.create == Work::Wait && *precedes_a_change;
        }
    }

    /// What an update that has not begun would do.
    pub fn preview(
        &self,
        reads: impl Fn(usize) -> Vec<usize>,
        environment: &mut impl Environment,
    ) -> Vec<(String, Plan)> {
        let plans = self.plans(reads, environment);
        self.graph.nodes.iter().zip(plans).filter_map(|(node, plan)| Some((node.name.clone(), plan?))).collect()
    }

    /// `None` for a resource that is gone already.
    fn plans(&self, reads: impl Fn(usize) -> Vec<usize>, environment: &mut impl Environment) -> Vec<Option<Plan>> {
        let mut plans = vec![None; self.resources.len()];
        for index in self.graph.levels().into_iter().flatten() {
            let exists = self.resources[index].exists;
            let is_known = reads(index).iter().all(|read| plans[*read] == Some(Plan::Keep));
            plans[index] = match (self.graph.nodes[index].is_removed, exists) {
                (true, _) => exists.then_some(Plan::Delete),
                (_, true) if !is_known => Some(Plan::Unknown),
                _ => Some(self.plan_for(index, environment)),
            };
        }
        plans
    }
}
