//! Which resource depends on which. Everything here is linear in resources and dependencies, and nothing recurses.

use serde::{Deserialize, Serialize};

/// Its JSON form is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    /// In the template's order. A resource is known by its index here.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub depends_on: Vec<usize>,
    pub create: Work,
    pub delete: Work,
    #[serde(default, skip_serializing_if = "Work::is_nothing")]
    pub update: Work,
    /// An update runs it even if it has not changed: its template says `always`, or it is a wait before a change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub always: bool,
    /// What it depended on before the latest update.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depended_on: Vec<usize>,
    /// The template no longer has it. Such nodes come after the template's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_removed: bool,
}

/// What it takes to create, update or delete a resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    #[default]
    Nothing,
    Wait,
    /// A call whose jid saltgate picks.
    OnMinions,
    /// A call whose jid is known only once it has started.
    OnMaster,
}

impl Work {
    pub fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::OnMinions | Self::OnMaster)
    }
}

/// Turns each edge around.
pub fn reversed<'a>(edges: impl ExactSizeIterator<Item = &'a Vec<usize>>) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (index, targets) in edges.enumerate() {
        targets.iter().for_each(|target| reversed[*target].push(index));
    }
    reversed
}

/// Marks the nodes from which a walk starts, and all that it reaches.
pub fn reachable<'a>(mut marks: Vec<bool>, edges: impl Fn(usize) -> &'a [usize]) -> Vec<bool> {
    let mut open = Vec::from_iter((0..marks.len()).filter(|index| marks[*index]));
    while let Some(index) = open.pop() {
        open.extend(edges(index).iter().filter(|next| !std::mem::replace(&mut marks[**next], true)));
    }
    marks
}

impl Graph {
    /// For each resource, those that depend on it.
    pub fn dependents(&self) -> Vec<Vec<usize>> {
        reversed(self.nodes.iter().map(|node| &node.depends_on))
    }

    /// The order of work: each level needs only the levels before it. A resource that needs a cycle is in no level.
    pub fn levels(&self) -> Vec<Vec<usize>> {
        let dependents = self.dependents();
        let mut missing: Vec<_> = self.nodes.iter().map(|node| node.depends_on.len()).collect();
        let mut level: Vec<_> = (0..self.nodes.len()).filter(|index| missing[*index] == 0).collect();
        let mut levels = Vec::new();
        while !level.is_empty() {
            let mut next = Vec::new();
            for &dependent in level.iter().flat_map(|index| &dependents[*index]) {
                missing[dependent] -= 1;
                if missing[dependent] == 0 {
                    next.push(dependent);
                }
            }
            next.sort_unstable();
            levels.push(std::mem::replace(&mut level, next));
        }
        levels
    }

    /// Cycles that share no resource; at least one if the graph has any.
    pub fn cycles(&self) -> Vec<Vec<usize>> {
        let mut stuck = vec![true; self.nodes.len()];
        self.levels().into_iter().flatten().for_each(|index| stuck[index] = false);
        let mut seen = vec![false; self.nodes.len()];
        let mut cycles = Vec::new();
        for start in (0..self.nodes.len()).filter(|index| stuck[*index]) {
            // Whatever is stuck depends on something that is stuck, so each walk ends at a visited resource.
            let mut walk = Vec::new();
            let mut next = Some(start);
            while let Some(index) = next.filter(|index| !seen[*index]) {
                seen[index] = true;
                walk.push(index);
                next = self.nodes[index].depends_on.iter().copied().find(|needed| stuck[*needed]);
            }
            cycles.extend(walk.iter().position(|index| Some(*index) == next).map(|first| walk.split_off(first)));
        }
        cycles
    }

    pub fn names<'a>(&'a self, indexes: &'a [usize]) -> impl Iterator<Item = &'a str> {
        indexes.iter().map(|index| self.nodes[*index].name.as_str())
    }
}
