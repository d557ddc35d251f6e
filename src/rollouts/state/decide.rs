//! Takes in what has happened, and decides what to do next.

use std::time::Duration;

use super::{
    APPROVAL_WITHIN, Action, Answer, Input, NoPlan, Rollout, Stage, TurnCall,
    minion::Work,
    rollout::{Cancel, Rollback},
};
use crate::model::{
    Reason, Timestamp,
    rollout::{Phase, StepKind, Steps},
};

/// A shorter wait is not worth reading the rollout again.
const SHORT_WAIT: Duration = Duration::from_secs(5);

impl Rollout {
    /// Whether a stop of this process would leave a minion in doubt, or with `at_work`, cut its job short.
    pub fn blocks_stop(&self, at_work: bool) -> bool {
        self.publishes > 0 || self.writing.is_some() || !self.dirty.is_empty() || (at_work && !self.active.is_empty())
    }

    /// Whether nothing is under way, and only a person's step or the time `due` can change that.
    pub fn only_waits(&self, due: Option<Timestamp>, now: Timestamp) -> bool {
        matches!(self.phase(), Phase::AwaitingApproval | Phase::Scheduled | Phase::Paused)
            && !(self.has_ended || self.is_stepping || self.blocks_stop(true))
            && self.open > 0
            && self.cancel.is_none()
            && self.masters.iter().all(|master| master.away.is_empty() || self.started_at().is_none())
            && due.is_none_or(|due| due > now + SHORT_WAIT)
    }

    /// For the returns that a new driver has been told of again. The driver before it has told of them.
    pub fn forget_tellings(&mut self) {
        self.actions.retain(|action| !matches!(action, Action::Tell(..)));
    }

    /// Whether it must be told of each change of the places.
    pub fn needs_counts(&self) -> bool {
        let has_turns_left = self.open > self.active.len() && self.halted.is_none();
        has_turns_left && self.limits.needs_count()
    }

