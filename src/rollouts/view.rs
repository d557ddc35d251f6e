//! A rollout as people see it: its waves, its budget and its plans.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    error::RolloutError,
    offload::LARGE_WORK,
    service::Rollouts,
    state::{Entry, Plan, Stage},
};
use crate::{
    identity::Principal,
    jobs::Watch,
    model::{Jid, Job, JobSummary, Reason, Return, RolloutCounts, rollout::Phase},
    salt::{
        plan::{self, Pin},
        states::State,
    },
};

/// How many minions a group names, and how many waves are shown one by one.
const MAX_NAMED: usize = 200;
const MAX_WAVES: usize = 100;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Rollout)]
pub struct Progress {
    /// How many minions could get the job. Percentages are of these.
    pub total: usize,
    /// How many have failed, as `max_failures` counts them.
    pub failures: usize,
    /// How many may. `null` without a limit.
    #[schema(required)]
    pub max_failures: Option<usize>,
    /// Whether your approval or confirmation would be taken now.
    pub may_approve: bool,
    /// By wave and then by stage. Waves before the last 100 are shown as one, under the number of the last of them.
    pub groups: Vec<WaveGroup>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WaveGroup {
    /// `null` for the minions that have not had a turn.
    #[schema(required)]
    pub wave: Option<usize>,
    pub stage: ShownStage,
    #[serde(flatten)]
    pub minions: Names,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = SomeMinions)]
pub struct Names {
    pub count: usize,
    /// The first 200 of them.
    pub minions: Vec<String>,
}

impl Names {
    fn add(&mut self, name: String) {
        self.minions.extend((self.count < MAX_NAMED).then_some(name));
        self.count += 1;
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = MinionStage)]
pub enum ShownStage {
    Succeeded,
    Failed,
    /// At its steps after the job.
    After,
    Checking,
    Running,
    /// At its steps before the job.
    Before,
    Previewing,
    Waiting,
    Away,
    Skipped,
}

/// Minions whose test runs would do the same.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PlanGroup {
    #[serde(flatten)]
    pub minions: Names,
    /// The test run.
    pub jid: Jid,
    /// The states that would change or fail. A new file and a script have their `text` among their `changes`. `null` once the test run is no longer kept.
    #[schema(required)]
    pub states: Option<Vec<State>>,
}

/// The job may know more than the ledger: a return is stored first.
fn stage_of(job: &Job, name: &str, entry: &Entry) -> ShownStage {
    match (job.returns().get(name), entry.stage) {
        (Some(answer), _) if answer.success => ShownStage::Succeeded,
        (_, Stage::After) if job.end().is_none() => ShownStage::After,
        (_, Stage::Before) if job.end().is_none() => ShownStage::Before,
        (Some(answer), _) if answer.is_unchecked() && job.end().is_none() => ShownStage::Checking,
        (_, Stage::Skipped) if entry.reason == Some(Reason::UnsafeId) => ShownStage::Skipped,
        (Some(_), _) | (_, Stage::Failed) => ShownStage::Failed,
        (_, Stage::Succeeded) => ShownStage::Succeeded,
        (_, stage) if stage.is_at_work() && job.end().is_some() => ShownStage::Failed,
        (_, Stage::Sending | Stage::Sent) => ShownStage::Running,
        (_, Stage::Unplanned) if job.end().is_none() => ShownStage::Previewing,
        (_, Stage::Waiting) if job.end().is_none() => ShownStage::Waiting,
        (_, Stage::Away) if job.end().is_none() => ShownStage::Away,
        _ => ShownStage::Skipped,
    }
}

