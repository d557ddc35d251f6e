//! Sees to it that a job ends. A job whose minions all answer is ended by its last return; this is for the others,
//! and for feeding a batch.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Jobs,
    intake::Source,
    live::{LiveJob, State},
    probe,
};
use crate::{
    auth::Authorized,
    engine::{EngineError, Link},
    model::{Call, Client, End, Jid, JobTag, Load, RawEvent, Stage, Target, Timestamp},
};

/// How long a job waits for a master that is away.
const MASTER_PATIENCE: Duration = Duration::from_secs(300);
/// For a return that is on its way when its process is found gone.
const IN_TRANSIT: Duration = Duration::from_secs(1);
/// How long a runner has to say that it has begun.
const RUNNER_START: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct Plan {
    pub timeout: Duration,
    gather: Duration,
    /// Who has the job. By default, every minion that is expected.
    pub running: Option<Vec<String>>,
    pub waves: Option<Waves>,
}

impl Plan {
    pub fn new(timeout: Duration, gather: Duration) -> Self {
        Self { timeout, gather, running: None, waves: None }
    }
}

/// The rest of a batch. Each wave goes out under the job's one jid.
pub struct Waves {
    pub call: Call,
    pub authorized: Authorized,
    pub queue: VecDeque<String>,
    pub size: usize,
    pub pause: Duration,
}

/// The minions that are still waited for.
struct Awaited {
    minions: HashSet<String>,
    returns_seen: usize,
}

impl Awaited {
    fn update(&mut self, state: &State) -> usize {
        for minion in state.job.returns().get_range(self.returns_seen..).into_iter().flat_map(|new| new.keys()) {
            self.minions.remove(minion);
        }
        self.returns_seen = state.job.returns().len();
        self.minions.len()
    }
}

impl Jobs {
    /// For a job that began elsewhere, or before a restart.
    pub(super) fn supervise_foreign(&self, live: Arc<LiveJob>) {
        let traits = self.engine.traits();
        // Where several replicas follow one job, one is first to end it.
        let plan = Plan::new(traits.timeout + 2 * IN_TRANSIT * self.replica.rank(), traits.gather_job_timeout);
        let client = live.state().job.load.client;
        self.background(|jobs| async move {
            match client {
                Client::Local => jobs.supervise_local(live, plan).await,
                Client::Runner | Client::Wheel => jobs.supervise_on_master(live, None).await,
            }
        });
    }

    pub(super) async fn supervise_local(self, live: Arc<LiveJob>, plan: Plan) {
        // Boxed, and only once it is needed: most jobs end before there is anything to do.
        let patrol = async {
            if plan.waves.is_none() {
                sleep(plan.timeout).await;
            }
            Box::pin(self.patrol(&live, plan)).await;
        };
        tokio::select! {
            biased;
            () = live.until(State::has_ended) => {}
            () = patrol => self.give_up(&live),
        }
    }

    /// Ends when nobody is left to wait for.
    async fn patrol(&self, live: &LiveJob, mut plan: Plan) {
        let jid = live.state().job.jid().clone();
        let running = plan.running.take().unwrap_or_else(|| live.state().job.silent().iter().cloned().collect());
        let mut awaited = Awaited { minions: running.into_iter().collect(), returns_seen: 0 };
        let mut next_probe = Instant::now() + if plan.waves.is_some() { plan.timeout } else { Duration::ZERO };
        let mut master_seen = Instant::now();
        loop {
            let low_water =
                plan.waves.as_ref().filter(|waves| !waves.queue.is_empty()).map_or(0, |waves| waves.size - 1);
            let has_room = live.until(|state| awaited.update(state) <= low_water);
            if tokio::time::timeout_at(next_probe, has_room).await.is_err() {
                match self.still_working(live, &jid, &mut awaited, plan.gather).await {
                    Ok(()) => master_seen = Instant::now(),
                    Err(_) if master_seen.elapsed() > MASTER_PATIENCE => return,
                    Err(error) => tracing::debug!(%jid, %error, "cannot ask the minions about a job"),
                }
                next_probe = Instant::now() + plan.timeout.max(RETRY_AFTER);
            } else if let Some(waves) = plan.waves.as_mut().filter(|waves| !waves.queue.is_empty()) {
                sleep(waves.pause).await;
                live.until(|state| state.cancels == 0).await;
                if waves.call.options.failhard && live.state().job.summary().counts.failed > 0 {
                    waves.queue.clear();
                    continue;
                }
                let free = waves.size - awaited.update(&live.state());
                let wave = self.publish_wave(&jid, waves, free).await;
                let state = live.state();
                awaited.minions.extend(wave.into_iter().filter(|minion| state.job.silent().contains(minion)));
                // Often enough that a minion which died holds its place for a bounded time.
                next_probe = next_probe.max(Instant::now() + plan.timeout / 2);
            } else {
                return live.until(|state| state.completing.is_empty()).await;
            }
        }
    }

