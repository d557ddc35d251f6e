//! Finds the minions that a rollout must hold under the `exclusive` rules.

use std::slice;

use super::{
    definition::{Definition, bound_calls},
    places::{Hold, Holds},
    service::Rollouts,
    state::{Stage, occupancy::Host},
};
use crate::{
    engine::EngineError,
    jobs::{JobError, Submission},
    model::{ActionLink, Call, Jid, Load, MasterChoice, MasterName, SideCall, User, deploy::MINION},
    policy::Authorized,
    salt::listed_minions,
};

/// Whose rollout it is, as the rules see that.
struct Requester<'a> {
    user: &'a User,
    action: Option<&'a ActionLink>,
    masters: &'a [MasterName],
}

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

    /// What a new rollout on these minions must hold. The rollouts before it have taken theirs by then.
    pub(super) async fn holds(
        &self,
        call: &Authorized,
        submission: &Submission,
        minions: &[Host],
    ) -> Result<Holds, JobError> {
        let mut holds =
            Holds { own: submission.parent.iter().map(|(load, _)| load.jid.clone()).collect(), ..Holds::default() };
        let Some(revision) = self.policy.calls.exclusive_revision().filter(|_| self.may_be_limited(call.call())) else {
            return Ok(holds);
        };
        let caller = call.principal();
        let masters = Vec::from_iter(call.sent().iter().map(|part| part.principal().master().clone()));
        let requester = Requester { user: caller.requester(), action: caller.action(), masters: &masters };
        holds.wanted = self.holds_on_own(&requester, call.call(), minions).await?;
        holds.wanted.extend(self.holds_elsewhere(&requester, call.call()).await?);
        holds.revision = revision;
        if !holds.wanted.is_empty() {
            self.hold_for_earlier().await?;
        }
        Ok(holds)
    }

    /// Has each open rollout that is older than the rules take the minions that it would have held under them.
    pub(super) async fn hold_for_earlier(&self) -> Result<(), JobError> {
        let Some(revision) = self.policy.calls.exclusive_revision() else { return Ok(()) };
        let db = &self.store.db;
        for jid in Holds::outdated(db, revision).await? {
            let wanted = self.wanted_by(&jid).await?;
            Holds { wanted, revision, own: Vec::new() }.take_free(db, &jid).await?;
        }
        Ok(())
    }

    /// The same, for a look at the places, which must work while the jobs' store is away.
    pub(super) async fn try_hold_for_earlier(&self) {
        if let Err(error) = self.hold_for_earlier().await {
            tracing::debug!(%error, "cannot find the minions that earlier rollouts hold");
        }
    }

    /// Refuses a wave on minions that another job holds, as one may under a rule that is newer than the rollout.
    pub(super) async fn check_wave_not_held(
        &self,
        load: &Load,
        calls: &[Call],
        total: usize,
        minions: &[Host],
    ) -> Result<(), JobError> {
        if self.policy.calls.exclusive_revision().is_none() {
            return Ok(());
        }
        let mut limits = self.policy.calls.limits_on(load, calls, total);
        limits.retain(|limit| limit.max_unavailable.is_none());
        let bounds = self.places.bounds(limits).await?;
        let wanted = Vec::from_iter(minions.iter().flat_map(|minion| bounds.holds(minion)));
        if !wanted.is_empty() {
            self.hold_for_earlier().await?;
        }
        let own = [&load.jid].into_iter().chain(&load.cause.parent).cloned().collect();
        let db = &self.store.db;
        Holds { wanted, own, ..Holds::default() }.check_free(db, db.into()).await
    }

    async fn wanted_by(&self, jid: &Jid) -> Result<Vec<Hold>, JobError> {
        // One that cannot be read starts no turn either.
        let Some((Definition { call, .. }, live)) = self.definition(jid).await?.zip(self.tracker.find(jid).await?)
        else {
            return Ok(Vec::new());
        };
        let job = live.job();
        let load = &job.load;
        let Some(user) = load.requester().filter(|_| !call.is_indivisible()) else { return Ok(Vec::new()) };
        let ledger = self.store.ledger(jid).await?;
        let reached = ledger.iter().filter(|(_, entry)| entry.stage != Stage::Skipped);
        let minions = Vec::from_iter(reached.map(|(name, _)| Host::of(&job, name)));
        let action = load.cause.action_link();
        let requester = Requester { user: &user, action: action.as_ref(), masters: load.all_masters() };
        let mut wanted = self.holds_on_own(&requester, &call, &minions).await?;
        // A step's master that is away must not have the calls to all other masters refused.
        wanted.extend(self.holds_elsewhere(&requester, &call).await.unwrap_or_default());
        Ok(wanted)
    }

    async fn holds_on_own(
        &self,
        requester: &Requester<'_>,
        call: &Call,
        minions: &[Host],
    ) -> Result<Vec<Hold>, JobError> {
        let mut calls = bound_calls(call);
        calls.extend(call.of_rollback());
        self.holds_for(requester, &calls, minions).await
    }

    /// For the minions of its steps that have a target.
    async fn holds_elsewhere(&self, requester: &Requester<'_>, call: &Call) -> Result<Vec<Hold>, JobError> {
        let mut wanted = Vec::new();
        for SideCall { call: step, .. } in call.side_calls(MINION).into_iter().filter(|side| side.is_elsewhere) {
            let Some(target) = &step.target else { continue };
            let masters = match step.master.as_ref().filter(|_| step.master != call.master) {
                Some(MasterChoice::One(name)) if name.is_several() => Vec::from_iter(self.tracker.masters.names()),
                Some(MasterChoice::One(name)) => vec![name.clone()],
                _ => requester.masters.to_vec(),
            };
            for master in &masters {
                let ids = match self.jobs.history.resolve(master, target.clone()).await {
                    Err(EngineError::NoMinions | EngineError::BadTarget(_)) => continue,
                    other => other?,
                };
                let minions = Vec::from_iter(ids.into_iter().map(|id| Host { master: master.clone(), id }));
                let there = Requester { masters: slice::from_ref(master), ..*requester };
                wanted.extend(self.holds_for(&there, slice::from_ref(&step), &minions).await?);
            }
        }
        Ok(wanted)
    }

    async fn holds_for(
        &self,
        requester: &Requester<'_>,
        calls: &[Call],
        minions: &[Host],
    ) -> Result<Vec<Hold>, JobError> {
        let Requester { user, action, masters } = *requester;
        let mut limits = self.policy.calls.limits_for(user, action, masters, calls, minions.len());
        limits.retain(|limit| limit.max_unavailable.is_none());
        let bounds = self.places.bounds(limits).await?;
        Ok(minions.iter().flat_map(|minion| bounds.holds(minion)).collect())
    }
}
