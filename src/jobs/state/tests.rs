//! Drives a job with what can happen to it: in any order, repeated, and missing.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;
use tokio::time::Instant;

use super::{Action, Input, JobState, Role, Timing, records_of};
use crate::{
    model::{
        Authority, Client, Functions, Jid, Job, JobStatus, Json, Load, MasterName, Origin, Part, PartStatus, Return,
        Timestamp,
    },
    returner::Record,
};

const MINIONS: [&str; 4] = ["a", "b", "c", "d"];
const TIMING: Timing = Timing { first: Duration::from_secs(5), longest: Duration::from_secs(5) };
const AT: Timestamp = Timestamp::ZERO;

fn names(minions: &[&str]) -> Vec<String> {
    minions.iter().map(|minion| minion.to_string()).collect()
}

fn job() -> Job {
    let load = Load::new(
        Jid::at(AT),
        Authority::Submitted,
        Client::Local,
        Origin::Api,
        Functions::One("f".into()),
        MasterName::unknown(),
    );
    Job::new(Arc::new(load))
}

fn answer(minion: &str, success: bool, provisional: bool) -> Arc<Return> {
    let jid = Jid::at(AT);
    let minion = minion.into();
    let value = Json::from(&json!(1));
    Arc::new(Return {
        jid,
        minion,
        fun: "f".into(),
        value,
        retcode: 0,
        success,
        ended_at: AT,
        extra: None,
        unloaded: false,
        provisional,
    })
}

#[derive(Clone, Debug)]
enum Step {
    Apply(Input),
    /// Time passes, and the supervisor acts. The number picks what comes of that.
    Supervise(u64, u8),
    /// Nothing, unless a cancel is under way.
    EndCancel(bool),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let returned = || (prop::sample::select(&MINIONS[..]), any::<bool>(), any::<bool>());
    let step = prop_oneof![
        2 => Just(Step::Apply(Input::Announced { load: None, minions: names(&MINIONS), missing: Vec::new() })),
        6 => returned().prop_map(|(id, ok, has_more)| Step::Apply(Input::Returned { answer: answer(id, ok, has_more), has_more })),
        1 => returned().prop_map(|(id, ok, _)| Step::Apply(Input::Relayed(Record::Return(answer(id, ok, false))))),
        1 => Just(Step::Apply(Input::Fetched { asked: names(&MINIONS), found: names(&MINIONS[..2]).into_iter().collect() })),
        1 => Just(Step::Apply(Input::TakenOver { timing: TIMING, survived: true, lost_returns: false })),
        1 => Just(Step::Apply(Input::CancelBegan)),
        2 => any::<bool>().prop_map(Step::EndCancel),
        10 => (0..8_u64, 0..4_u8).prop_map(|(seconds, luck)| Step::Supervise(seconds, luck)),
    ];
    prop::collection::vec(step, 0..40)
}

/// A job's state, and all that it has had stored.
struct Run {
    state: JobState,
    now: Instant,
    records: Vec<Record>,
    new_results: BTreeSet<String>,
    ends: usize,
}

impl Run {
    fn new(role: Role) -> Self {
        Self {
            state: JobState::new(job(), role),
            now: Instant::now(),
            records: Default::default(),
            new_results: Default::default(),
            ends: 0,
        }
    }

