//! Finds the minions that a new rollout must hold under the `exclusive` rules.

use std::slice;

use super::{
    definition::bound_calls,
    places::{Hold, Holds},
    service::Rollouts,
    state::occupancy::Host,
};
use crate::{
    engine::EngineError,
    identity::Principal,
    jobs::{JobError, Submission},
    model::{Call, MasterName, SideCall, deploy::MINION},
    policy::Authorized,
    salt::listed_minions,
};

impl Rollouts {
    /// Refuses a call before it has a job or pings a minion. Its row's transaction checks again.
    pub(super) async fn check_not_held(&self, call: &Authorized, submission: &Submission) -> Result<(), JobError> {
        if !self.may_be_limited(call.call()) {
            return Ok(());
        }
        // The rules have made a list of each target that they have judged.
        let mut minions = Vec::new();
        for part in call.sent() {
            let master = part.principal().master();
            let ids = part.target().map(listed_minions).unwrap_or_default();
            if master == self.tracker.masters.own() {
                self.places.refresh(ids.iter().cloned().collect()).await;
            }
            minions.extend(ids.into_iter().map(|id| Host { master: master.clone(), id }));
        }
        if call.call().options.subset.is_some() {
            return Ok(());
        }
        let db = &self.store.db;
        self.holds(call, submission, &minions).await?.check_free(db, db.into()).await
    }

    fn may_be_limited(&self, call: &Call) -> bool {
        !call.options.rollout.rules.is_empty() && self.policy.calls.has_limits()
    }

    /// For its own `minions`, and for those of its steps elsewhere.
    pub(super) async fn holds(
        &self,
        call: &Authorized,
        submission: &Submission,
        minions: &[Host],
    ) -> Result<Holds, JobError> {
        let mut holds =
            Holds { parent: submission.parent.as_ref().map(|(load, _)| load.jid.clone()), ..Holds::default() };
        if !self.may_be_limited(call.call()) {
            return Ok(holds);
        }
        let caller = call.principal();
        let masters = Vec::from_iter(call.sent().iter().map(|part| part.principal().master().clone()));
        let mut calls = bound_calls(call.call());
        calls.extend(call.call().of_rollback());
        holds.wanted = self.holds_for(caller, &calls, &masters, minions).await?;
        for SideCall { call: step, .. } in call.call().side_calls(MINION).into_iter().filter(|side| side.is_elsewhere) {
            let Some(target) = &step.target else { continue };
            for there in self.policy.reach.on_masters(caller, step.master.as_ref())? {
                let master = there.master();
                let ids = match self.jobs.history.resolve(master, target.clone()).await {
                    Err(EngineError::NoMinions | EngineError::BadTarget(_)) => continue,
                    other => other?,
                };
                let minions = Vec::from_iter(ids.into_iter().map(|id| Host { master: master.clone(), id }));
                holds
                    .wanted
                    .extend(self.holds_for(caller, slice::from_ref(&step), slice::from_ref(master), &minions).await?);
            }
        }
        Ok(holds)
    }

    async fn holds_for(
        &self,
        caller: &Principal,
        calls: &[Call],
        masters: &[MasterName],
        minions: &[Host],
    ) -> Result<Vec<Hold>, JobError> {
        let mut limits =
            self.policy.calls.limits_for(caller.requester(), caller.action(), masters, calls, minions.len());
        limits.retain(|limit| limit.max_unavailable.is_none());
        let bounds = self.places.bounds(limits).await?;
        Ok(minions.iter().flat_map(|minion| bounds.holds(minion)).collect())
    }
}
