//! What people do to a rollout: approve, reject, pause, resume and cancel it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    definition::Definition,
    error::RolloutError,
    service::Rollouts,
    state::APPROVAL_WITHIN,
    store::{Handover, Head, Stepper},
};
use crate::{
    audit,
    cluster::work::{Fence, FenceError},
    engine::EngineError,
    identity::{IdentityError, Principal, Support, acl::Right},
    jobs::{
        JobError, Watch,
        state::{Input, JobState, Role},
        tracker::{self, LiveJob},
    },
    model::{
        Call, Jid, Load, MasterChoice, Target, Timestamp,
        rollout::{Phase, Step, StepKind, Steps},
    },
    policy::{PolicyError, check_right},
};

const MAX_STEPS: usize = 1000;
const MAX_COMMENT_BYTES: usize = 1000;
/// Long enough for a takeover, and for minions that do not answer the kill.
const END_WITHIN: Duration = Duration::from_secs(60);

/// What goes with a step.
enum Detail {
    None,
    Comment(String),
    Handover(Handover),
}

impl Detail {
    fn of(comment: Option<String>) -> Result<Self, RolloutError> {
        if comment.as_ref().is_some_and(|text| text.len() > MAX_COMMENT_BYTES) {
            return Err(RolloutError::CommentTooLong(MAX_COMMENT_BYTES));
        }
        Ok(comment.map_or(Self::None, Self::Comment))
    }

    fn comment(&self) -> Option<String> {
        if let Self::Comment(text) = self { Some(text.clone()) } else { None }
    }
}

impl Rollouts {
    pub async fn pause(&self, caller: &Principal, job: &Watch) -> Result<(), RolloutError> {
        self.jobs.calls.check_may_stop(caller, job).await?;
        self.take_step(caller, job, StepKind::Paused, Detail::None).await
    }

    /// Someone else's rollout goes on only for a caller who could make its call.
    pub async fn resume_paused(&self, caller: &Principal, job: &Watch) -> Result<(), RolloutError> {
        if !caller.owns_job(&job.peek().load) {
            self.check_may_call(caller, job.live()).await?;
        }
        self.take_step(caller, job, StepKind::Resumed, Detail::None).await
    }

    /// Has a rollout go on by an admin's rights. The job stays its requester's.
    pub async fn take_over(&self, admin: &Principal, job: &Watch) -> Result<(), RolloutError> {
        check_right(admin, Right::Admin, "take a rollout over")?;
        let definition = if job.peek().end().is_none() { self.definition(job.jid()).await? } else { None };
        let definition = definition.ok_or_else(|| RolloutError::conflict(job.jid(), "is no running rollout"))?;
        self.check_may_call(admin, job.live()).await?;
        let definition = Definition { delegation: self.identity.delegations.delegate(admin).await?, ..definition };
        let request = self.encrypt(&definition);
        let handover = Handover { request, owner: admin.owner().clone() };
        self.take_step(admin, job, StepKind::TakenOver, Detail::Handover(handover)).await
    }

    pub async fn approve(&self, caller: &Principal, job: &Watch, comment: Option<String>) -> Result<(), RolloutError> {
        self.check_approver(caller, job.live()).await?;
        self.check_has_owner(job.live()).await?;
        self.take_step(caller, job, StepKind::Approved, Detail::of(comment)?).await
    }

    /// Spares an approver from approving what cannot run. Each wave checks the owner again.
    async fn check_has_owner(&self, live: &LiveJob) -> Result<(), RolloutError> {
        let load = live.load();
        let has_ended = live.lock().state.has_ended();
        let Some(definition) = self.definition(&live.jid).await?.filter(|_| !has_ended) else { return Ok(()) };
        let master = load.master.clone();
        match self.identity.delegations.resume_on(&master, &definition.delegation, Support::Approver).await {
            Err(IdentityError::Forbidden(why)) => Err(RolloutError::conflict(
                &live.jid,
                format!("could not run, since {why}: reject it, or have an admin take it over"),
            )),
            _ => Ok(()),
        }
    }

    /// The requester may withdraw their own.
    pub async fn reject(&self, caller: &Principal, job: &Watch, comment: Option<String>) -> Result<(), RolloutError> {
        if !caller.owns_job(&job.peek().load) {
            self.check_approver(caller, job.live()).await?;
        }
        self.take_step(caller, job, StepKind::Rejected, Detail::of(comment)?).await?;
        self.await_end(job.live()).await
    }

    /// The step keeps any driver from sending more. The driver then kills what runs. There is no caller where a rollout
    /// passes its own cancel on to its rollback.
    pub(super) async fn call_off(&self, caller: Option<&Principal>, live: &Arc<LiveJob>) -> Result<(), RolloutError> {
        let is_driven_here = live.lock().state.role() == Role::Driver;
        match self.add_step(live, StepKind::Cancelled, caller, Detail::None).await {
            // It is still being accepted, or never was.
            Err(RolloutError::NoRollout(_)) => return Ok(tracker::stop(&self.tracker, live).await?),
            Err(RolloutError::Job(JobError::Db(_))) if is_driven_here => self.tracker.apply(live, Input::CancelBegan),
            Ok(()) | Err(RolloutError::Conflict { .. }) => {}
            Err(other) => return Err(other),
        }
        self.await_end(live).await
    }

