//! One minion's turn: the steps before its job, the job, and the steps after its check.
//!
//! A turn that has begun goes on through a pause and a spent budget. Only a failure or a cancel ends it early.

use std::time::Duration;

use super::{
    Action, Rollout, Setback, Stage, StepRun, TurnCall,
    minion::Work,
    rollout::{MASTER_PATIENCE, RETRY_AFTER},
};
use crate::model::{Jid, Reason, Timestamp};

/// Each try of a step leaves a job behind, so they get rarer.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

impl Rollout {
    /// Takes up a turn that an earlier driver has left.
    pub(super) fn resume_turn(&mut self, index: usize) {
        let entry = self.entry(index);
        match entry.open_step() {
            _ if !matches!(entry.stage, Stage::Before | Stage::After) => {}
            Some(position) => self.actions.push(Action::FollowStep(index, position)),
            None => _ = self.between_calls.insert(index),
        }
    }

    /// Notes the turn's next call in its entry. It is sent once that is stored.
    pub(super) fn intend_next(&mut self, index: usize, now: Timestamp) {
        let position = self.entry(index).steps.len();
        let is_job = self.entry(index).stage != Stage::After && position == self.terms.before;
        let job = if is_job { None } else { (self.jid_for_step)(position) };
        self.change(index, now, |entry| {
            if is_job {
                entry.stage = Stage::Sending;
                entry.sent_at = Some(now);
            } else {
                entry.stage = entry.stage.max(Stage::Before);
                entry.steps.push(StepRun { job, ..StepRun::default() });
            }
        });
        self.minions[index].work = Work::Unpublished;
        self.store_soon(now);
    }

    pub(super) fn go_on_with_turns(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.cancel.is_some() || self.leaves_turns {
            return None;
        }
        let retry_at = |index: &usize| self.masters[self.minions[*index].master].retry_at;
        let (due, later): (Vec<_>, Vec<_>) = self.between_calls.iter().partition(|index| retry_at(index) <= now);
        let next = later.iter().map(retry_at).min();
        due.into_iter().for_each(|index| self.intend_next(index, now));
        next
    }

    /// Whether the call that is noted last in its entry is its turn's first.
    pub(super) fn is_at_first_call(&self, index: usize) -> bool {
        let entry = self.entry(index);
        match entry.stage {
            Stage::Before => entry.open_step() == Some(0),
            Stage::Sending => entry.steps.is_empty(),
            _ => false,
        }
    }

    /// Takes back the intent for a later call of a turn, which was surely not sent.
    pub(super) fn withdraw_intent(&mut self, index: usize, now: Timestamp) {
        self.change(index, now, |entry| {
            if entry.stage == Stage::Sending {
                entry.stage = Stage::Before;
                entry.sent_at = None;
            } else {
                entry.steps.pop();
            }
        });
        self.between_calls.insert(index);
    }

    /// Its job and its check have succeeded. `reason` is for its verdict.
    pub(super) fn pass(&mut self, index: usize, reason: Option<Reason>, now: Timestamp) {
        if self.terms.after == 0 {
            return self.finish(index, Stage::Succeeded, reason, now);
        }
        self.checks.remove(index);
        self.change(index, now, |entry| {
            entry.stage = Stage::After;
            entry.reason = reason;
        });
        self.between_calls.insert(index);
    }

    pub(super) fn step_sent(&mut self, index: usize, job: Option<Jid>, now: Timestamp) {
        self.publishes -= 1;
        self.masters[self.minions[index].master].away_since = None;
        self.minions[index].work = Work::Nothing;
        if self.entry(index).steps.last().is_some_and(|step| step.job != job) {
            self.change(index, now, |entry| entry.steps.last_mut().into_iter().for_each(|step| step.job = job.clone()));
            self.store_soon(now);
        }
    }

    pub(super) fn step_ended(&mut self, index: usize, position: usize, outcome: Result<(), String>, now: Timestamp) {
        let entry = self.entry(index);
        if entry.stage.is_final() || entry.open_step() != Some(position) {
            return;
        }
        let has_succeeded = outcome.is_ok();
        self.actions.push(Action::Tell(index, TurnCall::Step(position), has_succeeded));
        self.change(index, now, |entry| entry.steps[position].outcome = Some(outcome));
        if !has_succeeded {
            let entry = &mut self.minions[index].entry;
            entry.job = entry.steps[position].job.clone();
            self.cut_turn_short(index, now);
        } else if position + 1 == self.terms.before + self.terms.after && self.terms.after > 0 {
            self.finish(index, Stage::Succeeded, self.entry(index).reason, now);
        } else {
            self.between_calls.insert(index);
        }
    }

    /// Fails a minion that is at its steps.
    pub(super) fn cut_turn_short(&mut self, index: usize, now: Timestamp) {
        let reason = if self.entry(index).stage == Stage::After { Reason::AfterFailed } else { Reason::BeforeFailed };
        self.finish(index, Stage::Failed, Some(reason), now);
    }

    pub(super) fn step_not_sent(&mut self, index: usize, setback: Setback, now: Timestamp) {
        self.publishes -= 1;
        if self.entry(index).stage.is_final() {
            return;
        }
        let why = match setback {
            Setback::Later(_) if self.may_wait_for_master(index, now) && self.is_at_first_call(index) => {
                return self.put_back(index, now);
            }
            Setback::Later(_) if self.may_wait_for_master(index, now) => return self.withdraw_intent(index, now),
            Setback::Later(why) | Setback::Refused(why) => why,
            Setback::KeysGone | Setback::Capped(_) => "no minion matches its target".into(),
        };
        let Some(position) = self.entry(index).open_step() else { return };
        self.minions[index].entry.steps[position] = StepRun { is_unsent: true, ..StepRun::default() };
        self.step_ended(index, position, Err(format!("It was not sent: {why}.")), now);
    }

    /// The job has surely not gone out to a minion whose steps before it have run.
    pub(super) fn job_not_sent(&mut self, index: usize, setback: &Setback, now: Timestamp) {
        self.withdraw_intent(index, now);
        let reason = match setback {
            Setback::Later(_) | Setback::Capped(_) if self.may_wait_for_master(index, now) => return,
            Setback::Later(_) | Setback::Capped(_) => Reason::MasterFailed,
            Setback::KeysGone => Reason::UnknownMinion,
            Setback::Refused(why) => {
                self.halt(Reason::Refused, format!("The rollout stopped: {why}."), now);
                Reason::Refused
            }
        };
        self.finish(index, Stage::Skipped, Some(reason), now);
    }

    /// Puts off the next try on the minion's master. False once that has been away for too long.
    fn may_wait_for_master(&mut self, index: usize, now: Timestamp) -> bool {
        let master = &mut self.masters[self.minions[index].master];
        let waited = now.since(*master.away_since.get_or_insert(now));
        master.retry_at = now + (waited / 10).clamp(RETRY_AFTER, LONGEST_PAUSE);
        waited <= self.terms.deliver_within.unwrap_or_default().max(MASTER_PATIENCE)
    }
}
