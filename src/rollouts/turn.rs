//! A rollout as durable work. A turn lasts until the job has ended, or until the rollout only waits for a person or a
//! time. Between turns it is a row, and nothing of it stays in memory.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::{
    driver::{Driver, Interruption, Start},
    service::Rollouts,
};
use crate::{
    cluster::work::{Lease, Next, WorkError, Worker},
    jobs::{
        state::Input,
        takeover::{self, Driving},
        tracker::{LiveJob, Supervisor},
    },
    model::{Jid, Reason, Timestamp},
};

#[async_trait]
impl Worker for Rollouts {
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError> {
        let tracker = &self.tracker;
        let jid: Jid = lease.id().parse()?;
        let caller = self.callers.lock().remove(&jid);
        let Some(live) = takeover::stored_job(tracker, &jid).await else {
            // Unless it is too old to be kept, it is in the spool of the replica that took the call.
            let is_expired = self.keep_jobs.is_some_and(|keep| jid.time() < Timestamp::now() - keep);
            if !is_expired {
                return Err("its job is not in the store yet".into());
            }
            self.store.close(&lease.fence, &jid, 0).await?;
            return Ok(Next::Done);
        };
        if live.lock().state.has_ended() {
            return self.close(&lease, &live).await;
        }
        let Some(head) = self.store.head(&jid).await? else {
            // The replica that took the call died before it had sent anything.
            let unsent = live.job().silent().iter().map(|name| (name.clone(), Some(Reason::NotStarted))).collect();
            tracker.apply(&live, Input::Found(unsent));
            return self.end_as_plain_job(&lease, &live).await;
        };
        let ledger = self.store.ledger(&jid).await?;
        let Some(definition) = self.definition(&jid).await? else {
            let drained = ledger.into_iter().filter(|(_, entry)| entry.is_drained()).map(|(name, _)| name);
            let drains = live.load().options.rollout.drains();
            tracker.apply(&live, Input::Drained(drained.filter(|_| drains).collect()));
            return self.end_as_plain_job(&lease, &live).await;
        };

        let job = live.job();
        let is_in_doubt = ledger.iter().any(|(name, entry)| {
            entry.stage.is_at_job() || (entry.may_have_run() && !job.returns().contains_key(name))
        });
        let options = &definition.call.options;
        let timing = takeover::timing(tracker, &job.load, options.timeout);
        drop(job);
        let begin = match is_in_doubt {
            true => takeover::catch_up(tracker, &live, timing).await?,
            false => Input::Followed(timing),
        };
        let mut supervisor = Supervisor::new(tracker, &live);
        supervisor.gather = options.gather_job_timeout;
        let driving = Driving::new(tracker, &live);
        let driver = Driver::new(&self, &live, lease, Start { definition, ledger, head, caller });
        tracker.apply(&live, begin);
        self.drive(driver, supervisor, driving).await
    }
}

impl Rollouts {
    /// The rollout decides which minions get the job, and the job's supervisor asks the minions that stay silent.
    pub(super) async fn drive(
        &self,
        driver: Driver,
        supervisor: Supervisor,
        _driving: Driving,
    ) -> Result<Next, WorkError> {
        let both = async { tokio::try_join!(driver.run(), supervisor.run().map(Ok)) };
        match self.tracker.tasks.stopping().run_until_cancelled(Box::pin(both)).await {
            Some(Ok(_)) => Ok(Next::Done),
            Some(Err(Interruption::Waits(until))) => Ok(until.map_or(Next::WhenWoken, Next::At)),
            Some(Err(Interruption::Failed(error))) => Err(error),
            None => Ok(Next::At(Timestamp::ZERO)),
        }
    }

    /// For a rollout that can send nothing more: it was never stored, or another secret file has encrypted it.
    async fn end_as_plain_job(&self, lease: &Lease, live: &Arc<LiveJob>) -> Result<Next, WorkError> {
        match takeover::drive_to_end(&self.tracker, live).await? {
            Next::Done => self.close(lease, live).await,
            later => Ok(later),
        }
    }

    async fn close(&self, lease: &Lease, live: &LiveJob) -> Result<Next, WorkError> {
        let withheld = live.job().rollout_counts().withheld;
        self.store.close(&lease.fence, &live.jid, withheld).await?;
        Ok(Next::Done)
    }
}
