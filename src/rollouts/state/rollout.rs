//! A rollout's state, and the one way in which an entry changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Action, Entry, Stage, Terms, Write,
    check_queue::Checks,
    minion::{Busy, Minion, Work},
    places::Limits,
    queues::{MasterQueue, RankCount, Waves},
    waiting::Waiting,
};
use crate::model::{
    Jid, Reason, Timestamp,
    rollout::{Phase, StepKind, Steps},
};

/// How long a write that no wave waits for is put off, so that it can go along with the next.
pub(super) const LINGER: Duration = Duration::from_millis(100);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long a master may be away before its minions are given up.
pub(super) const MASTER_PATIENCE: Duration = Duration::from_secs(300);

/// Draws the jid for the step at a position. `None` where the master picks it.
pub type JidForStep = Box<dyn FnMut(usize) -> Option<Jid> + Send + Sync>;

pub struct Rollout {
    pub(super) terms: Terms,
    pub(super) steps: Steps,
    pub(super) minions: Vec<Minion>,
    pub(super) masters: Vec<MasterQueue>,
    pub(super) waiting: Waiting,
    pub(super) waves: Waves,
    pub(super) ranks: BTreeMap<usize, RankCount>,
    pub(super) limits: Limits,
    /// The minions whose turn has begun, and whose next call is still to be noted.
    pub(super) between_calls: BTreeSet<usize>,
    pub(super) jid_for_step: JidForStep,
    pub(super) checks: Checks,
    /// The active minions that are at another state run.
    pub(super) busy: BTreeMap<usize, Busy>,
    /// The minions that hold a place in a wave, or in the preview.
    pub(super) active: BTreeSet<usize>,
    /// For how many minions a job or a step is being sent.
    pub(super) publishes: usize,
    /// How many entries are not final.
    pub(super) open: usize,
    pub(super) failures: usize,
    /// How many minions the rollout has left out on purpose.
    pub(super) withheld: usize,
    /// How many minions are at their steps after the job.
    pub(super) finishing: usize,
    /// Why nothing further starts: the remaining minions' reason, and the job's.
    pub(super) halted: Option<(Reason, String)>,
    pub(super) cancel: Option<Cancel>,
    pub(super) rollback: Option<Rollback>,
    pub(super) is_draining: bool,
    /// The next driver goes on with the turns that have begun.
    pub(super) leaves_turns: bool,
    /// A step is being stored.
    pub(super) is_stepping: bool,
    /// The entries to store, and when that is due.
    pub(super) dirty: BTreeSet<usize>,
    pub(super) store_at: Option<Timestamp>,
    /// After a write has failed, the next is not tried before this time.
    pub(super) retry_store_at: Timestamp,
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rollback {
    Running,
    Done,
}

impl Rollout {
    /// `ledger` has the index of each minion's master, and the minion's entry as it is stored.
    pub fn new(
        terms: Terms,
        ledger: Vec<(usize, Entry)>,
        halted: Option<String>,
        jid_for_step: JidForStep,
        now: Timestamp,
    ) -> Self {
        let minions =
            Vec::from_iter(ledger.into_iter().map(|(master, entry)| Minion { entry, master, work: Work::Nothing }));
        let masters = minions.iter().map(|minion| minion.master + 1).max().unwrap_or_default();
        let mut rollout = Self {
            waves: Waves::resume(&terms, &minions, now),
            waiting: Waiting::default(),
            ranks: terms.awaited_ranks.iter().map(|rank| (*rank, RankCount::default())).collect(),
            limits: Limits::new(terms.is_limited),
            between_calls: BTreeSet::new(),
            jid_for_step,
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
            finishing: 0,
            halted: None,
            cancel: None,
            rollback: None,
            is_draining: false,
            leaves_turns: false,
            is_stepping: false,
            dirty: BTreeSet::new(),
            store_at: None,
            retry_store_at: Timestamp::ZERO,
            writing: None,
            has_ended: false,
            is_closed: false,
            actions: Vec::new(),
        };
        let all = 0..rollout.minions.len();
        rollout.waiting.classify(rollout.minions.iter().map(Minion::class));
        all.clone().for_each(|index| rollout.count(index, true));
        all.clone().for_each(|index| rollout.resume_turn(index));
        rollout.actions.push(Action::Settle(all.filter(|index| rollout.entry(*index).stage.is_final()).collect()));
        if let Some(why) = halted {
            let mut reasons = rollout.minions.iter().filter_map(|minion| minion.entry.reason);
            let withheld = reasons.find(|why| why.is_withheld() && *why != Reason::NoPlace);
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

    /// Whether nothing of its turn has been sent.
    pub(super) fn is_unstarted(&self, index: usize) -> bool {
        let Minion { entry, work, .. } = &self.minions[index];
        entry.stage < Stage::Before || (*work == Work::Unpublished && self.is_at_first_call(index))
    }

    /// Whether its job has not been sent.
    pub(super) fn is_unsent(&self, index: usize) -> bool {
        let Minion { entry, work, .. } = &self.minions[index];
        entry.stage < Stage::Sending || (entry.stage == Stage::Sending && *work == Work::Unpublished)
    }

    /// Starts nothing further. The minions that are at work go on.
    pub(super) fn halt(&mut self, reason: Reason, words: String, now: Timestamp) {
        if self.halted.is_some() {
            return;
        }
        self.halted = Some((reason, words));
        for index in 0..self.minions.len() {
            if self.is_unstarted(index) {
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
        // Another job may wait for its place.
        if self.limits.is_known() {
            self.store_soon(now);
        }
    }

    /// For a write that something waits for.
    pub(super) fn store_soon(&mut self, now: Timestamp) {
        self.store_at = Some(now.max(self.retry_store_at));
    }

    /// Each change of an entry comes through here, so that the queues, the counts and the ledger follow.
    pub(super) fn change(&mut self, index: usize, now: Timestamp, change: impl FnOnce(&mut Entry)) {
        self.count(index, false);
        change(&mut self.minions[index].entry);
        self.minions[index].work = Work::Nothing;
        self.busy.remove(&index);
        self.between_calls.remove(&index);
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
            (&mut self.finishing, entry.stage == Stage::After),
        ] {
            *count = if is_added { *count + usize::from(applies) } else { *count - usize::from(applies) };
        }
        if let Some(rank) = self.ranks.get_mut(&entry.rank_in_order()) {
            rank.count(entry.stage, is_added);
        }
        if !is_added {
            self.active.remove(&index);
        }
        let set = match entry.stage {
            Stage::Unplanned => &mut master.unplanned,
            Stage::Waiting => return self.waiting.set(index, is_added),
            Stage::Away => &mut master.away,
            stage if stage.is_at_work() => &mut self.active,
            _ => return,
        };
        _ = if is_added { set.insert(index) } else { set.remove(&index) };
    }
}
