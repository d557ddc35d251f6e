//! Salt's semantics, with no I/O: targets, arguments, Python's values, job events, and the `jobs` runner's shapes.

pub mod arguments;
mod files;
pub mod findings;
mod glob;
mod grains;
pub mod invocation;
mod job_event;
pub mod job_reports;
mod listed;
pub mod matcher;
pub mod orchestration;
pub mod outcome;
pub mod packages;
pub mod plan;
pub mod python;
pub mod queue;
pub mod reboot;
pub mod runs;
pub mod secrets;
mod signs;
pub mod state_run;
pub mod states;
pub mod steps;
mod topology;
mod typed_call;
pub mod view;

pub use glob::{Glob, Pattern};
pub use grains::{Grains, grain_at, is_grain_name};
pub use job_event::{FAILURE, JobTag, Stage, WRONG_ARGUMENTS, is_failed_state, progress_in};
pub use listed::{exact_minions, list_order, listed_minions};
pub use signs::{Sign, signs_in};
pub use topology::{BatchProgress, Forwarded};
pub use typed_call::typed_call;

use crate::model::{Call, Client};

/// The function with which saltgate asks a minion what no other tells.
pub const RENDERER: &str = "slsutil.renderer";

/// A call, still without a target, that gives the JSON which this Jinja prints. Further keywords are its variables.
fn render_on_minions(template: &str) -> Call {
    let mut call = Call::new(Client::Local, RENDERER, Vec::new());
    call.kwarg.extend([("string".into(), template.into()), ("default_renderer".into(), "jinja|json".into())]);
    call
}