    /// Asks the awaited minions whether they run the job, and stops waiting for those that don't say so.
    async fn still_working(
        &self,
        live: &LiveJob,
        jid: &Jid,
        awaited: &mut Awaited,
        gather: Duration,
    ) -> Result<(), EngineError> {
        let mut link = self.engine.link();
        if let Link::Down(why) = &*link.borrow_and_update() {
            return Err(EngineError::Unavailable(why.clone()));
        }
        let asked = Target::list(awaited.minions.iter().cloned());
        let answers = match self.ask(asked, probe::FIND_JOB, vec![jid.as_str().into()]).await {
            Ok(probe) => {
                tokio::select! {
                    () = probe.gather(gather) => {}
                    () = live.until(|state| awaited.update(state) == 0) => return Ok(()),
                }
                probe.finish()
            }
            // Their keys are gone.
            Err(EngineError::NoMinions) => Default::default(),
            Err(error) => return Err(error),
        };
        if link.has_changed().unwrap_or(false) {
            return Err(EngineError::Unavailable("the master's bus was away, so silence says nothing".into()));
        }
        awaited.update(&live.state());
        let works = |minion: &String| answers.get(minion).and_then(Value::as_object).is_some_and(|job| !job.is_empty());
        let gone: Vec<_> = awaited.minions.iter().filter(|minion| !works(minion)).cloned().collect();
        let just_done: Vec<_> = gone.iter().filter(|minion| answers.contains_key(*minion)).collect();
        let returned = |state: &State| just_done.iter().all(|minion| !state.job.silent().contains(*minion));
        let _ = timeout(IN_TRANSIT, live.until(returned)).await;
        if !gone.is_empty() {
            self.recall(jid).await?;
        }
        for minion in &gone {
            awaited.minions.remove(minion);
        }
        Ok(())
    }

    /// Gives the minions that may have got the job. None is ever sent it twice.
    async fn publish_wave(&self, jid: &Jid, waves: &mut Waves, size: usize) -> Vec<String> {
        let wave: Vec<_> = waves.queue.drain(..size.min(waves.queue.len())).collect();
        waves.call.target = Some(Target::list(wave.iter().cloned()));
        let began = Instant::now();
        loop {
            match self.engine.publish(jid, &waves.call, waves.authorized.credential()).await {
                Ok(_) | Err(EngineError::Unanswered(_)) => return wave,
                Err(EngineError::NoMinions) => return Vec::new(),
                Err(EngineError::Unavailable(_) | EngineError::Busy) if began.elapsed() < MASTER_PATIENCE => {
                    sleep(RETRY_AFTER).await;
                }
                Err(error) => {
                    tracing::warn!(%jid, %error, "the rest of a batch will not run");
                    waves.queue.clear();
                    return Vec::new();
                }
            }
        }
    }

    /// `outcome` is the return of a function that has ended already.
    pub(super) async fn supervise_on_master(self, live: Arc<LiveJob>, outcome: Option<Value>) {
        let load = live.state().job.load.clone();
        let stand_in = async {
            let (data, source) = match outcome {
                Some(data) => {
                    sleep(IN_TRANSIT).await;
                    (data, Source::Local)
                }
                None => {
                    let why = Box::pin(self.await_loss(&live, &load)).await;
                    let fun = format!("{}.{}", load.client, load.fun);
                    (
                        json!({"fun": fun, "jid": load.jid, "user": load.user, "return": why, "success": false}),
                        Source::Verdict,
                    )
                }
            };
            if !live.state().job.returns().is_empty() {
                return live.until(|state| state.completing.is_empty()).await;
            }
            let kind = if load.client == Client::Wheel { "wheel" } else { "run" };
            Box::pin(self.take([RawEvent::new(format!("salt/{kind}/{}/ret", load.jid), data)], source)).await;
        };
        tokio::select! {
            biased;
            () = live.until(State::has_ended) => {}
            () = stand_in => self.give_up(&live),
        }
    }

    /// Ends when a runner's return will not come, and says why.
    async fn await_loss(&self, live: &LiveJob, load: &Load) -> String {
        let (began, mut master_seen) = (Instant::now(), Instant::now());
        let fun = load.fun.to_string();
        let mut pause = IN_TRANSIT;
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(self.engine.traits().timeout.max(IN_TRANSIT));
            let announced = live.state().announced;
            // Salt 3008 gives a jid for a runner that does not exist, and then fires no event.
            if !announced && matches!(self.engine.offers(load.client, &fun).await, Ok(false)) {
                return format!("'{fun}' is not available.");
            }
            let may_start = !announced && began.elapsed().max(Timestamp::now().since(load.started_at)) < RUNNER_START;
            match self.engine.is_running(&load.jid).await {
                Ok(running) if running || may_start => master_seen = Instant::now(),
                Err(_) if master_seen.elapsed() < MASTER_PATIENCE => {}
                _ => {
                    sleep(IN_TRANSIT).await;
                    let _ = self.recall(&load.jid).await;
                    return format!("The process of '{fun}' on the master is gone, and left no return.");
                }
            }
        }
    }

    pub(super) fn give_up(&self, live: &LiveJob) {
        live.update(|state| self.end(state, End { at: self.replica.clock().tick(Timestamp::now()), cancelled: false }));
    }

    /// Takes in what the engine's job cache has of a job. Tells whether it has the job at all.
    pub(super) async fn recall(&self, jid: &Jid) -> Result<bool, EngineError> {
        let events = self.engine.recall(jid).await?;
        let is_known = !events.is_empty();
        self.take(events, Source::Recalled).await;
        Ok(is_known)
    }

    /// Replaces a return that the master trimmed on its bus. The master caches a return after it fires it.
    pub(super) async fn complete_trimmed(self, live: Arc<LiveJob>, minion: String) {
        let jid = live.state().job.jid().clone();
        let wanted = Stage::Return(minion.clone());
        for attempt in 0..8 {
            sleep(Duration::from_millis(20 << attempt)).await;
            if live.state().job.returns().get(&minion).is_some_and(|answer| !answer.provisional) {
                break;
            }
            let events = self.engine.recall(&jid).await.unwrap_or_default();
            let is_there = events.iter().any(|event| JobTag::parse(&event.tag).is_some_and(|tag| tag.stage == wanted));
            self.take(events, Source::Recalled).await;
            if is_there {
                break;
            }
        }
        live.update(|state| {
            state.completing.remove(&minion);
            self.end_if_complete(state);
        });
    }
}
