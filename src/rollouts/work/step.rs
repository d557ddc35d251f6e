//! Runs one step of one minion's turn, as a job of its own.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::OptionFuture};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    children::quote,
    context::{Context, setback},
};
use crate::{
    cluster::work::{Fence, FenceError},
    jobs::{
        JobError, Submission,
        state::JobState,
        tracker::{GET_GRAIN, LiveJob},
    },
    model::{
        Jid, JobStatus, Purpose, Reason,
        deploy::{self, StepCall},
        rollout::{After, is_as_expected},
    },
    rollouts::state::{Input, Setback},
    tasks::retry,
};

/// A step that has waited for longer to be sent first makes sure that no other replica has taken the rollout over.
const LEASE_KNOWN_FOR: Duration = Duration::from_secs(2);
/// How long to look for the job of a step that may have been sent. Well above the time for which its intent is valid.
const FIND_JOB_WITHIN: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(250);
const MAY_HAVE_RUN: &str =
    "saltgate stopped as it sent the step, or the master did not answer, so it may or may not have run.";

impl Context {
    fn step(&self, position: usize) -> &StepCall {
        self.untargeted.options.rollout.steps().nth(position).expect("the ledger has only the call's own steps")
    }

    pub async fn send_step(self: Arc<Self>, fence: Fence, index: usize, position: usize, jid: Option<Jid>) {
        let due_at = Instant::now();
        let start = async {
            let _permit = self.step_sends.acquire().await;
            let master = self.minions[index].master;
            let call = self.call_on(master, &[index]).of_step(self.step(position), self.id(index));
            let mut call = self.rollouts.policy.calls.authorize_in_turn(&self.owner(master).await?, call).await?;
            call.wait_for_other_runs();
            self.rollouts.jobs.calls.check_submission(&call, &mut Submission::default()).await?;
            if due_at.elapsed() > LEASE_KNOWN_FOR {
                fence.check(&self.rollouts.store.db).await.map_err(|error| match error {
                    FenceError::Db(error) => error.into(),
                    FenceError::Lost => JobError::Conflict(error.to_string()),
                })?;
            }
            let is_before = position < self.untargeted.options.rollout.before.len();
            self.start_child(&call, if is_before { Purpose::Before } else { Purpose::After }, jid.clone()).await
        };
        match start.await {
            Ok(child) => {
                self.report(Input::StepSent(index, Some(child.jid.clone()))).await;
                let is_last = self.untargeted.options.rollout.steps().nth(position + 1).is_none();
                let ended =
                    async { self.end_step(index, position, self.judge_step(index, position, child).await).await };
                tokio::join!(ended, OptionFuture::from(is_last.then(|| self.ping_ahead())));
            }
            Err(error) if error.may_have_run() => {
                let jid = error.jid().cloned().or(jid);
                self.report(Input::StepSent(index, jid.clone())).await;
                self.follow_step(index, position, jid).await;
            }
            Err(error) => {
                let mut setback = setback(error);
                if let Setback::Later(why) | Setback::Refused(why) = &mut setback {
                    *why = self.live.lock().hidden.mask_text(why);
                }
                self.report(Input::StepNotSent(index, setback)).await;
            }
        }
    }

    pub async fn follow_step(self: Arc<Self>, index: usize, position: usize, jid: Option<Jid>) {
        let outcome = match self.find_step(jid).await {
            Some(child) => {
                self.adopt(&child).await;
                self.judge_step(index, position, child).await
            }
            None => Err(MAY_HAVE_RUN.into()),
        };
        self.end_step(index, position, outcome).await;
    }

    async fn end_step(&self, index: usize, position: usize, outcome: Result<(), String>) {
        let options = &self.untargeted.options.rollout;
        let awaits_restart = options.check.as_ref().is_some_and(|check| check.after == Some(After::Restart));
        if awaits_restart && outcome.is_ok() && position + 1 == options.before.len() {
            let pids = self.ask(self.minions[index].master, &[index], GET_GRAIN, Some("pid")).await.unwrap_or_default();
            self.report(Input::Pid(index, pids.get(self.id(index)).and_then(Value::as_u64))).await;
        }
        self.report(Input::StepEnded(index, position, outcome)).await;
    }

    /// The time in which the store cannot answer does not count.
    async fn find_step(&self, jid: Option<Jid>) -> Option<Arc<LiveJob>> {
        let jid = jid?;
        let tracker = self.tracker();
        let mut missed_for = Duration::ZERO;
        loop {
            let found = retry("read a rollout's step", || tracker.find(&jid)).await;
            if found.is_some() || missed_for >= FIND_JOB_WITHIN {
                return found;
            }
            sleep(LOOK_EVERY).await;
            missed_for += LOOK_EVERY;
        }
    }

    /// Waits for the step's job to end and to be stored. An error says why the step has failed.
    async fn judge_step(&self, index: usize, position: usize, child: Arc<LiveJob>) -> Result<(), String> {
        child.until(JobState::has_ended).await;
        retry("store a rollout's step", || self.tracker().stored(&child)).await;
        let job = child.job();
        let expected = self.step(position).expect.as_ref().and_then(|own| deploy::fill(own, self.id(index)).ok());
        if job.summary().status() == JobStatus::Succeeded && expected.is_none() {
            return Ok(());
        }
        let mut as_expected = 0;
        let mut answers = Box::pin(self.answers_of(child));
        while let Some((answer, value)) = answers.next().await {
            if !answer.success {
                return Err(format!(
                    "It failed on {} with retcode {}: {}",
                    answer.minion,
                    answer.retcode,
                    quote(&job, &answer)
                ));
            } else if expected.as_ref().is_some_and(|expected| !is_as_expected(&value, expected)) {
                return Err(format!(
                    "{} returned {}, which is not what `expect` says.",
                    answer.minion,
                    quote(&job, &answer)
                ));
            }
            as_expected += 1;
        }
        match job.silent().first() {
            Some(name) => Err(format!("{name}: {}", job.why_silent(name).unwrap_or(Reason::NoAnswer).words())),
            None if job.summary().status() != JobStatus::Succeeded => {
                Err(job.reason().unwrap_or_else(|| MAY_HAVE_RUN.into()))
            }
            None if as_expected < job.returns().len() => {
                Err("Its returns could not be read to compare them with `expect`.".into())
            }
            None => Ok(()),
        }
    }
}
