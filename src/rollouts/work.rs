//! What a rollout asks of masters and minions. Its previews and checks are jobs of their own, with it as their parent.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures_util::{Stream, StreamExt, TryStreamExt, future::join_all};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::{
    definition::Definition,
    preview::Tested,
    service::Rollouts,
    state::{Answer, Entry, Group, Input, NoPlan, Plan, Readiness, Setback, Trial},
    store::Head,
};
use crate::{
    engine::EngineError,
    identity::{Principal, Support},
    jobs::{
        JobError, Submission, open,
        state::{self as job, JobState},
        tracker::{self, FIND_JOB, GET_GRAIN, LiveJob, PING, Tracker, UPTIME, requests},
    },
    model::{
        Call, Jid, JobStatus, Load, LocalOptions, MasterChoice, MasterName, Purpose, Reason, Return, Target, Timestamp,
        rollout::{After, RolloutOptions, StepKind},
    },
    policy::{Authorized, PolicyError},
    returner,
    salt::{outcome, queue},
    tasks::retry,
};

/// Whether the master took the first wave, or will be asked again.
pub type FirstWave = Result<(), EngineError>;

/// What a task tells its rollout's driver.
pub enum Report {
    Input(Input),
    /// A write on this version has gone through.
    Written(i64),
    Head(Head),
    LeaseLost,
}

/// What the tasks of one rollout share.
pub struct Context {
    pub rollouts: Arc<Rollouts>,
    pub live: Arc<LiveJob>,
    pub definition: Definition,
    /// Its call without the target, which may list a whole fleet, and which no wave needs.
    untargeted: Call,
    /// By lane.
    pub masters: Vec<MasterName>,
    /// By place: the name of its result, and its id.
    pub minions: Vec<(String, String)>,
    /// Its call is a state run that waits for a minion's other runs.
    pub waits_for_other_runs: bool,
    pub first_wave: Mutex<Option<oneshot::Sender<FirstWave>>>,
    /// While their login lasts, the master checks each wave itself.
    caller: Mutex<Option<Principal>>,
    /// By lane, the latest wave that was allowed. It has the credential to publish with.
    allowed: Mutex<HashMap<usize, Authorized>>,
    /// The lowest limit that the rules have set.
    cap: Mutex<usize>,
    children: Mutex<Vec<Arc<LiveJob>>>,
    reports: mpsc::Sender<Report>,
}

/// A plain batch goes by the ping before it, as Salt's does. Any other asks its minions again when their turn comes.
pub fn pings_first(definition: &Definition, load: &Load) -> bool {
    let options = &definition.call.options.rollout;
    options.has_check() || options.deliver_within.is_some() || !load.gates().is_open()
}

pub(super) fn setback(error: impl Into<JobError>) -> Setback {
    match error.into() {
        JobError::Engine(EngineError::NoMinions) | JobError::Policy(PolicyError::Engine(EngineError::NoMinions)) => {
            Setback::KeysGone
        }
        error if error.is_transient() || error.may_have_run() => Setback::Later(error.to_string()),
        error => Setback::Refused(error.to_string()),
    }
}

impl Context {
    pub fn new(
        rollouts: &Arc<Rollouts>,
        live: &Arc<LiveJob>,
        definition: Definition,
        masters: Vec<MasterName>,
        minions: Vec<(String, String)>,
        caller: Option<Principal>,
        reports: mpsc::Sender<Report>,
    ) -> Self {
        let rollouts = rollouts.clone();
        let live = live.clone();
        let caller = caller.into();
        let cap = usize::MAX.into();
        let waits_for_other_runs = !definition.call.is_indivisible() && queue::should_wait(&definition.call);
        Self {
            rollouts,
            live,
            untargeted: Call { target: None, ..definition.call.clone() },
            definition,
            masters,
            minions,
            waits_for_other_runs,
            first_wave: Mutex::default(),
            caller,
            allowed: Mutex::default(),
            cap,
            children: Mutex::default(),
            reports,
        }
    }

    pub async fn send(&self, report: Report) {
        let _ = self.reports.send(report).await;
    }

    pub async fn report(&self, input: Input) {
        self.send(Report::Input(input)).await;
    }

