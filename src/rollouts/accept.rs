//! Makes a rollout of a call that was allowed.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{
    definition::Definition,
    driver::{Driver, Start},
    offload::LARGE_WORK,
    service::Rollouts,
    state::{Entry, Stage, occupancy::Host},
    store::{Handover, Head, NewRollout},
    work,
};
use crate::{
    cluster::work::Reservation,
    engine::EngineError,
    identity::{Delegation, Principal},
    jobs::{
        Accepted, JobError, Limit, RolloutService, Submission,
        state::Input,
        takeover::Driving,
        tracker::{LiveJob, requests},
    },
    model::{
        Call, Jid, Reason, Target, Timestamp,
        rollout::{Gates, Step, StepKind, Steps},
    },
    policy::Authorized,
    salt::steps,
};

/// How long the reply waits to learn whether the master takes the first wave.
const FIRST_WAVE_WITHIN: Duration = Duration::from_secs(40);

#[async_trait]
impl RolloutService for Rollouts {
    async fn check_room(&self, call: &Authorized, submission: &Submission) -> Result<(), JobError> {
        let would_wait = !Gates::of(&call.call().options.rollout, Timestamp::now()).is_open();
        if would_wait && self.store.waiting(call.principal().owner()).await? >= self.max_waiting {
            return Err(JobError::TooManyCalls(Limit::Waiting(self.max_waiting)));
        }
        self.check_not_held(call, submission).await
    }

