//! Drives a rollout through a world in which anything may be late, fail, or crash.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use proptest::sample::Index;

use super::fleet::Fleet;
use crate::{
    model::{
        Jid, Reason, Timestamp, User,
        rollout::{Phase, Step, StepKind, Steps},
    },
    rollouts::state::{
        Action, Answer, Entry, Group, Input, NoPlan, Plan, Readiness, Rollout, Setback, Stage, Terms, Trial, TurnCall,
        Write,
        minion::Work,
        occupancy::{Need, Needs},
        rollout::LINGER,
    },
};

pub const START: Timestamp = Timestamp::ZERO;
/// The luck with which every other minion is busy with another state run.
pub const BUSY: u8 = 3;

#[derive(Clone, Debug)]
pub enum Event {
    /// One of the actions under way ends. Below 4, the number picks a way in which it goes wrong.
    Complete(Index, u8),
    /// The same, and the driver reads its row before it next decides.
    CompleteAndRead(Index, u8),
    /// A minion at work succeeds, fails (0), or is given up (1).
    Answer(Index, u8),
    /// The driver is told of the places as they are.
    Count,
    Wait(u32),
    Control(StepKind),
    /// Each bit says whether one of the actions under way still takes effect.
    Crash(u32),
}

/// What `order` and `one_per` make of the minions: how many ranks, and how many groups.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sort {
    pub ranks: usize,
    pub groups: Option<usize>,
}

pub struct World {
    pub terms: Terms,
    pub now: Timestamp,
    pub driver: Rollout,
    /// When the driver wants to be asked again.
    pub due: Option<Timestamp>,
    /// Each with the version that the driver knew.
    pub under_way: Vec<(Action, usize)>,
    known_version: usize,
    // The database.
    pub ledger: Vec<Entry>,
    steps: Steps,
    halted: Option<String>,
    version: usize,
    fleet: Rc<RefCell<Fleet>>,
    pub needs: Arc<Needs>,
    // The minions.
    pub sent: Vec<Vec<TurnCall>>,
    pub runs: Vec<usize>,
    step_outcomes: HashMap<(usize, usize), bool>,
    /// Their turn may have begun, and they have no verdict.
    at_work: BTreeSet<usize>,
    /// A call has reached them, and they have no verdict.
    in_turn: BTreeSet<usize>,
    answers: Vec<Option<Answer>>,
    has_passed: Vec<bool>,
    pub verdicts: Vec<Option<Stage>>,
    pub is_rolled_back: bool,
    pub end: Option<bool>,
}

impl World {
    /// Under no limit.
    pub fn new(terms: Terms, sort: Sort) -> Self {
        let fleet = Fleet::default();
        let needs = fleet.needs(0, 0..terms.total);
        Self::in_fleet(terms, sort, Rc::new(fleet.into()), needs)
    }

    pub fn in_fleet(terms: Terms, sort: Sort, fleet: Rc<RefCell<Fleet>>, needs: Needs) -> Self {
        let count = terms.total;
        let ranks = BTreeSet::from_iter((0..count).map(|index| 1 + index * sort.ranks / count));
        let terms = Terms { awaited_ranks: ranks.into_iter().collect(), ..terms };
        let first = |index| Entry {
            stage: if terms.gates.preview { Stage::Unplanned } else { Stage::Waiting },
            rank: 1 + index * sort.ranks / count,
            group: sort.groups.map_or(0, |groups| 1 + index % groups),
            ..Entry::default()
        };
        let mut world = Self {
            driver: Rollout::new(terms.clone(), Vec::new(), None, Box::new(|_| None), START),
            ledger: (0..count).map(first).collect(),
            terms,
            now: START,
            due: None,
            under_way: Vec::new(),
            known_version: 0,
            steps: Steps::default(),
            halted: None,
            version: 0,
            fleet,
            needs: needs.into(),
            sent: vec![Vec::new(); count],
            runs: vec![0; count],
            step_outcomes: HashMap::new(),
            at_work: BTreeSet::new(),
            in_turn: BTreeSet::new(),
            answers: vec![None; count],
            has_passed: vec![false; count],
            verdicts: vec![None; count],
            is_rolled_back: false,
            end: None,
        };
        world.take_over();
        world
    }