    async fn await_end(&self, live: &LiveJob) -> Result<(), RolloutError> {
        let late = |_| EngineError::Unanswered("nothing further starts, but the job has not ended yet".into());
        Ok(tokio::time::timeout(END_WITHIN, live.until(JobState::has_ended)).await.map_err(late)?)
    }

    /// The jobs that wait for this viewer's approval or confirmation, newest first.
    pub async fn awaiting(
        &self,
        viewer: &Principal,
        before: Option<&Jid>,
        limit: usize,
    ) -> Result<Vec<Watch>, RolloutError> {
        let mut found = Vec::new();
        for jid in self.store.in_phase(Phase::AwaitingApproval).await? {
            if found.len() < limit
                && before.is_none_or(|before| jid < *before)
                && let Some(live) = self.tracker.find(&jid).await?
                && self.may_approve(viewer, &live).await?
            {
                found.push(Watch::new(&self.tracker, &self.policy, viewer, live));
            }
        }
        Ok(found)
    }

    /// Whether the viewer's approval would be taken now.
    pub(super) async fn may_approve(&self, viewer: &Principal, live: &Arc<LiveJob>) -> Result<bool, RolloutError> {
        let job = live.job();
        let is_open = job.end().is_none() && !self.has_approved(viewer, &job.notes.steps);
        Ok(is_open && self.why_no_approver(viewer, live).await?.is_none())
    }

    fn has_approved(&self, caller: &Principal, steps: &Steps) -> bool {
        steps.approvals().any(|step| self.has_taken(caller, step))
    }

    /// Whether the caller has asked for the rollout. It reads the row, since the job's copy of the steps may not have
    /// reached this replica yet. Without a row the answer is yes, which is the safe one.
    async fn has_requested(&self, caller: &Principal, jid: &Jid) -> Result<bool, RolloutError> {
        let head = self.store.head(jid).await?.unwrap_or_default();
        Ok(head.steps.find(StepKind::Requested).is_none_or(|step| self.has_taken(caller, step)))
    }

    fn has_taken(&self, caller: &Principal, step: &Step) -> bool {
        step.by.as_ref().is_some_and(|by| self.identity.accounts.are_one_person(caller, by, &step.holders))
    }

    async fn check_approver(&self, caller: &Principal, live: &Arc<LiveJob>) -> Result<(), RolloutError> {
        caller.check_token().map_err(PolicyError::from)?;
        if live.load().gates().approvals == 0 {
            return Err(RolloutError::conflict(&live.jid, "needs no approval"));
        }
        let why = self.why_no_approver(caller, live).await?;
        why.map_or(Ok(()), |why| Err(JobError::denied(caller, &format!("decide on job {}", live.jid), &why).into()))
    }

    async fn why_no_approver(&self, viewer: &Principal, live: &Arc<LiveJob>) -> Result<Option<String>, RolloutError> {
        let load = live.load();
        let why = match &load.options.rollout.approvals {
            None if viewer.owns_job(&load) => return Ok(None),
            None => "no rule asks for an approval, so its requester confirms it",
            Some(_) if !viewer.has(Right::Approve) => "that takes the permission {'@saltgate': [approve]}",
            Some(_) if self.has_requested(viewer, &live.jid).await? => {
                "it takes someone other than its requester, under any eauth, and than their keys"
            }
            Some(_) => return Ok(self.may_call(viewer, live).await?.err()),
        };
        Ok(Some(why.into()))
    }

    async fn check_may_call(&self, caller: &Principal, live: &Arc<LiveJob>) -> Result<(), RolloutError> {
        self.may_call(caller, live)
            .await?
            .map_err(|why| JobError::denied(caller, &format!("go on with job {}", live.jid), &why).into())
    }

    /// Whether someone's own permissions cover the call on the minions that were fixed, and if not, why.
    pub(super) async fn may_call(
        &self,
        who: &Principal,
        live: &Arc<LiveJob>,
    ) -> Result<Result<(), String>, RolloutError> {
        let Some(Definition { call, .. }) = self.definition(&live.jid).await? else {
            return Ok(Err("its call is no longer known".into()));
        };
        let job = live.job();
        let is_real = |name: &&str| !name.starts_with("*@") && !job.notes.reasons.contains_key(*name);
        let mut names =
            BTreeSet::from_iter(job.results().into_iter().map(|(name, _)| name).filter(is_real).map(String::from));
        if names.is_empty() {
            names.extend(job.silent().iter().cloned());
        }
        for (master, ids) in self.tracker.by_master(live, Vec::from_iter(names)) {
            let target = call.target.as_ref().map(|_| Target::list(ids.into_keys()));
            let own = Call { master: Some(MasterChoice::One(master)), target, ..call.clone() };
            match self.policy.calls.has_permission(who, own).await {
                Err(PolicyError::Engine(error)) if !matches!(error, EngineError::NoMinions) => return Err(error.into()),
                Err(refusal) => return Ok(Err(live.lock().hidden.mask_text(&refusal.to_string()))),
                Ok(()) => {}
            }
        }
        Ok(Ok(()))
    }

