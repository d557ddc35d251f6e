//! What a driver knows of one minion beside its ledger entry.

use super::Entry;
use crate::model::Timestamp;

/// What this driver is doing about a minion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Work {
    Nothing,
    Previewing,
    Preparing,
    /// The intent to send its job or a step is not stored yet.
    Unpublished,
    Publishing,
}

pub(super) struct Minion {
    pub entry: Entry,
    /// Its master's index.
    pub master: usize,
    pub work: Work,
}

impl Minion {
    /// What can hold it up, but for the rules.
    pub fn class(&self) -> [usize; 3] {
        [self.master, self.entry.rank, self.entry.group]
    }
}

/// A minion that is at another state run.
pub(super) struct Busy {
    pub since: Timestamp,
    /// `None` while a look is under way.
    pub look_at: Option<Timestamp>,
}
