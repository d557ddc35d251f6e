//! The one bus that every event passes through.

mod inlet;
pub mod ipc;
mod redact;
mod ring;

pub use inlet::Inlet;
pub use redact::{Hidden, redact, redact_arguments};
pub use ring::{Bus, Published, Subscription, Via, gap};
