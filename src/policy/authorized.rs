//! A call that may be sent.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::Binding;
use crate::{
    audit,
    engine::{Credential, EngineError},
    identity::Principal,
    model::{AuditRecord, Batch, Call, Load, MasterAddress, MasterName, Target, rollout::Approvals},
    salt::{listed_minions, queue},
};

/// A call that its caller's permissions and the rules allow.
#[derive(Clone, Debug)]
pub struct Authorized {
    pub(super) call: Call,
    pub(super) principal: Principal,
    /// The minions that were checked, where the call must go to exactly those.
    pub(super) narrowed: Option<Target>,
    pub(super) left_to_master: bool,
    pub(super) limits: Vec<Binding>,
    pub(super) parts: Vec<(MasterName, Result<Authorized, EngineError>)>,
}

impl Authorized {
    pub(super) fn new(principal: Principal, call: Call) -> Self {
        Self { call, principal, narrowed: None, left_to_master: false, limits: Vec::new(), parts: Vec::new() }
    }

    /// As the user gave it, but for the batch and the approvals that rules have set, and the names of those rules.
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn credential(&self) -> &Credential {
        self.principal.credential()
    }

    /// Where it goes, unless it has [parts](Self::parts).
    pub fn master(&self) -> MasterAddress {
        self.principal.master_address()
    }

    /// Of a call to several masters: the call on each, or why that master cannot take it.
    pub fn parts(&self) -> &[(MasterName, Result<Self, EngineError>)] {
        &self.parts
    }

    /// Whether the check is still to come, from the master. Nothing may be done for such a call without the master.
    pub fn is_left_to_master(&self) -> bool {
        self.left_to_master
    }

    /// What to publish to. Where saltgate is the only check, that is exactly the minions that were checked.
    pub fn target(&self) -> Option<&Target> {
        self.narrowed.as_ref().or(self.call.target.as_ref())
    }

    /// The call on each master that it goes to.
    pub fn sent(&self) -> Vec<&Self> {
        if self.parts.is_empty() { vec![self] } else { self.parts.iter().flat_map(|(_, part)| part).collect() }
    }

    /// Fails the part for that master. A call to one master has no parts, and gets the error back.
    pub(super) fn fail_on(&mut self, master: &MasterName, error: EngineError) -> Result<(), EngineError> {
        let Some((_, part)) = self.parts.iter_mut().find(|(own, _)| own == master) else { return Err(error) };
        *part = Err(error);
        Ok(())
    }

    pub(super) fn set_target(&mut self, master: &MasterName, target: Target) {
        match self.parts.iter_mut().find(|(own, _)| own == master) {
            Some((_, part)) => part.iter_mut().for_each(|part| part.narrowed = Some(target.clone())),
            None => self.narrowed = Some(target),
        }
    }

    /// `None` leaves the batch as it is. Of two numbers of approvals the higher holds.
    pub(super) fn restrict(&mut self, batch: Option<Batch>, approvals: Option<Approvals>) {
        self.parts.iter_mut().flat_map(|(_, part)| part).for_each(|part| part.restrict(batch, approvals.clone()));
        let options = &mut self.call.options;
        options.batch = batch.or(options.batch);
        options.rollout.approvals =
            options.rollout.approvals.take().into_iter().chain(approvals).max_by_key(|own| own.needed);
    }

    /// Notes rules that slow the call down or have it hold its minions. That makes it a rollout.
    pub(super) fn name_rules(&mut self, names: impl IntoIterator<Item = String>) {
        self.call.options.rollout.rules.extend(names);
    }

    /// For a step: its state run waits on the minion for any other, such as the step of another turn.
    pub fn wait_for_other_runs(&mut self) {
        self.parts.iter_mut().flat_map(|(_, part)| part).for_each(Self::wait_for_other_runs);
        if queue::should_wait(&self.call) {
            queue::enqueue(&mut self.call);
        }
    }

    /// For a rollback that the `approvals` of its rollout cover. If the rules now ask for more, it waits for those.
    pub fn approved_by(mut self, approvals: usize) -> Self {
        self.call.options.rollout.approvals.take_if(|asked| asked.needed <= approvals);
        self
    }

    /// Whoever may run states may test them, though a limit on their arguments does not list `test`.
    pub fn into_test_run(mut self) -> Self {
        self.call.kwarg.insert("test".into(), true.into());
        self.call.options.ret.clear();
        self
    }

    /// The caller stores it with the call's job. `minions` are those that the call is known to be for.
    pub fn audit_record(&self, load: &Load, minions: Vec<String>) -> AuditRecord {
        audit::call(&self.principal, &self.call, load, minions)
    }

    /// Of the minions that the target lists, keeps on each master only those that `minions` has for it.
    pub fn keep_only(&mut self, minions: &BTreeMap<MasterName, BTreeSet<String>>) {
        for (master, part) in &mut self.parts {
            let listed = part.iter().filter_map(Self::target).flat_map(listed_minions);
            let kept = Vec::from_iter(listed.filter(|id| minions.get(master).is_some_and(|own| own.contains(id))));
            part.iter_mut().for_each(|part| part.narrowed = Some(Target::list(kept.clone())));
        }
    }
}

/// A part of a rollout that may be sent, on the rules' present terms.
pub struct Wave {
    /// A plain call, without the rollout's options.
    pub call: Authorized,
    /// How many of the rollout's minions may be at work at a time.
    pub most: Option<usize>,
    pub approvals: Option<Approvals>,
}