    fn apply(&mut self, input: Input) {
        // What another replica relays, it stores.
        if let Input::Relayed(record) = &input {
            self.records.push(record.clone());
        }
        let effects = self.state.apply(input, self.now);
        self.ends += usize::from(!effects.end.is_empty());
        self.new_results.extend(effects.new_results);
        self.records.extend(effects.records.into_iter().chain(effects.end));
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Apply(input) => self.apply(input),
            Step::EndCancel(_) if self.state.cancels == 0 => {}
            Step::EndCancel(true) => self.apply(Input::Cancelled { reason: None, at: AT }),
            Step::EndCancel(false) => self.apply(Input::CancelFailed),
            Step::Supervise(seconds, luck) => {
                self.now += Duration::from_secs(seconds);
                match (self.state.next(self.now), luck) {
                    (Action::Wait(_), _) => {}
                    (Action::GiveUp, _) => self.apply(Input::TimedOut(AT)),
                    (Action::Probe(gone), 0) => self.apply(Input::Probed { gone, idle: Vec::new() }),
                    (Action::Probe(_), 1) => self.apply(Input::ProbeFailed),
                    (Action::Probe(_), _) => self.apply(Input::Probed { gone: Vec::new(), idle: Vec::new() }),
                }
            }
        }
    }

    /// Nothing more is heard of any minion. Checks what must hold of each job in the end.
    fn finish(mut self) -> Self {
        for _ in 0..MINIONS.len() * 20 {
            self.take(Step::EndCancel(false));
            self.apply(Input::Fetched { asked: names(&MINIONS), found: HashSet::new() });
            self.take(Step::Supervise(10, 0));
        }
        assert_eq!(self.ends, 1);
        let mut replayed = JobState::new(Job::new(self.state.job.load.clone()), Role::Follower);
        self.records.iter().for_each(|record| _ = replayed.apply(Input::Relayed(record.clone()), self.now));
        assert_eq!(replayed.job, self.state.job, "the records do not add up to the job");
        let results = self.state.job.results().into_iter().map(|(name, _)| name.to_owned());
        assert_eq!(self.new_results, results.collect(), "the audit trail would miss a minion");
        let all_succeeded =
            MINIONS.iter().all(|id| replayed.job.returns().get(*id).is_some_and(|answer| answer.success));
        assert!(all_succeeded || replayed.job.summary().status() != JobStatus::Succeeded);
        self
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 500, ..Config::default() })]

    #[test]
    fn a_published_job_ends_once_whatever_comes_before_and_after_the_reply(before in steps(), after in steps()) {
        let mut run = Run::new(Role::Opening);
        // Nobody can cancel a job that they cannot see yet.
        before.into_iter().filter(|step| !matches!(step, Step::EndCancel(_))).for_each(|step| run.take(step));
        prop_assert_eq!(run.ends, 0);
        run.apply(Input::Published { minions: names(&MINIONS), timing: TIMING });
        after.into_iter().for_each(|step| run.take(step));
        run.finish();
    }

    #[test]
    fn no_return_is_a_success_before_its_check(steps in steps()) {
        let mut load = Load::clone(&job().load);
        load.options.rollout.check = serde_json::from_value(json!({"fun": "f", "timeout": 1})).unwrap();
        let mut run = Run { state: JobState::new(Job::new(Arc::new(load)), Role::Opening), ..Run::new(Role::Opening) };
        run.apply(Input::Published { minions: names(&MINIONS), timing: TIMING });
        // Another replica has done the same to what it relays.
        steps.into_iter().filter(|step| !matches!(step, Step::Apply(Input::Relayed(_)))).for_each(|step| run.take(step));
        prop_assert_eq!(run.finish().state.job.summary().counts.succeeded, 0);
    }

    /// Each minion has a master of its own, whose part takes three turns. A master's fate is to be down (0), to give
    /// no answer (1), or to work.
    #[test]
    fn a_call_to_several_masters_succeeds_only_with_all_of_them_wherever_its_driver_dies(
        turns in Just([0, 1, 2, 3].repeat(3)).prop_shuffle(),
        fates in prop::array::uniform4(0..8_u8),
        stored in 0..24_usize,
    ) {
        let masters = Vec::from_iter(names(&MINIONS).into_iter().map(MasterName::from));
        let load = Load { master: MasterName::several(), masters: masters.clone(), ..Load::clone(&job().load) };
        let run_as = |role| Run { state: JobState::new(Job::new(Arc::new(load.clone())), role), ..Run::new(role) };
        let mut run = run_as(Role::Opening);
        let mut taken = [0; 4];
        run.apply(Input::Held);
        run.apply(Input::Published { minions: Vec::new(), timing: TIMING });
        for at in turns {
            let master = masters[at].clone();
            let own = names(&MINIONS[at..=at]);
            let part = |status| Part { status, ..Part::default() };
            taken[at] += 1;
            match (taken[at], fates[at]) {
                (1, 0) => run.apply(Input::PartFailed { master, part: part(PartStatus::Failed), names: Vec::new() }),
                (_, 0) | (3, 1) => {}
                (1, _) => {
                    let results = Arc::new(own.iter().cloned().collect());
                    run.apply(Input::Part { master, part: Part { results, ..Part::default() } });
                    run.apply(Input::Sending(own));
                }
                (2, 1) => run.apply(Input::PartFailed { master, part: part(PartStatus::Unknown), names: own }),
                (2, _) => run.apply(Input::Part { master, part: part(PartStatus::Accepted) }),
                _ => run.apply(Input::Returned { answer: answer(MINIONS[at], true, false), has_more: false }),
            }
        }
        prop_assert_eq!(run.ends, 0);
        let mut heir = run_as(Role::Follower);
        run.records.iter().take(stored).for_each(|record| heir.apply(Input::Relayed(record.clone())));
        heir.apply(Input::TakenOver { timing: TIMING, survived: true, lost_returns: false });
        heir.finish();
        run.apply(Input::Released);
        let has_succeeded = run.finish().state.job.summary().status() == JobStatus::Succeeded;
        prop_assert_eq!(has_succeeded, fates.iter().all(|fate| *fate > 1));
    }

    #[test]
    fn a_job_that_is_taken_over_ends_once(steps in steps(), survived: bool) {
        let mut run = Run::new(Role::Follower);
        run.apply(Input::Relayed(run.state.minions(names(&MINIONS))));
        steps.into_iter().for_each(|step| run.take(step));
        run.apply(Input::TakenOver { timing: TIMING, survived, lost_returns: false });
        run.finish();
    }
}

