//! Checks each wave against the owner's rights and the rules.

use super::context::{Context, setback};
use crate::{
    identity::{Principal, Support},
    model::{
        Call, LocalOptions, MasterChoice, Target,
        rollout::{RolloutOptions, StepKind},
    },
    policy::{Authorized, PolicyError},
    rollouts::state::{Group, Setback},
};

impl Context {
    /// The owner, with their present rights. An approver has vouched for the call, so the owner's last login counts
    /// even after it has expired.
    pub(super) async fn owner(&self, master: usize) -> Result<Principal, PolicyError> {
        let load = self.live.load();
        let is_taken_over = self.live.lock().state.job().notes.steps.find(StepKind::TakenOver).is_some();
        let caller = {
            let mut caller = self.caller.lock();
            // An action's rights never expire, so whether its caller still exists must be looked up.
            caller.take_if(|caller| is_taken_over || caller.runs_action() || caller.check_token().is_err());
            caller.clone()
        };
        if let Some(caller) = caller {
            // A stack's step has no token that an end of its owner's sessions would revoke.
            self.rollouts.identity.delegations.check_not_ended(&self.definition.delegation)?;
            return Ok(caller);
        }
        let is_vouched = self.approvals() > 0;
        let stored = if is_taken_over { self.rollouts.definition(&load.jid).await? } else { None };
        let delegation = stored.as_ref().unwrap_or(&self.definition).delegation.clone();
        let support = if is_vouched { Support::Approver } else { Support::Nobody };
        let rights = self.rollouts.identity.delegations.resume_on(&self.masters[master], &delegation, support).await?;
        let owner = load.owner().unwrap_or_else(|| rights.owner().clone());
        Ok(rights.on_behalf_of(owner).in_action(load.cause.action_link()))
    }

    /// Keeps the caller's login, in case this replica drives the rollout again.
    pub fn keep_caller(&self) {
        if let Some(caller) = self.caller.lock().take().filter(Principal::is_masters_user) {
            let mut callers = self.rollouts.callers.lock();
            callers.retain(|_, earlier| earlier.check_token().is_ok());
            callers.insert(self.live.jid.clone(), caller);
        }
    }

    pub(super) fn approvals(&self) -> usize {
        let entry = self.live.lock();
        let job = entry.state.job();
        job.notes.steps.approvals_by_others(job.load.requester().as_ref()).max(self.definition.approvals)
    }

    /// The rollout's call for these minions alone. Of the rollout's options it keeps only the check and the steps.
    pub(super) fn call_on(&self, master: usize, indexes: &[usize]) -> Call {
        let mut call = self.untargeted.clone();
        let RolloutOptions { check, before, after, .. } = std::mem::take(&mut call.options.rollout);
        let rollout = RolloutOptions { check, before, after, ..RolloutOptions::default() };
        call.options = LocalOptions { batch: None, subset: None, batch_events: false, rollout, ..call.options };
        if !self.definition.call.is_indivisible() {
            call.master = Some(MasterChoice::One(self.masters[master].clone()));
            call.target = Some(self.list(indexes));
        } else if self.definition.call.target.is_some() {
            call.target = Some(Target::list(self.live.job().results().into_iter().map(|(host, _)| host.to_owned())));
        }
        if call.master.is_none() {
            call.master = Some(MasterChoice::One(self.masters[master].clone()));
        }
        call
    }

    /// The job for minions that have been prepared. After their steps, which may have taken long or have been another
    /// driver's, the owner's rights are checked again.
    pub(super) async fn allowed_for(&self, group: &Group) -> Result<Authorized, Setback> {
        let prepared = self.allowed.lock().get(&group.master).cloned();
        if let Some(allowed) = prepared.filter(|_| self.untargeted.options.rollout.before.is_empty()) {
            return Ok(allowed);
        }
        let mut call = self.call_on(group.master, &group.indexes);
        call.options.rollout = RolloutOptions::default();
        let owner = self.owner(group.master).await.map_err(setback)?;
        self.rollouts.policy.calls.authorize_in_turn(&owner, call).await.map_err(setback)
    }

    /// Checks the owner's rights and the rules as they are now. A test run needs no approval.
    pub(super) async fn authorize(&self, group: &Group, is_test: bool) -> Result<Authorized, Setback> {
        let call = self.call_on(group.master, &group.indexes);
        let total = if call.is_indivisible() { self.live.job().silent().len() } else { self.definition.total };
        let owner = self.owner(group.master).await.map_err(setback)?;
        let wave = self.rollouts.policy.calls.authorize_wave(&owner, call, total).await.map_err(setback)?;
        if let Some(asked) = wave.approvals.filter(|asked| !is_test && asked.needed > self.approvals()) {
            return Err(Setback::Refused(format!("the rule {} now asks for an approval that it lacks", asked.rule)));
        }
        match wave.most.filter(|most| *most < *self.cap.lock() || *most < group.indexes.len()) {
            Some(most) => {
                *self.cap.lock() = most;
                Err(Setback::Capped(most))
            }
            None => Ok(wave.call),
        }
    }
}
