//! Follows one job. A watch reads the job's own state, so it cannot fall behind, and never asks the store.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    JobError, Jobs,
    live::{LiveJob, State},
};
use crate::{
    auth::Principal,
    model::{Jid, Job, Json, Return},
    returner::{Returner, StoreError},
};

/// A job that its holder may see.
pub struct Watch {
    jobs: Jobs,
    live: Arc<LiveJob>,
    jid: Jid,
    /// Whether this is the watch that the job's submit gave.
    is_callers: bool,
}

impl Jobs {
    /// Someone else's job is not found.
    pub async fn watch(&self, viewer: &Principal, jid: &Jid) -> Result<Watch, JobError> {
        let visible = |live: &Arc<LiveJob>| {
            let state = live.state();
            state.is_a_job() && viewer.sees(state.owner.as_ref())
        };
        let live = self.find(jid).await?.filter(visible).ok_or_else(|| JobError::NotFound(format!("job {jid}")))?;
        Ok(Watch::new(self.clone(), live, false))
    }

    pub(super) async fn find(&self, jid: &Jid) -> Result<Option<Arc<LiveJob>>, StoreError> {
        if let Some(live) = self.table.get(jid) {
            return Ok(Some(live));
        }
        let is_current = self.store_is_current();
        match self.store.job(jid).await? {
            Some(job) if is_current || job.end().is_some() => Ok(Some(self.mirror(job))),
            None if is_current => Ok(None),
            _ => Err(StoreError::Unavailable("it is catching up from the spool".into())),
        }
    }
}

impl Watch {
    pub(super) fn new(jobs: Jobs, live: Arc<LiveJob>, is_callers: bool) -> Self {
        let jid = live.state().job.jid().clone();
        Self { jobs, live, jid, is_callers }
    }

    pub(super) fn live(&self) -> &Arc<LiveJob> {
        &self.live
    }

    /// Await [`Watch::stored`] before giving it out.
    pub fn jid(&self) -> &Jid {
        &self.jid
    }

    /// The job as it is now, which may be more than is stored.
    pub fn peek(&self) -> Arc<Job> {
        self.live.state().job.clone()
    }

    pub async fn ended(&self) {
        self.live.until(State::has_ended).await;
    }

    /// Waits until the job, as it is now, would survive a crash.
    pub async fn stored(&self) -> Result<(), JobError> {
        let ticket = self.live.state().ticket;
        self.jobs.recorder.reached(ticket).await.map_err(|cause| JobError::NotStored { jid: self.jid.clone(), cause })
    }

    /// The job as it is now, once that is stored. To its caller alone, and once, it shows what redaction took out of
    /// its returns, such as a new private key.
    pub async fn job(&self) -> Result<Arc<Job>, JobError> {
        let job = self.peek();
        // For a reader, a job that cannot be stored yet is better than none.
        if let Err(error) = self.stored().await
            && self.is_callers
        {
            return Err(error);
        }
        let private = self.take_private();
        if private.is_empty() {
            return Ok(job);
        }
        let mut whole = Job::new(job.load.clone());
        whole.expect(job.silent().iter().cloned());
        job.end().into_iter().for_each(|end| whole.finish(end));
        for answer in job.returns().values() {
            let value =
                private.iter().find(|(minion, _)| *minion == answer.minion).map_or(&answer.value, |(_, value)| value);
            whole.record(Arc::new(Return { value: value.clone(), ..Return::clone(answer) }));
        }
        Ok(Arc::new(whole))
    }

    /// What [`Watch::keep_reply`] was given for this very snapshot of the job.
    pub fn kept_reply(&self, job: &Arc<Job>) -> Option<Bytes> {
        let state = self.live.state();
        state.reply.clone().filter(|_| Arc::ptr_eq(&state.job, job))
    }

    /// Keeps a reply until the job changes. There is room for one, so it must be the same for all who may see the job.
    pub fn keep_reply(&self, job: &Arc<Job>, reply: Bytes) {
        let mut state = self.live.state();
        if Arc::ptr_eq(&state.job, job) {
            state.reply = Some(reply);
        }
    }

    /// The returns, by minion, that are for the job's caller alone.
    pub fn take_private(&self) -> Vec<(String, Json)> {
        let mut state = self.live.state();
        if self.is_callers && state.hidden.is_empty() { std::mem::take(&mut state.private) } else { Vec::new() }
    }
}
