//! Rollouts: calls that go out in waves, wait for an approval or a time, and outlive the process that took them.
//!
//! `state` decides. A `driver` stores what it decides and tells the job, and `work` talks to the minions. The driver
//! is the replica that holds the job's lease.

mod control;
mod driver;
mod preview;
mod state;
mod store;
mod view;
mod work;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::view::{PlanGroup, Progress};
use self::{
    driver::Driver,
    state::{Entry, Stage, Terms},
    store::{Handover, Row, Stamp, Store},
};
use super::{
    JobError, Submission,
    state::Input,
    tracker::{LiveJob, Tracker, requests},
};
use crate::{
    auth::{Auth, Authorized, Delegation, Keyring},
    db::DbError,
    engine::EngineError,
    model::{
        Call, Jid, Load, Reason, Target, Timestamp,
        rollout::{After, Step, StepKind, Steps},
    },
    returner::Returner,
    salt::{plan, reboot},
    tasks::Offload,
};

/// The keyring's purposes for a rollout's request, and for the digests of its plans.
const REQUEST: &str = "rollout request";
const PLAN: &str = "rollout plan";
const POLL_EVERY: Duration = Duration::from_millis(250);
const TIDY_EVERY: Duration = Duration::from_secs(10);
/// How long the reply waits to learn whether the master takes the first wave.
const FIRST_WAVE_WITHIN: Duration = Duration::from_secs(40);

/// For what takes time in proportion to a fleet.
static LARGE_WORK: Offload = Offload::new(2);

/// What a rollout runs, and on whose rights. Its JSON form is stored, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Definition {
    call: Call,
    delegation: Delegation,
    hidden: Vec<String>,
    /// How many minions could get the job.
    total: usize,
}

impl Definition {
    fn terms(&self, load: &Load) -> Terms {
        let options = &self.call.options;
        let rollout = &self.call.options.rollout;
        let by_default = if reboot::is_in(&self.call) { After::Reboot } else { After::Job };
        let budget = rollout.max_failures.map(|budget| (budget.of(self.total), Reason::OverBudget));
        let check = rollout.check.as_ref().map(|check| (check.after.unwrap_or(by_default), check.timeout.0));
        Terms {
            accepted_at: load.started_at,
            gates: load.gates(),
            total: self.total,
            window: options.batch,
            waves: rollout.waves.clone(),
            batch_wait: options.batch_wait,
            budget: budget.or(options.failhard.then_some((0, Reason::NotStarted))),
            check: check.or(rollout.reboot_within.map(|period| (After::Reboot, period.0))),
            deliver_within: rollout.deliver_within.map(|period| period.0),
            not_after: rollout.not_after,
        }
    }
}

pub struct Rollouts {
    tracker: Arc<Tracker>,
    auth: Auth,
    keyring: Keyring,
    store: Store,
    /// This replica's drivers, each with the way to tell it that its row has changed.
    drivers: Mutex<HashMap<Jid, watch::Sender<Stamp>>>,
    draining: CancellationToken,
    /// The drivers that a stop must wait for.
    delicate: TaskTracker,
}

/// Refuses a call whose rollout fields cannot work together.
pub fn check_options(call: &Call) -> Result<(), String> {
    let options = &call.options.rollout;
    if let Some(check) = call.of_check() {
        check.fun.check().map_err(|why| format!("check.{why}"))?;
    }
    if options.check.as_ref().is_some_and(|check| check.timeout.0 < Duration::from_secs(1)) {
        return Err("check.timeout: must be a second at least".into());
    } else if options.not_after.is_some_and(|time| time <= Timestamp::now().max(options.not_before.unwrap_or_default()))
    {
        return Err("not_after: must be in the future, and later than not_before".into());
    }
    if options.preview { plan::check(call) } else { Ok(()) }
}

impl Rollouts {
    pub(super) fn start(tracker: Arc<Tracker>, auth: Auth, keyring: Keyring, keep_jobs: Option<Duration>) -> Arc<Self> {
        let store = Store(tracker.replica().db.clone());
        let (drivers, draining, delicate) = Default::default();
        let rollouts = Arc::new(Self { tracker, auth, keyring, store, drivers, draining, delicate });
        rollouts.tracker.tasks.spawn(rollouts.clone().follow_rows(keep_jobs));
        rollouts
    }

