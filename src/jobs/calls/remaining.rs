//! Finds the minions on which a job is still to succeed, after all that has followed from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Calls;
use crate::{
    engine::EngineError,
    jobs::{JobError, tracker::requests},
    model::{Job, MasterName, PartStatus, Reason, ResultStatus, Target, UNKNOWN_MINIONS},
};

/// What is left to do on the masters that did not take a job.
#[derive(Default)]
pub(super) struct Missed {
    pub minions: Vec<(MasterName, String)>,
    /// The masters that have yet to name their minions, and still cannot.
    pub absent: Vec<MasterName>,
}

impl Calls {
    /// It goes by the first job and all that followed, since a retry does not tell what had succeeded before it.
    pub(super) async fn missed(&self, job: &Job, refuse: impl Fn(&str) -> JobError) -> Result<Missed, JobError> {
        let status = |job: &Job, master: &MasterName| job.notes.parts.get(master).map(|part| part.status);
        let mut masters = self.tracker.masters.names();
        masters.retain(|master| status(job, master) == Some(PartStatus::Failed));
        let mut missed = Missed::default();
        if masters.is_empty() {
            return Ok(missed);
        }
        let root = self.root_of(job.jid()).await?;
        let first = self.tracker.find_current(&root).await?;
        let first = first.ok_or_else(|| refuse(&format!("it follows from job {root}, which is no longer known")))?;
        let later = self.follow_ups(&root, &refuse).await?.later;
        let jobs = Vec::from_iter([first].iter().chain(&later).map(|live| live.job()));
        let known = BTreeSet::from_iter(jobs.iter().flat_map(|job| minions_of(job)));
        let load = &jobs[0].load;
        let mut found = Vec::new();
        for master in masters.iter().filter(|master| status(&jobs[0], master) == Some(PartStatus::Failed)) {
            found.extend(known.iter().filter(|(own, _)| own == master).cloned());
            let has_named = jobs.iter().any(|job| status(job, master) == Some(PartStatus::Accepted));
            let Some(target) = load.target.clone().filter(|_| !has_named && load.options.subset.is_none()) else {
                continue;
            };
            match self.tracker.ask(&master.clone().into(), requests::Resolve { target }).await {
                Ok(ids) => found.extend(self.unshared(master, ids, &known).await?),
                Err(EngineError::NoMinions) => {}
                Err(_) => missed.absent.push(master.clone()),
            }
        }
        missed.minions = left_to_do(found, &jobs);
        missed.minions.retain(|(master, _)| masters.contains(master));
        Ok(missed)
    }

    /// Those of a master's minions that are not `known` through another, going by their keys.
    async fn unshared(
        &self,
        master: &MasterName,
        mut ids: BTreeSet<String>,
        known: &BTreeSet<(MasterName, String)>,
    ) -> Result<Vec<(MasterName, String)>, JobError> {
        let mut namesakes = BTreeMap::<_, Vec<_>>::new();
        for (other, id) in known.iter().filter(|(other, id)| other != master && !other.is_several() && ids.contains(id))
        {
            namesakes.entry(other).or_default().push(id.clone());
        }
        for (other, listed) in namesakes {
            let own = self.keys_of(master, &listed).await?;
            let others = self.keys_of(other, &listed).await?;
            ids.retain(|id| own.get(id).is_none_or(|key| key.is_none() || others.get(id) != Some(key)));
        }
        Ok(ids.into_iter().map(|id| (master.clone(), id)).collect())
    }

    async fn keys_of(&self, master: &MasterName, ids: &[String]) -> Result<BTreeMap<String, Option<String>>, JobError> {
        let request = requests::ListKeys { target: Target::list(ids.iter().cloned()) };
        match self.tracker.ask(&master.clone().into(), request).await {
            Err(EngineError::NoMinions) => Ok(BTreeMap::new()),
            survey => Ok(survey.map_err(EngineError::harmless)?.keys),
        }
    }
}

fn minions_of(job: &Job) -> impl Iterator<Item = (MasterName, String)> {
    let names = job.results().into_iter().map(|(name, _)| name).filter(|name| is_minion(name));
    names.map(|name| job.master_and_id(name)).map(|(master, id)| (master.clone(), id.to_owned()))
}

/// Of the first job's minions and those that it has `missed`: where its call has not succeeded in any of the jobs, or has
/// been undone since.
pub(super) fn left_to_do(missed: Vec<(MasterName, String)>, jobs: &[Arc<Job>]) -> Vec<(MasterName, String)> {
    let mut is_done = BTreeMap::from_iter(missed.into_iter().map(|minion| (minion, false)));
    for (at, job) in jobs.iter().enumerate() {
        for (name, answer) in job.results().into_iter().filter(|(name, _)| is_minion(name)) {
            let (master, id) = job.master_and_id(name);
            let minion = (master.clone(), id.to_owned());
            // A listed name for which no master had a key has none, until a later job finds it on one.
            let is_own = at == 0
                || is_done.contains_key(&minion)
                || is_done.contains_key(&(MasterName::several(), id.to_owned()));
            if !is_own {
                continue;
            }
            let is_done: &mut bool = is_done.entry(minion).or_default();
            let unsent = answer.map_or_else(|| job.why_silent(name), |answer| answer.verdict()?.reason);
            match job.load.cause.rollback_of {
                None => *is_done |= job.status_of(name) == ResultStatus::Succeeded,
                Some(_) => *is_done &= unsent.is_some_and(Reason::is_unsent),
            }
        }
    }
    let placed =
        BTreeSet::from_iter(is_done.keys().filter(|(master, _)| !master.is_several()).map(|(_, id)| id.clone()));
    is_done.retain(|(master, id), _| !(master.is_several() && placed.contains(id)));
    is_done.into_iter().filter(|(_, is_done): &(_, bool)| !is_done).map(|(minion, _)| minion).collect()
}

/// A result may also stand for all minions of a master or a syndic that did not answer.
pub(super) fn is_minion(result: &str) -> bool {
    result.split('@').next() != Some(UNKNOWN_MINIONS)
}
