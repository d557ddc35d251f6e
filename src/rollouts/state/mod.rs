//! A rollout, with no I/O. [`Rollout::apply`] takes what happened, and [`Rollout::advance`] says what to do now.
//!
//! A minion is known by its *place*, an index. Its job is published only once its ledger entry says `Sending`, and its
//! verdict is given only once that is stored too. So a driver that has lost its lease can do neither.

mod checks;
mod ledger;
#[cfg(test)]
mod tests;
mod turns;
mod waves;

use std::{collections::BTreeSet, time::Duration};

use self::{
    checks::Checks,
    turns::Turns,
    waves::{Lane, Waves},
};
pub use self::{
    checks::Trial,
    ledger::{Entry, Plan, Stage, Write},
};
use crate::model::{
    Batch, Jid, Reason, Timestamp,
    rollout::{After, Gates, Phase, StepKind, Steps},
};

pub const APPROVAL_WITHIN: Duration = Duration::from_secs(7 * 24 * 3600);
/// How old the write of `Sending` may be at the publish. A driver that was frozen for longer writes it again, which
/// fails if another has taken over.
const INTENT_VALID_FOR: Duration = Duration::from_secs(4);
/// How long a write that holds up no wave waits for one that does.
const LINGER: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A shorter wait is not worth reading the rollout again.
const SHORT_WAIT: Duration = Duration::from_secs(5);
const ENTRIES_IN_A_WRITE: usize = 5_000;

/// What was fixed when the call was accepted.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub accepted_at: Timestamp,
    pub gates: Gates,
    /// How many minions could get the job. Percentages are of these.
    pub total: usize,
    pub window: Option<Batch>,
    pub waves: Vec<Batch>,
    pub batch_wait: Duration,
    /// How many may fail, with the reason for the minions that one more leaves out.
    pub budget: Option<(usize, Reason)>,
    /// With its timeout.
    pub check: Option<(After, Duration)>,
    pub deliver_within: Option<Duration>,
    pub not_after: Option<Timestamp>,
}

/// Minions of one master.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The master's index.
    pub lane: usize,
    pub places: Vec<usize>,
}

