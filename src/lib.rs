//! saltgate is an HTTP gateway over a job system: a Salt master, or an engine of its own.
//!
//! Its interfaces are the HTTP API and the command line. This library is the program behind [`run`].

mod app;
mod auth;
mod bus;
mod cli;
mod config;
mod db;
mod engine;
#[cfg(fuzzing)]
pub mod fuzzing;
mod http;
mod jobs;
mod metrics;
mod model;
mod returner;
mod stacks;
mod tasks;

pub use cli::run;

#[cfg(test)]
#[path = "../tests/it/harness/services.rs"]
mod services;
