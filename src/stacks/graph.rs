//! Which resource depends on which. Everything here is linear in resources and dependencies, and nothing recurses.

use serde::{Deserialize, Serialize};

/// Its JSON form is stored.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    /// In the template's order. A resource is known by its place here.
    pub nodes: Vec<Node>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub depends_on: Vec<usize>,
    pub create: Work,
    pub delete: Work,
}

/// What it takes to create or to delete a resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Nothing,
    Wait,
    /// A call whose jid saltgate picks.
    OnMinions,
    /// A call whose jid is known only once it has started.
    OnMaster,
}

impl Work {
    pub fn is_call(self) -> bool {
        matches!(self, Self::OnMinions | Self::OnMaster)
    }
}

impl Graph {
    /// For each resource, those that depend on it.
    pub fn dependents(&self) -> Vec<Vec<usize>> {
        let mut dependents = vec![Vec::new(); self.nodes.len()];
        for (place, node) in self.nodes.iter().enumerate() {
            node.depends_on.iter().for_each(|needed| dependents[*needed].push(place));
        }
        dependents
    }

    /// The order of work: each level needs only the levels before it. What is in or behind a cycle is in no level.
    pub fn levels(&self) -> Vec<Vec<usize>> {
        let dependents = self.dependents();
        let mut missing: Vec<_> = self.nodes.iter().map(|node| node.depends_on.len()).collect();
        let mut level: Vec<_> = (0..self.nodes.len()).filter(|place| missing[*place] == 0).collect();
        let mut levels = Vec::new();
        while !level.is_empty() {
            let mut next = Vec::new();
            for &dependent in level.iter().flat_map(|place| &dependents[*place]) {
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
        self.levels().into_iter().flatten().for_each(|place| stuck[place] = false);
        let (mut seen, mut cycles) = (vec![false; self.nodes.len()], Vec::new());
        for start in (0..self.nodes.len()).filter(|place| stuck[*place]) {
            // Whatever is stuck depends on something that is stuck, so a walk ends where some walk has been.
            let (mut walk, mut next) = (Vec::new(), Some(start));
            while let Some(place) = next.filter(|place| !seen[*place]) {
                seen[place] = true;
                walk.push(place);
                next = self.nodes[place].depends_on.iter().copied().find(|needed| stuck[*needed]);
            }
            cycles.extend(walk.iter().position(|place| Some(*place) == next).map(|first| walk.split_off(first)));
        }
        cycles
    }

    pub fn names<'a>(&'a self, places: &'a [usize]) -> impl Iterator<Item = &'a str> {
        places.iter().map(|place| self.nodes[*place].name.as_str())
    }
}