    fn take_over(&mut self) {
        let ledger = self.ledger.iter().enumerate().map(|(index, entry)| (index % 2, entry.clone())).collect();
        self.driver = Rollout::new(self.terms.clone(), ledger, self.halted.clone(), Box::new(|_| None), self.now);
        self.version += 1;
        self.at_work = (0..self.terms.total).filter(|index| self.ledger[*index].stage.is_at_work()).collect();
        self.read_row();
        for (index, answer) in self.answers.clone().into_iter().enumerate() {
            answer.into_iter().for_each(|answer| self.driver.apply(Input::Returned(index, answer), self.now));
        }
        self.advance();
    }

    fn read_row(&mut self) {
        self.known_version = self.version;
        self.driver.apply(Input::Steps(self.steps.clone()), self.now);
    }

    fn tell(&mut self, input: Input) {
        self.driver.apply(input, self.now);
    }

    pub fn advance(&mut self) {
        let (actions, due) = self.driver.advance(self.now);
        self.due = due;
        self.at_work.retain(|index| self.driver.entry(*index).stage.is_at_work());
        self.in_turn.retain(|index| !self.driver.entry(*index).stage.is_final());
        for action in actions {
            match &action {
                Action::Publish(group) => {
                    let is_stored = |index: &usize| self.ledger[*index].stage == Stage::Sending;
                    assert!(group.indexes.iter().all(is_stored), "its row is not stored");
                    (self.terms.before == 0).then(|| self.check_start(&group.indexes));
                }
                Action::SendStep(index, position) => {
                    assert_eq!(self.ledger[*index].open_step(), Some(*position), "its row is not stored");
                    (*position == 0 && self.terms.before > 0).then(|| self.check_start(&[*index]));
                }
                Action::RollBack => {
                    assert!(self.terms.has_rollback && self.ledger.iter().all(|entry| entry.stage.is_final()));
                    self.is_rolled_back = true;
                }
                Action::Settle(indexes) => {
                    indexes.iter().for_each(|index| self.verdicts[*index] = Some(self.driver.entry(*index).stage));
                    continue;
                }
                Action::End { cancelled, .. } => {
                    assert_eq!(self.end.replace(*cancelled), None, "it has ended twice");
                    if let Some(last) = self.driver.last_write() {
                        assert!(self.write(last, self.version).is_ok());
                    }
                    continue;
                }
                Action::Tell(..) => continue,
                _ => {}
            }
            self.under_way.push((action, self.known_version));
        }
    }

    fn check_start(&mut self, indexes: &[usize]) {
        let terms = &self.terms;
        assert!(terms.gates.not_before <= Some(self.now) && terms.not_after.is_none_or(|end| self.now < end));
        assert!(self.steps.approvers().count() >= terms.gates.approvals);
        assert!(!terms.gates.preview || indexes.iter().all(|index| self.ledger[*index].plan.is_some()));
        let has_failed =
            |index: &usize| self.answers[*index] == Some(Answer::Failed) || self.ledger[*index].stage == Stage::Failed;
        let failures =
            (0..terms.total).filter(has_failed).filter(|index| self.answers[*index] != Some(Answer::Succeeded));
        assert!(terms.budget.is_none_or(|(most, _)| failures.count() <= most), "it starts past its budget");

        self.at_work.extend(indexes);
        assert!(
            terms.window.is_none_or(|window| self.at_work.len() <= window.size(terms.total)),
            "too many are at work"
        );
        let entries = Vec::from_iter(self.at_work.iter().map(|index| &self.ledger[*index]));
        assert!(entries.iter().all(|entry| entry.rank == entries[0].rank), "two ranks are at work");
        let has_success = |rank: &usize| {
            let mut all = (0..terms.total).map(|index| self.driver.entry(index));
            all.any(|entry| entry.rank == *rank && entry.stage == Stage::Succeeded)
        };
        assert!(terms.awaited_ranks.iter().filter(|rank| **rank < entries[0].rank).all(has_success), "no canary");
        let groups = BTreeSet::from_iter(entries.iter().map(|entry| entry.group));
        assert!(entries[0].group == 0 || groups.len() == entries.len(), "two of one group are at work");
        let wave = self.ledger[indexes[0]].wave;
        if let Some(size) = terms.waves.get(wave - 1).or(terms.waves.last()) {
            assert!(self.at_work.iter().all(|index| self.ledger[*index].wave == wave), "two waves are at work");
            let all = (0..terms.total).filter(|index| self.driver.entry(*index).wave == wave);
            assert!(all.count() <= size.size(terms.total), "the wave is too large");
        }
    }