#[derive(Debug)]
pub enum Action {
    /// Gives [`Input::Planned`] or [`Input::Busy`] for each, or a setback.
    Preview(Group),
    /// Checks rights, presence and plans. Gives [`Input::Prepared`] and [`Input::Busy`], or a setback.
    Prepare(Group),
    /// Gives [`Input::Published`] or [`Input::NotPublished`].
    Publish(Group),
    /// Gives [`Input::Pinged`].
    Ping(Group),
    /// Each has what must have happened on it first. Gives [`Input::Tried`] for each.
    Check(usize, Vec<(usize, After)>),
    /// Gives [`Input::Stored`] or [`Input::NotStored`]. There is one at a time.
    Store(Write),
    /// Gives [`Input::Steps`].
    AddStep(StepKind),
    /// Gives [`Input::Killed`].
    Kill,
    /// These minions' entries are final: tell the job.
    Settle(Vec<usize>),
    End {
        cancelled: bool,
        reason: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub enum Input {
    Steps(Steps),
    /// A cancel that could not be stored as a step.
    Cancel,
    /// saltgate is stopping, and leaves the rest to the next driver.
    Drain,
    Planned(usize, Result<Plan, NoPlan>),
    /// In the place of a plan or a readiness: another state run is in the way.
    Busy(usize),
    Prepared(Vec<(usize, Readiness)>),
    /// The job has gone out, or `is_certain` is false and it may have. `job` runs an indivisible call.
    Published {
        places: Vec<usize>,
        is_certain: bool,
        job: Option<Jid>,
    },
    /// Of a preview or a preparation.
    Setback(Group, Setback),
    /// The job has surely not gone out.
    NotPublished(Group, Setback),
    Pinged {
        lane: usize,
        up: Vec<usize>,
    },
    Returned(usize, Answer),
    /// The minion does not run the job, or does not say, and no return has come.
    Gone(usize, Reason),
    Tried(usize, Trial, Option<Jid>),
    Stored,
    /// Or nobody knows.
    NotStored,
    Killed,
}

#[derive(Clone, Debug)]
pub enum NoPlan {
    Silent,
    /// With the job that has the error.
    Failed(Jid),
}

#[derive(Clone, Debug)]
pub enum Readiness {
    /// With the pid of its process.
    Ready(Option<u64>),
    Away,
    /// With the test run that showed it.
    PlanChanged(Jid),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Succeeded,
    Unchecked,
    Failed,
}

#[derive(Clone, Debug)]
pub enum Setback {
    /// The master is away or busy, and may take it soon.
    Later(String),
    /// A rule allows only this many at a time.
    Capped(usize),
    KeysGone,
    Refused(String),
}

/// What this driver is doing about a minion.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Nothing,
    Previewing,
    Preparing,
    /// Its `Sending` is not stored yet.
    Unpublished,
    Publishing,
}

struct Minion {
    entry: Entry,
    lane: usize,
    work: Work,
}

pub struct Rollout {
    terms: Terms,
    steps: Steps,
    minions: Vec<Minion>,
    lanes: Vec<Lane>,
    waves: Waves,
    checks: Checks,
    turns: Turns,
    /// The minions that hold a place in a wave, or in the preview.
    busy: BTreeSet<usize>,
    publishes: usize,
    /// How many entries are not final, have failed, and were withheld.
    open: usize,
    failures: usize,
    withheld: usize,
    /// Why nothing further starts: for the minions, and in words for the job.
    halted: Option<(Reason, String)>,
    cancel: Option<Cancel>,
    is_draining: bool,
    is_stepping: bool,
    /// The entries to store, and when that is due.
    dirty: BTreeSet<usize>,
    store_at: Option<Timestamp>,
    writing: Option<(Write, Timestamp)>,
    has_ended: bool,
    /// Its last write is stored.
    is_closed: bool,
    actions: Vec<Action>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cancel {
    Asked,
    Killing,
}

impl Rollout {
    /// `ledger` has each minion's lane and its entry as it is stored.
    pub fn new(terms: Terms, ledger: Vec<(usize, Entry)>, halted: Option<String>, now: Timestamp) -> Self {
        let minions =
            Vec::from_iter(ledger.into_iter().map(|(lane, entry)| Minion { entry, lane, work: Work::Nothing }));
        let lanes = minions.iter().map(|minion| minion.lane + 1).max().unwrap_or_default();
        let mut rollout = Self {
            waves: Waves::resume(&terms, &minions, now),
            terms,
            steps: Steps::default(),
            lanes: std::iter::repeat_with(Lane::default).take(lanes).collect(),
            minions,
            checks: Checks::default(),
            turns: Turns::new(),
            busy: BTreeSet::new(),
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
        all.clone().for_each(|place| rollout.count(place, true));
        rollout.actions.push(Action::Settle(all.filter(|place| rollout.entry(*place).stage.is_final()).collect()));
        if let Some(why) = halted {
            let withheld =
                rollout.minions.iter().filter_map(|minion| minion.entry.reason).find(|why| why.is_withheld());
            rollout.halt(withheld.unwrap_or(Reason::NotStarted), why, now);
        }
        rollout
    }

    pub fn entry(&self, place: usize) -> &Entry {
        &self.minions[place].entry
    }

    /// Whether a stop of this process would leave a minion in doubt, or with `at_work`, cut its job short.
    pub fn blocks_stop(&self, at_work: bool) -> bool {
        self.publishes > 0 || self.writing.is_some() || !self.dirty.is_empty() || (at_work && !self.busy.is_empty())
    }

    /// Whether nothing is under way, and only a person's step or the time `due` can change that.
    pub fn only_waits(&self, due: Option<Timestamp>, now: Timestamp) -> bool {
        matches!(self.phase(), Phase::AwaitingApproval | Phase::Scheduled | Phase::Paused)
            && !(self.has_ended || self.is_stepping || self.blocks_stop(true))
            && self.open > 0
            && self.cancel.is_none()
            && self.lanes.iter().all(|lane| lane.away.is_empty() || self.started_at().is_none())
            && due.is_none_or(|due| due > now + SHORT_WAIT)
    }

    /// What is left to store once the job has ended. `None` if the last write has gone through.
    pub fn last_write(&mut self) -> Option<Write> {
        self.dirty.extend(self.writing.take().into_iter().flat_map(|(write, _)| write.entries).map(|(place, _)| place));
        let places = std::mem::take(&mut self.dirty);
        (!self.is_closed).then(|| self.write_of(places, true))
    }

    pub fn apply(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Steps(steps) => self.take_steps(steps, now),
            Input::Cancel => self.call_off(String::new(), now),
            Input::Drain => self.is_draining = true,
            Input::Planned(place, plan) if self.minions[place].work == Work::Previewing => match plan {
                Ok(plan) => self.change(place, now, |entry| (entry.stage, entry.plan) = (Stage::Waiting, Some(plan))),
                Err(NoPlan::Silent) => self.finish(place, Stage::Skipped, Some(Reason::NoPlan), now),
                Err(NoPlan::Failed(job)) => {
                    self.minions[place].entry.job = Some(job);
                    self.finish(place, Stage::Failed, Some(Reason::PreviewFailed), now);
                }
            },
            Input::Planned(..) => {}
            Input::Busy(place) => self.found_busy(place, now),
            Input::Prepared(each) => each.into_iter().for_each(|(place, found)| self.prepared(place, found, now)),
            Input::Published { places, is_certain, job } => self.published(places, is_certain, job, now),
            Input::Setback(group, setback) => self.set_back(group, setback, now),
            Input::NotPublished(group, setback) => {
                self.publishes -= group.places.len();
                self.set_back(group, setback, now);
            }
            Input::Pinged { lane, up } => self.pinged(lane, up, now),
            Input::Returned(place, answer) => self.returned(place, answer, now),
            Input::Gone(place, reason) => self.gone(place, reason, now),
            Input::Tried(place, trial, job) => self.tried(place, trial, job, now),
            Input::Stored => self.stored(now),
            Input::NotStored => self.not_stored(now),
            Input::Killed => {
                for place in self.busy.clone() {
                    let reason =
                        if self.checks.has_return(place) { Reason::Unchecked } else { Reason::CancelUnconfirmed };
                    self.finish(place, Stage::Failed, Some(reason), now);
                }
            }
        }
    }

