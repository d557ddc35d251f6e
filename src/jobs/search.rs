//! Finds jobs by what no store has an index for: globs of functions and of minions, and a minion's own result.

use std::time::{Duration, Instant};

use super::{JobError, history::History};
use crate::{
    identity::Principal,
    model::{Jid, JobStatus, JobSummary, ResultStatus},
    returner::JobFilter,
    salt::Glob,
};

/// After this long a search gives what it has, and where to go on.
const PATIENCE: Duration = Duration::from_secs(2);
const PAGE: usize = 500;
const MAX_GLOB_BYTES: usize = 1024;

/// A glob that also matches its own text, since a name may contain `*`, `?` or `[`.
pub(super) struct Pattern {
    text: String,
    glob: Glob,
}

impl Pattern {
    /// Takes a glob out of a filter. A plain name stays there, for the store's index.
    pub fn take(field: &mut Option<String>) -> Option<Self> {
        let text = field.take_if(|text| text.contains(['*', '?', '[']) && text.len() <= MAX_GLOB_BYTES)?;
        let glob = Glob::new(&text);
        Some(Self { text, glob })
    }

    pub fn matches(&self, name: &str) -> bool {
        name == self.text || self.glob.matches(name)
    }
}

impl History {
    /// As [`History::list`]. If it has stopped before `limit` or the oldest job, it also gives the last jid that it saw.
    pub async fn search(
        &self,
        viewer: &Principal,
        mut filter: JobFilter,
        result: Option<ResultStatus>,
        limit: usize,
    ) -> Result<(Vec<JobSummary>, Option<Jid>), JobError> {
        if result.is_some() && filter.minion.is_none() {
            return Err(JobError::Invalid("result: it is a minion's, so give minion too".into()));
        }
        let fun = Pattern::take(&mut filter.fun);
        let minions = Pattern::take(&mut filter.minion);
        if fun.is_none() && minions.is_none() && result.is_none() {
            return Ok((self.list(viewer, filter, limit).await?, None));
        }
        let is_of_function = |job: &JobSummary| {
            let names = job.load.fun.names();
            fun.as_ref().is_none_or(|fun| names.iter().any(|name| fun.matches(name)) || fun.matches(&names.join(",")))
        };
        let began = Instant::now();
        let mut found = Vec::new();
        loop {
            let page = self.list(viewer, filter.clone(), PAGE).await?;
            let is_last = page.len() < PAGE;
            for job in page {
                filter.before = Some(job.load.jid.clone());
                if is_of_function(&job)
                    && self.has_result(&job, filter.minion.as_deref(), minions.as_ref(), result).await?
                {
                    found.push(job);
                }
                if found.len() == limit || began.elapsed() > PATIENCE {
                    return Ok((found, filter.before));
                }
            }
            if is_last {
                return Ok((found, None));
            }
        }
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
