//! Sets of dependent resources: templates, their graph, and their lifecycle.
//!
//! `template` and `lifecycle` are pure. A request changes a stack in the `store`, and makes it due as work. The
//! replica that holds that work runs the `driver`, which stores what the lifecycle decides, and runs a `step` for each
//! resource that it begins.

mod announcer;
mod attributes;
mod commands;
mod definition;
mod driver;
mod error;
mod follow;
mod graph;
mod lifecycle;
mod listen;
mod permission;
mod prepare;
mod purge;
mod service;
mod shared;
mod stack;
mod step;
mod store;
mod template;
mod update;
mod upgrade;
mod verdict;

#[cfg(any(fuzzing, test))]
pub use self::lifecycle::Verb;
pub use self::{
    error::StackError,
    lifecycle::{Plan, Status, Waiting},
    service::Stacks,
    stack::{Stack, Summary},
    step::AWAITS_APPROVAL,
    template::Request,
};
