//! Every change of a stack's state. Nothing here does I/O or reads a clock: a step is begun by marking it as in
//! progress, and whoever has stored that mark runs it.

mod frontier;
mod machine;
mod state;
#[cfg(test)]
mod tests;
mod update;
#[cfg(test)]
mod update_tests;
mod walk;

pub use self::{
    machine::{EARLY_EVENT_WINDOW, Environment, Lifecycle, MAX_CONCURRENT_CALLS},
    state::{Change, Earlier, Head, Input, Outcome, Plan, Progress, Resource, Status, StepId, Verb, Verdict, Waiting},
};
