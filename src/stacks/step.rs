//! Runs one create or delete of one resource. A call is sent only while its intent is stored, and once at most.

use std::{collections::HashMap, ops::ControlFlow, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Stacks,
    lifecycle::{Outcome, Progress, Resource, Status, StepId, Verdict},
    template::{Filled, Task, Template, Unfilled},
    verdict::{self, UNKNOWN},
};
use crate::{
    auth::{AuthError, Delegation, Principal},
    engine::EngineError,
    jobs::{JobError, Start, Submission, Watch},
    model::{Call, Client, Event, Glob, Jid, Map, Timestamp},
};

/// How old the write of an intent may be when its call is sent. A driver that was frozen for longer writes it again,
/// and so finds out if it has been replaced.
const INTENT_HOLDS: Duration = Duration::from_secs(4);
/// How long a job that may have been sent has to show up. Well above [`INTENT_HOLDS`].
const SHOWS_UP_WITHIN: Duration = Duration::from_secs(10);
/// How long a call that surely did not start is tried again.
const START_WITHIN: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// How long a create's job may go on after a delete was asked for. One that ends tells the delete what it made.
const GRACE: Duration = Duration::from_secs(5);
const DEFAULT_WAIT: Duration = Duration::from_secs(3600);
const STOPPED: &str = "stopped, because the stack is being deleted";

/// What the steps of one stack share.
pub struct Setting {
    pub stacks: Stacks,
    pub name: String,
    pub delegation: Delegation,
    /// `None` if the secret file does not open it.
    pub template: Option<Template>,
    pub reports: mpsc::Sender<Report>,
}

pub struct Report {
    pub id: StepId,
    pub progress: Progress,
    /// Gets the time at which the write began, once that is stored. Dropped if the progress is refused.
    pub stored: oneshot::Sender<Instant>,
}

pub struct Step {
    pub setting: Arc<Setting>,
    pub id: StepId,
    pub resource: Resource,
    /// The sealed attributes that its action reads, by place.
    pub attributes: Vec<(usize, Arc<str>)>,
    pub listens_since: Timestamp,
    /// When its intent was written. `None` for a step that an earlier driver began.
    pub intended_at: Option<Instant>,
    /// The stack is being deleted, and this is a create.
    pub unwanted: CancellationToken,
}

/// Why a step ends early.
enum Exit {
    Ended(Outcome),
    /// saltgate is stopping, and what is stored tells the next driver how to go on.
    Left,
}

fn exit(verdict: Verdict, reason: impl ToString) -> Exit {
    Exit::Ended(Outcome::because(verdict, reason))
}

impl Step {
    /// `None` if the step is left to the next driver.
    pub async fn run(self) -> Option<Outcome> {
        let Some(template) = &self.setting.template else {
            return Some(Outcome::because(
                Verdict::Failed,
                "the stack's template was encrypted with another --secret-file",
            ));
        };
        match self.act(template).await {
            Ok(outcome) | Err(Exit::Ended(outcome)) => {
                Some(Outcome { reason: outcome.reason.map(|reason| template.hidden.mask_text(&reason)), ..outcome })
            }
            Err(Exit::Left) => None,
        }
    }

    async fn act(&self, template: &Template) -> Result<Outcome, Exit> {
        let Filled { task, timeout, .. } = self.fill(template)?;
        let wants_attributes = self.is_create() && template.all_read.contains(&self.id.place);
        let seal = |attributes: Option<Value>| Some(self.stacks().seal_attributes(&attributes?));
        let mut call = match task {
            Task::Call(call) => *call,
            Task::WaitFor(tag) => {
                let data = self.wait_for(&tag, timeout.unwrap_or(DEFAULT_WAIT)).await?;
                return Ok(Outcome {
                    verdict: Verdict::Done,
                    reason: None,
                    attributes: seal(data.filter(|_| wants_attributes)),
                });
            }
        };
        call.metadata.insert("stack".into(), self.setting.name.as_str().into());
        call.metadata.insert("resource".into(), template.graph.nodes[self.id.place].name.as_str().into());

        let (owner, watch) = match (self.intended_at, &self.resource.jid) {
            (None, Some(jid)) => self.pick_up(jid).await?,
            (None, None) if !self.resource.postponed => {
                return Err(exit(
                    Verdict::Failed,
                    format!("{UNKNOWN}: saltgate stopped before the master named the job"),
                ));
            }
            _ => self.send(call, template, timeout).await?,
        };
        let cut_short = self.follow(&owner, &watch, timeout).await?;
        let job = watch.peek();
        // What a minion says when it fails is no attribute: a delete would take the message for a path.
        let attributes = wants_attributes.then(|| {
            let good = job.returns().values().filter(|answer| verdict::fault_in(answer).is_none());
            good.map(|answer| (answer.minion.clone(), self.stacks().jobs.unmasked(answer))).collect::<Map>()
        });
        let reason = verdict::failure(&job).map(|failure| cut_short.unwrap_or(failure));
        let verdict = if reason.is_some() { Verdict::Failed } else { Verdict::Done };
        Ok(Outcome { verdict, reason, attributes: seal(attributes.filter(|good| !good.is_empty()).map(Value::Object)) })
    }

