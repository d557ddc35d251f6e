//! Minions that are busy with another state run. Each keeps its place in the wave while it is waited for.

use std::time::Duration;

use super::{
    Action, Rollout, Stage,
    minion::{Busy, Work},
};
use crate::model::{Reason, Timestamp};

/// How long one is waited for, unless `deliver_within` is longer.
pub const BUSY_PATIENCE: Duration = Duration::from_secs(30 * 60);
/// The shortest and the longest pause between two looks.
const LOOK_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];

impl Rollout {
    pub(super) fn found_busy(&mut self, index: usize, now: Timestamp) {
        if !matches!(self.minions[index].work, Work::Previewing | Work::Preparing) {
            return;
        }
        let Busy { since, look_at } = self.busy.entry(index).or_insert(Busy { since: now, look_at: None });
        let waited = now.since(*since);
        if waited < self.terms.deliver_within.unwrap_or_default().max(BUSY_PATIENCE) {
            *look_at = Some(now + (waited / 10).clamp(LOOK_EVERY[0], LOOK_EVERY[1]));
        } else {
            self.release(index);
            self.finish(index, Stage::Skipped, Some(Reason::StayedBusy), now);
        }
    }

    pub(super) fn look_at_busy(&mut self, now: Timestamp) -> Option<Timestamp> {
        // Those that are due within the shortest pause share a look.
        let is_any_due = self.busy.values().any(|busy| busy.look_at.is_some_and(|due| due <= now));
        let take_due = |(index, busy): (&usize, &mut Busy)| {
            busy.look_at.take_if(|due| is_any_due && *due < now + LOOK_EVERY[0]).map(|_| *index)
        };
        let due = Vec::from_iter(self.busy.iter_mut().filter_map(take_due));
        let (previews, mut preparations): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|index| self.minions[*index].work == Work::Previewing);
        if !self.may_start(now) {
            std::mem::take(&mut preparations).into_iter().for_each(|index| self.put_back(index, now));
        }
        let previews = self.groups(previews);
        let preparations = self.groups(preparations);
        self.actions
            .extend(previews.into_iter().map(Action::Preview).chain(preparations.into_iter().map(Action::Prepare)));
        self.busy.values().filter_map(|busy| busy.look_at).min()
    }
}