    /// Gives what to do now, and when to ask again if nothing happens before.
    pub fn advance(&mut self, now: Timestamp) -> (Vec<Action>, Option<Timestamp>) {
        if self.has_ended {
            return (std::mem::take(&mut self.actions), None);
        }
        let mut times = Vec::from_iter(self.run_checks(now));
        times.extend(self.keep_limits(now));
        if self.halted.is_none() && !self.is_draining {
            times.extend(self.pass_gates(now));
            times.extend(self.look_at_busy(now));
            times.extend(self.fill_places(now));
            times.extend(self.look_for_absent(now));
        }
        // After the publishes, so that it finds their jobs.
        if self.cancel == Some(Cancel::Asked) && self.publishes == 0 {
            self.cancel = Some(Cancel::Killing);
            self.actions.push(Action::Kill);
        }
        times.extend(self.store(now));
        (std::mem::take(&mut self.actions), times.into_iter().min())
    }

    fn phase(&self) -> Phase {
        self.terms.gates.phase(&self.steps)
    }

    fn started_at(&self) -> Option<Timestamp> {
        let step = self.steps.find(StepKind::Started).map(|step| step.at);
        if self.terms.gates.is_open() { Some(self.terms.accepted_at) } else { step }
    }

    fn may_start(&self, now: Timestamp) -> bool {
        self.halted.is_none()
            && !self.is_draining
            && self.phase() == Phase::Active
            && self.started_at().is_some()
            && self.terms.gates.not_before.is_none_or(|time| time <= now)
            && self.terms.not_after.is_none_or(|time| now < time)
            && self.terms.budget.is_none_or(|(most, _)| self.failures <= most)
    }

    fn take_steps(&mut self, steps: Steps, now: Timestamp) {
        if steps.0.len() <= self.steps.0.len() {
            return;
        }
        self.steps = steps;
        self.is_stepping = false;
        if let Some(step) = self.steps.abort() {
            let by = step.by.as_ref().map(ToString::to_string).unwrap_or_default();
            let words = match step.step {
                StepKind::Rejected => format!("The job never started: {by} has rejected it."),
                StepKind::Expired => "The job never started: it was not approved within seven days.".into(),
                _ => String::new(),
            };
            self.call_off(words, now);
        } else if self.phase() == Phase::Paused {
            // If their `Sending` were stored, a crash during the pause would leave them in doubt.
            self.put_back_unpublished(now);
        }
    }

