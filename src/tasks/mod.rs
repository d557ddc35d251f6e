//! The owners of all background tasks, the periodic ones among them, and the one way to try again.

mod group;
mod offload;
mod periodic;
mod retry;

pub use self::{
    group::{Tasks, any_has_panicked},
    offload::Offload,
    periodic::Periodic,
    retry::{backoff, retry},
};

/// Panics are counted for the whole process, so the tests that change or read that count take turns.
#[cfg(test)]
pub static PANIC_COUNT_TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
