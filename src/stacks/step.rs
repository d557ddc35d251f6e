//! Runs one create, update or delete of one resource.
//!
//! A call's *intent* is the stored record that it is about to be sent. A call is sent only after that, and only once.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    Stacks,
    attributes::Secrets,
    follow::next_event,
    lifecycle::{Outcome, Progress, Resource, StepId, Verb, Verdict},
    prepare::{Attributes, DEFAULT_WAIT, Preparer, Unfilled},
    template::Template,
    verdict::{self, UNKNOWN},
};
use crate::{
    auth::{Delegation, Principal, Support, is_own_eauth},
    jobs::{JobError, Sender, Start, Submission, Watch},
    model::{Call, Client, Event, EventId, Jid, Timestamp},
    returner::StoreError,
    salt::Glob,
    salt::secrets,
    template::{Filled, Task, Wait},
};

/// How old the write of an intent may be when its call is sent. A driver that was frozen for longer writes it again,
/// which fails if another replica has taken the stack over.
const INTENT_VALID_FOR: Duration = Duration::from_secs(4);
/// How long to look for a job that may have been sent. Well above [`INTENT_VALID_FOR`].
const FIND_JOB_WITHIN: Duration = Duration::from_secs(10);
/// How long a call that surely did not start is tried again.
const START_WITHIN: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// How long a create's job may go on after a delete was asked for. If it ends in time, the delete can use its return.
const CANCEL_AFTER: Duration = Duration::from_secs(5);

const EVENT_PAGE: usize = 100;
const STOPPED: &str = "stopped, because the stack is being deleted";

/// What the steps of one stack share.
pub struct StepContext {
    pub stacks: Stacks,
    pub id: Timestamp,
    pub name: String,
    pub delegation: Delegation,
    /// `None` if it cannot be decrypted.
    pub template: Option<Template>,
    pub reports: mpsc::Sender<Report>,
}

impl StepContext {
    pub fn preparer(&self) -> Preparer<'_> {
        Preparer { stacks: &self.stacks, template: self.template.as_ref() }
    }
}

pub struct Report {
    pub id: StepId,
    pub progress: Progress,
    /// Gets the time at which the write began, once that is stored. Dropped if the progress is refused.
    pub stored: oneshot::Sender<Instant>,
}

pub struct Step {
    pub context: Arc<StepContext>,
    pub id: StepId,
    pub verb: Verb,
    /// Its resource's.
    pub name: String,
    pub resource: Resource,
    pub attributes: Attributes,
    pub listens_since: Timestamp,
    /// When its intent was written. `None` for a step that an earlier driver began.
    pub intended_at: Option<Instant>,
    /// The stack is being deleted, and this step is no delete.
    pub deleting: CancellationToken,
}

/// Why a step ends early.
enum Exit {
    Ended(Outcome),
    /// saltgate is stopping, and what is stored tells the next driver how to go on.
    HandedOver,
}

fn exit(verdict: Verdict, reason: impl ToString) -> Exit {
    Exit::Ended(Outcome::because(verdict, reason))
}

fn unknown(why: impl std::fmt::Display) -> Exit {
    exit(Verdict::Failed, format!("{UNKNOWN}: {why}"))
}

impl Step {
    /// `None` if the step is left to the next driver.
    pub async fn run(self) -> Option<Outcome> {
        let Some(template) = &self.context.template else {
            let why = "the stack's template was encrypted with another --secret-file";
            return Some(Outcome::because(Verdict::Failed, why));
        };
        match self.act(template).await {
            Ok(outcome) | Err(Exit::Ended(outcome)) => {
                Some(Outcome { reason: outcome.reason.map(|reason| template.hidden.mask_text(&reason)), ..outcome })
            }
            Err(Exit::HandedOver) => None,
        }
    }

