//! When the ledger is written, and what follows once it is.

use std::time::Duration;

use super::{
    Action, Rollout, Write,
    minion::{Minion, Work},
    rollout::{Cancel, LINGER, RETRY_AFTER},
};
use crate::model::Timestamp;

/// How old the write of an intent may be at the publish. A driver that was frozen for longer writes it again, which
/// fails if another has taken over.
const INTENT_VALID_FOR: Duration = Duration::from_secs(4);

const ENTRIES_IN_A_WRITE: usize = 5_000;

impl Rollout {
    /// What is left to store once the job has ended. `None` if the last write has gone through.
    pub fn last_write(&mut self) -> Option<Write> {
        self.dirty.extend(self.writing.take().into_iter().flat_map(|(write, _)| write.entries).map(|(index, _)| index));
        let indexes = std::mem::take(&mut self.dirty);
        (!self.is_closed).then(|| self.write_of(indexes, true))
    }

    pub(super) fn store(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.writing.is_some() {
            return None;
        }
        let is_over =
            self.open == 0 && self.publishes == 0 && self.cancel != Some(Cancel::Asked) && !self.awaits_rollback();
        // The last write does not linger, but one that has failed is not repeated at once.
        let due = if is_over { self.store_at.filter(|at| *at > now + LINGER).unwrap_or(now) } else { self.store_at? };
        if due > now {
            return Some(due);
        }
        let indexes = Vec::from_iter(std::iter::from_fn(|| self.dirty.pop_first()).take(ENTRIES_IN_A_WRITE));
        let is_start = |index: &usize| self.minions[*index].work == Work::Unpublished && self.is_unstarted(*index);
        let starts = Vec::from_iter(indexes.iter().copied().filter(is_start));
        let write = Write {
            waited_since: self.limits.since,
            queued: self.limits.take_queued(!starts.is_empty(), now),
            starts,
            ..self.write_of(indexes, is_over && self.dirty.is_empty())
        };
        self.store_at = (!self.dirty.is_empty()).then_some(now);
        self.writing = Some((write.clone(), now));
        self.actions.push(Action::Store(write));
        None
    }

    fn write_of(&self, indexes: impl IntoIterator<Item = usize>, is_last: bool) -> Write {
        Write {
            entries: indexes.into_iter().map(|index| (index, self.entry(index).clone())).collect(),
            halted: self.halted.as_ref().map(|(_, words)| words.clone()),
            checking: self.checks.with_return() + self.finishing,
            withheld: self.withheld,
            is_last,
            starts: Vec::new(),
            waited_since: None,
            queued: None,
        }
    }

    pub(super) fn stored(&mut self, now: Timestamp) {
        let Some((write, began_at)) = self.writing.take() else { return };
        let indexes =
            Vec::from_iter(write.entries.iter().map(|(index, _)| *index).filter(|at| !self.dirty.contains(at)));
        let (settled, others): (Vec<_>, Vec<_>) = indexes.into_iter().partition(|at| self.entry(*at).stage.is_final());
        self.actions.push(Action::Settle(settled));
        let unpublished = Vec::from_iter(others.into_iter().filter(|at| self.minions[*at].work == Work::Unpublished));
        let is_fresh = now.since(began_at) < INTENT_VALID_FOR;
        let may_send = |index: &usize| is_fresh && (self.may_start(now) || !self.is_unstarted(*index));
        let (due, others): (Vec<_>, Vec<_>) = unpublished.into_iter().partition(may_send);
        self.publish(due);
        for index in others {
            if self.is_unstarted(index) { self.put_back(index, now) } else { self.withdraw_intent(index, now) }
        }
        write.queued.iter().for_each(|queued| self.limits.note_stored(queued));
        if write.is_last && self.dirty.is_empty() {
            self.is_closed = true;
            self.end();
        }
    }

    /// The next write has all that this one had, but for its starts. By the time that those are tried again, the owner's
    /// rights and the minions' presence must be checked again.
    fn take_back_write(&mut self, now: Timestamp) {
        let Some((write, _)) = self.writing.take() else { return };
        self.dirty.extend(write.entries.iter().map(|(index, _)| index));
        self.limits.is_dirty |= write.queued.is_some();
        self.put_back_unpublished(now);
        self.store_soon(now);
    }

    pub(super) fn no_place(&mut self, now: Timestamp) {
        self.take_back_write(now);
        self.limits.distrust(now);
    }

    pub(super) fn not_stored(&mut self, now: Timestamp) {
        self.retry_store_at = now + RETRY_AFTER;
        self.take_back_write(now);
        self.waves.rest_until(now + RETRY_AFTER);
        // The job need not wait for the database where it can end in one way only.
        let is_by_returns = || self.minions.iter().all(|Minion { entry, .. }| entry.reason.is_none());
        let has_only_job = self.terms.check.is_none() && self.terms.before + self.terms.after == 0;
        let is_certain = self.cancel == Some(Cancel::Killing) || (has_only_job && is_by_returns());
        if self.open == 0 && is_certain && !self.awaits_rollback() {
            self.actions.push(Action::Settle(self.dirty.iter().copied().collect()));
            self.end();
        }
    }

    fn end(&mut self) {
        let reason = self.halted.as_ref().map(|(_, words)| words.clone()).filter(|words| !words.is_empty());
        self.actions.push(Action::End { cancelled: self.cancel.is_some(), reason });
        self.has_ended = true;
    }
}
