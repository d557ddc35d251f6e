//! Random rollouts, and what happens to them.

use std::time::Duration;

use proptest::{prelude::*, sample::Index};

use super::world::{Event, START, Sort};
use crate::{
    model::{
        Batch, Reason,
        rollout::{After, Gates, StepKind},
    },
    rollouts::state::Terms,
};

pub fn event() -> impl Strategy<Value = Event> {
    use StepKind::*;
    prop_oneof![
        50 => (any::<Index>(), 0..16_u8).prop_map(|(at, luck)| Event::Complete(at, luck)),
        10 => (any::<Index>(), 0..16_u8).prop_map(|(at, luck)| Event::CompleteAndRead(at, luck)),
        16 => (any::<Index>(), 0..6_u8).prop_map(|(at, luck)| Event::Answer(at, luck)),
        16 => prop_oneof![9 => 0..600_u32, 1 => 0..9000_u32].prop_map(Event::Wait),
        8 => Just(Event::Count),
        5 => prop::sample::select(&[Approved, Approved, Paused, Resumed, Resumed][..]).prop_map(Event::Control),
        3 => any::<u32>().prop_map(Event::Crash),
    ]
}

pub fn events() -> impl Strategy<Value = Vec<Event>> {
    (prop::collection::vec(event(), 0..400), 0..1000_usize).prop_map(|(mut events, at)| {
        events.get_mut(at).into_iter().for_each(|event| *event = Event::Control(StepKind::Cancelled));
        events
    })
}

pub fn terms() -> impl Strategy<Value = Terms> {
    let size = || (1..4_usize).prop_map(|size| Batch::Count(size.try_into().unwrap()));
    let rarely = |seconds: u64| prop::option::weighted(0.3, (1..seconds).prop_map(Duration::from_secs));
    let sizes =
        (prop::option::of(size()), prop::collection::vec(size(), 0..3), rarely(2), prop::option::of(0..3_usize));
    let times = (rarely(5), rarely(30), rarely(20), rarely(10));
    let deploy = (0..3_usize, 0..3_usize, any::<bool>());
    (sizes, times, deploy, prop::bool::weighted(0.2), prop::bool::weighted(0.2)).prop_map(
        |(sizes, times, (before, after, has_rollback), preview, is_ruled)| {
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
                before,
                after,
                has_rollback,
                ..Terms::default()
            }
        },
    )
}

pub fn sort() -> impl Strategy<Value = Sort> {
    (1..4_usize, prop::option::of(1..4_usize)).prop_map(|(ranks, groups)| Sort { ranks, groups })
}
