//! The jobs that someone sees only because they could approve them, or have.

use std::sync::Arc;

use super::{error::RolloutError, service::Rollouts};
use crate::{
    identity::{Principal, acl::Right},
    jobs::{Wanted, Watch, tracker::LiveJob},
    model::{Jid, JobSummary, ResultStatus},
    returner::JobFilter,
};

/// How many of an approver's jobs one page of a list looks at.
const PAGE: usize = 200;

impl Rollouts {
    /// A job that needed an approval, or one that it has started, such as a test run, a step or its rollback.
    pub async fn watch_as_approver(&self, viewer: &Principal, jid: &Jid) -> Result<Option<Watch>, RolloutError> {
        let live = if viewer.has(Right::Approve) { self.tracker.find_current(jid).await? } else { None };
        let Some(live) = live else { return Ok(None) };
        let Some(approved) = self.in_need_of_approval(live.clone()).await? else { return Ok(None) };
        Ok(self
            .may_call(viewer, &approved)
            .await?
            .is_ok()
            .then(|| Watch::new(&self.tracker, &self.policy, viewer, live)))
    }

    /// That job or the nearest of its parents for which a rule has asked for an approval.
    async fn in_need_of_approval(&self, mut live: Arc<LiveJob>) -> Result<Option<Arc<LiveJob>>, RolloutError> {
        loop {
            let load = live.load();
            if load.options.rollout.approvals.is_some() {
                return Ok(Some(live));
            }
            let parent = load.cause.parent.as_ref().filter(|_| load.cause.purpose.is_some());
            let Some(parent) = parent else { return Ok(None) };
            let Some(found) = self.tracker.find(parent).await? else { return Ok(None) };
            live = found;
        }
    }

    /// The history's search, with the jobs that the viewer has approved or rejected.
    pub async fn search(
        &self,
        viewer: &Principal,
        filter: JobFilter,
        result: Option<ResultStatus>,
        wanted: &Wanted,
        limit: usize,
    ) -> Result<(Vec<JobSummary>, Option<Jid>), RolloutError> {
        let history = &self.jobs.history;
        let (mut found, mut stopped_at) = history.search(viewer, filter.clone(), result, wanted, limit).await?;
        if !viewer.has(Right::Approve) || history.scope(viewer).is_none() {
            return Ok((found, stopped_at));
        }
        let before = filter.before.iter().cloned().chain(filter.until.map(Jid::at)).min();
        let since = filter.since.map(Jid::at).max(stopped_at.clone());
        let mut jids = match &wanted.parent {
            Some(parent) if self.watch_as_approver(viewer, parent).await?.is_some() => {
                history.all_wanted(wanted, parent).await?.into_iter().map(|job| job.load.jid.clone()).collect()
            }
            Some(_) => Vec::new(),
            None => self.store.decided_by(viewer.user(), before.as_ref(), PAGE).await?,
        };
        jids.retain(|jid| before.as_ref().is_none_or(|before| jid < before) && Some(jid) >= since.as_ref());
        if let Some(last) = jids.get(PAGE - 1).cloned() {
            jids.truncate(PAGE);
            found.retain(|job| job.load.jid >= last);
            stopped_at = Some(last);
        }
        for job in history.search_among(&jids, filter, result, wanted).await? {
            let is_new = found.iter().all(|own| own.load.jid != job.load.jid);
            if is_new && (wanted.parent.is_some() || self.watch_as_approver(viewer, &job.load.jid).await?.is_some()) {
                found.push(job);
            }
        }
        found.sort_unstable_by(|one, other| other.load.jid.cmp(&one.load.jid));
        found.truncate(limit);
        Ok((found, stopped_at))
    }
}