    fn add_step(&mut self, step: StepKind) {
        let is_due = match step {
            StepKind::Approved => self.terms.gates.phase(&self.steps) == Phase::AwaitingApproval,
            StepKind::Started | StepKind::Previewed => self.steps.find(step).is_none(),
            _ => true,
        };
        let at = self.now.max(self.steps.0.last().map_or(START, |last| last.at + Duration::from_micros(1)));
        self.steps.0.extend(is_due.then(|| Step {
            at,
            step,
            by: Some(User::new("local", "ann")),
            holders: Vec::new(),
            comment: None,
        }));
        self.version += 1;
    }

    /// `Err` is what the driver is told of a write that is refused.
    fn write(&mut self, write: Write, version: usize) -> Result<(), Input> {
        if version != self.version {
            return Err(Input::NotStored);
        } else if !self.fleet.borrow_mut().write(&self.needs, &write, self.drains()) {
            return Err(Input::NoPlace);
        }
        for (index, entry) in write.entries {
            let is_new = entry.stage.is_at_work() && !self.ledger[index].stage.is_at_work();
            assert!(!is_new || (self.terms.gates.phase(&self.steps) == Phase::Active && self.steps.abort().is_none()));
            assert!(!is_new || write.starts.contains(&index), "a turn begins without a claim");
            self.ledger[index] = entry;
        }
        self.halted = write.halted;
        self.version = version + 1;
        Ok(())
    }

    pub fn drains(&self) -> bool {
        self.terms.before > 0 && self.terms.after > 0
    }

    /// A step or the job reaches its minion. It must be the next of the turn, and all before it must have succeeded.
    fn deliver(&mut self, index: usize, call: TurnCall) {
        let Terms { before, after, .. } = self.terms;
        let steps = |positions: std::ops::Range<usize>| positions.map(TurnCall::Step);
        let mut turn = steps(0..before).chain([TurnCall::Job]).chain(steps(before..before + after));
        let sent = &mut self.sent[index];
        assert_eq!(turn.nth(sent.len()), Some(call), "twice or out of order, after {sent:?}");
        match sent.last() {
            Some(TurnCall::Step(position)) => assert_eq!(self.step_outcomes.get(&(index, *position)), Some(&true)),
            Some(_) if self.terms.check.is_some() => assert!(self.has_passed[index]),
            Some(_) => assert_eq!(self.answers[index], Some(Answer::Unchecked)),
            None => {}
        }
        sent.push(call);
        self.runs[index] += usize::from(call == TurnCall::Job);
        self.in_turn.insert(index);
    }

    /// The minions that a call has really made unavailable.
    pub fn unavailable(&self) -> impl Iterator<Item = &Need> {
        let last_step = (self.terms.before + self.terms.after).saturating_sub(1);
        let is_drained = move |index: usize| {
            self.drains() && !self.sent[index].is_empty() && self.step_outcomes.get(&(index, last_step)) != Some(&true)
        };
        let all = self.needs.by_index.iter().enumerate();
        all.filter(move |(index, _)| self.in_turn.contains(index) || is_drained(*index)).map(|(_, need)| need)
    }

    pub fn count(&mut self) {
        if self.driver.needs_counts() {
            let occupancy = self.fleet.borrow().occupancy();
            self.tell(Input::Counted(self.needs.clone(), occupancy));
        }
    }

