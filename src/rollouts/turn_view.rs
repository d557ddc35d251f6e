//! What a reply says of each minion's turn: its steps, what it waits for, and whether it was rolled back.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    known_minions::KnownMinions,
    service::Rollouts,
    state::{
        Entry, Stage, StepRun,
        occupancy::{Host, Need, Outage, Pool, Quota},
    },
};
use crate::{
    identity::Principal,
    jobs::{JobError, Watch},
    model::{
        Jid, Job, JobStatus, Reason, ResultStatus, Timestamp, Turn, TurnStep, few_names,
        rollout::{Phase, RolloutOptions},
    },
};

/// A job is still shown while the database is away, without these.
const READ_WITHIN: Duration = Duration::from_secs(3);
const MAX_NAMED: usize = 3;

impl Rollouts {
    /// As [`Watch::outline`], with the job's `turns`.
    pub async fn with_turns(&self, watch: &Watch) -> Result<Arc<Job>, JobError> {
        let mut job = watch.outline().await?;
        let options = &job.load.options.rollout;
        let has_any = options.has_steps()
            || !job.notes.rollbacks.is_empty()
            || (options.check.is_some() && job.summary().status() != JobStatus::Succeeded)
            || (job.phase() == Some(Phase::Active) && (self.policy.calls.has_limits() || !options.order.is_empty()));
        if has_any {
            match Box::pin(tokio::time::timeout(READ_WITHIN, self.turns(watch.viewer(), &job))).await {
                Ok(Ok(turns)) => Arc::make_mut(&mut job).turns = turns,
                _ => tracing::debug!(jid = %job.jid(), "cannot read a rollout's turns"),
            }
        }
        Ok(job)
    }

    async fn turns(&self, viewer: &Principal, job: &Job) -> Result<HashMap<String, Turn>, JobError> {
        let options = &job.load.options.rollout;
        let ledger = self.store.ledger(job.jid()).await?;
        let rolled_back = self.rolled_back(job).await?;
        let mut waits = self.waits_for_places(viewer, job, &ledger).await?;
        let rows = self.places.rows().await?;
        // A later job that leaves a minion drained too takes its row over.
        let mut drained_by = HashMap::<_, Vec<_>>::new();
        rows.drained.iter().for_each(|row| drained_by.entry(&row.minion).or_default().push(row));
        let is_drained = |host: &Host, entry: &Entry| {
            let was_left = options.drains() && entry.is_drained() && entry.stage.is_final();
            let is_own = |jid: &Jid| jid == job.jid() || job.notes.rollbacks.contains(jid);
            drained_by.get(host).into_iter().flatten().any(|row| is_own(&row.job) || (was_left && row.is_left))
        };
        let turn = |(name, entry): (String, Entry)| {
            let host = Host::of(job, &name);
            let turn = Turn {
                drained: is_drained(&host, &entry),
                waits_for: waits.remove(&name).or_else(|| what_is_under_way(options, &entry)),
                steps: entry
                    .steps
                    .iter()
                    .enumerate()
                    .map(|(position, run)| step(options, &entry, position, run))
                    .collect(),
                last_answer: entry.last_answer,
                rolled_back: rolled_back.as_ref().map(|hosts| hosts.contains(&host)),
            };
            (name, turn)
        };
        Ok(ledger.into_iter().map(turn).collect())
    }

    /// The minions on which a rollback has succeeded. `None` if none has begun.
    async fn rolled_back(&self, job: &Job) -> Result<Option<BTreeSet<Host>>, JobError> {
        let mut hosts = None::<BTreeSet<_>>;
        for jid in &job.notes.rollbacks {
            let Some(rollback) = self.tracker.find_current(jid).await?.map(|live| live.job()) else { continue };
            let done = rollback.returns().values().filter(|answer| answer.success);
            hosts.get_or_insert_default().extend(done.map(|answer| Host::of(&rollback, &answer.minion)));
        }
        Ok(hosts)
    }