    fn tracker(&self) -> &Arc<Tracker> {
        &self.rollouts.tracker
    }

    pub(super) fn id(&self, place: usize) -> &String {
        &self.minions[place].1
    }

    pub(super) fn list(&self, places: &[usize]) -> Target {
        Target::list(places.iter().map(|place| self.id(*place).clone()))
    }

    /// The owner, with their present rights. An approver has vouched for the call, so the owner's last login counts
    /// even after it has expired.
    async fn owner(&self, lane: usize) -> Result<Principal, PolicyError> {
        let load = self.live.load();
        let is_taken_over = self.live.lock().state.job().notes.steps.find(StepKind::TakenOver).is_some();
        let caller = {
            let mut caller = self.caller.lock();
            // Nothing ends an action's rights, so whether its asker is still there must be looked up.
            caller.take_if(|caller| is_taken_over || caller.action().is_some() || caller.check_token().is_err());
            caller.clone()
        };
        if let Some(caller) = caller {
            // A stack's step has no token that an end of its owner's sessions would revoke.
            self.rollouts.identity.delegations.check_not_ended(&self.definition.delegation)?;
            return Ok(caller);
        }
        let is_vouched = self.definition.call.options.rollout.approvals.is_some() && self.approvals() > 0;
        let stored = if is_taken_over { self.rollouts.definition(&load.jid).await? } else { None };
        let delegation = stored.as_ref().unwrap_or(&self.definition).delegation.clone();
        let support = if is_vouched { Support::Approver } else { Support::Nobody };
        let rights = self.rollouts.identity.delegations.resume_on(&self.masters[lane], &delegation, support).await?;
        let owner = load.owner().unwrap_or_else(|| rights.owner().clone());
        Ok(rights.on_behalf_of(owner).in_action(load.cause.action.as_deref()))
    }

    /// For the next turn, should it be on this replica.
    pub fn keep_caller(&self) {
        if let Some(caller) = self.caller.lock().take().filter(Principal::is_masters_user) {
            let mut callers = self.rollouts.callers.lock();
            callers.retain(|_, earlier| earlier.check_token().is_ok());
            callers.insert(self.live.jid.clone(), caller);
        }
    }

    fn approvals(&self) -> usize {
        let entry = self.live.lock();
        let job = entry.state.job();
        job.notes.steps.approvers().filter(|user| Some(*user) != job.load.requester().as_ref()).count()
    }

    /// The rollout's call, for these minions alone and with only its check left of what makes it a rollout.
    fn call_on(&self, lane: usize, places: &[usize]) -> Call {
        let mut call = self.untargeted.clone();
        let rollout = RolloutOptions { check: call.options.rollout.check.take(), ..RolloutOptions::default() };
        call.options = LocalOptions { batch: None, subset: None, batch_events: false, rollout, ..call.options };
        if !self.definition.call.is_indivisible() {
            call.master = Some(MasterChoice::One(self.masters[lane].clone()));
            call.target = Some(self.list(places));
        } else if self.definition.call.target.is_some() {
            call.target = Some(Target::list(self.live.job().results().into_iter().map(|(host, _)| host.to_owned())));
        }
        if call.master.is_none() {
            call.master = Some(MasterChoice::One(self.masters[lane].clone()));
        }
        call
    }

    /// Checks the owner's rights and the rules as they are now. A test run needs no approval.
    pub(super) async fn authorize(&self, group: &Group, is_test: bool) -> Result<Authorized, Setback> {
        let call = self.call_on(group.lane, &group.places);
        let total = if call.is_indivisible() { self.live.job().silent().len() } else { self.definition.total };
        let owner = self.owner(group.lane).await.map_err(setback)?;
        let wave = self.rollouts.policy.calls.authorize_wave(&owner, call, total).await.map_err(setback)?;
        if let Some(asked) = wave.approvals.filter(|asked| !is_test && asked.needed > self.approvals()) {
            return Err(Setback::Refused(format!("the rule {} now asks for an approval that it lacks", asked.rule)));
        }
        match wave.most.filter(|most| *most < *self.cap.lock() || *most < group.places.len()) {
            Some(most) => {
                *self.cap.lock() = most;
                Err(Setback::Capped(most))
            }
            None => Ok(wave.call),
        }
    }

