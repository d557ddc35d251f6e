use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    definition::Definition,
    places::{Drainable, FleetSource, Places},
    store::Store,
};
use crate::{
    cluster::work::Kind,
    db::DbError,
    identity::{Identity, Keyring, Principal},
    jobs::{Jobs, tracker::Tracker},
    model::{Jid, deploy::StepCall},
    policy::Policy,
    returner::sweep_period,
    tasks::Periodic,
};

/// The keyring's purpose for a rollout's definition.
const REQUEST: &str = "rollout request";
/// The same, for the digest of its steps after the job.
const STEPS: &str = "rollout steps";

pub struct Rollouts {
    pub(super) jobs: Jobs,
    pub(super) tracker: Arc<Tracker>,
    pub(super) identity: Arc<Identity>,
    pub(super) policy: Arc<Policy>,
    pub(super) keyring: Keyring,
    pub(super) store: Store,
    pub(super) places: Places,
    pub(super) keep_jobs: Option<Duration>,
    /// How many rollouts of one user may wait.
    pub(super) max_waiting: usize,
    /// The masters' users whose rollouts wait. While such a login lasts, the master checks each wave itself, and what only
    /// its ACL module knows still counts.
    pub(super) callers: Mutex<HashMap<Jid, Principal>>,
    pub(super) draining: CancellationToken,
    /// The drivers that a stop must wait for.
    pub(super) blocking_stop: TaskTracker,
}

impl Rollouts {
    pub async fn start(
        jobs: &Jobs,
        identity: Arc<Identity>,
        policy: Arc<Policy>,
        keyring: Keyring,
        keep_jobs: Option<Duration>,
        max_waiting: usize,
    ) -> Result<Arc<Self>, DbError> {
        let tracker = jobs.tracker();
        let work = &tracker.masters.work;
        let rollouts = Arc::new(Self {
            jobs: jobs.clone(),
            tracker: tracker.clone(),
            identity,
            policy,
            keyring,
            store: Store { db: tracker.replica().db.clone(), work: work.clone() },
            places: Places::new(tracker.replica().db.clone()),
            keep_jobs,
            max_waiting,
            callers: Mutex::default(),
            draining: CancellationToken::new(),
            blocking_stop: TaskTracker::new(),
        });
        rollouts.store.db.convert("rollouts", rollouts.date_delegations()).await?;
        jobs.calls.hand_rollouts_to(rollouts.clone());
        work.register(Kind::Rollout, rollouts.clone(), usize::MAX, &tracker.tasks);
        if let Some(keep) = keep_jobs {
            let sweep = Periodic::new("old_rollouts", sweep_period(keep));
            sweep.spawn_sweep(&tracker.tasks, rollouts.clone(), move |rollouts| rollouts.remove_old(keep));
        }
        Ok(rollouts)
    }

    /// Call it once. Until then, a rollout under a limit across jobs starts no turn.
    pub fn use_fleet(&self, fleet: Arc<dyn FleetSource>) {
        self.places.use_fleet(fleet);
    }

    pub(super) fn drainable(&self, definition: &Definition) -> Option<Drainable> {
        let options = &definition.call.options.rollout;
        // How long a step is waited for does not change what it does.
        let mut steps =
            json!(Vec::from_iter(options.after.iter().map(|step| StepCall { timeout: None, ..step.clone() })));
        steps.sort_all_objects();
        (!options.after.is_empty()).then(|| Drainable {
            steps: self.keyring.digest(STEPS, steps.to_string().as_bytes()),
            drains: !options.before.is_empty(),
        })
    }

    /// `None` also where it was encrypted with another secret file.
    pub(super) async fn definition(&self, jid: &Jid) -> Result<Option<Definition>, DbError> {
        Ok(self.store.request(jid).await?.and_then(|text| self.decrypt(&text)))
    }

    pub(super) fn decrypt(&self, text: &str) -> Option<Definition> {
        serde_json::from_slice(&self.keyring.decrypt(REQUEST, text)?).ok()
    }

    pub(super) fn encrypt(&self, definition: &Definition) -> String {
        self.keyring.encrypt(REQUEST, json!(definition).to_string().as_bytes())
    }
}
