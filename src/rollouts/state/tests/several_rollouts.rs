//! Several rollouts at once, on the same minions, under the rules' `max_unavailable`.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
    time::Duration,
};

use proptest::{prelude::*, sample::Index};

use super::{
    fleet::{Fleet, Rule},
    seeded,
    strategies::{event, sort, terms},
    world::{Event, Sort, World},
};
use crate::{
    model::{Batch, Reason},
    rollouts::state::{Stage, Terms},
};

const HOSTS: usize = 9;

#[derive(Clone, Debug)]
enum Happening {
    To(Index, Event),
    /// A host goes down, or comes back.
    Flip(usize),
}

struct Company {
    fleet: Rc<RefCell<Fleet>>,
    jobs: Vec<World>,
    /// A host that was down may have been worked on beside a full pool.
    has_been_down: bool,
}

impl Company {
    /// Each job has its terms, its sort, and its first host.
    fn new(rules: Vec<Rule>, jobs: Vec<(Terms, Sort, usize)>) -> Self {
        let fleet = Rc::new(RefCell::new(Fleet { rules, ..Fleet::default() }));
        let start = |(number, (terms, sort, first)): (usize, (Terms, Sort, usize))| {
            let mut needs = fleet.borrow().needs(number, (0..terms.total).map(|index| (first + index) % HOSTS));
            needs.by_index.iter_mut().for_each(|need| need.has_steps = terms.before + terms.after > 0);
            World::in_fleet(terms, sort, fleet.clone(), needs)
        };
        let jobs = jobs.into_iter().enumerate().map(start).collect();
        Self { fleet, jobs, has_been_down: false }
    }

    fn take(&mut self, happening: Happening) {
        match happening {
            Happening::To(job, event) => job.get_mut(&mut self.jobs).take(event),
            Happening::Flip(host) => {
                let down = &mut self.fleet.borrow_mut().down;
                _ = down.remove(&host) || down.insert(host);
                self.has_been_down = true;
            }
        }
        self.pass_time();
        self.check_limits();
    }

    fn pass_time(&mut self) {
        let now = self.jobs.iter().map(|job| job.now).max().unwrap_or_default();
        self.jobs.iter_mut().for_each(|job| job.now = now);
    }

    /// Goes by what has reached the minions, and not by the tables.
    fn check_limits(&self) {
        let mut unavailable = HashMap::<_, BTreeSet<_>>::new();
        for need in self.jobs.iter().filter(|_| !self.has_been_down).flat_map(World::unavailable) {
            need.quotas.iter().for_each(|quota| _ = unavailable.entry(quota).or_default().insert(&need.host));
        }
        assert!(unavailable.iter().all(|(quota, hosts)| hosts.len() <= quota.most), "too many: {unavailable:?}");
    }

    /// All hosts are back, and nothing more goes wrong. What an ended job has left drained is repaired only once all
    /// jobs that are left wait for that.
    fn finish(&mut self) {
        self.fleet.borrow_mut().down.clear();
        for _ in 0..5000 {
            let has_moved = self.jobs.iter_mut().fold(false, |has_moved, job| job.go_well() | has_moved);
            self.jobs[0].now = self.jobs[0].now + Duration::from_micros(1);
            self.pass_time();
            self.check_limits();
            let open = || self.jobs.iter().filter(|job| job.end.is_none());
            if open().next().is_none() {
                return;
            } else if has_moved {
                continue;
            } else if let Some(due) = open().filter_map(|job| job.due).min() {
                self.jobs[0].now = self.jobs[0].now.max(due);
                self.pass_time();
                continue;
            }
            let has_ended = |jid: &_| open().all(|job| job.needs.job != *jid);
            let mut fleet = self.fleet.borrow_mut();
            let before = fleet.drained.len();
            fleet.drained.retain(|(jid, _), _| !has_ended(jid));
            assert!(
                fleet.drained.len() < before,
                "a deadlock: {:?} {:?} {:?}",
                fleet.places,
                fleet.drained,
                fleet.queue
            );
            drop(fleet);
            self.jobs.extract_if(.., |job| job.end.is_some()).for_each(|job| job.check_end());
        }
        panic!("they do not end");
    }
}

fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let rule = (1..4_usize, 1..4_usize, 0..4_usize).prop_map(|(most, pools, first)| Rule { most, pools, first });
    prop::collection::vec(rule, 0..3)
}

fn jobs() -> impl Strategy<Value = Vec<(Terms, Sort, usize)>> {
    // One that is not known to be limited has met a new rule.
    let job = (terms(), 1..6_usize, prop::bool::weighted(0.8), sort(), 0..HOSTS);
    let job =
        job.prop_map(|(terms, total, is_limited, sort, first)| (Terms { total, is_limited, ..terms }, sort, first));
    prop::collection::vec(job, 2..5)
}

fn happenings() -> impl Strategy<Value = Vec<Happening>> {
    let happening = prop_oneof![
        300 => (any::<Index>(), event()).prop_map(|(job, event)| Happening::To(job, event)),
        1 => (0..HOSTS).prop_map(Happening::Flip),
    ];
    prop::collection::vec(happening, 0..600)
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_limit_is_passed_each_place_is_given_back_and_each_job_ends(
        rules in rules(), jobs in jobs(), happenings in happenings(),
    ) {
        let mut company = Company::new(rules, jobs);
        happenings.into_iter().for_each(|happening| company.take(happening));
        company.finish();
        company.jobs.iter().for_each(World::check_end);
        let fleet = company.fleet.borrow();
        prop_assert!(fleet.places.is_empty() && fleet.queue.is_empty(), "{:?} {:?}", fleet.places, fleet.queue);
        prop_assert!(fleet.drained.values().all(|(_, is_left)| *is_left));
    }
}

fn one_at_a_time(jobs: impl IntoIterator<Item = (Terms, usize)>) -> Company {
    let limited = |(terms, first)| (Terms { is_limited: true, ..terms }, Sort::default(), first);
    Company::new(vec![Rule { most: 1, pools: 1, first: 0 }], jobs.into_iter().map(limited).collect())
}

#[test]
fn jobs_that_wait_are_served_in_turn() {
    let mut company = one_at_a_time([0, 3, 6].map(|first| (Terms { total: 3, ..Terms::default() }, first)));
    company.finish();
    let served = &company.fleet.borrow().served;
    assert_eq!(served.len(), 9);
    assert!(served.windows(3).all(|three| BTreeSet::from_iter(three).len() == 3), "{served:?}");
}

#[test]
fn a_minion_that_is_down_takes_the_place_and_may_itself_be_worked_on() {
    let mut company = one_at_a_time([(Terms { total: 3, ..Terms::default() }, 0)]);
    company.fleet.borrow_mut().down.insert(2);
    let job = &mut company.jobs[0];
    while job.go_well() {}
    assert_eq!(job.runs, [0, 0, 1]);
    company.finish();
    assert_eq!(company.jobs[0].runs, [1, 1, 1]);
}

#[test]
fn a_rollout_does_not_wait_for_a_minion_that_it_has_left_drained() {
    let window = Some(Batch::Count(1.try_into().unwrap()));
    let mut company = one_at_a_time([(Terms { total: 2, window, before: 1, after: 1, ..Terms::default() }, 0)]);
    let job = &mut company.jobs[0];
    while job.runs[0] == 0 {
        job.go_well();
    }
    job.answer(0, 0);
    company.finish();
    let job = &company.jobs[0];
    assert_eq!((job.verdicts[0], job.ledger[1].reason), (Some(Stage::Failed), Some(Reason::NoPlace)));
}
