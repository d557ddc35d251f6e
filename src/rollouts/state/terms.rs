//! A rollout's limits and gates.

use std::time::Duration;

use crate::model::{
    Batch, Reason, Timestamp,
    rollout::{After, Gates},
};

pub const APPROVAL_WITHIN: Duration = Duration::from_secs(7 * 24 * 3600);

/// What was fixed when the call was accepted.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub accepted_at: Timestamp,
    pub gates: Gates,
    /// How many minions could get the job. Percentages are of these.
    pub total: usize,
    pub window: Option<Batch>,
    pub waves: Vec<Batch>,
    pub batch_wait: Duration,
    /// How many may fail, and the reason that the remaining minions get when one more does.
    pub budget: Option<(usize, Reason)>,
    /// What must have happened on a minion before its check, and how long the check may take to pass.
    pub check: Option<(After, Duration)>,
    pub deliver_within: Option<Duration>,
    pub not_after: Option<Timestamp>,
    /// How many steps come before the job, and how many after it.
    pub before: usize,
    pub after: usize,
    /// No later rank begins until a minion of each of these has succeeded.
    pub awaited_ranks: Vec<usize>,
    pub has_rollback: bool,
    /// It is the rollback of another rollout.
    pub is_rollback: bool,
    /// A `max_unavailable` is known to bind it, so nothing starts until the places have been counted.
    pub is_limited: bool,
}