    /// Gives the answers by minion.
    pub(super) async fn ask(
        &self,
        lane: usize,
        places: &[usize],
        fun: &str,
        arg: Option<&str>,
    ) -> Result<HashMap<String, Value>, EngineError> {
        if places.is_empty() {
            return Ok(HashMap::new());
        }
        let target = self.list(places);
        let patience = self.definition.call.options.timeout;
        let request = requests::Probe { target, fun: fun.into(), arg: arg.map(str::to_owned), patience };
        self.tracker().ask(&self.masters[lane].clone().into(), request).await.map_err(EngineError::harmless)
    }

    pub(super) async fn start_child(&self, call: &Authorized, purpose: Purpose) -> Result<Arc<LiveJob>, JobError> {
        let hidden = self.definition.hidden.clone();
        let parent = Some((self.live.load(), purpose));
        let tracker = self.tracker().clone();
        let call = call.clone();
        let submission = Submission { hidden, parent, ..Submission::default() };
        // The rollout may end during the publish, and its tasks with it. The job must still get its supervisor.
        let start = async move { open::start(&tracker, &call, &submission).await };
        let child = self.tracker().tasks.detached(start).await.ok_or(JobError::Stopping)??;
        let mut children = self.children.lock();
        children.retain(|child| !child.lock().state.has_ended());
        children.push(child.clone());
        Ok(child)
    }

    /// Each return of a job as it comes, whole and with its hidden values.
    pub(super) fn answers_of(&self, child: Arc<LiveJob>) -> impl Stream<Item = (Arc<Return>, Value)> {
        let tracker = self.tracker();
        let mut seen = 0;
        async_stream::stream! {
            let mut trimmed = Vec::new();
            loop {
                child.until(|state| state.has_ended() || state.job().returns().len() > seen).await;
                let job = child.job();
                let is_last = job.end().is_some();
                let mut fresh = Vec::from_iter(job.returns()[seen..].values().cloned());
                seen = job.returns().len();
                trimmed.extend(fresh.extract_if(.., |answer| answer.provisional).map(|answer| answer.minion.clone()));
                fresh.extend(trimmed.iter().filter(|_| is_last).filter_map(|name| job.returns().get(name).cloned()));
                drop(job);
                let mut fresh = std::pin::pin!(returner::loaded(&*tracker.journal.store, fresh));
                while let Ok(Some(answer)) = fresh.try_next().await {
                    let value = tracker.masking.unmasked(&answer);
                    yield (answer, value);
                }
                if is_last {
                    return;
                }
            }
        }
    }

    pub async fn preview(self: Arc<Self>, group: Group) {
        let found = async {
            let (free, _) = self.without_busy(&group).await?;
            Ok((self.test(&free).await?, free))
        };
        let (mut tested, free) = match found.await {
            Ok(found) => found,
            Err(setback) => return self.report(Input::Setback(group, setback)).await,
        };
        self.report_busy(&group, &free).await;
        for place in free.places {
            self.report(match tested.remove(&place) {
                Some(Tested::Plan(plan)) => Input::Planned(place, Ok(plan)),
                Some(Tested::Failed(job)) => Input::Planned(place, Err(NoPlan::Failed(job))),
                Some(Tested::Busy) => Input::Busy(place),
                None => Input::Planned(place, Err(NoPlan::Silent)),
            })
            .await;
        }
    }

    /// The minions that are not known to be at another state run, and those of them that did not say.
    async fn without_busy(&self, group: &Group) -> Result<(Group, Vec<usize>), Setback> {
        let Some(busy) = self.find_busy(group).await? else { return Ok((group.clone(), Vec::new())) };
        let places = Vec::from_iter(group.places.iter().copied().filter(|place| busy.get(place) != Some(&true)));
        let silent = places.iter().copied().filter(|place| !busy.contains_key(place)).collect();
        Ok((Group { lane: group.lane, places }, silent))
    }

    async fn report_busy(&self, all: &Group, others: &Group) {
        let others = BTreeSet::from_iter(&others.places);
        for place in all.places.iter().filter(|place| !others.contains(place)) {
            self.report(Input::Busy(*place)).await;
        }
    }

