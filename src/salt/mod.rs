//! Salt's semantics, with no I/O: targets, arguments, Python's values, job events, and the `jobs` runner's shapes.

pub mod arguments;
mod glob;
mod grains;
mod job_event;
mod listed;
pub mod matcher;
pub mod orchestration;
pub mod plan;
pub mod python;
mod signs;
pub mod state_run;
pub mod states;
mod topology;
pub mod view;

pub use glob::Glob;
pub use grains::Grains;
pub use job_event::{JobTag, Stage, is_failed_state, progress_in};
pub use listed::{exact_minions, listed_minions};
pub use signs::{Sign, signs_in};
pub use topology::{BatchProgress, Forwarded};
