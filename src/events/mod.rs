//! The one bus that every event passes through.

mod hidden;
pub mod ipc;
mod redact;
mod ring;
mod sender;

pub use hidden::{Hidden, Reach};
pub use redact::Redactor;
pub use ring::{Bus, Published, Subscription, Via, gap};
pub use sender::EventSender;

pub use crate::model::MASK;
