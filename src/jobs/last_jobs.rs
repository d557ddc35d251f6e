//! A minion's last job of each function, whether it answered or not.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{JobError, history::History};
use crate::{
    identity::Principal,
    model::{Client, Jid, JobSummary, MasterName, ResultStatus, Timestamp},
    returner::{JobFilter, Returner},
};

/// How many of a minion's latest jobs are searched for those that it did not answer.
const RECENT_JOBS: usize = 100;
const RECENT_OF_A_FUNCTION: usize = 5;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct LastJob {
    pub jid: Jid,
    pub status: ResultStatus,
    /// When the return came, or else when the job ended.
    pub ended_at: Timestamp,
}

impl History {
    /// By function, as far as the viewer may see them. It also gives the time of the minion's latest stored return.
    pub async fn last_jobs(
        &self,
        viewer: &Principal,
        master: Option<&MasterName>,
        id: &str,
        fun: Option<&str>,
    ) -> Result<(BTreeMap<String, LastJob>, Option<Timestamp>), JobError> {
        let store = self.store().await?;
        let mut fun = fun.map(str::to_owned);
        let pattern = crate::salt::Pattern::take(&mut fun);
        let fun = fun.as_deref();
        let latest = async |fun: Option<&str>, limit| {
            let minion = Some(id.to_owned());
            let fun = fun.map(str::to_owned);
            store.jobs(&JobFilter { minion, fun, client: Some(Client::Local), ..JobFilter::default() }, limit).await
        };
        // Read the jobs before the returns. In the other order, a return stored in between would look like no answer.
        let mut recent = latest(fun, if fun.is_some() { RECENT_OF_A_FUNCTION } else { RECENT_JOBS }).await?;
        let returns = store.last_jobs(id).await?;
        let last_seen = returns.iter().map(|job| job.ended_at).max();
        let mut last = BTreeMap::new();
        for job in returns.into_iter().filter(|job| fun.is_none_or(|fun| job.fun == fun)) {
            let status = if job.success { ResultStatus::Succeeded } else { ResultStatus::Failed };
            last.insert(job.fun, LastJob { jid: job.jid, status, ended_at: job.ended_at });
        }
        if let Some(oldest) = recent.get(RECENT_JOBS - 1).map(|job| job.load.jid.clone()) {
            for fun in Vec::from_iter(last.iter().filter(|(_, job)| job.jid < oldest).map(|(fun, _)| fun)) {
                recent.extend(latest(Some(fun), RECENT_OF_A_FUNCTION).await?);
            }
        }
        // The minion has not answered a job that is newer than its last return of the same function.
        for JobSummary { load, end, .. } in recent.into_iter().filter(|job| job.counts.silent() > 0) {
            let fun = load.fun.to_string();
            if let Some(end) = end.filter(|_| last.get(&fun).is_none_or(|known| known.jid < load.jid)) {
                let status = ResultStatus::of_silent(Some(end));
                last.insert(fun, LastJob { jid: load.jid.clone(), status, ended_at: end.at });
            }
        }

        last.retain(|fun, _| pattern.as_ref().is_none_or(|pattern| pattern.matches(fun)));
        if master.is_some() || self.scope(viewer).is_some() {
            let jobs = store.summaries(&Vec::from_iter(last.values().map(|job| job.jid.clone()))).await?;
            let shown = jobs.iter().map(|job| &job.load);
            let shown = shown.filter(|load| viewer.sees_job(load) && master.is_none_or(|master| load.is_on(master)));
            let shown = HashSet::<_>::from_iter(shown.map(|load| &load.jid));
            last.retain(|_, job| shown.contains(&job.jid));
        }
        Ok((last, last_seen))
    }
}
