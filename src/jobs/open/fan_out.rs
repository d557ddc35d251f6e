//! One call to several masters. It is one job, which this replica drives. Each master's part is stored before it is
//! sent, is sent once, and waits for no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{Opened, Submission, new_job, placement::Placement};
use crate::{
    engine::EngineError,
    jobs::{
        JobError,
        state::{Input, JobState},
        tracker::{self, LiveJob, Ping, Pinged, Supervisor, Survey, Tracker, requests},
    },
    model::{Call, JobKind, Load, MASTER, MasterName, Part, PartStatus, Reason, Target, Timestamp},
    policy::Authorized,
    returner::Record,
    salt::listed_minions,
};

/// How long the masters that have named their minions wait for the others to, so that all results get fitting names.
const SURVEY_GRACE: Duration = Duration::from_secs(1);
/// How long the reply waits to say how each master took the call.
const REPLY_WITHIN: Duration = Duration::from_secs(2);

struct FanOut {
    tracker: Arc<Tracker>,
    live: Arc<LiveJob>,
    call: Authorized,
    timeout: Option<Duration>,
    placement: Mutex<Placement>,
    /// How many masters have not finished their part.
    unfinished: Mutex<usize>,
}

/// One master's minions that are up.
struct Up {
    master: MasterName,
    /// Each one's id by the name of its result.
    names: BTreeMap<String, String>,
}

/// The minions that the target means on one master, or why it cannot tell.
type Surveyed = Result<Survey, EngineError>;

pub async fn open(tracker: &Arc<Tracker>, call: &Authorized, submission: &Submission) -> Result<Opened, JobError> {
    let mut surveys = Box::pin(survey(tracker, call)).await?;
    let (live, supervisor) = new_job::insert(tracker, call, submission);
    live.lock().stores_relayed = true;
    let ticket = tracker.journal.commit(vec![Record::Load(live.load())], true);
    if let Err(error) = tracker.journal.recorder.reached(ticket).await {
        tracker.apply(&live, Input::Refused { why: error.to_string(), at: tracker.replica().clock().now() });
        return Err(error.into());
    }
    new_job::record_call(tracker, &live, call);

    let options = &call.call().options;
    let timeouts = call.parts().iter().map(|(master, _)| tracker.masters.capabilities(master).timeout);
    let timing = Supervisor::timing(&live.load(), options.timeout.or(timeouts.max()).unwrap_or_default());
    tracker.apply(&live, Input::Held);
    tracker.apply(&live, Input::Published { minions: Vec::new(), timing });

    let fan_out = FanOut {
        tracker: tracker.clone(),
        live: live.clone(),
        call: call.clone(),
        timeout: options.timeout,
        placement: Mutex::new(std::mem::take(&mut surveys.placement)),
        unfinished: Mutex::new(call.parts().len()),
    };
    if call.call().is_rollout() {
        let up = fan_out.run(surveys, true).await;
        let up = Some(fan_out.fix_minions(up).await);
        return Ok(Opened { live, supervisor: Some(supervisor), unanswered: None, up });
    }
    let (done, is_done) = oneshot::channel::<()>();
    tracker.tasks.spawn(async move {
        fan_out.run(surveys, false).await;
        fan_out.tracker.apply(&fan_out.live, Input::Released);
        drop(done);
    });
    let _ = tokio::time::timeout(REPLY_WITHIN, is_done).await;
    Ok(Opened { live, supervisor: Some(supervisor), unanswered: None, up: None })
}

struct Surveys {
    placement: Placement,
    early: Vec<(usize, Surveyed)>,
    late: mpsc::Receiver<(usize, Surveyed)>,
}