    fn stacks(&self) -> &Stacks {
        &self.setting.stacks
    }

    fn is_create(&self) -> bool {
        self.resource.status == Status::CreateInProgress
    }

    fn fill(&self, template: &Template) -> Result<Filled, Exit> {
        let action = template
            .action(self.id.place, self.is_create())
            .ok_or_else(|| exit(Verdict::NotRun, "it has no action"))?;
        let attributes: HashMap<_, _> = self.stacks().open_attributes(self.attributes.iter().cloned());
        template.fill(action, &attributes).map_err(|(field, why)| match why {
            Unfilled::Missing(place, _) if place == self.id.place && !self.resource.whole => {
                exit(Verdict::Needless, format!("its delete was not run, since its create had failed: {why}"))
            }
            _ => exit(Verdict::NotRun, format!("{field}: {why}")),
        })
    }

    /// Ends when the step has taken this long, counted across restarts.
    async fn outlasts(&self, limit: Option<Duration>) -> String {
        let Some(limit) = limit else { return std::future::pending().await };
        sleep(limit.saturating_sub(Timestamp::now().since(self.resource.began_at))).await;
        format!("timed out: its timeout is {} seconds", limit.as_secs_f64())
    }

    async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T, Exit> {
        self.stacks().tasks.stopping().run_until_cancelled(work).await.ok_or(Exit::Left)
    }

    /// `None` if the lifecycle refuses it.
    async fn report(&self, progress: Progress) -> Option<Instant> {
        let (stored, written_at) = oneshot::channel();
        self.setting.reports.send(Report { id: self.id, progress, stored }).await.ok()?;
        written_at.await.ok()
    }

