//! A rollout's state, and the one way in which an entry changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Action, Entry, Stage, Terms, Write,
    check_queue::Checks,
    minion::{Busy, Minion, Work},
    queues::{MasterQueue, Waves},
};
use crate::model::{
    Reason, Timestamp,
    rollout::{Phase, StepKind, Steps},
};

/// How long a write that no wave waits for is put off, so that it can go along with the next.
pub(super) const LINGER: Duration = Duration::from_millis(100);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct Rollout {
    pub(super) terms: Terms,
    pub(super) steps: Steps,
    pub(super) minions: Vec<Minion>,
    pub(super) masters: Vec<MasterQueue>,
    pub(super) waves: Waves,
    pub(super) checks: Checks,
    /// The active minions that are at another state run.
    pub(super) busy: BTreeMap<usize, Busy>,
    /// The minions that hold a place in a wave, or in the preview.
    pub(super) active: BTreeSet<usize>,
    /// For how many minions a publish is under way.
    pub(super) publishes: usize,
    /// How many entries are not final.
    pub(super) open: usize,
    pub(super) failures: usize,
    /// How many minions the rollout has left out on purpose.
    pub(super) withheld: usize,
    /// Why nothing further starts: the remaining minions' reason, and the job's.
    pub(super) halted: Option<(Reason, String)>,
    pub(super) cancel: Option<Cancel>,
    pub(super) is_draining: bool,
    /// A step is being stored.
    pub(super) is_stepping: bool,
    /// The entries to store, and when that is due.
    pub(super) dirty: BTreeSet<usize>,
    pub(super) store_at: Option<Timestamp>,
    /// The write that is under way, and when it began.
    pub(super) writing: Option<(Write, Timestamp)>,
    pub(super) has_ended: bool,
    /// Its last write is stored.
    pub(super) is_closed: bool,
    pub(super) actions: Vec<Action>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cancel {
    Asked,
    Killing,
}

impl Rollout {
    /// `ledger` has the index of each minion's master, and the minion's entry as it is stored.
    pub fn new(terms: Terms, ledger: Vec<(usize, Entry)>, halted: Option<String>, now: Timestamp) -> Self {
        let minions =
            Vec::from_iter(ledger.into_iter().map(|(master, entry)| Minion { entry, master, work: Work::Nothing }));
        let masters = minions.iter().map(|minion| minion.master + 1).max().unwrap_or_default();
        let mut rollout = Self {
            waves: Waves::resume(&terms, &minions, now),
            terms,
            steps: Steps::default(),
            masters: std::iter::repeat_with(MasterQueue::default).take(masters).collect(),
            minions,
            checks: Checks::default(),
            busy: BTreeMap::new(),
            active: BTreeSet::new(),
            publishes: 0,
            open: 0,
            failures: 0,
            withheld: 0,
            halted: None,
            cancel: None,
            is_draining: false,
            is_stepping: false,
            dirty: BTreeSet::new(),
            store_at: None,
            writing: None,
            has_ended: false,
            is_closed: false,
            actions: Vec::new(),
        };
        let all = 0..rollout.minions.len();
        all.clone().for_each(|index| rollout.count(index, true));
        rollout.actions.push(Action::Settle(all.filter(|index| rollout.entry(*index).stage.is_final()).collect()));
        if let Some(why) = halted {
            let withheld =
                rollout.minions.iter().filter_map(|minion| minion.entry.reason).find(|why| why.is_withheld());
            rollout.halt(withheld.unwrap_or(Reason::NotStarted), why, now);
        }
        rollout
    }

    pub fn entry(&self, index: usize) -> &Entry {
        &self.minions[index].entry
    }

    pub(super) fn phase(&self) -> Phase {
        self.terms.gates.phase(&self.steps)
    }

    pub(super) fn started_at(&self) -> Option<Timestamp> {
        let step = self.steps.find(StepKind::Started).map(|step| step.at);
        if self.terms.gates.is_open() { Some(self.terms.accepted_at) } else { step }
    }

    pub(super) fn may_start(&self, now: Timestamp) -> bool {
        self.halted.is_none()
            && !self.is_draining
            && self.phase() == Phase::Active
            && self.started_at().is_some()
            && self.terms.gates.not_before.is_none_or(|time| time <= now)
            && self.terms.not_after.is_none_or(|time| now < time)
            && self.terms.budget.is_none_or(|(most, _)| self.failures <= most)
    }

    pub(super) fn is_unsent(&self, index: usize) -> bool {
        let Minion { entry, work, .. } = &self.minions[index];
        entry.stage < Stage::Sending || *work == Work::Unpublished
    }

    /// Starts nothing further. The minions that are at work go on.
    pub(super) fn halt(&mut self, reason: Reason, words: String, now: Timestamp) {
        if self.halted.is_some() {
            return;
        }
        self.halted = Some((reason, words));
        for index in 0..self.minions.len() {
            if self.is_unsent(index) {
                self.release(index);
                self.finish(index, Stage::Skipped, Some(reason), now);
            }
        }
    }

    pub(super) fn finish(&mut self, index: usize, stage: Stage, reason: Option<Reason>, now: Timestamp) {
        if self.entry(index).stage.is_at_work() {
            self.waves.note_end(&self.terms, now);
        }
        self.checks.remove(index);
        self.change(index, now, |entry| {
            entry.stage = stage;
            entry.reason = reason;
        });
    }

    /// Each change of an entry comes through here, so that the queues, the counts and the ledger follow.
    pub(super) fn change(&mut self, index: usize, now: Timestamp, change: impl FnOnce(&mut Entry)) {
        self.count(index, false);
        change(&mut self.minions[index].entry);
        self.minions[index].work = Work::Nothing;
        self.busy.remove(&index);
        self.count(index, true);
        self.dirty.insert(index);
        self.store_at.get_or_insert(now + LINGER);
    }

    fn count(&mut self, index: usize, is_added: bool) {
        let Minion { entry, master, .. } = &self.minions[index];
        let master = &mut self.masters[*master];
        let is_withheld = entry.reason.is_some_and(Reason::is_withheld);
        for (count, applies) in [
            (&mut self.open, !entry.stage.is_final()),
            (&mut self.failures, entry.stage == Stage::Failed),
            (&mut self.withheld, is_withheld),
        ] {
            *count = if is_added { *count + usize::from(applies) } else { *count - usize::from(applies) };
        }
        if !is_added {
            self.active.remove(&index);
        }
        let set = match entry.stage {
            Stage::Unplanned => &mut master.unplanned,
            Stage::Waiting => &mut master.waiting,
            Stage::Away => &mut master.away,
            Stage::Sending | Stage::Sent => &mut self.active,
            _ => return,
        };
        _ = if is_added { set.insert(index) } else { set.remove(&index) };
    }
}
