//! Random series of templates, with failures, retries, deletes and restarts, judged against what each step really did.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use fastrand::Rng;

use super::*;
use crate::{
    model::{Jid, Map, Timestamp},
    stacks::graph::{Graph, Node, Work},
};

const SEEDS: u64 = 3000;
const NOW: Timestamp = Timestamp::ZERO;

/// Each resource's create is one of a few, so that an update often keeps it, or goes back to an earlier one.
struct Template {
    revision: u32,
    graph: Graph,
    creates: Vec<u8>,
}

impl Template {
    fn random(revision: u32, rng: &mut Rng) -> Self {
        let mut names = Vec::from_iter((0..8).filter(|_| rng.u8(..4) > 0));
        // Another order each time, so that dependencies turn around.
        rng.shuffle(&mut names);
        let maybe = |rng: &mut Rng| [Work::OnMinions, Work::OnMaster, Work::Nothing][rng.usize(..3)];
        let node = |(index, name): (usize, &u8)| Node {
            name: format!("r{name}"),
            depends_on: (0..index).filter(|_| rng.u8(..3) == 0).collect(),
            create: [Work::OnMinions, Work::Wait][rng.usize(..2)],
            update: maybe(rng),
            delete: maybe(rng),
            always: rng.u8(..8) == 0,
            depended_on: Vec::new(),
            is_removed: false,
        };
        let graph = Graph { nodes: names.iter().enumerate().map(node).collect() };
        Self { revision, graph, creates: names.iter().map(|_| u8::from(rng.u8(..3) == 0)).collect() }
    }
}

impl Environment for &Template {
    fn next_jid(&mut self) -> Jid {
        Jid::at(NOW)
    }

    fn digest(&mut self, index: usize, _: &[Resource]) -> Option<String> {
        Some(self.creates[index].to_string())
    }

    fn waiting(&mut self, _: usize, _: Verb, _: &[Resource], _: Timestamp) -> Option<Waiting> {
        None
    }

    fn outputs(&mut self, _: &[Resource]) -> (Map, Option<String>) {
        Default::default()
    }
}

/// A thing that a create has made, or may have.
struct Thing {
    /// Of the template whose delete it needs.
    revision: u32,
    create: u8,
    /// Its last step succeeded.
    is_sound: bool,
    /// An update must run it again.
    is_due: bool,
}