    fn call_off(&mut self, words: String, now: Timestamp) {
        self.cancel.get_or_insert(Cancel::Asked);
        self.halt(Reason::NotStarted, words, now);
    }

    /// Halts the rollout once it is past its budget or its time.
    fn keep_limits(&mut self, now: Timestamp) -> Option<Timestamp> {
        let has_unsent = || self.open > self.busy.len() || self.busy.iter().any(|place| self.is_unsent(*place));
        if self.halted.is_some() {
            return None;
        } else if let Some((most, reason)) = self.terms.budget.filter(|(most, _)| self.failures > *most && has_unsent())
        {
            let words = match reason {
                Reason::OverBudget => format!("The rollout stopped, since more than {most} of its minions failed."),
                _ => "The batch stopped at its first failure, as failhard asks.".into(),
            };
            self.halt(reason, words, now);
        } else if self.terms.not_after.is_some_and(|time| time <= now && has_unsent()) {
            self.halt(Reason::TooLate, "The rollout stopped, since not_after had passed.".into(), now);
        }
        self.terms.not_after.filter(|time| *time > now)
    }

    fn pass_gates(&mut self, now: Timestamp) -> Option<Timestamp> {
        let is_planned = self.busy.is_empty() && self.lanes.iter().all(|lane| lane.unplanned.is_empty());
        let (step, due) = match self.phase() {
            // The plans are stored before anyone can approve them.
            Phase::Previewing if is_planned && !self.blocks_stop(false) => (StepKind::Previewed, now),
            Phase::AwaitingApproval => (StepKind::Expired, self.terms.accepted_at + APPROVAL_WITHIN),
            Phase::Scheduled | Phase::Active if self.started_at().is_none() => {
                (StepKind::Started, self.terms.gates.not_before.unwrap_or(now))
            }
            _ => return None,
        };
        if due <= now && self.open > 0 && !std::mem::replace(&mut self.is_stepping, true) {
            self.actions.push(Action::AddStep(step));
        }
        Some(due).filter(|due| *due > now)
    }

    fn is_unsent(&self, place: usize) -> bool {
        let Minion { entry, work, .. } = &self.minions[place];
        entry.stage < Stage::Sending || *work == Work::Unpublished
    }

    /// Starts nothing further. The minions that are at work go on.
    fn halt(&mut self, reason: Reason, words: String, now: Timestamp) {
        if self.halted.is_some() {
            return;
        }
        self.halted = Some((reason, words));
        for place in 0..self.minions.len() {
            if self.is_unsent(place) {
                self.release(place);
                self.finish(place, Stage::Skipped, Some(reason), now);
            }
        }
    }

    fn returned(&mut self, place: usize, answer: Answer, now: Timestamp) {
        let stage = self.entry(place).stage;
        match answer {
            Answer::Unchecked if stage.is_final() => {}
            Answer::Unchecked if !self.is_unsent(place) => self.begin_check(place, true, now),
            Answer::Unchecked => self.finish(place, Stage::Failed, Some(Reason::Unchecked), now),
            // A late success gives its share of the budget back.
            Answer::Succeeded if stage != Stage::Succeeded => self.finish(place, Stage::Succeeded, None, now),
            Answer::Failed if !stage.is_final() => self.finish(place, Stage::Failed, None, now),
            Answer::Succeeded | Answer::Failed => {}
        }
    }

    fn gone(&mut self, place: usize, reason: Reason, now: Timestamp) {
        match self.entry(place).stage {
            _ if self.is_unsent(place) || self.checks.has(place) => {}
            // It may be rebooting. One that the master is not known to have taken the job for can never pass.
            Stage::Sent if self.terms.check.is_some() => self.begin_check(place, false, now),
            Stage::Sending | Stage::Sent => self.finish(place, Stage::Failed, Some(reason), now),
            _ => {}
        }
    }

    fn finish(&mut self, place: usize, stage: Stage, reason: Option<Reason>, now: Timestamp) {
        if self.entry(place).stage.is_at_work() {
            self.waves.note_end(&self.terms, now);
        }
        self.checks.remove(place);
        self.change(place, now, |entry| (entry.stage, entry.reason) = (stage, reason));
    }