    pub fn complete(&mut self, at: usize, luck: u8) {
        let job = Jid::at(START);
        let setback = [Setback::Later("away".into()), Setback::Capped(2)].into_iter().nth(luck.into());
        match (self.under_way.remove(at), setback) {
            ((Action::Preview(group) | Action::Prepare(group), _), Some(setback)) => {
                self.tell(Input::Setback(group, setback))
            }
            ((Action::Preview(group), _), _) => {
                for index in group.indexes {
                    let plan = Plan { digest: String::new(), job: job.clone(), pin: None };
                    self.tell(match (luck, index) {
                        (2, 3) => Input::Planned(index, Err(NoPlan::Silent)),
                        (2, 4) => Input::Planned(index, Err(NoPlan::Failed(job.clone()))),
                        (BUSY, _) if index % 2 == 0 => Input::Busy(index),
                        _ => Input::Planned(index, Ok(plan)),
                    });
                }
            }
            ((Action::Prepare(group), _), _) => {
                let found = |index: usize| match (luck, index % 3) {
                    (2, 0 | 1) => Readiness::Away,
                    (2, _) => Readiness::PlanChanged(job.clone()),
                    _ => Readiness::Ready(None),
                };
                let (busy, free): (Vec<_>, Vec<_>) =
                    group.indexes.into_iter().partition(|index| luck == BUSY && index % 2 == 0);
                busy.into_iter().for_each(|index| self.tell(Input::Busy(index)));
                self.tell(Input::Prepared(free.into_iter().map(|index| (index, found(index))).collect()));
            }
            ((Action::Publish(group), _), Some(setback @ Setback::Later(_))) => {
                self.tell(Input::NotPublished(group, setback));
            }
            ((Action::Publish(Group { indexes, .. }), _), _) => {
                indexes.iter().filter(|_| luck != 1).for_each(|index| self.deliver(*index, TurnCall::Job));
                self.tell(Input::Published { indexes, is_certain: luck > 2, job: None });
            }
            ((Action::SendStep(index, _), _), Some(setback @ Setback::Later(_))) => {
                self.tell(Input::StepNotSent(index, setback));
            }
            ((Action::SendStep(index, _), _), _) if luck == 2 => {
                self.tell(Input::StepNotSent(index, Setback::Refused("no".into())));
            }
            ((Action::SendStep(index, position), version), _) => {
                (luck != 1).then(|| self.deliver(index, TurnCall::Step(position)));
                self.tell(Input::StepSent(index, Some(job)));
                self.under_way.push((Action::FollowStep(index, position), version));
            }
            ((Action::FollowStep(index, position), _), _) => {
                let was_sent = self.sent[index].contains(&TurnCall::Step(position));
                let has_succeeded = was_sent && *self.step_outcomes.entry((index, position)).or_insert(luck > 0);
                self.tell(Input::StepEnded(index, position, has_succeeded.then_some(()).ok_or_else(String::new)));
            }
            ((Action::RollBack, _), _) => self.tell(Input::RolledBack),
            ((Action::Ping(Group { master, indexes }), _), _) => {
                self.tell(Input::Pinged { master, up: if luck > 7 { indexes } else { Vec::new() } });
            }
            ((Action::Check(_, each), _), _) => {
                for (index, _) in each {
                    self.has_passed[index] |= luck > 7;
                    self.tell(Input::Tried(
                        index,
                        if luck > 7 { Trial::Passed } else { Trial::NotPassed(String::new()) },
                        None,
                    ));
                }
            }
            ((Action::Store(write), version), _) => {
                match if luck > 0 { self.write(write, version) } else { Err(Input::NotStored) } {
                    // It is stored, and the reply is lost.
                    Ok(()) if luck == 1 => self.tell(Input::NotStored),
                    Ok(()) => {
                        self.known_version = self.known_version.max(version + 1);
                        self.tell(Input::Stored);
                    }
                    Err(refusal) => {
                        (luck > 0 && version != self.version).then(|| self.read_row());
                        self.tell(refusal);
                    }
                }
            }
            ((Action::AddStep(step), _), _) => {
                self.add_step(step);
                self.read_row();
            }
            ((Action::Kill, _), _) => self.tell(Input::Killed),
            (other, _) => unreachable!("{other:?}"),
        }
    }

    pub fn answer(&mut self, index: usize, luck: u8) {
        let is_being_sent = self.driver.minions[index].work != Work::Nothing;
        let success =
            if self.terms.check.is_some() || self.terms.after > 0 { Answer::Unchecked } else { Answer::Succeeded };
        if self.runs[index] > 0 && luck != 1 {
            let answer = *self.answers[index].get_or_insert(if luck == 0 { Answer::Failed } else { success });
            self.tell(Input::Returned(index, answer));
        } else if self.answers[index].is_none() && !is_being_sent && self.driver.entry(index).stage.is_at_job() {
            self.tell(Input::Gone(index, Reason::NoAnswer));
        }
    }