struct World {
    rng: Rng,
    template: Template,
    stack: Lifecycle,
    base: Vec<Resource>,
    log: Vec<Change>,
    running: Vec<(StepId, Verb)>,
    things: HashMap<String, Thing>,
    steps: HashSet<StepId>,
    seen: HashSet<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let template = Template::random(0, &mut rng);
        let stack = Lifecycle::create(Arc::new(Graph { nodes: template.graph.nodes.clone() }), rng.bool(), NOW);
        Self {
            rng,
            template,
            stack,
            base: Default::default(),
            log: Default::default(),
            running: Default::default(),
            things: Default::default(),
            steps: Default::default(),
            seen: Default::default(),
        }
    }

    fn name(&self, index: usize) -> String {
        self.stack.graph.nodes[index].name.clone()
    }

    fn is_as_wanted(&self, index: usize) -> bool {
        self.things
            .get(&self.name(index))
            .is_some_and(|thing| thing.is_sound && !thing.is_due && thing.create == self.template.creates[index])
    }

    fn update(&mut self) {
        let next = Template::random(self.template.revision + 1, &mut self.rng);
        let old = std::mem::replace(&mut self.template, next);
        let earlier = |index: usize| Earlier {
            digest: Some(old.creates[index].to_string()),
            work: old.graph.nodes[index].delete,
            delete: Some(old.revision.to_string().into()),
            delete_reads: Vec::new(),
        };
        self.stack = self.stack.updated(&self.template.graph, earlier, NOW);
        self.stack.renew_waits(|_| Vec::new(), &mut &self.template);
        self.mark_what_is_due();
        self.base = self.stack.resources.clone();
        self.log = Vec::new();
        for (name, plan) in self.stack.preview(|_| Vec::new(), &mut &self.template) {
            let index = self.template.graph.nodes.iter().position(|node| node.name == name);
            assert_eq!(plan == Plan::Keep, index.is_some_and(|index| self.is_as_wanted(index)), "{name}: {plan:?}");
            assert_eq!(plan == Plan::Delete, index.is_none());
            self.seen.insert(format!("{plan:?}"));
        }
    }

    /// What says `always`, and each wait that comes before something that will run.
    fn mark_what_is_due(&mut self) {
        self.things.values_mut().for_each(|thing| thing.is_due = false);
        let nodes = &self.stack.graph.nodes;
        let own = &self.template.graph.nodes;
        let runs = |index: usize| match own.get(index) {
            Some(node) => node.always || !self.is_as_wanted(index),
            None => self.things.contains_key(&nodes[index].name) && !self.stack.work(index, Verb::Delete).is_nothing(),
        };
        let needs = |index: usize| own.get(index).map_or(&nodes[index].depended_on, |node| &node.depends_on);
        let mut open = Vec::from_iter((0..nodes.len()).filter(|index| runs(*index)).flat_map(needs));
        let mut precedes_a_change = HashSet::new();
        while let Some(index) = open.pop() {
            open.extend(needs(*index).iter().filter(|_| !precedes_a_change.contains(index)));
            precedes_a_change.insert(*index);
        }
        for (index, node) in own.iter().enumerate() {
            if let Some(thing) = self.things.get_mut(&node.name) {
                thing.is_due = node.always || (node.create == Work::Wait && precedes_a_change.contains(&index));
            }
        }
    }

    fn advance(&mut self) {
        self.log.extend(self.stack.take_changes());
        let mut earlier = Vec::from_iter(self.stack.resources.iter().map(|resource| resource.earlier.clone()));
        self.stack.advance(NOW, &mut &self.template);
        for change in self.stack.take_changes() {
            if let Change::Resource { index, state, .. } = &change {
                let before = std::mem::replace(&mut earlier[*index], state.earlier.clone());
                match state.status.verb() {
                    Some(verb) => {
                        self.check_begin(*index, verb, before);
                        let id = StepId::of(*index, state);
                        assert!(self.steps.insert(id), "{} has the same step twice", self.name(*index));
                        self.running.push((id, verb));
                    }
                    None if state.status == Status::DeleteComplete => {
                        let work = before.as_ref().map_or(self.stack.graph.nodes[*index].delete, |own| own.work);
                        assert_eq!(work, Work::Nothing, "a delete was left out");
                        self.check_begin(*index, Verb::Delete, before);
                        self.things.remove(&self.name(*index));
                    }
                    None => {}
                }
            }
            self.log.push(change);
        }
    }

    fn check_begin(&self, index: usize, verb: Verb, earlier: Option<Earlier>) {
        let name = self.name(index);
        let node = &self.stack.graph.nodes[index];
        assert!(self.running.iter().all(|(id, _)| id.index != index), "{name} has two steps at once");
        let thing = self.things.get(&name);
        if verb == Verb::Delete {
            let used = earlier.and_then(|own| own.delete?.parse().ok()).unwrap_or(self.template.revision);
            assert_eq!(thing.map(|thing| thing.revision), Some(used), "{name} is deleted by another template");
            if self.stack.head.status == Status::UpdateInProgress && node.is_removed {
                assert!((0..self.template.creates.len()).all(|own| self.is_as_wanted(own)), "{name} does not go last");
            } else if self.stack.head.status == Status::UpdateInProgress {
                assert!(!self.is_as_wanted(index), "{name} has not changed, and is replaced");
            }
            return;
        }
        assert!(!self.is_as_wanted(index), "{name} has not changed, and runs");
        assert!(node.depends_on.iter().all(|needed| self.is_as_wanted(*needed)), "{name} began too early");
        match verb {
            Verb::Update => assert!(thing.is_some()),
            _ => assert!(
                thing.is_none_or(|thing| thing.create == self.template.creates[index]),
                "{name} is made over another"
            ),
        }
    }

    fn end_a_step(&mut self, failure_rate: f64) {
        let (id, verb) = self.running.swap_remove(self.rng.usize(..self.running.len()));
        let failures = [Verdict::Failed, Verdict::NotRun];
        let verdict = if self.rng.f64() < failure_rate { failures[self.rng.usize(..2)] } else { Verdict::Done };
        let ended = Input::Step(id, Progress::Ended(Outcome::because(verdict, "by chance")));
        assert!(self.stack.apply(ended.clone(), NOW) && !self.stack.apply(ended, NOW));
        let name = self.name(id.index);
        let is_sound = verdict == Verdict::Done;
        match (verb, verdict) {
            (_, Verdict::NotRun) => {}
            (Verb::Delete, Verdict::Done) => drop(self.things.remove(&name)),
            (Verb::Create, _) | (Verb::Update, Verdict::Done) => {
                let revision = self.template.revision;
                let create = self.template.creates[id.index];
                self.things.insert(name, Thing { revision, create, is_sound, is_due: false });
            }
            _ => self.things.get_mut(&name).unwrap().is_sound = false,
        }
    }

    fn restart(&mut self) {
        self.log.extend(self.stack.take_changes());
        let graph = self.stack.graph.clone();
        let head = self.stack.head.clone();
        let restored = Lifecycle::restore(graph, head, self.base.clone(), self.log.clone());
        assert_eq!((&restored.resources, restored.counts()), (&self.stack.resources, self.stack.counts()));
        self.stack = restored;
    }

    fn run_to_rest(&mut self, failure_rate: f64) -> Status {
        for _ in 0..100 {
            self.advance();
            let status = self.stack.head.status;
            if !status.is_in_progress() {
                assert!(self.running.is_empty());
                return status;
            }
            assert!(!self.running.is_empty() && !self.stack.takes_update());
            for _ in 0..self.rng.usize(1..=self.running.len().min(2)) {
                self.end_a_step(failure_rate);
                match self.rng.u8(..100) {
                    0 => assert!(self.stack.apply(Input::Delete, NOW)),
                    1..20 => self.restart(),
                    _ => {}
                }
            }
        }
        panic!("the stack does not end");
    }
}

#[test]
fn updates_run_only_what_changed_and_leave_nothing_without_its_delete() {
    let mut seen = HashSet::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed);
        let failure_rate = [0.0, 0.1, 0.3][world.rng.usize(..3)];
        for round in 0.. {
            let status = world.run_to_rest(if round < 10 { failure_rate } else { 0.0 });
            seen.insert(status.to_string());
            let wanted = world.template.creates.len();
            match status {
                Status::DeleteComplete => break,
                _ if status.is_made() => {
                    assert!(world.things.len() == wanted && (0..wanted).all(|index| world.is_as_wanted(index)));
                    assert_eq!(world.stack.counts().values().sum::<usize>(), wanted);
                }
                _ if world.rng.bool() => {
                    assert!(world.stack.apply(Input::Retry, NOW));
                    continue;
                }
                _ => {}
            }
            if round < 8 && world.stack.takes_update() {
                world.update();
            } else {
                assert!(world.stack.apply(Input::Delete, NOW));
            }
        }
        assert!(world.things.is_empty(), "something was made, and not deleted");
        seen.extend(world.seen);
    }
    assert_eq!(seen.len(), 6 + 5, "each status at rest, and each plan that is known: {seen:?}");
}
