//! When a rollout is rolled back. The rollback is a rollout of its own, for which this one waits.

use super::{Action, Rollout, rollout::Rollback};
use crate::model::{
    Reason,
    rollout::{Phase, StepKind},
};

impl Rollout {
    /// Whether every turn is over, and a rollback is due or under way.
    pub(super) fn awaits_rollback(&self) -> bool {
        let is_due = || {
            let was_over_budget = matches!(self.halted, Some((Reason::OverBudget, _)));
            self.terms.has_rollback
                && self.cancel.is_none()
                && (was_over_budget || self.terms.budget.is_some_and(|(most, _)| self.failures > most))
                && self.minions.iter().any(|minion| minion.entry.may_have_run())
        };
        self.open == 0 && self.rollback != Some(Rollback::Done) && (self.phase() == Phase::RollingBack || is_due())
    }

    /// The rollback reads the ledger, so that is stored first.
    pub(super) fn roll_back(&mut self) {
        if self.rollback.is_some() || !self.awaits_rollback() || self.blocks_stop(false) || self.is_draining {
            return;
        }
        match self.phase() {
            Phase::RollingBack => {
                self.rollback = Some(Rollback::Running);
                self.actions.push(Action::RollBack);
            }
            Phase::Active if !std::mem::replace(&mut self.is_stepping, true) => {
                self.actions.push(Action::AddStep(StepKind::RollingBack));
            }
            _ => {}
        }
    }
}
