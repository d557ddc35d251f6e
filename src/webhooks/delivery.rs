//! One event on its way to one webhook, and when it is tried again. Nothing here does I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client::Attempt;
use crate::model::{EventId, Timestamp};

/// Each further wait is twice as long, up to the longest.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(4 * 3600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
const MAX_ATTEMPTS_KEPT: usize = 50;

/// The same for each attempt, on each replica.
pub fn delivery_id(webhook: i64, event: EventId) -> String {
    format!("msg_{webhook:x}_{event}")
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DeliveryStatus)]
pub enum Status {
    Pending,
    Delivered,
    /// It was given up.
    Failed,
    /// It went into another delivery's message.
    Merged,
    /// It is not for this webhook after all, and is not listed.
    Withheld,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

pub struct Delivery {
    pub event: EventId,
    pub tag: String,
    pub status: Status,
    pub queued_at: Timestamp,
    /// While it is pending.
    pub due_at: Option<Timestamp>,
    pub attempts: Vec<Attempt>,
}

impl Delivery {
    pub(super) fn end(&mut self, status: Status) {
        self.status = status;
        self.due_at = None;
    }

    pub(super) fn give_up_unsent(&mut self, why: &str) {
        self.attempts.push(Attempt::failed(format_args!("not sent: {why}")));
        self.end(Status::Failed);
    }

    /// Ends the delivery, or sets the time of its next attempt.
    pub(super) fn add_attempt(&mut self, attempt: Attempt, now: Timestamp) {
        if attempt.delivered {
            self.end(Status::Delivered);
        } else if now.since(self.queued_at) > GIVE_UP_AFTER && !self.attempts.is_empty() {
            self.end(Status::Failed);
        } else {
            let doublings = self.attempts.len().min(16) as u32;
            let wait = LONGEST_WAIT.min(FIRST_WAIT * 2_u32.pow(doublings)).mul_f64(1.0 + fastrand::f64() / 10.0);
            self.due_at = Some(now + attempt.retry_after.map_or(wait, |asked| asked.max(wait)));
        }
        self.attempts.drain(..self.attempts.len().saturating_sub(MAX_ATTEMPTS_KEPT - 1));
        self.attempts.push(attempt);
    }
}