    /// Each change of an entry comes through here, so that the queues, the counts and the ledger follow.
    fn change(&mut self, place: usize, now: Timestamp, change: impl FnOnce(&mut Entry)) {
        self.count(place, false);
        change(&mut self.minions[place].entry);
        self.minions[place].work = Work::Nothing;
        self.turns.remove(&place);
        self.count(place, true);
        self.dirty.insert(place);
        self.store_at.get_or_insert(now + LINGER);
    }

    fn count(&mut self, place: usize, is_added: bool) {
        let Minion { entry, lane, .. } = &self.minions[place];
        let lane = &mut self.lanes[*lane];
        let is_withheld = entry.reason.is_some_and(Reason::is_withheld);
        for (count, applies) in [
            (&mut self.open, !entry.stage.is_final()),
            (&mut self.failures, entry.stage == Stage::Failed),
            (&mut self.withheld, is_withheld),
        ] {
            *count = if is_added { *count + usize::from(applies) } else { *count - usize::from(applies) };
        }
        if !is_added {
            self.busy.remove(&place);
        }
        let set = match entry.stage {
            Stage::Unplanned => &mut lane.unplanned,
            Stage::Waiting => &mut lane.waiting,
            Stage::Away => &mut lane.away,
            Stage::Sending | Stage::Sent => &mut self.busy,
            _ => return,
        };
        _ = if is_added { set.insert(place) } else { set.remove(&place) };
    }

    fn store(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.writing.is_some() {
            return None;
        }
        let is_over = self.open == 0 && self.publishes == 0 && self.cancel != Some(Cancel::Asked);
        // The last write does not linger, but one that has failed is not repeated at once.
        let due = if is_over { self.store_at.filter(|at| *at > now + LINGER).unwrap_or(now) } else { self.store_at? };
        if due > now {
            return Some(due);
        }
        let places = Vec::from_iter(std::iter::from_fn(|| self.dirty.pop_first()).take(ENTRIES_IN_A_WRITE));
        let write = self.write_of(places, is_over && self.dirty.is_empty());
        self.store_at = (!self.dirty.is_empty()).then_some(now);
        self.writing = Some((write.clone(), now));
        self.actions.push(Action::Store(write));
        None
    }

    fn write_of(&self, places: impl IntoIterator<Item = usize>, is_last: bool) -> Write {
        Write {
            entries: places.into_iter().map(|place| (place, self.entry(place).clone())).collect(),
            halted: self.halted.as_ref().map(|(_, words)| words.clone()),
            checking: self.checks.with_return(),
            withheld: self.withheld,
            is_last,
        }
    }

    fn stored(&mut self, now: Timestamp) {
        let Some((write, began_at)) = self.writing.take() else { return };
        let places =
            Vec::from_iter(write.entries.iter().map(|(place, _)| *place).filter(|at| !self.dirty.contains(at)));
        let (settled, others): (Vec<_>, Vec<_>) = places.into_iter().partition(|at| self.entry(*at).stage.is_final());
        self.actions.push(Action::Settle(settled));
        let unpublished = Vec::from_iter(others.into_iter().filter(|at| self.minions[*at].work == Work::Unpublished));
        if now.since(began_at) < INTENT_VALID_FOR && self.may_start(now) {
            self.publish(unpublished);
        } else {
            unpublished.into_iter().for_each(|place| self.put_back(place, now));
        }
        if write.is_last && self.dirty.is_empty() {
            self.is_closed = true;
            self.end();
        }
    }

    fn not_stored(&mut self, now: Timestamp) {
        let Some((write, _)) = self.writing.take() else { return };
        self.dirty.extend(write.entries.iter().map(|(place, _)| place));
        // By the time that the database is back, their rights and presence are old news.
        self.put_back_unpublished(now);
        self.store_at = Some(now + RETRY_AFTER);
        self.waves.rest_until(now + RETRY_AFTER);
        // The job need not wait for the database where it can end in one way only.
        let is_by_returns = || self.minions.iter().all(|Minion { entry, .. }| entry.reason.is_none());
        if self.open == 0 && (self.cancel == Some(Cancel::Killing) || self.terms.check.is_none() && is_by_returns()) {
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