    /// By the name of each minion that its `order`, another deploy or a `max_unavailable` holds up.
    async fn waits_for_places(
        &self,
        viewer: &Principal,
        job: &Job,
        ledger: &[(String, Entry)],
    ) -> Result<HashMap<String, String>, JobError> {
        let mut waits = HashMap::new();
        let options = &job.load.options.rollout;
        let may_wait = self.policy.calls.has_limits() || options.has_steps() || !options.order.is_empty();
        let is_open = job.phase() == Some(Phase::Active) && may_wait;
        let Some(definition) = (if is_open { self.definition(job.jid()).await? } else { None }) else {
            return Ok(waits);
        };
        let limits = self.policy.calls.limits_on(&job.load, &definition.bound_calls(), definition.total);
        let bounds = self.places.bounds(limits).await?;
        let rows = self.places.rows().await?;
        let occupancy = bounds.occupancy(&rows, Timestamp::now());
        let since = rows.queue.iter().find(|row| row.job == *job.jid()).map(|row| row.queued.since);
        let known = self.known_minions(viewer).await;
        let mut by_pool = HashMap::new();
        let has_success = |rank: &usize| {
            ledger.iter().any(|(_, entry)| entry.rank_in_order() == *rank && entry.stage == Stage::Succeeded)
        };
        let awaited = definition.awaited_ranks.iter().copied().find(|rank| !has_success(rank));
        for (name, entry) in ledger.iter().filter(|(_, entry)| entry.stage == Stage::Waiting) {
            let need = Need { has_steps: options.has_steps(), ..bounds.need(&Host::of(job, name)) };
            if let Some(rank) = awaited.filter(|rank| *rank < entry.rank) {
                let words = format!("It waits until the job has succeeded on a minion of order[{}].", rank - 1);
                waits.insert(name.clone(), words);
            } else if let Some(other) = occupancy.other_turn(job.jid(), &need) {
                waits.insert(name.clone(), format!("It waits until job {other} has finished its turn on this minion."));
            } else if let Some(quota) = occupancy.lacking(job.jid(), since, &need).first() {
                let describe = || describe_wait(quota, &occupancy.pools[&quota.pool], job.jid(), since, &known);
                waits.insert(name.clone(), by_pool.entry(quota.pool.clone()).or_insert_with(describe).clone());
            }
            tokio::task::consume_budget().await;
        }
        Ok(waits)
    }
}

fn describe_wait(quota: &Quota, pool: &Pool, job: &Jid, since: Option<Timestamp>, known: &KnownMinions) -> String {
    let unavailable = pool.unavailable.iter().map(|(host, outages)| {
        let name = if known.has(host) { host.id.as_str() } else { "another minion" };
        match &outages[0] {
            Outage::Down => format!("{name} is down"),
            Outage::Unknown => format!("the master of {name} cannot be asked"),
            Outage::Left(other) => format!("{name} was left drained by job {other}"),
            Outage::AtWork(other) | Outage::Drained(other) if other == job => format!("{name} is at work in this job"),
            Outage::AtWork(other) | Outage::Drained(other) => format!("{name} is at work in job {other}"),
            Outage::Silent(other) => format!("{name} has not answered in job {other}"),
        }
    });
    let ahead = pool.ahead_of(job, since).map(|other| format!("job {} is ahead in the queue", other.job));
    let of_pool = quota.pool.value.as_ref().filter(|_| known.is_all()).map(|value| format!(" of {value:.100}"));
    format!(
        "It waits under the rule {}, which allows {}{} to be unavailable: {}.",
        quota.pool.rule,
        quota.most,
        of_pool.unwrap_or_default(),
        few_names(unavailable.chain(ahead), MAX_NAMED)
    )
}

fn what_is_under_way(options: &RolloutOptions, entry: &Entry) -> Option<String> {
    match entry.stage {
        Stage::Before => Some("Its steps before the job are running.".into()),
        Stage::After => Some("The job has succeeded here, and its steps after it are running.".into()),
        _ => {
            let (check, answer) = options.check.as_ref().zip(entry.last_answer.as_ref())?;
            Some(format!("{} The last answer to {} was: {answer}", Reason::Unchecked.words(), check.fun))
        }
    }
}

fn step(options: &RolloutOptions, entry: &Entry, position: usize, run: &StepRun) -> TurnStep {
    let (status, reason) = match &run.outcome {
        Some(Ok(())) => (ResultStatus::Succeeded, None),
        Some(Err(why)) => (ResultStatus::Failed, Some(why.clone())),
        None if entry.stage.is_final() => (ResultStatus::Failed, Some("Its turn ended while it ran.".into())),
        None => (ResultStatus::Pending, None),
    };
    let fun = options.steps().nth(position).map(|step| step.fun.clone()).unwrap_or_default();
    TurnStep { name: options.step_name(position), fun, status, jid: run.job.clone(), reason }
}
