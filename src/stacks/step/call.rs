//! A step that makes a call.
//!
//! A call's *intent* is the stored record that it is about to be sent. A call is sent only after that, and only once.

use std::time::Duration;

use backon::BackoffBuilder;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::context::{Exit, STOPPED, Step};
use crate::{
    cluster::work::FenceError,
    identity::Principal,
    jobs::{JobError, Start, Submission, Watch},
    model::{Call, Client, Jid, rollout::Phase},
    returner::StoreError,
    salt::{Glob, secrets},
    stacks::{
        attributes::{self, Secrets},
        lifecycle::{Outcome, Progress, Verdict},
        listen::next_event,
        template::Template,
        verdict::{self, UNKNOWN},
    },
    tasks::{backoff, retry},
};

/// How old the write of an intent may be when its call is sent. A driver that was frozen for longer writes it again,
/// which fails if another replica has taken the stack over.
const INTENT_VALID_FOR: Duration = Duration::from_secs(4);
/// How long to look for a job that may have been sent. Well above [`INTENT_VALID_FOR`].
const FIND_JOB_WITHIN: Duration = Duration::from_secs(10);
/// How long a call that surely did not start is tried again, and the pauses between the tries.
const START_WITHIN: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// How long a create's job may go on after a delete was asked for. If it ends in time, the delete can use its return.
const CANCEL_AFTER: Duration = Duration::from_secs(5);
/// How often a rollout's phase is read from memory when no event tells of a change.
const CHECK_PHASE_EVERY: Duration = Duration::from_secs(5);

/// A resource's reason, by which clients know that its job waits for a person.
pub const AWAITS_APPROVAL: &str = "waiting for an approval of its job";

pub struct CallStep<'a> {
    pub step: &'a Step,
    pub template: &'a Template,
    pub expect: Option<Value>,
    pub timeout: Option<Duration>,
    /// The parts of secret returns that the call takes.
    pub secrets: Vec<String>,
}

struct Intent {
    written_at: Instant,
    /// `None` where the master picks it.
    jid: Option<Jid>,
}

struct SentJob {
    owner: Principal,
    watch: Watch,
}

fn unknown(why: impl std::fmt::Display) -> Exit {
    Exit::because(Verdict::Failed, format!("{UNKNOWN}: {why}"))
}