    pub fn apply(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Steps(steps) => self.take_steps(steps, now),
            Input::Cancel => self.call_off(String::new(), now),
            Input::Drain { ends_turns } => {
                self.is_draining = true;
                self.leaves_turns = !ends_turns;
            }
            Input::Counted(needs, occupancy) => self.counted(needs, occupancy),
            Input::Planned(index, plan) if self.minions[index].work == Work::Previewing => match plan {
                Ok(plan) => self.change(index, now, |entry| {
                    entry.stage = Stage::Waiting;
                    entry.plan = Some(plan);
                }),
                Err(NoPlan::Silent) => self.finish(index, Stage::Skipped, Some(Reason::NoPlan), now),
                Err(NoPlan::Failed(job)) => {
                    self.minions[index].entry.job = Some(job);
                    self.finish(index, Stage::Failed, Some(Reason::PreviewFailed), now);
                }
            },
            Input::Planned(..) => {}
            Input::Busy(index) => self.found_busy(index, now),
            Input::Prepared(each) => each.into_iter().for_each(|(index, found)| self.prepared(index, found, now)),
            Input::Published { indexes, is_certain, job } => self.published(indexes, is_certain, job, now),
            Input::Setback(group, setback) => self.set_back(group, setback, now),
            Input::NotPublished(group, setback) => self.not_published(group, setback, now),
            Input::StepSent(index, job) => self.step_sent(index, job, now),
            Input::StepNotSent(index, setback) => self.step_not_sent(index, setback, now),
            Input::Pid(index, pid) => self.minions[index].entry.pid = pid,
            Input::StepEnded(index, position, outcome) => self.step_ended(index, position, outcome, now),
            Input::Pinged { master, up } => self.pinged(master, up, now),
            Input::Returned(index, answer) => self.returned(index, answer, now),
            Input::Gone(index, reason) => self.gone(index, reason, now),
            Input::Tried(index, trial, job) => self.tried(index, trial, job, now),
            Input::Stored => self.stored(now),
            Input::NotStored => self.not_stored(now),
            Input::NoPlace => self.no_place(now),
            Input::Killed => self.active.clone().into_iter().for_each(|index| self.killed(index, now)),
            Input::RolledBack => self.rollback = Some(Rollback::Done),
        }
    }

    fn killed(&mut self, index: usize, now: Timestamp) {
        if !self.entry(index).stage.is_at_job() {
            return self.cut_turn_short(index, now);
        }
        let reason = if self.checks.has_return(index) { Reason::Unchecked } else { Reason::CancelUnconfirmed };
        self.finish(index, Stage::Failed, Some(reason), now);
    }

    /// Gives what to do now, and when to ask again if nothing happens before.
    pub fn advance(&mut self, now: Timestamp) -> (Vec<Action>, Option<Timestamp>) {
        if self.has_ended {
            return (std::mem::take(&mut self.actions), None);
        }
        let mut times = Vec::from_iter(self.run_checks(now));
        times.extend(self.keep_limits(now));
        times.extend(self.go_on_with_turns(now));
        let mut wants = Default::default();
        if self.halted.is_none() && !self.is_draining {
            times.extend(self.pass_gates(now));
            times.extend(self.look_at_busy(now));
            let due;
            (wants, due) = self.fill_places(now);
            times.extend(due);
            times.extend(self.look_for_absent(now));
        }
        self.queue_for(wants, now);
        self.roll_back();
        // After the publishes, so that it finds their jobs.
        if self.cancel == Some(Cancel::Asked) && self.publishes == 0 {
            self.cancel = Some(Cancel::Killing);
            self.actions.push(Action::Kill);
        }
        times.extend(self.store(now));
        (std::mem::take(&mut self.actions), times.into_iter().min())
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
        for index in self.active.clone() {
            if self.minions[index].work == Work::Unpublished {
                self.withdraw_intent(index, now);
            }
        }
    }

    /// Halts the rollout once it is past its budget or its time.
    fn keep_limits(&mut self, now: Timestamp) -> Option<Timestamp> {
        let has_unsent = || self.open > self.active.len() || self.active.iter().any(|index| self.is_unstarted(*index));
        let says_so_anyway = self.terms.has_rollback || self.terms.is_rollback;
        if self.halted.is_some() {
            return None;
        } else if let Some((most, reason)) =
            self.terms.budget.filter(|(most, _)| self.failures > *most && (says_so_anyway || has_unsent()))
        {
            let words = match reason {
                _ if self.terms.is_rollback => "The rollback stopped at its first failure.".into(),
                Reason::OverBudget if most == 0 => {
                    "The rollout stopped at its first failure, as max_failures is 0.".into()
                }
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
        let is_planned = self.active.is_empty() && self.masters.iter().all(|master| master.unplanned.is_empty());
        // Nobody should be asked to approve what cannot start.
        if is_planned
            && self.phase() == Phase::Previewing
            && let Some(rank) = self.next_rank()
        {
            self.awaits_earlier_rank(rank, now);
        }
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

    fn returned(&mut self, index: usize, answer: Answer, now: Timestamp) {
        let stage = self.entry(index).stage;
        if stage.is_at_job() && !self.checks.has_return(index) {
            self.actions.push(Action::Tell(index, TurnCall::Job, answer != Answer::Failed));
        }
        match answer {
            Answer::Unchecked if stage >= Stage::After => {}
            Answer::Unchecked if !self.is_unsent(index) && self.terms.check.is_none() => self.pass(index, None, now),
            Answer::Unchecked if !self.is_unsent(index) => self.begin_check(index, true, now),
            Answer::Unchecked => self.finish(index, Stage::Failed, Some(Reason::Unchecked), now),
            // A late success gives its share of the budget back.
            Answer::Succeeded if stage != Stage::Succeeded => self.finish(index, Stage::Succeeded, None, now),
            Answer::Failed if stage == Stage::After && self.minions[index].work == Work::Unpublished => {
                self.withdraw_intent(index, now);
                self.finish(index, Stage::Failed, None, now);
            }
            Answer::Failed if !stage.is_final() => self.finish(index, Stage::Failed, None, now),
            Answer::Succeeded | Answer::Failed => {}
        }
    }

    fn gone(&mut self, index: usize, reason: Reason, now: Timestamp) {
        match self.entry(index).stage {
            _ if self.is_unsent(index) || self.checks.has(index) => {}
            // It may be rebooting, so its check decides. That holds only if the master surely took the job.
            Stage::Sent if self.terms.check.is_some() => self.begin_check(index, false, now),
            Stage::Sending | Stage::Sent => self.finish(index, Stage::Failed, Some(reason), now),
            _ => {}
        }
    }
}
