//! Finds jobs by what no store has an index for: globs of functions and of minions, a minion's own result, and what
//! is in a job's arguments or metadata.

use std::time::{Duration, Instant};

use super::{
    JobError,
    history::{CLOCKS_DIFFER_BY, History},
    wanted::Wanted,
};
use crate::{
    identity::Principal,
    model::{Jid, JobStatus, JobSummary, ResultStatus},
    returner::{JobFilter, Returner},
    salt::Pattern,
};

/// After this long a search gives what it has, and where to go on.
const PATIENCE: Duration = Duration::from_secs(2);
const PAGE: usize = 500;
const MAX_TEXT_BYTES: usize = 1024;

/// Some jobs, newest first, and the jid below which there may be more.
struct Batch {
    jobs: Vec<JobSummary>,
    next: Option<Jid>,
}

impl History {
    /// As [`History::list`]. If it has stopped before `limit` or the oldest job, it also gives the last jid that it saw.
    pub async fn search(
        &self,
        viewer: &Principal,
        mut filter: JobFilter,
        result: Option<ResultStatus>,
        wanted: &Wanted,
        limit: usize,
    ) -> Result<(Vec<JobSummary>, Option<Jid>), JobError> {
        check(&filter, result, wanted)?;
        let fun = Pattern::take(&mut filter.fun);
        let minions = Pattern::take(&mut filter.minion);
        let wants_text = *wanted != Wanted::default();
        if fun.is_none() && minions.is_none() && result.is_none() && !wants_text {
            return Ok((self.list(viewer, filter, limit).await?, None));
        }
        let uses_index = wants_text && self.texts.is_complete().await?;
        // The index of texts knows nothing of minions.
        let minions = minions.or(filter.minion.as_deref().filter(|_| uses_index).map(Pattern::exactly));
        let began = Instant::now();
        let mut found = Vec::new();
        loop {
            let Batch { jobs, next } = match uses_index {
                true => self.with_text(&filter, wanted, limit).await?,
                false => Batch::of(self.list(viewer, filter.clone(), PAGE).await?),
            };
            for job in jobs {
                let jid = job.load.jid.clone();
                if viewer.sees_job(&job.load)
                    && wanted.is_in(&job.load)
                    && is_of_function(fun.as_ref(), &job)
                    && self.has_result(&job, filter.minion.as_deref(), minions.as_ref(), result).await?
                {
                    found.push(job);
                }
                if found.len() == limit || began.elapsed() > PATIENCE {
                    return Ok((found, Some(jid)));
                }
            }
            filter.before = next;
            if filter.before.is_none() || began.elapsed() > PATIENCE {
                return Ok((found, filter.before));
            }
        }
    }

    /// Those of the `jids` that a search would give, whoever may see them.
    pub async fn search_among(
        &self,
        jids: &[Jid],
        mut filter: JobFilter,
        result: Option<ResultStatus>,
        wanted: &Wanted,
    ) -> Result<Vec<JobSummary>, JobError> {
        let fun = Pattern::take(&mut filter.fun);
        let minions = Pattern::take(&mut filter.minion).or(filter.minion.as_deref().map(Pattern::exactly));
        let mut found = Vec::new();
        for job in self.store().await?.summaries(jids).await? {
            if filter.passes_summary(&job)
                && wanted.is_in(&job.load)
                && is_of_function(fun.as_ref(), &job)
                && self.has_result(&job, None, minions.as_ref(), result).await?
            {
                found.push(job);
            }
        }
        Ok(found)
    }

    /// All jobs from that one on that are wanted, whoever may see them.
    pub async fn all_wanted(&self, wanted: &Wanted, first: &Jid) -> Result<Vec<JobSummary>, JobError> {
        let uses_index = self.texts.is_complete().await?;
        let mut filter = JobFilter { since: Some(first.time() - CLOCKS_DIFFER_BY), ..JobFilter::default() };
        let mut found = Vec::new();
        loop {
            let Batch { jobs, next } = match uses_index {
                true => self.with_text(&filter, wanted, PAGE).await?,
                false => Batch::of(self.store().await?.jobs(&filter, PAGE).await?),
            };
            found.extend(jobs.into_iter().filter(|job| wanted.is_in(&job.load)));
            filter.before = next;
            if filter.before.is_none() {
                return Ok(found);
            }
        }
    }

    /// Jobs that the index of texts gives, and that pass all of the filter but its minion.
    async fn with_text(&self, filter: &JobFilter, wanted: &Wanted, limit: usize) -> Result<Batch, JobError> {
        let store = self.store().await?;
        let before = filter.before.iter().cloned().chain(filter.until.map(Jid::at)).min();
        let candidates = self.texts.find(wanted, before.as_ref(), filter.since.map(Jid::at).as_ref(), limit).await?;
        let mut jobs = store.summaries(&candidates.jids).await?;
        jobs.retain(|job| filter.passes_summary(job));
        jobs.sort_unstable_by(|one, other| other.load.jid.cmp(&one.load.jid));
        Ok(Batch { jobs, next: candidates.next })
    }

    async fn has_result(
        &self,
        job: &JobSummary,
        minion: Option<&str>,
        minions: Option<&Pattern>,
        result: Option<ResultStatus>,
    ) -> Result<bool, JobError> {
        // If all minions have succeeded, the job's counts answer this without a read.
        let is_all_well = job.status() == JobStatus::Succeeded;
        if is_all_well && result.is_some_and(|result| result != ResultStatus::Succeeded) {
            return Ok(false);
        } else if minions.is_none() && (result.is_none() || is_all_well) {
            return Ok(true);
        }
        let Some(job) = self.outline(&job.load.jid).await? else { return Ok(false) };
        let is_meant = |name: &&str| minion == Some(name) || minions.is_some_and(|minions| minions.matches(name));
        let mut meant = job.results().into_iter().map(|(name, _)| name).filter(is_meant);
        Ok(meant.any(|name| result.is_none_or(|result| job.status_of(name) == result)))
    }
}

impl Batch {
    /// Of a list that was asked for [`PAGE`] jobs.
    fn of(jobs: Vec<JobSummary>) -> Self {
        Self { next: jobs.get(PAGE - 1).map(|last| last.load.jid.clone()), jobs }
    }
}

fn is_of_function(fun: Option<&Pattern>, job: &JobSummary) -> bool {
    let names = job.load.fun.names();
    fun.is_none_or(|fun| names.iter().any(|name| fun.matches(name)) || fun.matches(&names.join(",")))
}

fn check(filter: &JobFilter, result: Option<ResultStatus>, wanted: &Wanted) -> Result<(), JobError> {
    let is_unfit =
        |text: &Option<String>| text.as_ref().is_some_and(|text| !(1..=MAX_TEXT_BYTES).contains(&text.len()));
    Err(JobError::Invalid(match () {
        () if result.is_some() && filter.minion.is_none() => "result: it is a minion's, so give minion too".into(),
        () if is_unfit(&wanted.text) => format!("search: it must have 1 to {MAX_TEXT_BYTES} bytes"),
        () if is_unfit(&wanted.metadata) || wanted.metadata.as_ref().is_some_and(|field| !field.contains(':')) => {
            format!("metadata: write KEY:VALUE, such as ticket:CHG-1042, in up to {MAX_TEXT_BYTES} bytes")
        }
        () => return Ok(()),
    }))
}
