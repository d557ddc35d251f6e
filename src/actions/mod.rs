//! Saved calls with parameters, which people run without holding the right to make them, and which run on a schedule.

mod definition;
mod error;
mod run;
mod runner;
mod schedule;
mod scheduler;
mod service;
mod store;
mod upgrade;
mod values;

pub use self::{
    error::ActionError,
    run::Run,
    service::{Action, Actions},
};