    pub async fn prepare(self: Arc<Self>, entries: Vec<Entry>, group: Group) {
        match self.readiness(entries, &group).await {
            Ok(found) => {
                let others = Group { lane: group.lane, places: found.keys().copied().collect() };
                self.report_busy(&group, &others).await;
                if found.is_empty() {
                    self.tell_first_wave(Ok(()));
                }
                self.report(Input::Prepared(found.into_iter().collect())).await;
            }
            Err(setback) => {
                if let Setback::Refused(why) = &setback {
                    self.tell_first_wave(Err(EngineError::Refused(why.clone())));
                }
                self.report(Input::Setback(group, setback)).await;
            }
        }
    }

    /// By place. A minion that is busy with another state run is left out.
    async fn readiness(&self, entries: Vec<Entry>, group: &Group) -> Result<BTreeMap<usize, Readiness>, Setback> {
        let Definition { call, .. } = &self.definition;
        let (free, silent) = self.without_busy(group).await?;
        let mut found = BTreeMap::from_iter(free.places.iter().map(|place| (*place, Readiness::Ready(None))));
        let ready = |found: &BTreeMap<usize, Readiness>| {
            Vec::from_iter(found.iter().filter(|(_, own)| matches!(own, Readiness::Ready(_))).map(|(place, _)| *place))
        };
        if pings_first(&self.definition, &self.live.load()) && !call.is_indivisible() {
            found.extend(silent.into_iter().map(|place| (place, Readiness::Away)));
            // A test run is slow, so the pid is read after it.
            if call.options.rollout.preview {
                let approved =
                    HashMap::<_, _>::from_iter(group.places.iter().zip(entries.into_iter().map(|own| own.plan)));
                let asked = Group { lane: group.lane, places: ready(&found) };
                let mut tested = self.test(&asked).await?;
                for place in asked.places {
                    _ = match tested.remove(&place) {
                        None => found.insert(place, Readiness::Away),
                        Some(Tested::Busy) => found.remove(&place),
                        Some(Tested::Plan(now)) if approved[&place].as_ref().is_some_and(|own| own.is_same(&now)) => {
                            None
                        }
                        Some(Tested::Plan(Plan { job, .. }) | Tested::Failed(job)) => {
                            found.insert(place, Readiness::PlanChanged(job))
                        }
                    };
                }
            }
            let asked = ready(&found);
            let pids = self.ask(group.lane, &asked, GET_GRAIN, Some("pid")).await.map_err(setback)?;
            for place in asked {
                found.insert(
                    place,
                    pids.get(self.id(place)).map_or(Readiness::Away, |pid| Readiness::Ready(pid.as_u64())),
                );
            }
        }
        let allowed = self.authorize(group, false).await?;
        self.allowed.lock().insert(group.lane, allowed);
        Ok(found)
    }

    fn tell_first_wave(&self, outcome: FirstWave) {
        self.first_wave.lock().take().map(|caller| caller.send(outcome));
    }

    pub async fn publish(self: Arc<Self>, group: Group) {
        let tracker = self.tracker();
        let live = &self.live;
        let Some(allowed) = self.allowed.lock().get(&group.lane).cloned() else { return };
        if self.definition.call.is_indivisible() {
            return self.run_approved(&allowed, group).await;
        }
        let mut call = Call { target: Some(self.list(&group.places)), ..allowed.call().clone() };
        if self.waits_for_other_runs {
            queue::enqueue(&mut call);
        }
        let names = Vec::from_iter(group.places.iter().map(|place| self.minions[*place].0.clone()));
        tracker.apply(live, job::Input::Sending(names.clone()));
        let master = allowed.master();
        let outcome = tracker.publish(live, &master, &call, allowed.credential());
        let outcome =
            if self.masters.len() > 1 { tracker.within_fan_out(&master.name, outcome).await } else { outcome.await };
        let input = match outcome.map(drop) {
            // A wave that may have gone out is never sent again.
            outcome @ (Ok(()) | Err(EngineError::Unanswered(_))) => {
                Input::Published { places: group.places, is_certain: outcome.is_ok(), job: None }
            }
            Err(error) => {
                let unsent = names.into_iter().map(|name| (name, Some(Reason::NotStarted)));
                tracker.apply(live, job::Input::Found(unsent.collect()));
                let setback = setback(error.clone());
                if matches!(setback, Setback::Refused(_)) {
                    self.tell_first_wave(Err(error));
                }
                Input::NotPublished(group, setback)
            }
        };
        self.report(input).await;
        self.tell_first_wave(Ok(()));
    }

