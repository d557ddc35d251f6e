//! Keeps a rollout from going past a target of its `order` on which it has not succeeded, such as a canary that is down.

use super::Rollout;
use crate::model::{Reason, Timestamp};

impl Rollout {
    /// Whether an earlier rank holds this one up. If it always will, the rollout halts.
    pub(super) fn awaits_earlier_rank(&mut self, rank: usize, now: Timestamp) -> bool {
        let Some((earlier, count)) = self.ranks.range(..rank).find(|(_, count)| count.succeeded == 0) else {
            return false;
        };
        if count.open == 0 {
            let words = format!(
                "The rollout stopped, since it has succeeded on none of the minions of order[{}].",
                earlier - 1
            );
            self.halt(Reason::NoEarlierSuccess, words, now);
        }
        true
    }
}
