//! Drives a job whose first driver is gone.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    state::{Input, JobState, Timing},
    tracker::{LiveJob, Supervisor, Tracker},
};
use crate::{
    cluster::work::{Lease, Next, WorkError, Worker},
    engine::EngineError,
    model::{Jid, JobKind, Load, Timestamp},
    tasks::retry,
};

pub struct Takeover {
    pub tracker: Arc<Tracker>,
}

#[async_trait]
impl Worker for Takeover {
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError> {
        match stored_job(&self.tracker, &lease.id().parse()?).await {
            Some(live) => drive_to_end(&self.tracker, &live).await,
            None => Ok(Next::Done),
        }
    }
}

/// While this guard lives, this replica may drive the job. Once it is dropped, the replica only follows the job.
pub struct Driving {
    tracker: Arc<Tracker>,
    live: Arc<LiveJob>,
}

impl Driving {
    pub fn new(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Self {
        Self { tracker: tracker.clone(), live: live.clone() }
    }
}

impl Drop for Driving {
    fn drop(&mut self) {
        self.tracker.apply(&self.live, Input::Deposed);
    }
}

/// The job with all that the store has of it. It waits for a store that is down, or behind the spool.
pub async fn stored_job(tracker: &Arc<Tracker>, jid: &Jid) -> Option<Arc<LiveJob>> {
    let read = || async {
        tracker.journal.check_current()?;
        tracker.refresh(jid).await
    };
    retry("read a job to go on with", read).await
}

pub fn timing(tracker: &Tracker, load: &Load, timeout: Option<Duration>) -> Timing {
    let of_master = || tracker.masters.capabilities(&load.master).timeout;
    Supervisor::timing(load, timeout.unwrap_or_else(of_master))
}

/// Takes in the returns that nobody may have heard, and gives the input that makes this replica the job's driver.
pub async fn catch_up(tracker: &Arc<Tracker>, live: &LiveJob, timing: Timing) -> Result<Input, EngineError> {
    let load = live.load();
    let masters = &tracker.masters;
    let master = load.master.clone();
    let capabilities = masters.capabilities(&master);
    // Embedded minions stop with the replica that they run in.
    let ran_in_driver =
        !load.is_fan_out() && load.replica.and_then(|slot| masters.master_at(slot)).is_none_or(|name| name == master);
    let survived = load.kind != JobKind::Posted && (capabilities.outlives_gateway || !ran_in_driver);
    if survived && load.is_on(masters.own()) {
        tracker.recall(&load.jid).await?;
    }
    tracing::info!(jid = %load.jid, "taking over a job that was left running");
    let lost_returns = survived && !load.is_fan_out() && !load.kind.uses_ssh() && !capabilities.keeps_returns;
    Ok(Input::TakenOver { timing, survived, lost_returns })
}

/// Gives `Done` once the job's end is stored.
pub async fn drive_to_end(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Result<Next, WorkError> {
    let drive = async {
        let is_unattended = live.lock().state.is_followed();
        if is_unattended {
            let begin = catch_up(tracker, live, timing(tracker, &live.load(), None)).await?;
            let _driving = Driving::new(tracker, live);
            Supervisor::begin_foreign(tracker, live, begin).run().await;
        }
        live.until(JobState::has_ended).await;
        tracker.stored(live).await?;
        Ok(Next::Done)
    };
    tracker.tasks.stopping().run_until_cancelled(Box::pin(drive)).await.unwrap_or(Ok(Next::At(Timestamp::ZERO)))
}
