//! saltgate is an HTTP gateway over a job system: a Salt master, or an engine of its own.
//!
//! Its interfaces are the HTTP API and the command line. This library is the program behind [`run`].

// They panic on a closed pipe: `cli::stdio` has what to use.
#![cfg_attr(not(test), warn(clippy::print_stdout, clippy::print_stderr))]

mod actions;
mod api;
mod app;
mod atomic_file;
mod audit;
mod cli;
mod cluster;
mod config;
mod db;
mod engine;
mod events;
mod fleet;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod http;
mod identity;
mod jobs;
mod maintenance;
mod metrics;
mod model;
mod policy;
mod returner;
mod rollouts;
mod salt;
mod stacks;
mod tasks;
mod template;
mod webhooks;

pub use cli::run;

#[cfg(test)]
#[path = "../tests/it/harness/services.rs"]
mod services;