impl CallStep<'_> {
    pub async fn run(self, mut call: Call) -> Result<Outcome, Exit> {
        let step = self.step;
        call.metadata.insert("stack".into(), step.context.name.as_str().into());
        call.metadata.insert("resource".into(), step.name.as_str().into());
        let job = match (step.intended_at, &step.resource.jid) {
            (None, Some(jid)) => self.find_sent_job(jid).await?,
            (None, None) if !step.resource.postponed => {
                return Err(unknown("saltgate stopped before the master named the job"));
            }
            _ => self.send(call).await?,
        };
        let cancelled = step.unless_stopping(self.follow(&job)).await??;
        self.judge(&job.watch, cancelled).await
    }

    async fn send(&self, call: Call) -> Result<SentJob, Exit> {
        let step = self.step;
        let began = Instant::now();
        let mut pauses = backoff().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE).build();
        let mut first_intent = step.intended_at.map(|written_at| Intent { written_at, jid: step.resource.jid.clone() });
        loop {
            let intent = match first_intent.take() {
                Some(intent) => intent,
                None => self.store_intent(&call).await?,
            };
            let why = match self.submit(&call, &intent).await {
                Ok(Some(job)) => {
                    if intent.jid.is_none() {
                        step.report(Progress::Named(job.watch.jid().clone())).await;
                    }
                    return Ok(job);
                }
                Ok(None) => "saltgate was held up".to_owned(),
                Err(JobError::Stopping) => return Err(Exit::HandedOver),
                Err(error) if error.may_have_run() => {
                    return match error.jid() {
                        Some(jid) => self.find_sent_job(jid).await,
                        None => Err(unknown(error)),
                    };
                }
                Err(error) if error.is_transient() => error.to_string(),
                Err(error) => return Err(Exit::because(Verdict::NotRun, error)),
            };
            if began.elapsed() > START_WITHIN {
                return Err(Exit::because(Verdict::NotRun, why));
            }
            step.report(Progress::Postponed(self.template.hidden.mask_text(&format!("waiting to start: {why}")))).await;
            let pause = pauses.next().unwrap_or(LONGEST_PAUSE);
            let paused = async {
                tokio::select! {
                    () = step.deleting.cancelled() => Err(STOPPED.to_owned()),
                    late = step.timed_out(self.timeout) => Err(format!("{late}, and {why}")),
                    () = sleep(pause) => Ok(()),
                }
            };
            step.unless_stopping(paused).await?.map_err(|why| Exit::because(Verdict::NotRun, why))?;
        }
    }

    async fn store_intent(&self, call: &Call) -> Result<Intent, Exit> {
        let jid = (call.client == Client::Local).then(|| self.step.shared().jobs.next_jid());
        match self.step.report(Progress::Resumed(jid.clone())).await {
            Some(written_at) => Ok(Intent { written_at, jid }),
            None => Err(Exit::because(Verdict::NotRun, "not begun, because the create has stopped")),
        }
    }

    /// `None` if the intent is too old to act on.
    async fn submit(&self, call: &Call, intent: &Intent) -> Result<Option<SentJob>, JobError> {
        let shared = self.step.shared();
        let owner = self.step.owner().await?;
        let is_enabled = shared.policy.reach.check_enabled(&owner, call, |clients| clients.check_stack_call(call));
        is_enabled.await.map_err(JobError::Forbidden)?;
        let call = shared.policy.calls.authorize(&owner, call.clone()).await?;
        if intent.written_at.elapsed() > INTENT_VALID_FOR {
            return Ok(None);
        }
        let submission = Submission {
            jid: intent.jid.clone(),
            stack: Some(self.step.context.name.clone()),
            hidden: [&self.template.secrets[..], &self.secrets].concat(),
            ..Submission::default()
        };
        let watch = shared.jobs.calls.submit(call, submission).await?;
        Ok(Some(SentJob { owner, watch }))
    }

    /// Finds a job that may have been sent. The time in which the store cannot answer does not count.
    async fn find_sent_job(&self, jid: &Jid) -> Result<SentJob, Exit> {
        let step = self.step;
        let find = async || {
            let owner = step.owner().await?;
            step.shared().jobs.history.watch(&owner, jid).await.map(|watch| SentJob { owner, watch })
        };
        let mut missed_for = Duration::ZERO;
        for pause in backoff().build() {
            match find().await {
                Ok(job) => return Ok(job),
                Err(JobError::NotFound(_)) if missed_for >= FIND_JOB_WITHIN => break,
                Err(JobError::NotFound(_)) => missed_for += pause,
                Err(error) if error.is_transient() => {}
                Err(error) => return Err(unknown(error)),
            }
            step.unless_stopping(sleep(pause)).await?;
        }
        Err(unknown("saltgate stopped as it sent the job, and the job has not shown up"))
    }

    /// Waits for the job to end. On a timeout or a delete it cancels the job, and gives the reason.
    async fn follow(&self, job: &SentJob) -> Result<Option<String>, Exit> {
        let step = self.step;
        let why = tokio::select! {
            biased;
            () = job.watch.ended() => return Ok(None),
            late = step.timed_out(self.timeout) => late,
            () = async { step.deleting.cancelled().await; sleep(CANCEL_AFTER).await } => STOPPED.to_owned(),
            never = self.report_approval(job) => match never {},
        };
        // A replica that was frozen finds the timeout passed before it learns that its lease is lost.
        if let Err(FenceError::Lost) = step.context.fence.check(&step.shared().db).await {
            return Err(Exit::HandedOver);
        }
        Ok(Some(match step.shared().jobs.calls.cancel(&job.owner, &job.watch).await {
            Ok(()) => why,
            Err(error) => format!("{why}; its job may still be running: {error}"),
        }))
    }

    /// Has the resource's reason say so for as long as its job awaits an approval.
    async fn report_approval(&self, job: &SentJob) -> std::convert::Infallible {
        let phase = || job.watch.peek().phase();
        let mut is_reported = self.step.resource.reason.as_deref() == Some(AWAITS_APPROVAL);
        if is_reported || matches!(phase(), Some(Phase::Previewing | Phase::AwaitingApproval)) {
            let of_job = Glob::new(&format!("saltgate/job/{}/*", job.watch.jid()));
            let mut stream = self.step.shared().jobs.events.stream(&job.owner, vec![of_job], None, Start::Now);
            loop {
                let phase = phase();
                let awaits_approval = phase == Some(Phase::AwaitingApproval);
                if awaits_approval != is_reported {
                    self.step.report(Progress::Explained(awaits_approval.then(|| AWAITS_APPROVAL.into()))).await;
                    is_reported = awaits_approval;
                }
                if !awaits_approval && phase != Some(Phase::Previewing) {
                    break;
                }
                next_event(&mut stream, CHECK_PHASE_EVERY).await;
            }
        }
        std::future::pending().await
    }

    /// `cancelled` is why this step has cancelled the job, if it has.
    async fn judge(self, watch: &Watch, cancelled: Option<String>) -> Result<Outcome, Exit> {
        let shared = self.step.shared();
        let job = watch.peek();
        // An outcome that is stored before its job would stand alone on another replica, or after a crash.
        retry("store the job of a stack's step", || watch.stored()).await;
        let read = || async {
            let wants_attributes = self.step.wants_attributes();
            match verdict::read_returns(&shared.jobs, &job, self.expect.as_ref(), wants_attributes).await {
                Ok(returns) => Ok(Ok(returns)),
                Err(StoreError::Refused(why)) => Ok(Err(unknown(why))),
                Err(error) => Err(error),
            }
        };
        let returns = retry("read the returns of a stack's step", read).await?;

        let reason = verdict::failure(&job, &returns.faults).map(|failure| cancelled.unwrap_or(failure));
        let reason = reason.map(|reason| verdict::with_deploy_outcome(reason, &job));
        let verdict = if reason.is_some() { Verdict::Failed } else { Verdict::Done };
        let secrets = if secrets::are_in(&job) { Secrets::All } else { Secrets::Repeated(self.secrets) };
        let attributes = Some(returns.attributes).filter(|attributes| !attributes.is_empty());
        let attributes = attributes.map(|attributes| attributes::encrypt(&shared.keyring, &attributes.into(), secrets));
        Ok(Outcome { verdict, reason, attributes })
    }
}
