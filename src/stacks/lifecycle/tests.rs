//! Random graphs, failures, retries, deletes and restarts, judged against a record of what each step really did.

use std::{collections::HashSet, sync::Arc};

use fastrand::Rng;

use super::*;
use crate::{
    model::{Jid, Map, Timestamp},
    stacks::graph::{Graph, Node, Work},
};

const SEEDS: u64 = 1500;

struct NoEnvironment;

impl Environment for NoEnvironment {
    fn next_jid(&mut self) -> Jid {
        Jid::at(Timestamp::default())
    }

    fn digest(&mut self, _: usize, _: &[Resource]) -> Option<String> {
        None
    }

    fn waiting(&mut self, _: usize, _: Verb, _: &[Resource], _: Timestamp) -> Option<Waiting> {
        None
    }

    fn outputs(&mut self, _: &[Resource]) -> (Map, Option<String>) {
        Default::default()
    }
}

fn random_graph(rng: &mut Rng) -> Graph {
    // Now and then wider than the limit on calls.
    let (size, density) = if rng.u8(..10) == 0 { (80, 0.01) } else { (rng.usize(..14), rng.f64() / 2.0) };
    let mut rank: Vec<_> = (0..size).collect();
    rng.shuffle(&mut rank);
    let works = [Work::OnMinions, Work::OnMinions, Work::OnMaster, Work::Wait, Work::Nothing];
    let node = |index: usize| Node {
        name: format!("r{index}"),
        depends_on: (0..size).filter(|other| rank[*other] < rank[index] && rng.f64() < density).collect(),
        create: works[rng.usize(..4)],
        delete: works[rng.usize(..works.len())],
        update: Work::Nothing,
        always: false,
        depended_on: Vec::new(),
        is_removed: false,
    };
    Graph { nodes: (0..size).map(node).collect() }
}

