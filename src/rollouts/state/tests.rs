//! Drives a rollout through a world in which anything may be late, fail, or crash.

use std::{collections::BTreeSet, time::Duration};

use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};

use super::{
    APPROVAL_WITHIN, Action, Answer, Entry, Group, Input, NoPlan, Plan, Readiness, Rollout, Setback, Stage, Terms,
    Trial, Write, busy, minion::Work, rollout::LINGER,
};
use crate::model::{
    Batch, Jid, Reason, Timestamp, User,
    rollout::{After, Gates, Phase, Step, StepKind, Steps},
};

const START: Timestamp = Timestamp::ZERO;
const SECOND: Duration = Duration::from_secs(1);
/// The luck with which every other minion is busy with another state run.
const BUSY: u8 = 3;

#[derive(Clone, Debug)]
enum Event {
    /// One of the actions under way ends. Below 4, the number picks a way in which it goes wrong.
    Complete(Index, u8),
    /// The same, and the driver reads its row before it next decides.
    CompleteAndRead(Index, u8),
    /// A minion at work succeeds, fails (0), or is given up (1).
    Answer(Index, u8),
    Wait(u32),
    Control(StepKind),
    /// Each bit says whether one of the actions under way still takes effect.
    Crash(u32),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    use StepKind::*;
    let event = prop_oneof![
        50 => (any::<Index>(), 0..16_u8).prop_map(|(at, luck)| Event::Complete(at, luck)),
        10 => (any::<Index>(), 0..16_u8).prop_map(|(at, luck)| Event::CompleteAndRead(at, luck)),
        16 => (any::<Index>(), 0..6_u8).prop_map(|(at, luck)| Event::Answer(at, luck)),
        16 => prop_oneof![9 => 0..600_u32, 1 => 0..9000_u32].prop_map(Event::Wait),
        5 => prop::sample::select(&[Approved, Approved, Paused, Resumed, Resumed][..]).prop_map(Event::Control),
        3 => any::<u32>().prop_map(Event::Crash),
    ];
    (prop::collection::vec(event, 0..250), 0..1000_usize).prop_map(|(mut events, at)| {
        events.get_mut(at).into_iter().for_each(|event| *event = Event::Control(Cancelled));
        events
    })
}

fn terms() -> impl Strategy<Value = Terms> {
    let size = || (1..4_usize).prop_map(|size| Batch::Count(size.try_into().unwrap()));
    let rarely = |seconds: u64| prop::option::weighted(0.3, (1..seconds).prop_map(Duration::from_secs));
    let sizes =
        (prop::option::of(size()), prop::collection::vec(size(), 0..3), rarely(2), prop::option::of(0..3_usize));
    let times = (rarely(5), rarely(30), rarely(20), rarely(10));
    (sizes, times, prop::bool::weighted(0.2), prop::bool::weighted(0.2)).prop_map(
        |(sizes, times, preview, is_ruled)| {
            let (window, waves, wait, budget) = sizes;
            let (not_before, not_after, deliver_within, check) = times;
            Terms {
                accepted_at: START,
                gates: Gates {
                    preview,
                    approvals: (preview || is_ruled).into(),
                    not_before: not_before.map(|at| START + at),
                },
                total: 7,
                window,
                waves,
                batch_wait: wait.unwrap_or_default(),
                budget: budget.map(|most| (most, Reason::OverBudget)),
                check: check.map(|timeout| (After::Job, timeout)),
                deliver_within,
                not_after: not_after.map(|at| START + at),
                ..Terms::default()
            }
        },
    )
}

struct World {
    terms: Terms,
    now: Timestamp,
    driver: Rollout,
    /// Each with the version that the driver knew.
    under_way: Vec<(Action, usize)>,
    known_version: usize,
    // The database.
    ledger: Vec<Entry>,
    steps: Steps,
    halted: Option<String>,
    version: usize,
    // The minions.
    runs: Vec<usize>,
    /// They hold a place: they were handed to a publish, and have no verdict.
    at_work: BTreeSet<usize>,
    answers: Vec<Option<Answer>>,
    has_passed: Vec<bool>,
    verdicts: Vec<Option<Stage>>,
    end: Option<bool>,
}