/// Asks each master's replica which minions the target means. That reads files, so a frozen master does not hold it up.
async fn survey(tracker: &Arc<Tracker>, call: &Authorized) -> Result<Surveys, EngineError> {
    let (sender, mut late) = mpsc::channel(call.parts().len());
    for (at, (master, part)) in call.parts().iter().enumerate() {
        let own = tracker.clone();
        let master = master.clone();
        let sender = sender.clone();
        let target = part.as_ref().map(|part| part.target().cloned()).map_err(Clone::clone);
        tracker.tasks.spawn(async move {
            let survey = match target {
                Ok(Some(target)) => {
                    own.within_fan_out(&master, own.ask(&master.clone().into(), requests::ListKeys { target })).await
                }
                other => other.map(|_| Survey::default()),
            };
            let _ = sender.send((at, survey.map_err(EngineError::harmless))).await;
        });
    }
    drop(sender);
    let mut early = Vec::from_iter(late.recv().await);
    let _ = tokio::time::timeout(SURVEY_GRACE, async { while late.recv_many(&mut early, 64).await > 0 {} }).await;

    let mut placement = Placement::default();
    let mut may_have_minions = early.len() < call.parts().len() || call.target().is_none();
    for (at, survey) in &early {
        let master = &call.parts()[*at].0;
        may_have_minions |= match survey {
            Ok(Survey { keys, is_all }) => {
                placement.add(master, keys.clone());
                !keys.is_empty() || *is_all || tracker.masters.capabilities(master).syndic_wait.is_some()
            }
            Err(error) => !has_no_minions(error),
        };
    }
    match early
        .iter()
        .map(|(_, survey)| survey.as_ref().err())
        .collect::<Option<Vec<_>>>()
        .and_then(|mut all| all.pop())
    {
        _ if may_have_minions => Ok(Surveys { placement, early, late }),
        Some(error) => Err(error.clone()),
        None => Err(EngineError::NoMinions),
    }
}

/// A nodegroup that only some masters have is a bad target on the others.
fn has_no_minions(error: &EngineError) -> bool {
    matches!(error, EngineError::NoMinions | EngineError::BadTarget(_))
}

impl FanOut {
    /// For a rollout it sends nothing, and gives each master's minions that are up.
    async fn run(&self, Surveys { early, mut late, .. }: Surveys, is_in_waves: bool) -> Vec<Up> {
        let mut parts = FuturesUnordered::from_iter(early.into_iter().map(|survey| self.part(survey, is_in_waves)));
        let mut up = Vec::new();
        loop {
            tokio::select! {
                Some(survey) = late.recv() => parts.push(self.part(survey, is_in_waves)),
                Some(pinged) = parts.next() => up.extend(pinged),
                else => break,
            }
        }
        up
    }

    async fn part(&self, (at, survey): (usize, Surveyed), is_in_waves: bool) -> Option<Up> {
        let (master, part) = &self.call.parts()[at];
        let mut names = BTreeMap::new();
        let outcome = async {
            let part = part.as_ref().map_err(Clone::clone)?;
            let survey = survey?;
            let Some(target) = part.target() else { return self.run_on_master(part).await };
            self.placement.lock().add(master, survey.keys.clone());
            let needs_ping = is_in_waves || survey.is_all || self.placement.lock().shares(master);
            let ids = Vec::from_iter(survey.keys.into_keys());
            let ids = if needs_ping { self.ping(part, target, ids).await? } else { ids };
            names = self.placement.lock().take(master, ids);
            if is_in_waves {
                return if names.is_empty() { Err(EngineError::NoMinions) } else { Ok(()) };
            }
            let target = if needs_ping { Target::list(names.values().cloned()) } else { target.clone() };
            self.run_on_minions(part, target, &names, needs_ping).await
        };
        let outcome = Box::pin(outcome).await;
        if is_in_waves && outcome.is_ok() {
            return Some(Up { master: master.clone(), names });
        }
        self.finish(master, names.into_keys().collect(), outcome);
        None
    }