    /// Stores the rollout of a job that is held and has been sent to nobody, and starts to drive it. `up` are the
    /// minions that answered its ping. After an error nothing has run, and the job has ended.
    pub(super) async fn begin(
        self: &Arc<Self>,
        live: &Arc<LiveJob>,
        call: &Authorized,
        up: Vec<String>,
        submission: &Submission,
    ) -> Result<(), JobError> {
        let (definition, ledger, row) = self.accept(live, call, up, submission).await.inspect_err(|error| {
            let why = live.lock().hidden.mask_text(&error.to_string());
            self.tracker.apply(live, Input::Refused { why, at: self.tracker.replica().clock().now() });
        })?;
        let (sender, first_wave) = oneshot::channel();
        let is_at_once =
            !work::pings_first(&definition, &live.load()) && definition.total > 0 && call.parts().is_empty();
        let driver = Driver::new(self, live, definition, ledger, row, Some(call.principal().clone()));
        self.tracker.apply(live, Input::Released);
        self.tracker.tasks.spawn(driver.run(is_at_once.then_some(sender)));
        match tokio::time::timeout(FIRST_WAVE_WITHIN, first_wave).await {
            Ok(Ok(Err::<(), EngineError>(refusal))) => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    async fn accept(
        &self,
        live: &Arc<LiveJob>,
        call: &Authorized,
        up: Vec<String>,
        submission: &Submission,
    ) -> Result<(Definition, Vec<(String, Entry)>, Row), JobError> {
        let load = live.load();
        let ledger = self.first_ledger(live, call.call(), up).await?;
        let definition = Definition {
            call: call.call().clone(),
            delegation: self.auth.delegate(call.principal()).await?,
            hidden: submission.hidden.clone(),
            total: ledger.iter().filter(|(_, entry)| !entry.stage.is_final()).count(),
        };
        let by = load.requester();
        let holders = call.principal().holders().to_vec();
        let asked = Step { at: load.started_at, step: StepKind::Requested, by, holders, comment: None };
        let steps = Steps((!load.gates().is_open()).then_some(asked).into_iter().collect());
        // Whoever finds the row must find the job.
        self.tracker.stored(live).await?;
        let request = self.keyring.encrypt(REQUEST, json!(definition).to_string().as_bytes());
        let (minions, ledger) = LARGE_WORK.run(|| (serde_json::to_string(&ledger).unwrap_or_default(), ledger)).await;
        let handover = Handover { request, owner: call.principal().owner().clone() };
        self.store.insert(&live.jid, &handover, &minions, &steps, load.gates().phase(&steps)).await?;
        Ok((definition, ledger, Row { steps, is_open: true, ..Row::default() }))
    }

    /// Fixes the minions. An indivisible call has one entry, which stands for all of its results.
    async fn first_ledger(
        &self,
        live: &Arc<LiveJob>,
        call: &Call,
        up: Vec<String>,
    ) -> Result<Vec<(String, Entry)>, JobError> {
        let options = &call.options.rollout;
        let at = |stage| Entry { stage, ..Entry::default() };
        if call.is_indivisible() {
            return Ok(vec![(String::new(), at(Stage::Waiting))]);
        }
        let is_later = !live.load().gates().is_open() && !options.preview;
        let missed = live.lock().state.missed_ping();
        let awaited = match options.deliver_within.is_some() && !options.preview || is_later {
            true => self.with_keys(live, missed).await?,
            false => HashSet::new(),
        };
        let up = HashSet::<_>::from_iter(up);
        let mut silent = live.lock().state.silent_with_reasons();
        silent.sort_unstable();
        let first = |(name, reason): (String, _)| {
            let entry = match (up.contains(&name), awaited.contains(&name)) {
                (true, _) if options.preview => at(Stage::Unplanned),
                (_, true) if options.deliver_within.is_some() => at(Stage::Away),
                (true, _) | (_, true) => at(Stage::Waiting),
                _ => Entry { reason: Some(reason), ..at(Stage::Skipped) },
            };
            (name, entry)
        };
        Ok(silent.into_iter().map(first).collect())
    }

    /// A name in a list that has no key now is a minion that joins later, and is not waited for.
    async fn with_keys(&self, live: &Arc<LiveJob>, names: BTreeSet<String>) -> Result<HashSet<String>, JobError> {
        let tracker = &self.tracker;
        let mut known = HashSet::new();
        for (master, mut names) in tracker.by_master(live, Vec::from_iter(names)) {
            // A master has no keys of the minions below its syndics.
            if tracker.masters.capabilities(&master).syndic_wait.is_none() {
                let request = requests::Resolve(Target::list(names.keys().cloned()));
                let accepted: BTreeSet<String> =
                    tracker.ask(&master.into(), request).await.map_err(EngineError::harmless)?;
                let unknown = names.extract_if(.., |id, _| !accepted.contains(id));
                tracker
                    .apply(live, Input::Found(unknown.map(|(_, name)| (name, Some(Reason::UnknownMinion))).collect()));
            }
            known.extend(names.into_values());
        }
        Ok(known)
    }

    /// Goes on with the rollout of a job whose lease this replica has just got. Call it before the job is driven here.
    /// False if another replica has a later lease.
    pub(super) async fn resume(self: &Arc<Self>, live: &Arc<LiveJob>, epoch: i64) -> Result<bool, JobError> {
        let is_fenced = self.store.fence(&live.jid, epoch).await?;
        // Without a row, the replica that took the call died before it had sent anything.
        let Some(row) = self.store.row(&live.jid).await? else {
            let unsent = live.job().silent().iter().map(|name| (name.clone(), Some(Reason::NotStarted))).collect();
            self.tracker.apply(live, Input::Found(unsent));
            return Ok(true);
        };
        let Some(definition) = self.definition(&live.jid).await?.filter(|_| is_fenced) else { return Ok(is_fenced) };
        let ledger = self.store.ledger(&live.jid).await?;
        self.tracker.tasks.spawn(Driver::new(self, live, definition, ledger, row, None).run(None));
        Ok(true)
    }

    /// `None` also where it was encrypted with another secret file.
    async fn definition(&self, jid: &Jid) -> Result<Option<Definition>, DbError> {
        let open = |text: String| serde_json::from_slice(&self.keyring.decrypt(REQUEST, &text)?).ok();
        Ok(self.store.request(jid).await?.and_then(open))
    }

    /// Starts no further wave, and waits until the next driver could go on with each rollout.
    pub(super) async fn drain(&self) {
        self.draining.cancel();
        self.delicate.close();
        self.delicate.wait().await;
    }

    /// Tells the drivers of steps that were taken on other replicas, and removes what is left of ended jobs.
    async fn follow_rows(self: Arc<Self>, keep_jobs: Option<Duration>) {
        let mut tidied = Instant::now();
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            if !self.drivers.lock().is_empty()
                && let Ok(open) = self.store.open().await
            {
                let open = HashMap::<_, _>::from_iter(open.into_iter().map(|(jid, _, stamp)| (jid, stamp)));
                for (jid, seen) in &*self.drivers.lock() {
                    let stamp = open.get(jid).copied().unwrap_or_default();
                    seen.send_if_modified(|seen| std::mem::replace(seen, stamp) != stamp);
                }
            }
            if tidied.elapsed() > TIDY_EVERY && self.tidy(keep_jobs).await.is_ok() {
                tidied = Instant::now();
            }
        }
    }

    async fn tidy(&self, keep_jobs: Option<Duration>) -> Result<(), JobError> {
        let journal = &self.tracker.journal;
        let open = self.store.open().await?;
        for jids in Vec::from_iter(open.into_iter().map(|(jid, ..)| jid)).chunks(500) {
            for ended in journal.store.summaries(jids).await?.into_iter().filter(|job| job.end.is_some()) {
                let counts = journal.job(&ended.load.jid).await?.map(|job| job.rollout_counts()).unwrap_or_default();
                self.store.close(&ended.load.jid, counts.withheld).await?;
            }
        }
        let before = keep_jobs.map(|keep| Jid::at(Timestamp::now() - keep));
        let began = Instant::now();
        while let Some(before) = &before
            && began.elapsed() < POLL_EVERY
            && self.store.remove_one(before).await?
        {}
        Ok(())
    }
}
