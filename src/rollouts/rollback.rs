//! Starts the rollback of a rollout: a rollout of its own, with the same steps and check.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use super::{definition::Definition, service::Rollouts, state::occupancy::Host};
use crate::{
    identity::Principal,
    jobs::{FollowUps, IdempotencyKey, JobError, Submission, Watch, tracker::LiveJob},
    model::{
        Call, Functions, LocalOptions, Purpose,
        rollout::{Budget, RolloutOptions},
    },
};

/// Who sets a rollback off.
pub enum Trigger {
    Person,
    /// The rollout itself, which has had this many approvals.
    Budget {
        approvals: usize,
    },
}

impl Rollouts {
    /// The new job is the caller's own. It goes by their rights and the present rules, and needs its own approval.
    pub async fn roll_back(
        self: &Arc<Self>,
        caller: &Principal,
        job: Watch,
        key: Option<IdempotencyKey>,
    ) -> Result<Watch, JobError> {
        self.start_rollback(caller.clone(), job.live().clone(), Trigger::Person, key).await
    }

    pub(super) async fn start_rollback(
        self: &Arc<Self>,
        caller: Principal,
        live: Arc<LiveJob>,
        trigger: Trigger,
        key: Option<IdempotencyKey>,
    ) -> Result<Watch, JobError> {
        let rollouts = self.clone();
        let asker = caller.clone();
        self.jobs
            .calls
            .start_once(asker, key, |_| async move { rollouts.submit_rollback(&caller, &live, trigger).await })
            .await
    }

    async fn submit_rollback(
        &self,
        caller: &Principal,
        live: &Arc<LiveJob>,
        trigger: Trigger,
    ) -> Result<Watch, JobError> {
        let calls = &self.jobs.calls;
        let job = live.job();
        let refuse = |why: &str| JobError::Conflict(format!("job {} cannot be rolled back: {why}", job.jid()));
        if job.load.options.rollout.rollback.is_none() {
            return Err(refuse("its call has no `rollback`"));
        } else if job.end().is_none() && matches!(trigger, Trigger::Person) {
            return Err(refuse("it has not ended; cancel it first"));
        }
        let Definition { call, hidden, .. } =
            self.definition(job.jid()).await?.ok_or_else(|| refuse("its call is no longer known"))?;
        let call = rollback_of(call).ok_or_else(|| refuse("its call has no `rollback`"))?;
        let follow_ups = calls.follow_ups(job.jid(), refuse).await?;
        let (minions, undone) = self.to_roll_back(live, &follow_ups).await?;
        if minions.is_empty() {
            return Err(refuse("no minion has been sent it and not been rolled back since"));
        }
        let minions = Vec::from_iter(minions.into_iter().map(|host| (host.master, host.id)));
        let mut call = calls.authorize_again(caller, &job, call, &minions, &[]).await?;
        let mut submission = Submission { hidden, rollback_of: Some(job.jid().clone()), ..Submission::default() };
        if let Trigger::Budget { approvals } = trigger {
            call = call.approved_by(approvals);
            submission.parent = Some((job.load.clone(), Purpose::Rollback));
            submission.action.clone_from(&job.load.cause.action);
            submission.stack.clone_from(&job.load.cause.stack);
        }
        calls.follow_up(&follow_ups, &call, submission, &undone).await
    }

    /// The minions that the job or a later retry may have run on, latest first, and those jobs.
    async fn to_roll_back(
        &self,
        live: &Arc<LiveJob>,
        follow_ups: &FollowUps,
    ) -> Result<(Vec<Host>, Vec<Arc<LiveJob>>), JobError> {
        let mut sent = HashMap::new();
        let mut undone = Vec::new();
        for (position, live) in [live].into_iter().chain(&follow_ups.later).enumerate() {
            let job = live.job();
            if job.load.cause.rollback_of.is_some() {
                for answer in job.returns().values().filter(|answer| answer.success) {
                    sent.remove(&Host::of(&job, &answer.minion));
                }
                continue;
            }
            let ledger = self.store.ledger(job.jid()).await?.into_iter().enumerate();
            for (index, (name, entry)) in ledger.filter(|(_, (_, entry))| entry.may_have_run()) {
                sent.insert(Host::of(&job, &name), (position, entry.sent_at, index));
            }
            undone.push(live.clone());
        }
        let mut sent = Vec::from_iter(sent);
        sent.sort_unstable_by_key(|(_, when)| Reverse(*when));
        Ok((sent.into_iter().map(|(host, _)| host).collect(), undone))
    }
}

/// It goes as slowly as the job did, begins at once, and stops at its first failure.
fn rollback_of(call: Call) -> Option<Call> {
    let RolloutOptions { rollback, waves, check, before, after, order, one_per, .. } = call.options.rollout;
    let rollback = rollback?;
    let max_failures = Some(Budget::Count(0));
    let rollout = RolloutOptions { max_failures, waves, check, before, after, order, one_per, ..Default::default() };
    Some(Call {
        fun: Functions::One(rollback.fun),
        arg: rollback.arg,
        kwarg: rollback.kwarg,
        options: LocalOptions { rollout, literal_arguments: false, ..call.options },
        ..call
    })
}
