//! A rollout, with no I/O. [`Rollout::apply`] takes what happened, and [`Rollout::advance`] says what to do now.
//!
//! A minion is known by its index in the ledger. Its job or a step is sent only once its ledger entry says so, and its
//! verdict is given only once that is stored too. So a driver that has lost its lease can do neither.

mod busy;
mod check_queue;
mod checks;
mod decide;
mod ledger;
mod limits;
mod messages;
mod minion;
pub mod occupancy;
mod places;
mod queues;
mod ranks;
mod rollback;
mod rollout;
mod terms;
#[cfg(test)]
mod tests;
mod turns;
mod waiting;
mod waves;
mod writes;

pub use self::{
    ledger::{Entry, Plan, Stage, StepRun, Write},
    messages::{Action, Answer, Group, Input, NoPlan, Readiness, Setback, Trial, TurnCall},
    rollout::Rollout,
    terms::{APPROVAL_WITHIN, Terms},
};