impl Rollouts {
    pub async fn progress(&self, viewer: &Principal, watch: &Watch) -> Result<Progress, RolloutError> {
        let none = || RolloutError::NoRollout(watch.jid().clone());
        let definition = self.definition(watch.jid()).await?.ok_or_else(none)?;
        let mut ledger = self.store.ledger(watch.jid()).await?;
        let job = watch.peek();
        if let Some((_, only)) = ledger.pop_if(|_| definition.call.is_indivisible()) {
            ledger.extend(job.results().into_iter().map(|(name, _)| (name.to_owned(), only.clone())));
        }
        let may_approve =
            job.phase() == Some(Phase::AwaitingApproval) && self.may_approve(viewer, watch.live()).await?;
        let total = definition.total;
        let max_failures = definition.terms(&job.load).budget.map(|(most, _)| most);
        let group = move || {
            let merged = ledger.iter().map(|(_, entry)| entry.wave).max().unwrap_or_default().saturating_sub(MAX_WAVES);
            let mut groups = BTreeMap::<_, Names>::new();
            for (name, entry) in ledger {
                let wave = (entry.wave > 0).then_some(entry.wave.max(merged));
                let key = (wave.is_none(), wave, stage_of(&job, &name, &entry));
                groups.entry(key).or_default().add(job.shown_name(&name).to_owned());
            }
            Vec::from_iter(groups.into_iter().map(|((_, wave, stage), minions)| WaveGroup { wave, stage, minions }))
        };
        let groups = LARGE_WORK.run(group).await;
        let failed = groups.iter().filter(|group| group.stage == ShownStage::Failed);
        Ok(Progress {
            total,
            failures: failed.map(|group| group.minions.count).sum(),
            max_failures,
            may_approve,
            groups,
        })
    }

    /// Up to `limit` groups after the first `skip`, the largest first. Hidden values are masked in them.
    pub async fn plans(
        &self,
        viewer: &Principal,
        watch: &Watch,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<PlanGroup>, RolloutError> {
        if !watch.peek().load.options.rollout.preview {
            return Err(RolloutError::NoPreview(watch.jid().clone()));
        }
        let mut by_digest = HashMap::<_, (Names, Plan)>::new();
        for (name, entry) in self.store.ledger(watch.jid()).await? {
            if let Some(plan) = entry.plan {
                by_digest.entry(plan.digest.clone()).or_insert_with(|| (Names::default(), plan)).0.add(name);
            }
        }
        let mut groups = Vec::from_iter(by_digest.into_values());
        groups.sort_unstable_by(|(a, _), (b, _)| (b.count, &a.minions).cmp(&(a.count, &b.minions)));
        let job = watch.peek();
        let mut page = Vec::new();
        // A file's text may hold pillar, so it is not for everyone who sees the job.
        let shows_texts = viewer.owns_job(&job.load) || matches!(self.may_call(viewer, watch.live()).await, Ok(Ok(())));
        for (minions, Plan { job: jid, pin, .. }) in groups.into_iter().skip(skip).take(limit) {
            let id = job.place_of(&minions.minions[0]).map_or(&*minions.minions[0], |(_, id)| id);
            let pin = match pin.filter(|_| shows_texts) {
                Some((_, pinning)) => self.return_in(&pinning, id).await?,
                None => None,
            };
            let run = self.return_in(&jid, id).await?;
            let show = move || plan::shown(run?.value.parse(), pin.and_then(|pin| Pin::read(&pin.value.parse())));
            let states = LARGE_WORK.run(show).await;
            page.push(PlanGroup { minions, jid, states });
        }
        Ok(page)
    }

    async fn return_in(&self, jid: &Jid, minion: &str) -> Result<Option<Arc<Return>>, RolloutError> {
        let answer = self.tracker.find(jid).await?.and_then(|run| run.job().returns().get(minion).cloned());
        Ok(self.tracker.load_one(answer).await?)
    }

    /// For a list of jobs, in its order. If the database is away it gives none, so that the list can still be shown.
    pub async fn counts(&self, jobs: &[JobSummary]) -> Vec<RolloutCounts> {
        let jids = || jobs.iter().filter(|job| job.load.kind.is_rollout()).map(|job| &job.load.jid);
        let known = match jids().min().zip(jids().max()) {
            Some((first, last)) => self.store.counts(first, last).await.unwrap_or_default(),
            None => HashMap::new(),
        };
        jobs.iter().map(|job| known.get(&job.load.jid).copied().unwrap_or_default()).collect()
    }
}
