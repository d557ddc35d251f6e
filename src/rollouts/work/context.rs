//! What a rollout's tasks share, and how they report to its driver.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::recent_pings::RecentPings;
use crate::{
    engine::EngineError,
    identity::Principal,
    jobs::{
        JobError,
        tracker::{LiveJob, Tracker, requests},
    },
    model::{Call, MasterName, Target},
    policy::{Authorized, PolicyError},
    rollouts::{
        definition::Definition,
        places::{Bounds, Drainable},
        service::Rollouts,
        state::{Input, Setback, occupancy::Needs},
        store::Head,
    },
    salt::queue,
};

/// A wave has a job for each step of each minion, and must leave the master's connections to others too.
const STEPS_SENT_AT_ONCE: usize = 8;

/// `Ok` if the master has taken the first wave, or will be asked again.
pub type FirstWave = Result<(), EngineError>;

/// What a task tells its rollout's driver.
pub enum Report {
    Input(Input),
    /// A write on this version has gone through.
    Written(i64),
    Head(Head),
    RolledBack(RolledBack),
    LeaseLost,
}

/// What a rollout's own rollback has done. Minions have the names of the rollout's results.
#[derive(Default)]
pub struct RolledBack {
    /// For the rollout's reason.
    pub words: Option<String>,
    pub undrained: BTreeSet<String>,
    pub drained: BTreeSet<String>,
}

/// One of a rollout's minions.
pub struct Member {
    /// Of its result.
    pub name: String,
    pub id: String,
    /// Its master's index.
    pub master: usize,
}

/// What the tasks of one rollout share.
pub struct Context {
    pub rollouts: Arc<Rollouts>,
    pub live: Arc<LiveJob>,
    pub definition: Definition,
    /// Its call without the target, which may list a whole fleet, and which no wave needs.
    pub(super) untargeted: Call,
    pub masters: Vec<MasterName>,
    /// By index.
    pub minions: Vec<Member>,
    /// Its call is a state run that waits for a minion's other runs.
    pub waits_for_other_runs: bool,
    pub first_wave: Mutex<Option<oneshot::Sender<FirstWave>>>,
    /// Who made the call. While their login lasts, the master checks each wave itself.
    pub(super) caller: Mutex<Option<Principal>>,
    /// By master's index, the latest wave that was allowed. It has the credential to publish with.
    pub(super) allowed: Mutex<HashMap<usize, Authorized>>,
    /// The lowest limit that the rules have set.
    pub(super) cap: Mutex<usize>,
    pub(super) children: Mutex<Vec<Arc<LiveJob>>>,
    pub(super) recent_pings: Mutex<RecentPings>,
    pub(super) step_sends: Semaphore,
    pub(super) called_off: CancellationToken,
    /// Those by which the limits across jobs bind it.
    pub(super) bound_calls: Vec<Call>,
    pub(super) drainable: Option<Drainable>,
    /// Keeps their minions in memory, so that the next turn need not find them again.
    pub(super) latest_bounds: Mutex<Bounds>,
    /// What its minions need, under the bounds of the last count.
    pub(super) needs: Mutex<Option<(Bounds, Arc<Needs>)>>,
    reports: mpsc::Sender<Report>,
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
        minions: Vec<Member>,
        caller: Option<Principal>,
        reports: mpsc::Sender<Report>,
    ) -> Self {
        let rollouts = rollouts.clone();
        let live = live.clone();
        let caller = caller.into();
        let cap = usize::MAX.into();
        let waits_for_other_runs = !definition.call.is_indivisible() && queue::should_wait(&definition.call);
        let load = live.load();
        Self {
            // One that waits first also has the minions that missed its ping.
            recent_pings: RecentPings::new(load.gates().is_open().then_some(load.started_at)).into(),
            bound_calls: definition.bound_calls(),
            drainable: rollouts.drainable(&definition),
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
            step_sends: Semaphore::new(STEPS_SENT_AT_ONCE),
            called_off: CancellationToken::new(),
            latest_bounds: Mutex::default(),
            needs: Mutex::default(),
            reports,
        }
    }

    pub async fn send(&self, report: Report) {
        let _ = self.reports.send(report).await;
    }

    pub async fn report(&self, input: Input) {
        self.send(Report::Input(input)).await;
    }

    pub(super) fn tracker(&self) -> &Arc<Tracker> {
        &self.rollouts.tracker
    }

    pub(super) fn id(&self, index: usize) -> &String {
        &self.minions[index].id
    }

    pub(super) fn list(&self, indexes: &[usize]) -> Target {
        Target::list(indexes.iter().map(|index| self.id(*index).clone()))
    }

    /// Runs a function on one master's minions without making a job of it. Gives the answers by minion's id.
    pub(super) async fn ask(
        &self,
        master: usize,
        indexes: &[usize],
        fun: &str,
        arg: Option<&str>,
    ) -> Result<HashMap<String, Value>, EngineError> {
        if indexes.is_empty() {
            return Ok(HashMap::new());
        }
        let target = self.list(indexes);
        let patience = self.definition.call.options.timeout;
        let request = requests::Probe { target, fun: fun.into(), arg: arg.map(str::to_owned), patience };
        self.tracker().ask(&self.masters[master].clone().into(), request).await.map_err(EngineError::harmless)
    }

    pub(super) fn tell_first_wave(&self, outcome: FirstWave) {
        self.first_wave.lock().take().map(|caller| caller.send(outcome));
    }
}