    /// Runs an indivisible call as a job of its own.
    async fn run_approved(self: &Arc<Self>, call: &Authorized, group: Group) {
        let child = match self.start_child(call, Purpose::Approved).await {
            Ok(child) => Some(child.jid.clone()),
            Err(error) if error.may_have_run() => error.jid().cloned(),
            Err(error) => return self.report(Input::NotPublished(group, setback(error))).await,
        };
        self.report(Input::Published { places: group.places, is_certain: child.is_some(), job: child.clone() }).await;
        self.clone().follow_approved(child).await;
    }

    /// Makes that job's results the rollout's own. Without a jid, nobody knows whether it ran.
    pub async fn follow_approved(self: Arc<Self>, jid: Option<Jid>) {
        let tracker = self.tracker();
        let live = &self.live;
        let child = match &jid {
            Some(jid) => retry("read a rollout's job", || tracker.find(jid)).await,
            None => None,
        };
        let Some(child) = child else { return self.report(Input::Gone(0, Reason::MasterUnanswered)).await };
        self.children.lock().push(child.clone());
        tracker.apply(live, job::Input::StartedChild(child.load()));
        child.until(JobState::has_ended).await;
        let job = child.job();
        let mut returns =
            std::pin::pin!(returner::loaded(&*tracker.journal.store, job.returns().values().cloned().collect()));
        while let Ok(Some(answer)) = returns.try_next().await {
            let answer = Arc::new(Return { jid: live.jid.clone(), ..Return::clone(&answer) });
            tracker.apply(live, job::Input::Returned { answer, has_more: false });
        }
        for (master, part) in job.notes.parts.clone() {
            tracker.apply(live, job::Input::Part { master, part });
        }
        let why = |name: &String| (name.clone(), Some(job.why_silent(name).unwrap_or(Reason::NoAnswer)));
        tracker.apply(live, job::Input::Found(live.job().silent().iter().map(why).collect()));
        let has_succeeded = job.summary().status() == JobStatus::Succeeded;
        self.report(Input::Returned(0, if has_succeeded { Answer::Succeeded } else { Answer::Failed })).await;
    }

    pub async fn ping(self: Arc<Self>, Group { lane, mut places }: Group) {
        let answers = self.ask(lane, &places, PING, None).await.unwrap_or_default();
        places.retain(|place| answers.contains_key(self.id(*place)));
        self.report(Input::Pinged { lane, up: places }).await;
    }

    /// One try, on those of the minions that have restarted if they must.
    pub async fn check(self: Arc<Self>, lane: usize, each: Vec<(usize, After, Entry)>) {
        let unsure = Vec::from_iter(each.iter().filter(|(_, after, _)| *after > After::Job).map(|(place, ..)| *place));
        let asked_at = Timestamp::now();
        let jid = self.live.jid.as_str();
        let questions = [(GET_GRAIN, Some("pid")), (UPTIME, None), (FIND_JOB, Some(jid))];
        let answers = join_all(questions.map(|(fun, arg)| self.ask(lane, &unsure, fun, arg))).await;
        let mut ready = HashMap::new();
        for (place, after, entry) in each {
            let [pid, uptime, running] = [0, 1, 2].map(|at| answers[at].as_ref().ok()?.get(self.id(place)));
            match is_ready(after, &entry, asked_at, [pid, uptime, running]) {
                Ok(()) => _ = ready.insert(self.id(place), place),
                Err(trial) => self.report(Input::Tried(place, trial, None)).await,
            }
        }
        let places = Vec::from_iter(ready.values().copied().collect::<BTreeSet<_>>());
        let (Some(check), Some(mut call), false) =
            (&self.definition.call.options.rollout.check, self.call_on(lane, &places).of_check(), places.is_empty())
        else {
            // Without a check of its own, a host need only be back.
            for place in places {
                self.report(Input::Tried(place, Trial::Passed, None)).await;
            }
            return;
        };
        call.options.timeout = self.definition.call.options.timeout;
        let started = async {
            let call = self.rollouts.policy.calls.authorize_check(&self.owner(lane).await?, call).await?;
            self.start_child(&call, Purpose::Check).await
        };
        let child =
            started.await.inspect_err(|error| tracing::debug!(jid, %error, "cannot start a rollout's check")).ok();
        let job = child.as_ref().map(|child| child.jid.clone());
        let mut answers = std::pin::pin!(futures_util::stream::iter(child).flat_map(|child| self.answers_of(child)));
        while let Some((answer, value)) = answers.next().await {
            let trial = if answer.success && outcome::passes(check, &value) { Trial::Passed } else { Trial::NotPassed };
            if let Some(place) = ready.remove(&answer.minion) {
                self.report(Input::Tried(place, trial, job.clone())).await;
            }
        }
        for place in ready.into_values() {
            self.report(Input::Tried(place, Trial::NotPassed, job.clone())).await;
        }
    }

