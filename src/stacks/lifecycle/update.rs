//! How a stack takes a new template, and what that means for each resource.

use std::{collections::HashMap, sync::Arc};

use serde::Serialize;

use super::{EARLY_EVENT_WINDOW, Earlier, Environment, Head, Lifecycle, Resource, Status};
use crate::{
    model::Timestamp,
    stacks::graph::{Graph, Node, Work, reachable},
};

/// What an update does to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ResourceChange)]
pub enum Plan {
    Create,
    Update,
    Replace,
    Delete,
    Keep,
    /// It hangs on the result of another resource.
    Unknown,
}

impl Lifecycle {
    pub fn takes_update(&self) -> bool {
        self.head.status.is_made() || matches!(self.head.status, Status::CreateFailed | Status::UpdateFailed)
    }

    /// The stack as its update begins. `earlier` gives what to keep of the present template, for a resource that it made.
    pub fn updated(&self, template: &Graph, mut earlier: impl FnMut(usize) -> Earlier, now: Timestamp) -> Self {
        let (old, needs) = (&self.graph.nodes, self.standing_dependencies());
        // One that is gone still orders the deletes of those above and below it.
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
            let (place, resource) = (places[old[index].name.as_str()], &self.resources[index]);
            nodes[place].depended_on = needs[index].iter().map(|needed| places[old[*needed].name.as_str()]).collect();
            if resource.exists {
                let earlier = Some(resource.earlier.clone().unwrap_or_else(|| earlier(index)));
                resources[place] = Resource { earlier, ..resource.clone() };
            }
        }
        let (revision, listens_since) = (self.head.revision + 1, now - EARLY_EVENT_WINDOW);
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
        match (earlier.digest == Some(digest), resource.create_completed) {
            (true, true) => Plan::Keep,
            (true, false) => Plan::Create,
            (false, true) if self.graph.nodes[index].update != Work::Nothing => Plan::Update,
            (false, _) => Plan::Replace,
        }
    }

    /// What an update that has not begun would do. `reads` gives the resources whose attributes a create takes.
    pub fn preview(
        &self,
        reads: impl Fn(usize) -> Vec<usize>,
        environment: &mut impl Environment,
    ) -> Vec<(String, Plan)> {
        let mut plans = vec![None; self.resources.len()];
        for index in self.graph.levels().into_iter().flatten() {
            let (exists, is_known) =
                (self.resources[index].exists, reads(index).iter().all(|read| plans[*read] == Some(Plan::Keep)));
            plans[index] = match (self.graph.nodes[index].is_removed, exists) {
                (true, _) => exists.then_some(Plan::Delete),
                (_, true) if !is_known => Some(Plan::Unknown),
                _ => Some(self.plan_for(index, environment)),
            };
        }
        self.graph.nodes.iter().zip(plans).filter_map(|(node, plan)| Some((node.name.clone(), plan?))).collect()
    }
}