struct World {
    rng: Rng,
    graph: Arc<Graph>,
    stack: Lifecycle,
    log: Vec<Change>,
    /// Each step, and whether it is a create.
    running: Vec<(StepId, bool)>,
    /// Resources whose create ran, and that have not been deleted; and those of them whose create succeeded.
    began: HashSet<usize>,
    made: HashSet<usize>,
    /// Resources whose delete has ended in this round, well or not.
    reached: HashSet<usize>,
    has_failed: bool,
    is_unwanted: bool,
    most_calls: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let graph = Arc::new(random_graph(&mut rng));
        let stack = Lifecycle::create(graph.clone(), rng.bool(), Timestamp::default());
        Self {
            rng,
            graph,
            stack,
            log: Default::default(),
            running: Default::default(),
            began: Default::default(),
            made: Default::default(),
            reached: Default::default(),
            has_failed: Default::default(),
            is_unwanted: Default::default(),
            most_calls: Default::default(),
        }
    }

    fn apply(&mut self, input: Input) -> bool {
        self.stack.apply(input, Timestamp::default())
    }

    fn delete(&mut self) {
        if self.stack.head.status != Status::DeleteInProgress {
            self.reached.clear();
        }
        assert!(self.apply(Input::Delete));
        self.is_unwanted = true;
    }

    fn advance(&mut self) {
        self.log.extend(self.stack.take_changes());
        let begun = self.stack.advance(Timestamp::default(), &mut NoEnvironment);
        let mut marked = Vec::new();
        for change in self.stack.take_changes() {
            if let Change::Resource { index, state, .. } = &change {
                self.check_begin(*index, state.status);
                if state.status.is_in_progress() {
                    marked.push(StepId::of(*index, state));
                    self.running.push((marked[marked.len() - 1], state.status == Status::CreateInProgress));
                }
            }
            self.log.push(change);
        }
        assert_eq!(begun, marked, "a step runs if and only if its mark is to be stored");
        let calls = self.running.iter().filter(|(id, _)| self.stack.running_work(id.index).is_call()).count();
        self.most_calls = self.most_calls.max(calls);
    }

    fn check_begin(&mut self, index: usize, status: Status) {
        assert!(self.running.iter().all(|(id, _)| id.index != index), "r{index} has two steps at once");
        if status == Status::CreateFailed {
            return assert!(self.has_failed && self.reached.contains(&index), "only a rollback gives a failure back");
        } else if status == Status::CreateInProgress {
            assert!(!self.has_failed && !self.is_unwanted, "r{index} began after a failure or a delete");
            assert!(!self.made.contains(&index), "r{index} is created twice");
            let needs = &self.graph.nodes[index].depends_on;
            return assert!(needs.iter().all(|needed| self.made.contains(needed)), "r{index} began too early");
        }
        assert!(self.is_unwanted || (self.has_failed && self.stack.head.rollback), "nobody asked for a delete");
        assert!(self.running.iter().all(|(_, is_create)| !is_create), "a delete began before the create had stopped");
        assert!(self.began.contains(&index), "r{index} is deleted, and never began");
        assert!(!self.reached.contains(&index), "r{index} is deleted twice in a round");
        let dependents = self.graph.dependents();
        let mut seen = HashSet::new();
        let mut above = dependents[index].clone();
        while let Some(other) = above.pop() {
            assert!(!self.began.contains(&other) || self.reached.contains(&other), "r{index} goes before r{other}");
            above.extend(dependents[other].iter().filter(|next| seen.insert(**next)));
        }
        if status == Status::DeleteComplete {
            assert_eq!(self.graph.nodes[index].delete, Work::Nothing);
            self.note_delete(index, true);
        }
    }

    fn note_delete(&mut self, index: usize, is_done: bool) {
        self.reached.insert(index);
        if is_done {
            self.began.remove(&index);
            self.made.remove(&index);
        }
    }

    fn end_a_step(&mut self, failure_rate: f64) {
        let (id, is_create) = self.running.swap_remove(self.rng.usize(..self.running.len()));
        let fails = self.rng.f64() < failure_rate;
        let mut verdict = if fails { [Verdict::Failed, Verdict::NotRun][self.rng.usize(..2)] } else { Verdict::Done };
        if self.rng.u8(..8) == 0 {
            assert!(self.apply(Input::Step(id, Progress::Postponed("busy".into()))));
            let may_start = !is_create || !(self.has_failed || self.is_unwanted);
            assert_eq!(self.apply(Input::Step(id, Progress::Resumed(None))), may_start);
            verdict = if may_start { verdict } else { Verdict::NotRun };
        }
        let ended = Input::Step(id, Progress::Ended(Outcome::because(verdict, "by chance")));
        assert!(self.apply(ended.clone()));
        assert!(!self.apply(ended), "a repeated report changes nothing");
        if !is_create {
            return self.note_delete(id.index, verdict == Verdict::Done);
        }
        self.has_failed |= verdict != Verdict::Done;
        self.began.extend((verdict != Verdict::NotRun).then_some(id.index));
        self.made.extend((verdict == Verdict::Done).then_some(id.index));
    }

    fn restart(&mut self) {
        self.log.extend(self.stack.take_changes());
        let restored = Lifecycle::restore(self.graph.clone(), self.stack.head.clone(), Vec::new(), self.log.clone());
        assert_eq!((&restored.resources, &restored.counts), (&self.stack.resources, &self.stack.counts));
        self.stack = restored;
    }

    fn run_to_rest(&mut self, failure_rate: f64) -> Status {
        // Each turn ends a step, and a resource has a create and a delete at most.
        for _ in 0..=2 * self.graph.nodes.len() {
            self.advance();
            if !self.stack.head.status.is_in_progress() {
                self.check_rest();
                return self.stack.head.status;
            }
            assert!(!self.running.is_empty(), "the stack is in progress, and nothing runs");
            assert!(!self.apply(Input::Retry));
            for _ in 0..self.rng.usize(1..=self.running.len().min(3)) {
                self.end_a_step(failure_rate);
                match self.rng.u8(..60) {
                    0 => self.delete(),
                    1..10 => self.restart(),
                    _ => {}
                }
            }
        }
        panic!("the stack does not end");
    }

    fn check_rest(&self) {
        assert!(self.running.is_empty());
        let was_undone = self.is_unwanted || (self.has_failed && self.stack.head.rollback);
        if was_undone {
            assert!(self.began.is_subset(&self.reached), "the delete left out a resource that began");
        } else if !self.has_failed {
            assert_eq!(self.made.len(), self.graph.nodes.len());
        }
        let expected = match (self.is_unwanted, self.has_failed) {
            _ if was_undone && !self.began.is_empty() => Status::DeleteFailed,
            (true, _) => Status::DeleteComplete,
            (false, true) => Status::CreateFailed,
            (false, false) => Status::CreateComplete,
        };
        assert_eq!(self.stack.head.status, expected);
        assert!(self.is_unwanted || !self.stack.counts.contains_key(&Status::Pending));
    }
}

#[test]
fn every_stack_ends_and_keeps_its_order_whatever_fails() {
    let mut rests = HashSet::new();
    let mut most_calls = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed);
        let failure_rate = [0.0, 0.05, 0.3][world.rng.usize(..3)];
        for round in 0.. {
            let status = world.run_to_rest(if round < 5 { failure_rate } else { 0.0 });
            rests.insert(status.to_string());
            match status {
                Status::DeleteComplete => break,
                Status::CreateFailed | Status::DeleteFailed if world.rng.bool() => {
                    assert!(world.apply(Input::Retry));
                    world.has_failed = false;
                    world.is_unwanted = status == Status::DeleteFailed;
                    world.reached.clear();
                }
                _ => world.delete(),
            }
        }
        most_calls = most_calls.max(world.most_calls);
    }
    assert_eq!((rests.len(), most_calls), (4, MAX_CONCURRENT_CALLS));
}
