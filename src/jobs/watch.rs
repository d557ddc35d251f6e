//! Follows one job. A watch reads the job in memory, so it misses no change.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;

use super::{
    JobError,
    secret_returns::{Reader, SecretReturns},
    state::JobState,
    tracker::{LiveJob, Tracker},
};
use crate::{
    identity::Principal,
    model::{Jid, Job, Json, Return, rollout::Phase},
    policy::Policy,
    salt::secrets,
};

/// A job that its holder may see.
pub struct Watch {
    secrets: SecretReturns,
    viewer: Principal,
    live: Arc<LiveJob>,
    /// Whether this is the watch that the job's submit gave.
    is_callers: bool,
}

impl Watch {
    pub fn new(tracker: &Arc<Tracker>, policy: &Arc<Policy>, viewer: &Principal, live: Arc<LiveJob>) -> Self {
        let secrets = SecretReturns { tracker: tracker.clone(), policy: policy.clone() };
        Self { secrets, viewer: viewer.clone(), live, is_callers: false }
    }

    pub(super) fn of_caller(self) -> Self {
        Self { is_callers: true, ..self }
    }

    pub(super) fn reader(&self) -> Reader {
        self.secrets.reader(&self.viewer, &self.live)
    }

    pub fn viewer(&self) -> &Principal {
        &self.viewer
    }

    pub fn live(&self) -> &Arc<LiveJob> {
        &self.live
    }

    /// Await [`Watch::stored`] before giving it out.
    pub fn jid(&self) -> &Jid {
        &self.live.jid
    }

    /// The job as it is now, which may be more than is stored. Its returns may be unloaded.
    pub fn peek(&self) -> Arc<Job> {
        self.live.job()
    }

    pub async fn ended(&self) {
        self.live.until(JobState::has_ended).await;
    }

    /// Waits until the job has ended, or can go on only once a person has acted.
    pub async fn ended_or_awaiting(&self) {
        self.live.until(|state| state.has_ended() || state.job().phase() == Some(Phase::AwaitingApproval)).await;
    }

    /// Waits until the job, as it is now, would survive a crash.
    pub async fn stored(&self) -> Result<(), JobError> {
        let stored = self.secrets.tracker.stored(&self.live).await;
        stored.map_err(|cause| JobError::NotStored { jid: self.jid().clone(), cause })
    }

    /// As [`Watch::outline`], with every value in memory.
    pub async fn whole(&self) -> Result<Arc<Job>, JobError> {
        let mut job = self.outline().await?;
        let loaded: Vec<_> = self.secrets.tracker.loaded(job.unloaded()).try_collect().await?;
        loaded.into_iter().for_each(|answer| Arc::make_mut(&mut job).replace(answer));
        Ok(job)
    }

    /// The job as it is now, once that is stored. Its returns may be unloaded, and the secret ones are as its viewer
    /// may read them. To its caller alone, and once, it shows what redaction took out of them, such as a new private key.
    pub async fn outline(&self) -> Result<Arc<Job>, JobError> {
        let mut job = self.peek();
        // For a reader, a job that cannot be stored yet is better than none.
        if let Err(error) = self.stored().await
            && self.is_callers
        {
            return Err(error);
        }
        if secrets::are_returned_by(&job.load) || secrets::may_be_quoted_by(&job.load) {
            Box::pin(self.reader().job(&mut job)).await;
        }
        for (minion, value) in self.take_private() {
            if let Some(answer) = job.returns().get(&minion) {
                let answer = Return { value, unloaded: false, ..Return::clone(answer) };
                Arc::make_mut(&mut job).replace(Arc::new(answer));
            }
        }
        Ok(job)
    }

    /// What [`Watch::keep_reply`] was given for this very snapshot of the job.
    pub fn kept_reply(&self, job: &Arc<Job>) -> Option<Bytes> {
        let entry = self.live.lock();
        entry.reply.clone().filter(|_| Arc::ptr_eq(entry.state.job(), job))
    }

    /// Keeps a reply until the job changes. There is room for one, so it must be the same for all who may see the job.
    pub fn keep_reply(&self, job: &Arc<Job>, reply: Bytes) {
        let mut entry = self.live.lock();
        if Arc::ptr_eq(entry.state.job(), job) {
            entry.reply = Some(reply);
        }
    }

    /// The returns, by minion, that are for the job's caller alone.
    pub fn take_private(&self) -> Vec<(String, Json)> {
        let mut entry = self.live.lock();
        if self.is_callers && entry.hidden.is_empty() { std::mem::take(&mut entry.private) } else { Vec::new() }
    }
}
