//! Does what a job's state asks for, until the job ends: it asks whether the job still runs, or stops waiting.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    LiveJob, Source, Tracker,
    inquiry::{IN_TRANSIT, Unfinished},
    requests::{FindJob, IsRunning, Recall},
};
use crate::{
    engine::EngineError,
    jobs::state::{Action, Input, JobState, Timing},
    model::{Client, JobKind, Load, MASTER, MasterName, RawEvent, Return, Timestamp},
};

/// How long a runner has to say that it has begun.
const RUNNER_START: Duration = Duration::from_secs(60);
/// How long a process is waited for that no replica can see.
const UNSEEN_PATIENCE: Duration = Duration::from_secs(24 * 3600);

pub struct Supervisor {
    tracker: Arc<Tracker>,
    live: Arc<LiveJob>,
    began: Instant,
    /// How long minions have to answer a probe; their master's `gather_job_timeout` by default.
    pub gather: Option<Duration>,
    /// The return of a wheel function, in case its event does not come.
    pub outcome: Option<Value>,
}

impl Supervisor {
    pub fn new(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Self {
        Self { tracker: tracker.clone(), live: live.clone(), began: Instant::now(), gather: None, outcome: None }
    }

    /// A look at a runner's process is cheap, so the first comes soon.
    pub fn timing(load: &Load, timeout: Duration) -> Timing {
        match load.client {
            Client::Local => Timing { first: timeout, longest: timeout },
            Client::Runner | Client::Wheel => Timing { first: IN_TRANSIT, longest: timeout.max(IN_TRANSIT) },
        }
    }

    /// For a job that began on the master or on a minion.
    pub fn spawn_foreign(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) {
        // Each replica beside the master drives such a job. Different timeouts let one of them be first to end it.
        let load = live.load();
        let timeout = tracker.engine.capabilities().timeout + 2 * IN_TRANSIT * tracker.masters.rank();
        tracker.tasks.spawn(Self::begin_foreign(tracker, live, Input::Followed(Self::timing(&load, timeout))).run());
    }

    /// For a job that this process has not sent. `begin` makes this replica its driver.
    pub fn begin_foreign(tracker: &Arc<Tracker>, live: &Arc<LiveJob>, begin: Input) -> Self {
        let load = live.load();
        // A batch has found its minions by a ping, and a call to several masters by each part.
        if let Some(target) = load.target.as_ref().filter(|_| !load.is_fan_out() && !load.was_pinged()) {
            tracker.hold_for_discovery(live, target, load.started_at);
        }
        tracker.apply(live, begin);
        Self::new(tracker, live)
    }

    pub async fn run(mut self) {
        let live = self.live.clone();
        let mut changes = self.live.changes();
        while !live.lock().state.has_ended() {
            let action = live.lock().state.next(Instant::now());
            match action {
                Action::Wait(None) => _ = changes.changed().await,
                Action::Wait(Some(due)) => _ = timeout_at(due, changes.changed()).await,
                // Boxed, and only once it is needed: most jobs end before there is anything to do.
                action => tokio::select! {
                    biased;
                    () = live.until(JobState::has_ended) => {}
                    input = Box::pin(self.act(action)) => self.tracker.apply(&live, input),
                },
            }
        }
        if live.load().batch_events {
            Box::pin(self.tracker.tell_of_batch(&live, "done")).await;
        }
    }

    /// Carries out a probe or gives up, and returns the outcome for the job's state.
    async fn act(&mut self, action: Action) -> Input {
        let load = self.live.load();
        let Action::Probe(names) = action else { return Input::TimedOut(self.tracker.replica().clock().now()) };
        let probed = match (&load.kind, load.client) {
            (JobKind::Ssh | JobKind::Rollout { over_ssh: true }, _) => self.probe_ssh(&load, names).await,
            (_, Client::Local) => self.probe_minions(names).await,
            _ if load.is_fan_out() => self.probe_children(names).await,
            _ => self.probe_master(&load).await,
        };
        probed.unwrap_or_else(|error| {
            tracing::debug!(jid = %load.jid, %error, "cannot ask whether a job still runs");
            Input::ProbeFailed
        })
    }

    /// It fails only if no master can be asked, so one that is away does not keep the others' minions waited for.
    async fn probe_minions(&self, names: Vec<String>) -> Result<Input, EngineError> {
        let tracker = &self.tracker;
        let live = &self.live;
        let by_master = tracker.by_master(live, names);
        let asked = join_all(by_master.iter().map(async |(master, names)| {
            let patience = self.gather.unwrap_or(tracker.masters.capabilities(master).gather_job_timeout);
            let request = FindJob { jid: live.jid.clone(), minions: names.keys().cloned().collect(), patience };
            let Unfinished { gone, idle } = tracker.ask(&master.clone().into(), request).await?;
            let named = |ids: Vec<String>| Vec::from_iter(ids.iter().filter_map(|id| names.get(id).cloned()));
            Ok::<_, EngineError>((named(gone), named(idle)))
        }));
        let outcomes = tokio::select! {
            outcomes = asked => outcomes,
            () = live.until(|state| state.awaited() == 0) => Vec::new(),
        };
        if let Some(Err(error)) = outcomes.first().filter(|_| outcomes.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let (gone, idle): (Vec<_>, Vec<_>) = outcomes.into_iter().flatten().unzip();
        Ok(Input::Probed { gone: gone.concat(), idle: idle.concat() })
    }

    /// `salt-ssh` gives each host's return itself, so no more come once its process has ended.
    async fn probe_ssh(&self, load: &Load, hosts: Vec<String>) -> Result<Input, EngineError> {
        let gone = if self.has_lost_process(load).await? { hosts } else { Vec::new() };
        Ok(Input::Probed { gone, idle: Vec::new() })
    }

    /// For a runner or a wheel function on several masters, each of which has a job of its own.
    async fn probe_children(&self, names: Vec<String>) -> Result<Input, EngineError> {
        let tracker = &self.tracker;
        let job = self.live.job();
        let mut gone = Vec::new();
        for (master, names) in tracker.by_master(&self.live, names) {
            let child = match job.notes.parts.get(&master).and_then(|part| part.job.as_ref()) {
                Some(jid) => tracker.find(jid).await.map_err(|error| EngineError::Unavailable(error.to_string()))?,
                None => None,
            };
            child.iter().for_each(|child| tracker.copy_return(&self.live, &master, child));
            if child.is_none_or(|child| child.lock().state.has_ended()) {
                gone.extend(names.into_values());
            }
        }
        Ok(Input::Probed { gone, idle: Vec::new() })
    }

    /// A runner or a wheel function whose return will not come is given one that says why.
    async fn probe_master(&mut self, load: &Load) -> Result<Input, EngineError> {
        let (data, source) = match self.outcome.take() {
            Some(data) => (data, Source::Local),
            None => {
                // A process that a cancel has killed is not lost: the cancel ends the job, once it has stopped its steps.
                let Some(why) = self.why_lost(load).await?.filter(|_| !self.live.lock().state.is_cancelled()) else {
                    return Ok(Input::Probed { gone: Vec::new(), idle: Vec::new() });
                };
                let fun = format!("{}.{}", load.client, load.fun);
                (
                    json!({"fun": fun, "jid": load.jid, "user": load.user, "return": why, "success": false}),
                    Source::Verdict,
                )
            }
        };
        if self.live.job().returns().is_empty() {
            let kind = if load.client == Client::Wheel { "wheel" } else { "run" };
            self.tracker.take([RawEvent::new(format!("salt/{kind}/{}/ret", load.jid), data)], source).await;
        }
        Ok(Input::Probed { gone: vec![MASTER.to_owned()], idle: Vec::new() })
    }

    /// `None` while the runner may still return.
    async fn why_lost(&self, load: &Load) -> Result<Option<String>, EngineError> {
        let tracker = &self.tracker;
        let fun = load.fun.to_string();
        let is_announced = self.live.lock().state.is_announced();
        // Salt 3008 gives a jid for a runner that does not exist, and then fires no event.
        if !is_announced && matches!(tracker.engine.offers(load.client, &fun).await, Ok(false)) {
            return Ok(Some(format!("'{fun}' is not available.")));
        }
        let may_start =
            !is_announced && self.began.elapsed().max(Timestamp::now().since(load.started_at)) < RUNNER_START;
        let is_lost = !may_start && self.has_lost_process(load).await?;
        Ok(is_lost.then(|| format!("The process of '{fun}' on the master is gone, and left no return.")))
    }

    /// Whether the job's process on the master is gone. If so, the returns that it left have been taken in.
    async fn has_lost_process(&self, load: &Load) -> Result<bool, EngineError> {
        let tracker = &self.tracker;
        let address = load.address();
        let Some(route) = tracker.masters.routes(&address).first().copied() else {
            // A peer without a replica passes its events on, so the return will show. Nobody can see the process.
            let is_heard = address.name == *tracker.masters.own() && self.began.elapsed() < UNSEEN_PATIENCE;
            return if is_heard {
                Ok(false)
            } else {
                Err(EngineError::Unavailable("no saltgate runs beside it".into()))
            };
        };
        if tracker.ask_by(route, IsRunning { jid: load.jid.clone() }).await? {
            return Ok(false);
        }
        sleep(IN_TRANSIT).await;
        let _ = tracker.ask_by(route, Recall { jid: load.jid.clone() }).await;
        Ok(true)
    }
}

impl Tracker {
    /// Makes the return of one master's runner or wheel job that master's result in the call to several.
    pub fn copy_return(self: &Arc<Self>, live: &Arc<LiveJob>, master: &MasterName, child: &LiveJob) {
        let Some(answer) = child.job().returns().get(MASTER).cloned() else { return };
        let minion = master.qualify(MASTER);
        let private = std::mem::take(&mut child.lock().private);
        live.lock().private.extend(private.into_iter().map(|(_, value)| (minion.clone(), value)));
        let answer = Arc::new(Return { jid: live.jid.clone(), minion, ..Return::clone(&answer) });
        self.apply(live, Input::Returned { answer, has_more: false });
    }
}