    pub fn take(&mut self, event: Event) {
        match event {
            _ if self.end.is_some() => return,
            Event::Complete(at, luck) if !self.under_way.is_empty() => {
                self.complete(at.index(self.under_way.len()), luck)
            }
            Event::CompleteAndRead(at, luck) if !self.under_way.is_empty() => {
                self.complete(at.index(self.under_way.len()), luck);
                self.read_row();
            }
            Event::Complete(..) => self.now = self.now + LINGER,
            Event::CompleteAndRead(..) => self.read_row(),
            Event::Answer(at, luck) => self.answer(at.index(self.terms.total), luck),
            Event::Count => self.count(),
            Event::Wait(millis) => self.now = self.now + Duration::from_millis(millis.into()),
            Event::Control(step) => self.add_step(step),
            Event::Crash(bits) => {
                for (at, (action, version)) in std::mem::take(&mut self.under_way).into_iter().enumerate() {
                    match action {
                        _ if bits >> (at % 32) & 1 == 0 => {}
                        Action::Store(write) => _ = self.write(write, version),
                        Action::Publish(group) => {
                            group.indexes.into_iter().for_each(|index| self.deliver(index, TurnCall::Job))
                        }
                        Action::SendStep(index, position) => self.deliver(index, TurnCall::Step(position)),
                        _ => {}
                    }
                }
                self.terms.is_limited = !self.fleet.borrow().rules.is_empty();
                return self.take_over();
            }
        }
        self.advance();
    }

    /// One move in which nothing goes wrong. False if there was nothing to do but to wait.
    pub fn go_well(&mut self) -> bool {
        if self.end.is_some() {
            return false;
        }
        for (phase, step) in [(Phase::AwaitingApproval, StepKind::Approved), (Phase::Paused, StepKind::Resumed)] {
            if self.terms.gates.phase(&self.steps) == phase {
                self.add_step(step);
            }
        }
        self.read_row();
        self.count();
        (0..self.terms.total).for_each(|index| self.answer(index, 5));
        self.advance();
        // The real driver starts its counter as soon as a decision needs one.
        self.count();
        self.advance();
        let has_work = !self.under_way.is_empty();
        if has_work && self.end.is_none() {
            self.complete(0, 15);
        }
        has_work || self.end.is_some()
    }

    /// Time passes only as far as the driver asks, so one that forgets a timer never ends.
    pub fn finish(&mut self) {
        for _ in 0..1000 {
            if self.end.is_some() {
                return;
            } else if !self.go_well() {
                self.now = self.due.expect("it waits for nothing");
            }
        }
        panic!("it does not end");
    }

    /// What must hold of any rollout that has ended.
    pub fn check_end(&self) {
        let Terms { before, after, budget, has_rollback, .. } = self.terms;
        for (index, verdict) in self.verdicts.iter().enumerate() {
            let entry = self.driver.entry(index);
            assert!(verdict.is_some_and(Stage::is_final));
            assert!(*verdict != Some(Stage::Skipped) || self.runs[index] == 0, "it is said never to have started");
            assert!(entry.may_have_run() || self.runs[index] == 0, "a rollback would leave it out");
            let is_proven = self.sent[index].len() == before + 1 + after
                && (self.has_passed[index] || self.terms.check.is_none())
                && (0..before + after).all(|position| self.step_outcomes.get(&(index, position)) == Some(&true));
            assert!(*verdict != Some(Stage::Succeeded) || is_proven, "it is said to have succeeded");
            let is_drained = self.drains() && !self.sent[index].is_empty() && !is_proven;
            assert!(!is_drained || entry.is_drained(), "it is drained, and is not named");
        }
        assert!(self.end == Some(false) || self.steps.abort().is_some());
        let failures = self.verdicts.iter().filter(|verdict| **verdict == Some(Stage::Failed)).count();
        let is_due = has_rollback && budget.is_some_and(|(most, _)| failures > most) && self.runs.contains(&1);
        assert!(self.is_rolled_back || !is_due || self.end == Some(true), "it is not rolled back");
    }
}