#[test]
fn a_job_waits_five_minutes_for_a_master_that_is_away_and_a_late_return_corrects_it() {
    let mut run = Run::new(Role::Opening);
    run.apply(Input::Published { minions: names(&["a"]), timing: TIMING });
    let began = run.now;
    while run.ends == 0 {
        run.take(Step::Supervise(5, 1));
    }
    assert_eq!(((run.now - began).as_secs(), run.state.job.summary().status()), (315, JobStatus::Failed));
    run.apply(Input::Returned { answer: answer("a", true, false), has_more: false });
    assert_eq!((run.ends, run.state.job.summary().status()), (1, JobStatus::Succeeded));
}

#[test]
fn a_follower_takes_the_drivers_end_only_with_the_drivers_results() {
    let now = Instant::now();
    let mut driver = JobState::new(job(), Role::Opening);
    let mut records = driver.apply(Input::Published { minions: names(&["a", "b"]), timing: TIMING }, now).records;
    for minion in ["a", "b"] {
        let effects = driver.apply(Input::Returned { answer: answer(minion, true, false), has_more: false }, now);
        records.extend(effects.records.into_iter().chain(effects.end));
    }

    for missed in 0..records.len() {
        let mut follower = JobState::new(job(), Role::Follower);
        for (_, record) in records.iter().enumerate().filter(|(index, _)| *index != missed) {
            follower.apply(Input::Relayed(record.clone()), now);
        }
        let status = follower.job().summary().status();
        assert!(matches!(status, JobStatus::Running | JobStatus::Succeeded), "{status} without {:?}", records[missed]);
        assert_eq!(follower.is_behind(), status == JobStatus::Running && missed + 1 < records.len());
        follower.apply(Input::Loaded(driver.job().clone()), now);
        assert!(follower.job().summary().status() == JobStatus::Succeeded && !follower.is_behind());
    }
}

#[test]
fn a_follower_that_has_missed_records_after_the_end_reads_a_late_return_from_the_store() {
    let mut run = Run::new(Role::Opening);
    run.apply(Input::Published { minions: names(&["a"]), timing: TIMING });
    while run.ends == 0 {
        run.take(Step::Supervise(5, 1));
    }
    let mut follower = JobState::new(run.state.job().as_ref().clone(), Role::Follower);
    run.apply(Input::Returned { answer: answer("a", true, false), has_more: false });

    follower.apply(Input::Missed, run.now);
    assert_eq!((follower.job().summary().status(), follower.is_behind()), (JobStatus::Failed, true));
    follower.apply(Input::Loaded(run.state.job().clone()), run.now);
    assert_eq!((follower.job().summary().status(), follower.is_behind()), (JobStatus::Succeeded, false));
}

#[test]
fn a_large_value_is_offered_for_unloading_once_it_is_final_and_until_it_is_unloaded() {
    let value = Json::from(&json!("x".repeat(10_000)));
    let large = |minion, provisional| {
        let answer = Return { value: value.clone(), ..Return::clone(&answer(minion, true, provisional)) };
        Input::Returned { answer: Arc::new(answer), has_more: false }
    };
    let unloadable = |state: &JobState| Vec::from_iter(state.unloadable().iter().cloned());
    let counted = |state: &JobState| records_of(state.job()).map(|record| record.weight()).sum::<usize>();
    let now = Instant::now();
    let mut state = JobState::new(job(), Role::Follower);

    state.apply(large("a", false), now);
    state.apply(large("b", true), now);
    state.apply(Input::Returned { answer: answer("c", true, false), has_more: false }, now);
    assert_eq!(unloadable(&state), ["a"]);

    state.unload(&names(&["a"]));
    state.apply(large("a", false), now);
    state.apply(large("b", false), now);
    assert_eq!(unloadable(&state), ["b"]);
    assert!(state.job().returns()["a"].unloaded);
    assert_eq!(state.weight(), counted(&state));
}