    /// Gives the minions that are up. Should the master fail, `surveyed` may still be reached through another.
    async fn ping(
        &self,
        part: &Authorized,
        target: &Target,
        surveyed: Vec<String>,
    ) -> Result<Vec<String>, EngineError> {
        let tracker = &self.tracker;
        let address = part.master();
        let master = &address.name;
        let capabilities = tracker.masters.capabilities(&address.name);
        let patience = self.timeout.unwrap_or(capabilities.timeout);
        let limit = patience
            + capabilities.timeout
            + capabilities.gather_job_timeout
            + 4 * capabilities.syndic_wait.unwrap_or_default();
        let pinged =
            tokio::time::timeout(limit, tracker.ask(&address, Ping { target: target.clone(), patience })).await;
        let pinged = pinged.unwrap_or_else(|_| Err(EngineError::Unavailable("it does not answer".into())));
        let Pinged { up, mut others } = pinged.map_err(EngineError::harmless)?;
        // A list's other names may be another master's minions.
        let listed = listed_minions(target);
        let surveyed = BTreeSet::from_iter(surveyed);
        let mut missed = std::mem::take(&mut others.minions);
        missed.retain(|id| surveyed.contains(id) || !listed.contains(id));
        missed.append(&mut others.unanswered);
        self.placement.lock().miss(master, missed);
        tracker.apply(&self.live, Input::Found(others.results(str::to_owned)));
        Ok(up)
    }

    async fn run_on_minions(
        &self,
        part: &Authorized,
        target: Target,
        names: &BTreeMap<String, String>,
        was_pinged: bool,
    ) -> Result<(), EngineError> {
        let tracker = &self.tracker;
        let live = &self.live;
        let address = part.master();
        let master = &address.name;
        let has_syndics = |master: &MasterName| tracker.masters.capabilities(master).syndic_wait.is_some();
        let finds_more = !was_pinged && has_syndics(master);
        if names.is_empty() && !finds_more {
            return Err(EngineError::NoMinions);
        }
        let has_the_rest =
            finds_more && self.call.parts().iter().all(|(other, _)| other == master || !has_syndics(other));
        self.plan(master, Part { results: Arc::new(names.keys().cloned().collect()), has_the_rest, ..Part::default() })
            .await?;
        tracker.apply(live, Input::Sending(names.keys().cloned().collect()));
        let call = Call { target: Some(target.clone()), ..part.call().clone() };
        let sent = Timestamp::now();
        tracker.within_fan_out(master, tracker.publish(live, &address, &call, part.credential())).await?;
        if finds_more {
            let found = tracker.discover(live, master, target, Timestamp::now().since(sent)).await;
            tracker.apply(live, Input::Found(found));
        }
        Ok(())
    }

    async fn run_on_master(&self, part: &Authorized) -> Result<(), EngineError> {
        let tracker = &self.tracker;
        let live = &self.live;
        let address = part.master();
        let master = address.name.clone();
        let name = address.name.qualify(MASTER);
        self.plan(&master, Part { results: Arc::new([name.clone()].into()), ..Part::default() }).await?;
        let mut call = part.call().clone();
        let kind = new_job::name_orchestration(tracker, &mut call).map_or(JobKind::Plain, JobKind::Orchestration);
        let mut load = Load { kind, master: master.clone(), masters: Vec::new(), ..Load::clone(&live.load()) };
        load.cause.parent = Some(live.jid.clone());
        let (child, supervisor) = tracker::start(tracker, &address, load, &call, part.credential()).await?;
        supervisor.into_iter().for_each(|supervisor| tracker.tasks.spawn(supervisor.run()));
        tracker.apply(
            live,
            Input::Part { master: master.clone(), part: Part { job: Some(child.jid.clone()), ..Part::default() } },
        );
        tracker.apply(live, Input::Sending(vec![name]));
        let own = tracker.clone();
        let live = live.clone();
        tracker.tasks.spawn(async move {
            // A cancel may have come while the master was naming the job.
            if live.lock().state.is_cancelled() {
                let _ = tracker::stop(&own, &child).await;
            }
            child.until(JobState::has_ended).await;
            own.copy_return(&live, &master, &child);
        });
        Ok(())
    }

