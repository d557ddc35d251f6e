//! Stops a job where it runs.

use std::time::Duration;

use super::{JobError, Jobs, Watch, live::LiveJob, probe};
use crate::{
    auth::{Principal, audit},
    engine::EngineError,
    model::{Call, Client, End, Job, Target, Timestamp},
};

/// A minion cannot find a job that it has only just been sent, so it is asked again.
const ATTEMPTS: u32 = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(400);

impl Jobs {
    /// A job that has ended stays as it is. Seeing someone else's job is not enough to cancel it.
    pub async fn cancel(&self, caller: &Principal, watch: &Watch) -> Result<(), JobError> {
        let (live, job) = (watch.live().clone(), watch.peek());
        if job.end().is_some() {
            return Ok(());
        }
        if job.load.owner().as_ref() != Some(caller.user()) {
            self.auth.authorize(caller, call_that_would_stop(&job)).await?;
        }
        audit::act(caller, "cancel", job.jid().as_str());
        self.detached(|jobs| async move {
            live.update(|state| state.cancels += 1);
            let killed = match job.load.client {
                _ if job.load.posted => Ok(()),
                Client::Local => jobs.kill_on_minions(&live).await,
                Client::Runner | Client::Wheel => jobs.engine.kill(job.jid()).await,
            };
            live.update(|state| {
                if killed.is_ok() {
                    jobs.end(state, End { at: jobs.replica.clock().tick(Timestamp::now()), cancelled: true });
                }
                state.cancels -= 1;
            });
            Ok(killed?)
        })
        .await
    }

    async fn kill_on_minions(&self, live: &LiveJob) -> Result<(), EngineError> {
        let job = live.state().job.clone();
        let mut left: Vec<_> = job.silent().iter().cloned().collect();
        for attempt in 0..ATTEMPTS {
            if attempt > 0 && !left.is_empty() {
                tokio::time::sleep(BETWEEN_ATTEMPTS).await;
            }
            left.retain(|minion| live.state().job.silent().contains(minion));
            if left.is_empty() {
                break;
            }
            let kill = match self.ask(Target::list(left), probe::KILL_JOB, vec![job.jid().as_str().into()]).await {
                Err(EngineError::NoMinions) => break,
                other => other?,
            };
            kill.gather(self.engine.traits().timeout).await;
            left = kill.finish().into_iter().filter(|(_, answer)| answer == "").map(|(minion, _)| minion).collect();
        }
        Ok(())
    }
}

/// What the ACL must allow for someone else's job.
fn call_that_would_stop(job: &Job) -> Call {
    match job.load.client {
        Client::Local => {
            Call::local(Target::list(job.silent().iter().cloned()), probe::KILL_JOB, vec![job.jid().as_str().into()])
        }
        on_master => Call {
            kwarg: job.load.kwarg.clone(),
            ..Call::new(on_master, job.load.fun.to_string(), job.load.arg.clone())
        },
    }
}