    async fn take_step(
        &self,
        caller: &Principal,
        job: &Watch,
        kind: StepKind,
        detail: Detail,
    ) -> Result<(), RolloutError> {
        if !job.peek().load.kind.is_rollout() {
            return Err(RolloutError::conflict(job.jid(), format!("is no rollout, so it cannot be {kind}")));
        }
        let comment = detail.comment();
        self.add_step(job.live(), kind, Some(caller), detail).await?;
        audit::act_on_job(caller, &kind.to_string(), job.jid(), comment.as_deref());
        // The step is taken, whatever becomes of its record.
        let _ = self.tracker.journal.recorder.settled().await;
        Ok(())
    }

    /// Stores a person's step, which wakes the driver.
    async fn add_step(
        &self,
        live: &Arc<LiveJob>,
        kind: StepKind,
        by: Option<&Principal>,
        detail: Detail,
    ) -> Result<(), RolloutError> {
        let none = || RolloutError::NoRollout(live.jid.clone());
        let mut locked = self.store.lock(&live.jid).await?.ok_or_else(none)?;
        let appended = self.append_step(live, &mut locked.head, kind, by, detail.comment());
        appended.map_err(|why| RolloutError::conflict(&live.jid, why))?;
        let handover = if let Detail::Handover(handover) = &detail { Some(handover) } else { None };
        let head = locked.save(live.load().gates(), handover, Stepper::Person).await.map_err(|error| match error {
            FenceError::Db(error) => error.into(),
            FenceError::Lost => none(),
        })?;
        self.tracker.apply(live, Input::Stepped(head.steps));
        Ok(())
    }

    /// Stores a step of the driver's, unless another step has overtaken it.
    pub(super) async fn add_own_step(&self, live: &LiveJob, kind: StepKind, fence: &Fence) -> Result<(), FenceError> {
        let mut locked = self.store.lock(&live.jid).await?.ok_or(FenceError::Lost)?;
        if self.append_step(live, &mut locked.head, kind, None, None).is_ok() {
            locked.save(live.load().gates(), None, Stepper::Driver(fence)).await?;
        }
        Ok(())
    }

    fn append_step(
        &self,
        live: &LiveJob,
        head: &mut Head,
        kind: StepKind,
        by: Option<&Principal>,
        comment: Option<String>,
    ) -> Result<(), String> {
        let load = live.load();
        head.is_open &= !live.lock().state.has_ended();
        if self.judge_step(&load, head, kind, by)? {
            let after = head.steps.0.last().map_or(load.started_at, |last| last.at) + Duration::from_micros(1);
            head.steps.0.insert(Step {
                at: Timestamp::now().max(after),
                step: kind,
                by: by.map(|by| by.user().clone()),
                holders: by.filter(|_| kind == StepKind::Approved).map(|by| by.holders().to_vec()).unwrap_or_default(),
                comment,
            });
        }
        Ok(())
    }

    /// Whether a step changes anything, or why it cannot be taken now.
    fn judge_step(&self, load: &Load, head: &Head, kind: StepKind, by: Option<&Principal>) -> Result<bool, String> {
        use {Phase::*, StepKind::*};
        if !head.is_open || head.steps.abort().is_some() {
            return Err("has ended".into());
        }
        match (kind, load.gates().phase(&head.steps)) {
            (Approved, AwaitingApproval) if by.is_some_and(|by| self.has_approved(by, &head.steps)) => {
                Err("has your approval already".into())
            }
            (Approved, AwaitingApproval) if Timestamp::now() > load.started_at + APPROVAL_WITHIN => {
                Err("has expired".into())
            }
            (StepKind::Paused | TakenOver, _) if head.steps.0.len() >= MAX_STEPS => {
                Err("has had too many steps".into())
            }
            (StepKind::Paused, Phase::Paused) | (Resumed, Scheduled | Active) => Ok(false),
            (Started, Scheduled | Active) => Ok(head.steps.find(Started).is_none()),
            (Cancelled | TakenOver, _)
            | (Previewed, Previewing)
            | (Rejected, Previewing | AwaitingApproval)
            | (Approved | Expired, AwaitingApproval)
            | (StepKind::Paused, Scheduled | Active)
            | (StepKind::RollingBack, Active)
            | (Resumed, Phase::Paused) => Ok(true),
            (_, phase) => Err(format!("is {phase}, so it cannot be {kind}")),
        }
    }
}