    async fn act(&self, template: &Template) -> Result<Outcome, Exit> {
        let Filled { task, expect, timeout, secrets, .. } = self.fill()?;
        let wants_attributes = self.verb != Verb::Delete && template.all_read.contains(&self.id.index);
        let encrypt = |value: Option<Value>, secrets| Some(self.stacks().encrypt_attributes(&value?, secrets));
        let mut call = match task {
            Task::Call(call) => *call,
            Task::WaitFor(wait) => {
                let data = self.wait_for(&wait, timeout.unwrap_or(DEFAULT_WAIT)).await?;
                let attributes = encrypt(data.filter(|_| wants_attributes), Secrets::Repeated(Vec::new()));
                return Ok(Outcome { verdict: Verdict::Done, reason: None, attributes });
            }
        };
        call.metadata.insert("stack".into(), self.context.name.as_str().into());
        call.metadata.insert("resource".into(), self.name.as_str().into());

        let (owner, watch) = match (self.intended_at, &self.resource.jid) {
            (None, Some(jid)) => self.find_sent_job(jid).await?,
            (None, None) if !self.resource.postponed => {
                return Err(unknown("saltgate stopped before the master named the job"));
            }
            _ => self.send(call, &[&template.secrets[..], &secrets].concat(), template, timeout).await?,
        };
        let cancelled = self.follow(&owner, &watch, timeout).await?;
        let job = watch.peek();
        // A verdict that is stored before its job would stand alone on another replica, or after a crash.
        while watch.stored().await.is_err() {
            self.unless_stopping(sleep(PAUSE)).await?;
        }
        let (faults, attributes) = loop {
            match self.stacks().read_returns(&job, expect.as_ref(), wants_attributes).await {
                Ok(read) => break read,
                Err(StoreError::Refused(why)) => return Err(unknown(why)),
                Err(_) => sleep(PAUSE).await,
            }
        };
        let reason = verdict::failure(&job, &faults).map(|failure| cancelled.unwrap_or(failure));
        let verdict = if reason.is_some() { Verdict::Failed } else { Verdict::Done };
        let secrets = if secrets::are_in(&job) { Secrets::All } else { Secrets::Repeated(secrets) };
        let attributes = encrypt((!attributes.is_empty()).then_some(Value::Object(attributes)), secrets);
        Ok(Outcome { verdict, reason, attributes })
    }

    fn stacks(&self) -> &Stacks {
        &self.context.stacks
    }

    /// Someone else's delete goes on even if the owner's present permissions cannot be known.
    async fn owner(&self) -> Result<Principal, JobError> {
        // A delete may have been asked for since the driver began.
        let latest =
            if self.verb == Verb::Delete { self.stacks().store.delegation(self.context.id).await? } else { None };
        let support = if matches!(latest, Some((_, true))) { Support::Sponsor } else { Support::Nobody };
        let delegation = latest.as_ref().map_or(&self.context.delegation, |(latest, _)| latest);
        Ok(self.stacks().auth.resume(delegation, support).await?)
    }

    fn fill(&self) -> Result<Filled, Exit> {
        let filled = self.context.preparer().fill(self.id.index, self.verb, &self.resource, self.attributes.clone());
        filled.map_err(|unfilled| match unfilled {
            Unfilled::Skipped(why) => exit(Verdict::Skipped, why),
            Unfilled::Broken(why) => exit(Verdict::NotRun, why),
        })
    }

    /// Resolves to a message once the step has taken this long, counted across restarts.
    async fn timed_out(&self, limit: Option<Duration>) -> String {
        let Some(limit) = limit else { return std::future::pending().await };
        sleep(limit.saturating_sub(Timestamp::now().since(self.resource.began_at))).await;
        format!("timed out: its timeout is {} seconds", limit.as_secs_f64())
    }

    async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T, Exit> {
        self.stacks().tasks.stopping().run_until_cancelled(work).await.ok_or(Exit::HandedOver)
    }

    /// `None` if the lifecycle refuses it.
    async fn report(&self, progress: Progress) -> Option<Instant> {
        let (stored, written_at) = oneshot::channel();
        self.context.reports.send(Report { id: self.id, progress, stored }).await.ok()?;
        written_at.await.ok()
    }

