//! Tells other systems of events, at least once, through the SQL database.
//!
//! The [`Outbox`] stores an event's message once, however many webhooks want it. Each webhook's sender then makes
//! deliveries of its messages, and sends them.

mod address;
mod approval;
mod backlog;
mod batch;
mod bundle;
mod client;
mod delivery;
mod error;
mod message;
mod outbox;
mod retention;
mod sender;
mod service;
mod store;
mod subscribers;
mod upgrade;

pub use self::retention::purge_messages;
pub use self::{
    client::Attempt,
    delivery::{Delivery, Status, delivery_id},
    error::WebhookError,
    message::Format,
    outbox::Outbox,
    service::{Webhook, Webhooks},
    store::Selection,
};