    async fn send(&self, call: Call, template: &Template, limit: Option<Duration>) -> Result<(Principal, Watch), Exit> {
        self.stacks().check_client_is_enabled(&call).map_err(|why| exit(Verdict::NotRun, why))?;
        let (began, mut pause) = (Instant::now(), PAUSE);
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
            let why = match self.submit(&call, template, intended_at, jid.clone()).await {
                Ok(Some((owner, watch))) => {
                    if jid.is_none() {
                        self.report(Progress::Named(watch.jid().clone())).await;
                    }
                    return Ok((owner, watch));
                }
                Ok(None) => "saltgate was held up".to_owned(),
                Err(JobError::Stopping) => return Err(Exit::Left),
                Err(error) if error.may_have_run() => {
                    return match error.jid() {
                        Some(jid) => self.pick_up(jid).await,
                        None => Err(exit(Verdict::Failed, format!("{UNKNOWN}: {error}"))),
                    };
                }
                Err(error) if may_pass(&error) => error.to_string(),
                Err(error) => return Err(exit(Verdict::NotRun, error)),
            };
            if began.elapsed() > START_WITHIN {
                return Err(exit(Verdict::NotRun, why));
            }
            self.report(Progress::Postponed(template.hidden.mask_text(&format!("waiting to start: {why}")))).await;
            let paused = async {
                tokio::select! {
                    () = self.unwanted.cancelled() => Err(exit(Verdict::NotRun, STOPPED)),
                    late = self.outlasts(limit) => Err(exit(Verdict::NotRun, format!("{late}, and {why}"))),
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
        template: &Template,
        intended_at: Instant,
        jid: Option<Jid>,
    ) -> Result<Option<(Principal, Watch)>, JobError> {
        let stacks = self.stacks();
        let owner = stacks.auth.resume(&self.setting.delegation).await?;
        let call = stacks.auth.authorize(&owner, call.clone()).await?;
        if intended_at.elapsed() > INTENT_HOLDS {
            return Ok(None);
        }
        let (stack, hidden) = (Some(self.setting.name.clone()), template.secrets.clone());
        let watch = stacks.jobs.submit(call, Submission { jid, stack, hidden, ..Submission::default() }).await?;
        Ok(Some((owner, watch)))
    }

    /// Finds a job that may have been sent.
    async fn pick_up(&self, jid: &Jid) -> Result<(Principal, Watch), Exit> {
        let (stacks, mut missed_for) = (self.stacks(), Duration::ZERO);
        let unknown = |why: String| exit(Verdict::Failed, format!("{UNKNOWN}: {why}"));
        let find = async || {
            let owner = stacks.auth.resume(&self.setting.delegation).await?;
            stacks.jobs.watch(&owner, jid).await.map(|watch| (owner, watch))
        };
        while missed_for < SHOWS_UP_WITHIN {
            match find().await {
                Ok(found) => return Ok(found),
                Err(JobError::NotFound(_)) => missed_for += PAUSE,
                Err(error) if may_pass(&error) => {}
                Err(error) => return Err(unknown(error.to_string())),
            }
            self.unless_stopping(sleep(PAUSE)).await?;
        }
        Err(unknown("saltgate stopped as it sent the job, and the job has not shown up".into()))
    }

    /// Waits for the job's end. If it has to bring that about, it says why.
    async fn follow(&self, owner: &Principal, watch: &Watch, limit: Option<Duration>) -> Result<Option<String>, Exit> {
        let followed = async {
            let why = tokio::select! {
                biased;
                () = watch.ended() => return None,
                late = self.outlasts(limit) => late,
                () = async { self.unwanted.cancelled().await; sleep(GRACE).await } => STOPPED.to_owned(),
            };
            Some(match self.stacks().jobs.cancel(owner, watch).await {
                Ok(()) => why,
                Err(error) => format!("{why}; its job may still be running: {error}"),
            })
        };
        self.unless_stopping(followed).await
    }

    /// Gives the event's data, if the stack's owner may see it.
    async fn wait_for(&self, tag: &str, limit: Duration) -> Result<Option<Value>, Exit> {
        let waited = async {
            tokio::select! {
                biased;
                () = self.unwanted.cancelled() => Err(exit(Verdict::Failed, STOPPED)),
                data = self.hear(tag) => data,
                // At least a look at what came while saltgate was away.
                (late, ()) = async { tokio::join!(self.outlasts(Some(limit)), sleep(PAUSE)) } => {
                    Err(exit(Verdict::Failed, format!("{late}, and no event {tag} came")))
                }
            }
        };
        self.unless_stopping(waited).await?
    }

    async fn hear(&self, tag: &str) -> Result<Option<Value>, Exit> {
        let jobs = &self.stacks().jobs;
        let exactly = tag.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.into() });
        let exactly = Glob::new(&exactly.collect::<String>());
        let mut look_again = PAUSE / 2;
        loop {
            let owner = match self.stacks().auth.resume(&self.setting.delegation).await.map_err(JobError::from) {
                Ok(owner) => owner,
                Err(error) if may_pass(&error) => {
                    sleep(PAUSE).await;
                    continue;
                }
                Err(error) => return Err(exit(Verdict::Failed, error)),
            };
            // The feed has only what the owner may see, and only from now on. The store has the rest.
            let mut feed = jobs.feed(&owner, vec![exactly.clone()], Start::Now);
            let turn = self.stacks().event_look_ups.acquire().await;
            let stored = jobs.first_event(tag, self.listens_since).await;
            drop(turn);
            look_again =
                if owner.sees_everyone() && stored.is_ok() { LONGEST_PAUSE.min(look_again * 2) } else { PAUSE };
            let mut heard: Option<Arc<Event>> = stored.ok().flatten();
            let listen = async {
                while heard.is_none() {
                    feed.ready().await;
                    feed.read(|published| {
                        heard = Some(published.event.clone());
                        ControlFlow::Break(())
                    });
                }
            };
            let _ = timeout(look_again, listen).await;
            // Anything else is the notice of a gap.
            if let Some(event) = heard.filter(|event| event.tag == tag) {
                return Ok(owner.sees(event.owner.as_ref()).then(|| event.data.parse()));
            }
        }
    }
}

/// Whether the same may work soon.
fn may_pass(error: &JobError) -> bool {
    match error {
        JobError::Engine(error) | JobError::Auth(AuthError::Engine(error)) => {
            matches!(error, EngineError::Unavailable(_) | EngineError::Busy)
        }
        // A principal is revoked when its user's permissions change; the next one has the new ones.
        JobError::Auth(error) => matches!(error, AuthError::Db(_) | AuthError::TokenRevoked),
        _ => matches!(error, JobError::TooManyCalls(_) | JobError::Store(_) | JobError::Db(_)),
    }
}