    /// Stores what is about to be sent.
    async fn plan(&self, master: &MasterName, part: Part) -> Result<(), EngineError> {
        self.tracker.apply(&self.live, Input::Part { master: master.clone(), part });
        self.may_send().await
    }

    async fn may_send(&self) -> Result<(), EngineError> {
        self.tracker.stored(&self.live).await.map_err(|error| EngineError::BadCall(error.to_string()))?;
        let entry = self.live.lock();
        let is_over = entry.state.is_cancelled() || entry.state.has_ended();
        if is_over { Err(EngineError::BadCall("the job was stopped first".into())) } else { Ok(()) }
    }

    /// Stores through which master each of a rollout's minions is reached, and gives their names.
    async fn fix_minions(&self, up: Vec<Up>) -> Vec<String> {
        let options = &self.call.call().options;
        let mut queue = Vec::from_iter(up.iter().flat_map(|up| up.names.keys().cloned()));
        if let Some(size) = options.subset {
            queue = fastrand::choose_multiple(queue, size.get());
        }
        queue.sort_unstable();
        for Up { master, names } in &up {
            let results = Arc::new(names.keys().filter(|name| queue.binary_search(name).is_ok()).cloned().collect());
            self.tracker
                .apply(&self.live, Input::Part { master: master.clone(), part: Part { results, ..Part::default() } });
        }
        let outcome = self.may_send().await;
        up.iter().for_each(|up| self.finish(&up.master, Vec::new(), outcome.clone()));
        if outcome.is_ok() { queue } else { Vec::new() }
    }

    /// The last part to finish first adds the minions that no master reached. So while one is pending, whoever takes
    /// the job over knows that its results are not all there.
    fn finish(&self, master: &MasterName, names: Vec<String>, outcome: Result<(), EngineError>) {
        let tracker = &self.tracker;
        let live = &self.live;
        let mut unfinished = self.unfinished.lock();
        *unfinished -= 1;
        if *unfinished == 0 && self.call.call().options.subset.is_none() {
            self.add_unreached(outcome.as_ref().is_err_and(|error| !has_no_minions(error)));
        }
        let status = match &outcome {
            Ok(()) => PartStatus::Accepted,
            Err(error) if has_no_minions(error) => {
                tracker.apply(
                    live,
                    Input::Found(names.into_iter().map(|name| (name, Some(Reason::UnknownMinion))).collect()),
                );
                PartStatus::NoMinions
            }
            Err(error) => return tracker.fail_part(live, master, names, error),
        };
        let reason =
            outcome.err().filter(|error| !matches!(error, EngineError::NoMinions)).map(|error| error.to_string());
        tracker.apply(live, Input::Part { master: master.clone(), part: Part { status, reason, ..Part::default() } });
    }

    fn add_unreached(&self, has_last_failed: bool) {
        let tracker = &self.tracker;
        let live = &self.live;
        let placement = self.placement.lock();
        for (master, names) in placement.unreached() {
            let missed = names.iter().map(|name| (name.clone(), Some(Reason::MissedPing))).collect();
            tracker.apply(live, Input::Part { master, part: Part { results: names.into(), ..Part::default() } });
            tracker.apply(live, Input::Found(missed));
        }
        let job = live.job();
        let is_known = |id: &String| {
            placement.knows(id) || job.knows(id) || job.load.masters.iter().any(|master| job.knows(&master.qualify(id)))
        };
        let listed = self.call.call().target.iter().flat_map(listed_minions);
        let has_failed = |part: &Part| matches!(part.status, PartStatus::Failed | PartStatus::Unknown);
        let is_sure = !has_last_failed && !job.notes.parts.values().any(has_failed);
        let reason = if is_sure { Reason::UnknownMinion } else { Reason::MasterNotKnown };
        let unknown = listed.filter(|id| !is_known(id)).map(|id| (id, Some(reason))).collect();
        tracker.apply(live, Input::Found(unknown));
    }
}