    pub async fn kill(self: Arc<Self>) {
        let tracker = self.tracker();
        let children = self.children.lock().clone();
        tracker.apply(&self.live, job::Input::CancelBegan);
        // A master that cannot be asked leaves its minions unconfirmed, and their reasons say so.
        let own = async {
            self.definition.call.is_indivisible() || tracker::kill_on_minions(tracker, &self.live).await.is_ok()
        };
        // A child whose cancel is dropped half-way would wait for that cancel's end.
        let stop = |child: Arc<LiveJob>| {
            let owned = tracker.clone();
            tracker.tasks.detached(async move { tracker::stop(&owned, &child).await })
        };
        tokio::join!(own, join_all(children.into_iter().map(stop)));
        self.report(Input::Killed).await;
    }
}

/// Whether a minion's check would count now. The answers are its pid, its host's uptime and its look for the job.
fn is_ready(after: After, entry: &Entry, asked_at: Timestamp, answers: [Option<&Value>; 3]) -> Result<(), Trial> {
    let [pid, uptime, running] = answers;
    // Windows gives the seconds alone. Salt cuts their fraction off.
    let uptime = uptime.and_then(|uptime| uptime["seconds"].as_f64().or(uptime.as_f64()));
    let since_job = entry.sent_at.map(|sent_at| asked_at.since(sent_at).as_secs_f64());
    let has_booted = uptime.zip(since_job).is_some_and(|(uptime, since_job)| uptime + 1.0 < since_job);
    let is_new = pid.and_then(Value::as_u64).zip(entry.pid).is_some_and(|(now, before)| now != before);
    match (after, running.map(|job| job.as_object().is_some_and(|job| !job.is_empty()))) {
        (After::Job, _) => Ok(()),
        (_, Some(true)) => Err(Trial::StillRunning),
        (After::Restart, Some(false)) if is_new || has_booted => Ok(()),
        (After::Reboot, Some(false)) if has_booted => Ok(()),
        _ => Err(Trial::NotRestarted),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_check_waits_for_the_restart_or_the_reboot_that_it_needs() {
        let entry = Entry { sent_at: Some(Timestamp::ZERO), pid: Some(7), ..Entry::default() };
        let not_yet = Err(Trial::NotRestarted);
        let running = Err(Trial::StillRunning);
        for (answers, restart, reboot) in [
            (json!([7, {"seconds": 9000}, {}]), not_yet, not_yet),
            (json!([8, {"seconds": 9000}, {}]), Ok(()), not_yet),
            (json!([7, {"seconds": 20}, {}]), Ok(()), Ok(())),
            (json!([7, 20.5, {}]), Ok(()), Ok(())),
            (json!([7, {"seconds": 59}, {}]), not_yet, not_yet),
            (json!([8, {"seconds": 9000}, {"pid": 5}]), running, running),
            (json!(["", "'status.uptime' is not available.", {}]), not_yet, not_yet),
            (json!([8, {"seconds": 20}]), not_yet, not_yet),
        ] {
            let at = |after| {
                is_ready(after, &entry, Timestamp::ZERO + Duration::from_secs(60), [0, 1, 2].map(|at| answers.get(at)))
            };
            assert_eq!((at(After::Restart), at(After::Reboot)), (restart, reboot), "{answers}");
        }
    }
}