    async fn begin(
        self: Arc<Self>,
        Accepted { live, supervisor, up, permit }: Accepted,
        call: &Authorized,
        submission: &Submission,
    ) -> Result<(), JobError> {
        let tracker = &self.tracker;
        let (start, reservation) = match self.store_new(&live, call, up, submission).await {
            Ok(stored) => stored,
            Err(error) => {
                let why = live.lock().hidden.mask_text(&error.to_string());
                tracker.apply(&live, Input::Refused { why, at: tracker.replica().clock().now() });
                tracker.tasks.spawn(supervisor.run());
                return Err(error);
            }
        };
        let driving = Driving::new(tracker, &live);
        let Some(reservation) = reservation else { return Ok(()) };
        let load = live.load();
        let is_at_once =
            !work::pings_first(&start.definition, &load) && start.definition.total > 0 && call.parts().is_empty();
        // A rollout that waits counts against the limit of waiting rollouts, and not of running calls.
        let permit = load.gates().is_open().then_some(permit);
        let (sender, first_wave) = oneshot::channel();
        reservation.run(|lease| {
            let driver = Driver::new(&self, &live, lease, start);
            driver.tell_of_first_wave(is_at_once.then_some(sender));
            tracker.apply(&live, Input::Released);
            let rollouts = self.clone();
            async move {
                let _permit = permit;
                rollouts.drive(driver, supervisor, driving).await
            }
        });
        match tokio::time::timeout(FIRST_WAVE_WITHIN, first_wave).await {
            Ok(Ok(Err::<(), EngineError>(refusal))) => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    async fn cancel(&self, caller: &Principal, live: &Arc<LiveJob>) -> Result<(), JobError> {
        Ok(self.call_off(Some(caller), live).await?)
    }

    async fn call_of(&self, jid: &Jid) -> Result<Option<(Call, Vec<String>)>, JobError> {
        Ok(self.definition(jid).await?.map(|Definition { call, hidden, .. }| (call, hidden)))
    }

    async fn drain(&self) {
        self.draining.cancel();
        self.blocking_stop.close();
        self.blocking_stop.wait().await;
    }
}

impl Rollouts {
    /// There is no reservation if another replica has the job already.
    async fn store_new(
        &self,
        live: &Arc<LiveJob>,
        call: &Authorized,
        up: Vec<String>,
        submission: &Submission,
    ) -> Result<(Start, Option<Reservation>), JobError> {
        let load = live.load();
        let caller = call.principal();
        let mut ledger = self.first_ledger(live, call.call(), up).await?;
        let open = ledger.iter().filter(|(_, entry)| !entry.stage.is_final());
        let minions = Vec::from_iter(open.map(|(name, _)| Host::of(&live.job(), name)));
        let (delegation, approvals) = self.rights_of(caller, submission).await?;
        let hidden = submission.hidden.clone();
        let total = minions.len();
        let mut definition =
            Definition { call: call.call().clone(), delegation, hidden, total, approvals, awaited_ranks: Vec::new() };
        definition.awaited_ranks = self.arrange(live, &definition, &mut ledger).await?;
        let holds = self.holds(call, submission, &minions).await?;
        let holders = caller.holders().to_vec();
        let asked =
            Step { at: load.started_at, step: StepKind::Requested, by: load.requester(), holders, comment: None };
        let steps = Steps((!load.gates().is_open()).then_some(asked).into_iter().collect());
        // Whoever finds the row must find the job.
        self.tracker.stored(live).await?;
        let request = self.encrypt(&definition);
        let (minions, ledger) = LARGE_WORK.run(|| (serde_json::to_string(&ledger).unwrap_or_default(), ledger)).await;
        let new = NewRollout {
            jid: &live.jid,
            handover: Handover { request, owner: caller.owner().clone() },
            minions,
            steps: &steps,
            phase: load.gates().phase(&steps),
            master: self.tracker.masters.own(),
            max_waiting: self.max_waiting,
            holds,
            is_follow_up: load.cause.retry_of.is_some() || load.cause.rollback_of.is_some(),
        };
        let reservation = self.store.insert(new).await?;
        let head = Head { steps, is_open: true, ..Head::default() };
        Ok((Start { definition, ledger, head, caller: Some(caller.clone()) }, reservation))
    }

    /// Whose rights it goes by, and how many approvals it begins with. A rollback has those of the rollout that sets it off.
    async fn rights_of(&self, caller: &Principal, submission: &Submission) -> Result<(Delegation, usize), JobError> {
        if let Some((parent, _)) = &submission.parent
            && let Some(definition) = self.definition(&parent.jid).await?
        {
            let steps = self.store.head(&parent.jid).await?.unwrap_or_default().steps;
            return Ok((definition.delegation, steps.approvals_by_others(parent.requester().as_ref())));
        }
        Ok((self.identity.delegations.delegate(caller).await?, 0))
    }

    /// Decides which minions the rollout has, once and for all. An indivisible call has one entry, which stands for all of its results.
    async fn first_ledger(
        &self,
        live: &Arc<LiveJob>,
        call: &Call,
        up: Vec<String>,
    ) -> Result<Vec<(String, Entry)>, JobError> {
        let options = &call.options.rollout;
        let at = |stage| Entry { stage, ..Entry::default() };
        if call.is_indivisible() {
            return Ok(vec![(String::new(), at(Stage::Waiting))]);
        }
        let is_later = !live.load().gates().is_open() && !options.preview;
        let missed = live.lock().state.missed_ping();
        let awaited = match options.deliver_within.is_some() && !options.preview || is_later {
            true => self.with_keys(live, missed).await?,
            false => HashSet::new(),
        };
        let up = HashSet::<_>::from_iter(up);
        let mut silent = live.lock().state.silent_with_reasons();
        silent.sort_unstable();
        let job = live.job();
        let untargeted = Call { target: Some(Target::list([])), ..call.clone() };
        let preview = options.preview;
        let is_delivered_later = options.deliver_within.is_some();
        let first = move |(name, reason): (String, _)| {
            let entry = match (up.contains(&name), awaited.contains(&name)) {
                (true, _) | (_, true) if !steps::take_as_data(&untargeted, job.id_of(&name)) => {
                    Entry { reason: Some(Reason::UnsafeId), ..at(Stage::Skipped) }
                }
                (true, _) if preview => at(Stage::Unplanned),
                (_, true) if is_delivered_later => at(Stage::Away),
                (true, _) | (_, true) => at(Stage::Waiting),
                _ => Entry { reason: Some(reason), ..at(Stage::Skipped) },
            };
            (name, entry)
        };
        Ok(LARGE_WORK.run(move || silent.into_iter().map(first).collect()).await)
    }

    /// A name in a list that has no key now is a minion that joins later, and is not waited for.
    async fn with_keys(&self, live: &Arc<LiveJob>, names: BTreeSet<String>) -> Result<HashSet<String>, JobError> {
        let tracker = &self.tracker;
        let mut known = HashSet::new();
        for (master, mut names) in tracker.by_master(live, Vec::from_iter(names)) {
            // A master has no keys of the minions below its syndics.
            if tracker.masters.capabilities(&master).syndic_wait.is_none() {
                let request = requests::Resolve { target: Target::list(names.keys().cloned()) };
                let accepted: BTreeSet<String> =
                    tracker.ask(&master.into(), request).await.map_err(EngineError::harmless)?;
                let unknown = names.extract_if(.., |id, _| !accepted.contains(id));
                tracker
                    .apply(live, Input::Found(unknown.map(|(_, name)| (name, Some(Reason::UnknownMinion))).collect()));
            }
            known.extend(names.into_values());
        }
        Ok(known)
    }
}
