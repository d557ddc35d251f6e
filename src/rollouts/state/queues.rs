//! The minions that wait for a wave, and the counts of the waves and the ranks.

use std::collections::BTreeSet;

use super::{Stage, Terms, minion::Minion};
use crate::model::Timestamp;

/// One master's minions that are not ready for a wave. A master that is away holds up no other.
#[derive(Default)]
pub(super) struct MasterQueue {
    pub unplanned: BTreeSet<usize>,
    pub away: BTreeSet<usize>,
    pub retry_at: Timestamp,
    pub away_since: Option<Timestamp>,
    pub ping_at: Timestamp,
    pub is_pinging: bool,
}

/// The minions of one of the awaited ranks.
#[derive(Default)]
pub(super) struct RankCount {
    pub open: usize,
    pub succeeded: usize,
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

pub(super) struct Waves {
    pub number: usize,
    /// How many minions have been given a place in it.
    pub filled: usize,
    /// The rank of its minions.
    pub rank: usize,
    /// What a rule has limited the window to since the call was accepted.
    pub cap: usize,
    pub rest_until: Option<Timestamp>,
}

impl Waves {
    pub fn resume(terms: &Terms, minions: &[Minion], now: Timestamp) -> Self {
        let number = minions.iter().map(|minion| minion.entry.wave).max().unwrap_or_default();
        let latest = minions.iter().filter(|minion| number > 0 && minion.entry.wave == number);
        Self {
            number: number.max(1),
            filled: latest.clone().count(),
            rank: latest.map(|minion| minion.entry.rank).max().unwrap_or_default(),
            cap: usize::MAX,
            rest_until: (number > 0).then(|| now + terms.batch_wait),
        }
    }

    pub fn begin_next(&mut self) {
        self.number += 1;
        self.filled = 0;
    }

    pub fn rest_until(&mut self, time: Timestamp) {
        self.rest_until = self.rest_until.max(Some(time));
    }

    /// In a window, `batch_wait` is how long a free place stays empty.
    pub fn note_end(&mut self, terms: &Terms, now: Timestamp) {
        if terms.waves.is_empty() {
            self.rest_until.get_or_insert(now + terms.batch_wait);
        }
    }

    pub fn window(&self, terms: &Terms) -> usize {
        terms.window.map_or(usize::MAX, |window| window.size(terms.total)).min(self.cap)
    }

    /// The size of the current wave. With a window, waves are only counted for the progress view.
    pub fn size(&self, terms: &Terms) -> usize {
        let own = terms.waves.get(self.number - 1).or(terms.waves.last());
        own.map_or(self.window(terms), |size| size.size(terms.total))
    }
}
