//! Which of a rollout's minions have answered a ping so lately that their turn needs no other.

use std::{collections::HashMap, time::Duration};

use crate::model::Timestamp;

const VALID_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct RecentPings {
    /// Of the ping that all of them have answered, when the call was accepted.
    all_at: Timestamp,
    by_index: HashMap<usize, Timestamp>,
    /// The minion after the latest, while turns begin one by one.
    next: Option<usize>,
}

impl RecentPings {
    pub fn new(all_at: Option<Timestamp>) -> Self {
        Self { all_at: all_at.unwrap_or_default(), ..Self::default() }
    }

    /// For the minions whose turn is about to begin.
    pub fn leave_out_fresh(&mut self, indexes: &mut Vec<usize>) {
        self.next = if let [only] = indexes[..] { Some(only + 1) } else { None };
        let now = Timestamp::now();
        indexes.retain(|index| now.since(self.by_index.remove(index).unwrap_or(self.all_at)) > VALID_FOR);
    }

    /// The minion to ping ahead of its turn, unless the first ping will still do.
    pub fn take_next(&mut self) -> Option<usize> {
        self.next.take().filter(|_| Timestamp::now().since(self.all_at) > VALID_FOR * 9 / 10)
    }

    pub fn note(&mut self, index: usize, asked_at: Timestamp) {
        self.by_index.insert(index, asked_at);
    }
}
