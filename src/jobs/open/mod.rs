//! Sends an allowed call to the engine, and makes a job of it. A rollout's job is made, and held for its waves.

mod fan_out;
mod new_job;
mod placement;
mod send;
mod submission;

pub use self::{
    send::{open, start},
    submission::{Opened, Submission},
};
