//! A job's life, with no I/O. [`JobState::apply`] takes what happened and gives what to store. [`JobState::next`] says
//! what the job's supervisor does now. Live runs, takeovers and backfills all come through here.

mod apply;
mod follower;
mod input;
mod job_state;
mod parts;
mod records;
mod rollout;
mod sizes;
mod supervision;
#[cfg(test)]
mod tests;
mod waiting;

pub use self::{
    input::{Effects, Input, News},
    job_state::{JobState, Role},
    records::records_of,
    supervision::{Action, Timing},
};