impl World {
    fn new(terms: Terms) -> Self {
        let first =
            Entry { stage: if terms.gates.preview { Stage::Unplanned } else { Stage::Waiting }, ..Entry::default() };
        let count = terms.total;
        let ledger = vec![first; terms.total];
        let mut world = Self {
            driver: Rollout::new(terms.clone(), Vec::new(), None, Box::new(|_| None), START),
            terms,
            now: START,
            under_way: Default::default(),
            known_version: 0,
            ledger,
            steps: Steps::default(),
            halted: None,
            version: 0,
            runs: vec![0; count],
            at_work: Default::default(),
            answers: vec![None; count],
            has_passed: vec![false; count],
            verdicts: vec![None; count],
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

    fn advance(&mut self) {
        self.at_work.retain(|index| !self.driver.entry(*index).stage.is_final());
        for action in self.driver.advance(self.now).0 {
            match &action {
                Action::Publish(group) => self.check_start(group),
                Action::Settle(indexes) => {
                    indexes.iter().for_each(|index| self.verdicts[*index] = Some(self.driver.entry(*index).stage));
                    continue;
                }
                Action::End { cancelled, .. } => {
                    assert_eq!(self.end.replace(*cancelled), None, "it has ended twice");
                    continue;
                }
                Action::Tell(..) => continue,
                _ => {}
            }
            self.under_way.push((action, self.known_version));
        }
    }

    fn check_start(&mut self, group: &Group) {
        let terms = &self.terms;
        assert!(group.indexes.iter().all(|index| self.ledger[*index].stage == Stage::Sending), "its row is not stored");
        assert!(terms.gates.not_before <= Some(self.now) && terms.not_after.is_none_or(|end| self.now < end));
        assert!(self.steps.approvers().count() >= terms.gates.approvals);
        assert!(!terms.gates.preview || group.indexes.iter().all(|index| self.ledger[*index].plan.is_some()));
        let has_failed =
            |index: &usize| self.answers[*index] == Some(Answer::Failed) || self.ledger[*index].stage == Stage::Failed;
        let failures =
            (0..terms.total).filter(has_failed).filter(|index| self.answers[*index] != Some(Answer::Succeeded));
        assert!(terms.budget.is_none_or(|(most, _)| failures.count() <= most), "it starts past its budget");

        self.at_work.extend(&group.indexes);
        assert!(
            terms.window.is_none_or(|window| self.at_work.len() <= window.size(terms.total)),
            "too many are at work"
        );
        let wave = self.ledger[group.indexes[0]].wave;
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

    fn write(&mut self, write: Write, version: usize) -> bool {
        if version != self.version {
            return false;
        }
        for (index, entry) in write.entries {
            let is_new = entry.stage == Stage::Sending && self.ledger[index].stage != Stage::Sending;
            assert!(!is_new || (self.terms.gates.phase(&self.steps) == Phase::Active && self.steps.abort().is_none()));
            self.ledger[index] = entry;
        }
        self.halted = write.halted;
        self.version = version + 1;
        true
    }

    fn complete(&mut self, at: usize, luck: u8) {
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
                self.at_work.retain(|index| !group.indexes.contains(index));
                self.tell(Input::NotPublished(group, setback));
            }
            ((Action::Publish(Group { indexes, .. }), _), _) => {
                indexes.iter().for_each(|index| self.runs[*index] += usize::from(luck != 1));
                self.tell(Input::Published { indexes, is_certain: luck > 2, job: None });
            }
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
                // With 1 it is stored, and the reply is lost.
                let is_stored = luck > 0 && self.write(write, version);
                if is_stored && luck > 1 {
                    self.known_version = self.known_version.max(version + 1);
                    self.tell(Input::Stored);
                } else {
                    (!is_stored && luck > 0).then(|| self.read_row());
                    self.tell(Input::NotStored);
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

    fn answer(&mut self, index: usize, luck: u8) {
        let is_being_sent = self.driver.minions[index].work != Work::Nothing;
        let success = if self.terms.check.is_some() { Answer::Unchecked } else { Answer::Succeeded };
        if self.runs[index] > 0 && luck != 1 {
            let answer = *self.answers[index].get_or_insert(if luck == 0 { Answer::Failed } else { success });
            self.tell(Input::Returned(index, answer));
        } else if self.answers[index].is_none() && !is_being_sent && self.driver.entry(index).stage.is_at_work() {
            self.tell(Input::Gone(index, Reason::NoAnswer));
        }
    }

    fn take(&mut self, event: Event) {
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
            Event::Wait(millis) => self.now = self.now + Duration::from_millis(millis.into()),
            Event::Control(step) => self.add_step(step),
            Event::Crash(bits) => {
                for (at, (action, version)) in std::mem::take(&mut self.under_way).into_iter().enumerate() {
                    match action {
                        _ if bits >> (at % 32) & 1 == 0 => {}
                        Action::Store(write) => _ = self.write(write, version),
                        Action::Publish(group) => group.indexes.into_iter().for_each(|index| self.runs[index] += 1),
                        _ => {}
                    }
                }
                return self.take_over();
            }
        }
        self.advance();
    }

    /// Nothing more goes wrong. Time passes only as far as the driver asks, so one that forgets a timer never ends.
    fn finish(&mut self) {
        self.add_step(StepKind::Resumed);
        for _ in 0..500 {
            if self.terms.gates.phase(&self.steps) == Phase::AwaitingApproval {
                self.add_step(StepKind::Approved);
            }
            self.read_row();
            (0..self.terms.total).for_each(|index| self.answer(index, 5));
            self.advance();
            if self.end.is_some() {
                return;
            } else if !self.under_way.is_empty() {
                self.complete(0, 15);
            } else {
                self.now = self.driver.advance(self.now).1.expect("it waits for nothing");
            }
        }
        panic!("it does not end");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 1500, ..Config::default() })]

    #[test]
    fn no_minion_runs_twice_nothing_starts_past_a_limit_and_it_ends(terms in terms(), events in events()) {
        let mut world = World::new(terms);
        events.into_iter().for_each(|event| world.take(event));
        world.finish();
        for index in 0..world.terms.total {
            let runs = world.runs[index];
            let verdict = world.verdicts[index];
            prop_assert!(runs <= 1 && verdict.is_some_and(Stage::is_final));
            prop_assert!(verdict != Some(Stage::Skipped) || runs == 0, "it is said never to have started");
            let is_proven = if world.terms.check.is_some() { world.has_passed[index] } else { runs == 1 };
            prop_assert!(verdict != Some(Stage::Succeeded) || is_proven);
        }
        prop_assert!(world.end == Some(false) || world.steps.abort().is_some());
    }

    #[test]
    fn without_a_fault_or_a_deadline_each_minion_succeeds(terms in terms()) {
        let mut world = World::new(Terms { not_after: None, ..terms });
        world.finish();
        prop_assert_eq!(world.verdicts, vec![Some(Stage::Succeeded); world.terms.total]);
    }
}

#[test]
fn a_request_expires_after_seven_days() {
    let mut world =
        World::new(Terms { total: 2, gates: Gates { approvals: 1, ..Gates::default() }, ..Terms::default() });
    assert_eq!(world.driver.advance(START).1, Some(START + APPROVAL_WITHIN));
    world.now = START + APPROVAL_WITHIN;
    world.advance();
    world.complete(0, 15);
    world.finish();
    assert_eq!((world.end, world.runs), (Some(true), vec![0, 0]));
}

#[test]
fn a_minion_that_is_away_holds_no_place_and_spends_no_budget() {
    let waves = vec![Batch::Count(1.try_into().unwrap())];
    let budget = Some((0, Reason::OverBudget));
    let mut world =
        World::new(Terms { total: 2, waves, budget, deliver_within: Some(60 * SECOND), ..Terms::default() });
    world.complete(0, 2);
    while world.end.is_none() {
        world.answer(1, 5);
        world.take(Event::Wait(100));
        // Everything goes well, but for the pings.
        (!world.under_way.is_empty()).then(|| world.complete(0, 7));
    }
    assert_eq!((&world.runs, world.ledger[0].reason, world.ledger[1].wave), (&vec![0, 1], Some(Reason::NeverBack), 1));
    assert!(world.now >= START + 60 * SECOND);
}

#[test]
fn a_busy_minion_holds_its_place_for_a_stated_time_and_spends_no_budget() {
    let waves = vec![Batch::Count(1.try_into().unwrap())];
    let budget = Some((0, Reason::OverBudget));
    let mut world = World::new(Terms { total: 2, waves, budget, ..Terms::default() });
    while world.ledger[0].stage == Stage::Waiting {
        assert_eq!(world.runs, [0, 0]);
        match world.under_way.is_empty() {
            true => world.now = world.driver.advance(world.now).1.unwrap(),
            false => world.complete(0, BUSY),
        }
        world.advance();
    }
    assert!((START + busy::BUSY_PATIENCE..START + busy::BUSY_PATIENCE + 60 * SECOND).contains(&world.now));
    world.finish();
    assert_eq!((&world.runs, world.ledger[0].reason), (&vec![0, 1], Some(Reason::StayedBusy)));
}
