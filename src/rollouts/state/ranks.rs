//! Keeps a rollout from going past a target of its `order` of which no minion has had a turn, such as a canary that is down.

use super::{Rollout, Stage};
use crate::model::{Reason, Timestamp};

/// Of one of the awaited ranks.
#[derive(Default)]
pub(super) struct RankCount {
    /// How many minions may yet begin their turn.
    to_come: usize,
    begun: usize,
}

impl RankCount {
    pub fn count(&mut self, stage: Stage, is_added: bool) {
        let count = match stage {
            Stage::Skipped => return,
            Stage::Unplanned | Stage::Waiting | Stage::Away => &mut self.to_come,
            _ => &mut self.begun,
        };
        *count = if is_added { *count + 1 } else { *count - 1 };
    }
}

impl Rollout {
    /// Whether an earlier rank holds this one up. If it always will, the rollout halts.
    pub(super) fn awaits_earlier_rank(&mut self, rank: usize, now: Timestamp) -> bool {
        let Some((earlier, count)) = self.ranks.range(..rank).find(|(_, count)| count.begun == 0) else { return false };
        if count.to_come == 0 {
            let words = format!(
                "The rollout stopped, since none of the minions of order[{}] could be sent the job. To go on without \
                 them, leave that target out.",
                earlier - 1
            );
            self.halt(Reason::EarlierAway, words, now);
        }
        true
    }
}
