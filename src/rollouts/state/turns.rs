//! Minions whose turn it is, and that are busy with another state run. Each holds its place while it waits.

use std::{collections::BTreeMap, time::Duration};

use super::{Action, Rollout, Stage, Work};
use crate::model::{Reason, Timestamp};

/// How long one is waited for, unless `deliver_within` is longer.
pub const BUSY_PATIENCE: Duration = Duration::from_secs(30 * 60);
/// The shortest and the longest pause between two looks.
const LOOK_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];

/// By place: since when it is busy, and when to look again. That is `None` while a look is under way.
pub(super) type Turns = BTreeMap<usize, (Timestamp, Option<Timestamp>)>;

impl Rollout {
    pub(super) fn found_busy(&mut self, place: usize, now: Timestamp) {
        if !matches!(self.minions[place].work, Work::Previewing | Work::Preparing) {
            return;
        }
        let (since, due) = self.turns.entry(place).or_insert((now, None));
        let waited = now.since(*since);
        if waited < self.terms.deliver_within.unwrap_or_default().max(BUSY_PATIENCE) {
            *due = Some(now + (waited / 10).clamp(LOOK_EVERY[0], LOOK_EVERY[1]));
        } else {
            self.release(place);
            self.finish(place, Stage::Skipped, Some(Reason::StayedBusy), now);
        }
    }

    pub(super) fn look_at_busy(&mut self, now: Timestamp) -> Option<Timestamp> {
        // Those that are due within the shortest pause share a look.
        let is_any_due = self.turns.values().any(|(_, due)| due.is_some_and(|due| due <= now));
        let take_due = |(place, (_, due)): (&usize, &mut (_, Option<Timestamp>))| {
            due.take_if(|due| is_any_due && *due < now + LOOK_EVERY[0]).map(|_| *place)
        };
        let due = Vec::from_iter(self.turns.iter_mut().filter_map(take_due));
        let (previews, mut turns): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|place| self.minions[*place].work == Work::Previewing);
        if !self.may_start(now) {
            std::mem::take(&mut turns).into_iter().for_each(|place| self.put_back(place, now));
        }
        let previews = self.groups(previews);
        let turns = self.groups(turns);
        self.actions.extend(previews.into_iter().map(Action::Preview).chain(turns.into_iter().map(Action::Prepare)));
        self.turns.values().filter_map(|(_, due)| *due).min()
    }
}
