//! Keeps a rollout from going past a target of its `order` on which it has not succeeded, such as a canary that is down.

use super::{Rollout, Stage};
use crate::model::{Reason, Timestamp};

/// The minions of one of the awaited ranks.
#[derive(Default)]
pub(super) struct RankCount {
    open: usize,
    succeeded: usize,
}

impl RankCount {
    pub fn count(&mut self, stage: Stage, is_added: bool) {
        let count = match stage {
            Stage::Failed | Stage::Skipped => return,
            Stage::Succeeded => &mut self.succeeded,
            _ => &mut self.open,
        };
        *count = if is_added { *count + 1 } else { *count - 1 };
    }
}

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