    async fn send(
        &self,
        call: Call,
        hidden: &[String],
        template: &Template,
        limit: Option<Duration>,
    ) -> Result<(Principal, Watch), Exit> {
        let began = Instant::now();
        let mut pause = PAUSE;
        let mut intent = self.intended_at.map(|at| (at, self.resource.jid.clone()));
        loop {
            let (intended_at, jid) = match intent.take() {
                Some(intent) => intent,
                None => {
                    let jid = (call.client == Client::Local).then(|| self.stacks().jobs.next_jid());
                    let stored = self.report(Progress::Resumed(jid.clone())).await;
                    (stored.ok_or_else(|| exit(Verdict::NotRun, "not begun, because the create has stopped"))?, jid)
                }
            };
            let why = match self.submit(&call, hidden, intended_at, jid.clone()).await {
                Ok(Some((owner, watch))) => {
                    if jid.is_none() {
                        self.report(Progress::Named(watch.jid().clone())).await;
                    }
                    return Ok((owner, watch));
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
                Err(error) => return Err(exit(Verdict::NotRun, error)),
            };
            if began.elapsed() > START_WITHIN {
                return Err(exit(Verdict::NotRun, why));
            }
            self.report(Progress::Postponed(template.hidden.mask_text(&format!("waiting to start: {why}")))).await;
            let paused = async {
                tokio::select! {
                    () = self.deleting.cancelled() => Err(exit(Verdict::NotRun, STOPPED)),
                    late = self.timed_out(limit) => Err(exit(Verdict::NotRun, format!("{late}, and {why}"))),
                    () = sleep(pause) => Ok(()),
                }
            };
            self.unless_stopping(paused).await??;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// `None` if the intent is too old to act on.
    async fn submit(
        &self,
        call: &Call,
        hidden: &[String],
        intended_at: Instant,
        jid: Option<Jid>,
    ) -> Result<Option<(Principal, Watch)>, JobError> {
        let stacks = self.stacks();
        let owner = self.owner().await?;
        stacks
            .auth
            .check_enabled(&owner, call, |clients| clients.check_stack_call(call))
            .await
            .map_err(JobError::Forbidden)?;
        let call = stacks.auth.authorize(&owner, call.clone()).await?;
        if intended_at.elapsed() > INTENT_VALID_FOR {
            return Ok(None);
        }
        let stack = Some(self.context.name.clone());
        let hidden = hidden.to_vec();
        let watch = stacks.jobs.calls.submit(call, Submission { jid, stack, hidden, ..Submission::default() }).await?;
        Ok(Some((owner, watch)))
    }

    /// Finds a job that may have been sent.
    async fn find_sent_job(&self, jid: &Jid) -> Result<(Principal, Watch), Exit> {
        let stacks = self.stacks();
        let mut missed_for = Duration::ZERO;
        let find = async || {
            let owner = self.owner().await?;
            stacks.jobs.history.watch(&owner, jid).await.map(|watch| (owner, watch))
        };
        while missed_for < FIND_JOB_WITHIN {
            match find().await {
                Ok(found) => return Ok(found),
                Err(JobError::NotFound(_)) => missed_for += PAUSE,
                Err(error) if error.is_transient() => {}
                Err(error) => return Err(unknown(error)),
            }
            self.unless_stopping(sleep(PAUSE)).await?;
        }
        Err(unknown("saltgate stopped as it sent the job, and the job has not shown up"))
    }

    /// Waits for the job to end. On a timeout or a delete it cancels the job, and gives the reason.
    async fn follow(&self, owner: &Principal, watch: &Watch, limit: Option<Duration>) -> Result<Option<String>, Exit> {
        let followed = async {
            let why = tokio::select! {
                biased;
                () = watch.ended() => return None,
                late = self.timed_out(limit) => late,
                () = async { self.deleting.cancelled().await; sleep(CANCEL_AFTER).await } => STOPPED.to_owned(),
            };
            Some(match self.stacks().jobs.calls.cancel(owner, watch).await {
                Ok(()) => why,
                Err(error) => format!("{why}; its job may still be running: {error}"),
            })
        };
        self.unless_stopping(followed).await
    }

    /// Gives the event's data, if the stack's owner may see it.
    async fn wait_for(&self, wait: &Wait, limit: Duration) -> Result<Option<Value>, Exit> {
        let waited = async {
            tokio::select! {
                biased;
                () = self.deleting.cancelled() => Err(exit(Verdict::Failed, STOPPED)),
                data = self.receive_event(wait) => data,
                // The pause leaves time to find an event that was stored while this step was not running.
                (late, ()) = async { tokio::join!(self.timed_out(Some(limit)), sleep(PAUSE)) } => {
                    Err(exit(Verdict::Failed, format!("{late}, and no event {} came from {}", wait.tag, wait.senders())))
                }
            }
        };
        self.unless_stopping(waited).await?
    }

    fn is_awaited(&self, wait: &Wait, event: &Event) -> bool {
        let sender = || Sender::of(event, &self.stacks().keyring);
        // Only saltgate's own users are the same on every master.
        let is_from_here = || {
            event
                .master
                .as_ref()
                .is_none_or(|master| master == self.stacks().jobs.masters().own() || master.is_several())
                || event.tag.starts_with("saltgate/")
                || matches!(sender(), Some(Sender::User(user)) if is_own_eauth(&user.eauth))
        };
        event.tag == wait.tag
            && is_from_here()
            && (wait.senders().is_anyone() || sender().is_some_and(|sender| wait.senders().contains(&sender)))
    }

    /// The oldest stored event that ends the wait. Any number from other senders may come before it.
    async fn find_stored(&self, wait: &Wait) -> Result<Option<Arc<Event>>, JobError> {
        let is_choosy = !wait.senders().is_anyone() || self.stacks().jobs.masters().names().len() > 1;
        let page_size = if is_choosy { EVENT_PAGE } else { 1 };
        let mut after = EventId::before(self.listens_since);
        loop {
            let _permit = self.stacks().event_polls.acquire().await;
            let page = self.stacks().jobs.history.tagged_events(&wait.tag, after, page_size).await?;
            let found = page.iter().find(|event| self.is_awaited(wait, event));
            match page.last() {
                Some(last) if found.is_none() && page.len() == page_size => after = last.id,
                _ => return Ok(found.cloned()),
            }
        }
    }

    async fn receive_event(&self, wait: &Wait) -> Result<Option<Value>, Exit> {
        let jobs = &self.stacks().jobs;
        let tag = &wait.tag;
        let exact_tag = tag.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.into() });
        let exact_tag = Glob::new(&exact_tag.collect::<String>());
        let mut poll_after = PAUSE / 2;
        loop {
            let owner = match self.owner().await {
                Ok(owner) => owner,
                Err(error) if error.is_transient() => {
                    sleep(PAUSE).await;
                    continue;
                }
                Err(error) => return Err(exit(Verdict::Failed, error)),
            };
            // The stream has only new events that the owner may see. The store is polled for the others.
            let mut stream = jobs.events.stream(&owner, vec![exact_tag.clone()], None, Start::Now);
            let stored = self.find_stored(wait).await;
            poll_after =
                if owner.sees_everyone() && stored.is_ok() { LONGEST_PAUSE.min(poll_after * 2) } else { PAUSE };
            let is_relevant = |event: &Event| event.tag == Event::GAP || self.is_awaited(wait, event);
            let event = match stored {
                Ok(Some(event)) => Some(event),
                _ => next_event(&mut stream, poll_after, is_relevant).await,
            };
            // After a gap, the store is read again.
            if let Some(event) = event.filter(|event| self.is_awaited(wait, event)) {
                return Ok(owner.sees_event(&event).then(|| event.data.parse()));
            }
        }
    }
}
