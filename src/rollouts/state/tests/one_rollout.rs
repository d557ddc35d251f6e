//! One rollout, under no limit across jobs.

use std::time::Duration;

use proptest::prelude::*;

use super::{
    seeded,
    strategies::{events, sort, terms},
    world::{BUSY, Event, START, Sort, World},
};
use crate::{
    model::{Batch, Reason, rollout::Gates},
    rollouts::state::{APPROVAL_WITHIN, Entry, Stage, Terms, busy},
};

const SECOND: Duration = Duration::from_secs(1);

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn no_call_runs_twice_or_out_of_order_nothing_starts_past_a_limit_and_it_ends(
        terms in terms(), sort in sort(), events in events(),
    ) {
        let mut world = World::new(terms, sort);
        events.into_iter().for_each(|event| world.take(event));
        world.finish();
        world.check_end();
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn without_a_fault_or_a_deadline_each_minion_succeeds_in_the_order_of_the_ranks(terms in terms(), sort in sort()) {
        let mut world = World::new(Terms { not_after: None, ..terms }, sort);
        world.finish();
        world.check_end();
        prop_assert_eq!(world.verdicts, vec![Some(Stage::Succeeded); world.terms.total]);
        prop_assert!(!world.is_rolled_back);
        let is_in_order = |pair: &[Entry]| pair[0].rank == pair[1].rank || pair[0].wave < pair[1].wave;
        prop_assert!(world.ledger.windows(2).all(is_in_order));
    }
}

#[test]
fn a_request_expires_after_seven_days() {
    let mut world = World::new(
        Terms { total: 2, gates: Gates { approvals: 1, ..Gates::default() }, ..Terms::default() },
        Sort::default(),
    );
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
    let mut world = World::new(
        Terms { total: 2, waves, budget, deliver_within: Some(60 * SECOND), ..Terms::default() },
        Sort::default(),
    );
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
    let mut world = World::new(Terms { total: 2, waves, budget, ..Terms::default() }, Sort::default());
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
