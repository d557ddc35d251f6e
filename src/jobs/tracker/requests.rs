//! What only a replica beside a job's master can do. Any other replica [asks](Tracker::ask) it to.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LiveJob, Tracker, inquiry, inquiry::Unfinished};
use crate::{
    cluster::{REQUEST_PATIENCE, Request},
    engine::{Credential, EngineError, Link},
    model::{Call, Jid, Json, RawEvent, Target},
    returner::{Record, loaded},
    salt::grain_at,
};

const PING_WITHIN: Duration = Duration::from_secs(3);
/// A whole fleet's grains would not fit into memory.
const RECORDS_AT_ONCE: usize = 500;
const VERSION_WITHIN: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Publish {
    pub jid: Jid,
    pub call: Call,
    pub credential: Credential,
}

impl Request for Publish {
    const NAME: &'static str = "publish";
    type Server = Tracker;
    /// The minions.
    type Reply = Vec<String>;

    async fn answer(self, tracker: Arc<Tracker>, from: Option<u8>) -> Result<Self::Reply, EngineError> {
        let live = known(&tracker, &self.jid).await?;
        tracker.journal.recorder.check().map_err(unavailable)?;
        live.lock().caller = from;
        let outcome = tracker.engine.publish(&self.jid, &self.call, &self.credential).await;
        // The replica that took the call may die before it has stored the job.
        if matches!(outcome, Ok(_) | Err(EngineError::Unanswered(_))) {
            tracker.journal.recorder.push([Record::Load(live.load())]);
        }
        outcome
    }
}

/// Asks minions whether they still run a job.
#[derive(Serialize, Deserialize)]
pub struct FindJob {
    pub jid: Jid,
    pub minions: Vec<String>,
    pub patience: Duration,
}

impl Request for FindJob {
    const NAME: &'static str = "find job";
    type Server = Tracker;
    type Reply = Unfinished;

    async fn answer(self, tracker: Arc<Tracker>, from: Option<u8>) -> Result<Unfinished, EngineError> {
        let live = known(&tracker, &self.jid).await?;
        let unfinished = inquiry::find_job(&tracker, &live, self.minions.clone(), self.patience).await?;
        // The asker lacks these minions' returns, so it gets those that are known here.
        if from.is_some() {
            let job = live.job();
            let own = tracker.masters.own();
            let returns = self.minions.iter().filter_map(|id| job.returns().get(&job.name_of(id, own)));
            let mut returns = Box::pin(loaded(tracker.journal.store.clone(), returns.cloned().collect()));
            while let Some(answer) = returns.try_next().await.map_err(unavailable)? {
                tracker.masters.relay.push(&[Record::Return(answer)]);
            }
        }
        Ok(unfinished)
    }

    fn patience(&self) -> Duration {
        // It may ask three times.
        REQUEST_PATIENCE.saturating_add(self.patience.saturating_mul(3))
    }
}

/// Asks minions whether a job waits in their queue.
#[derive(Serialize, Deserialize)]
pub struct FindQueued {
    pub jid: Jid,
    pub minions: Vec<String>,
}

impl Request for FindQueued {
    const NAME: &'static str = "find queued";
    type Server = Tracker;
    type Reply = HashMap<String, bool>;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        let patience = tracker.engine.capabilities().gather_job_timeout;
        inquiry::find_queued(&tracker, &self.jid, self.minions, patience).await
    }
}

/// Runs a function on minions, and makes no job of it.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub target: Target,
    pub fun: String,
    pub arg: Option<String>,
    /// The master's `timeout` by default.
    pub patience: Option<Duration>,
}

impl Request for Probe {
    const NAME: &'static str = "probe";
    type Server = Tracker;
    /// By minion.
    type Reply = HashMap<String, Value>;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        let question = Call::local(self.target, self.fun, self.arg.into_iter().map(Into::into).collect());
        let patience = self.patience.unwrap_or(tracker.engine.capabilities().timeout);
        Ok(tracker.probes.ask(question, patience).await?.by_minion)
    }

    fn patience(&self) -> Duration {
        REQUEST_PATIENCE.saturating_add(self.patience.unwrap_or_default())
    }
}

/// Takes in what the job cache has of a job.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Recall {
    pub jid: Jid,
}

impl Request for Recall {
    const NAME: &'static str = "recall";
    type Server = Tracker;
    type Reply = bool;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<bool, EngineError> {
        tracker.recall(&self.jid).await
    }
}

/// Whether a job's process on the master runs.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct IsRunning {
    pub jid: Jid,
}

impl Request for IsRunning {
    const NAME: &'static str = "is running";
    type Server = Tracker;
    type Reply = bool;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<bool, EngineError> {
        tracker.engine.is_running(&self.jid).await
    }
}

/// Kills a job's process on the master.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Kill {
    pub jid: Jid,
}

impl Request for Kill {
    const NAME: &'static str = "kill";
    type Server = Tracker;
    type Reply = ();

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<(), EngineError> {
        tracker.engine.kill(&self.jid).await
    }
}

/// The ids of the minions that a target means.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Resolve {
    pub target: Target,
}

impl Request for Resolve {
    const NAME: &'static str = "resolve";
    type Server = Tracker;
    type Reply = BTreeSet<String>;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        tracker.engine.resolve(&self.target).await
    }
}

/// What a rollout's `order` and `one_per` need to know of its minions.
#[derive(Serialize, Deserialize)]
pub struct Classify {
    pub ids: Vec<String>,
    pub targets: Vec<Target>,
    pub grain: Option<String>,
}

/// Of one minion.
#[derive(Serialize, Deserialize)]
pub struct Classified {
    /// The index of the first target that means it, or else the number of targets.
    pub first_target: usize,
    pub grain: Option<String>,
}

impl Request for Classify {
    const NAME: &'static str = "classify";
    type Server = Tracker;
    /// In the order of the ids.
    type Reply = Vec<Classified>;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        let mut meant = Vec::new();
        for target in &self.targets {
            meant.push(match tracker.engine.resolve_everywhere(target).await {
                Err(EngineError::NoMinions) => BTreeSet::new(),
                other => other?,
            });
        }
        let mut all = Vec::new();
        for ids in self.ids.chunks(RECORDS_AT_ONCE) {
            let records = if self.grain.is_some() { tracker.engine.records(ids.to_vec()).await? } else { Vec::new() };
            let grain = |at: usize| {
                let path = self.grain.as_ref()?;
                let top = records.get(at)?.as_ref()?.grains.as_ref()?.values.get(path.split(':').next()?)?;
                grain_at(path, &top.parse())
            };
            all.extend(ids.iter().enumerate().map(|(at, id)| Classified {
                first_target: meant.iter().position(|ids| ids.contains(id)).unwrap_or(meant.len()),
                grain: grain(at),
            }));
        }
        Ok(all)
    }

    fn patience(&self) -> Duration {
        // Below syndics each target takes a ping.
        3 * REQUEST_PATIENCE
    }
}

/// A target with the master's nodegroups written out.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expand {
    pub target: Target,
}

impl Request for Expand {
    const NAME: &'static str = "expand";
    type Server = Tracker;
    type Reply = Target;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Target, EngineError> {
        tracker.engine.expand(&self.target)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct ListKeys {
    pub target: Target,
}

/// The minions that a target means, each with a digest of its key.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub keys: BTreeMap<String, Option<String>>,
    /// The master's records cannot tell, so these are all its minions.
    pub is_all: bool,
}

impl Request for ListKeys {
    const NAME: &'static str = "list keys";
    type Server = Tracker;
    type Reply = Survey;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Survey, EngineError> {
        match tracker.engine.keys(&self.target).await {
            Err(EngineError::Unresolvable(_)) => {
                let keys = tracker.engine.keys(&Target::new("*", Default::default())).await.unwrap_or_default();
                Ok(Survey { keys, is_all: true })
            }
            keys => Ok(Survey { keys: keys?, is_all: false }),
        }
    }
}

/// Asks the master for its version. It fails if the master is down.
#[derive(Serialize, Deserialize)]
pub struct Describe;

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub salt_version: Option<String>,
}

impl Request for Describe {
    const NAME: &'static str = "describe";
    type Server = Tracker;
    type Reply = Description;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Description, EngineError> {
        let engine = &tracker.engine;
        if let Link::Down(why) = engine.link().borrow().clone() {
            return Err(EngineError::Unavailable(why));
        }
        tokio::time::timeout(PING_WITHIN, engine.ping()).await.map_err(|_| unavailable("it does not answer"))??;
        Ok(Description { salt_version: tokio::time::timeout(VERSION_WITHIN, engine.version()).await.ok().flatten() })
    }
}

/// Fires an event on the master's bus.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fire {
    pub event: RawEvent,
}

impl Request for Fire {
    const NAME: &'static str = "fire";
    type Server = Tracker;
    type Reply = ();

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        tracker.fire(self.event).await
    }
}

/// To the replica that took a call: a return as it was before redaction.
#[derive(Serialize, Deserialize)]
pub struct PrivateReturn {
    pub jid: Jid,
    pub minion: String,
    pub value: Json,
}

impl Request for PrivateReturn {
    const NAME: &'static str = "private return";
    type Server = Tracker;
    type Reply = ();

    // Not async: the value must be in place before the record that ends the job, which arrives right after.
    fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> impl Future<Output = Result<(), EngineError>> + 'static {
        if let Some(live) = tracker.table.get(&self.jid) {
            live.lock().private.push((self.minion, self.value));
        }
        std::future::ready(Ok(()))
    }
}

pub(super) async fn known(tracker: &Arc<Tracker>, jid: &Jid) -> Result<Arc<LiveJob>, EngineError> {
    tracker.find(jid).await.map_err(unavailable)?.ok_or_else(|| unavailable("its saltgate has not heard of the job"))
}

pub(super) fn unavailable(why: impl ToString) -> EngineError {
    EngineError::Unavailable(why.to_string())
}
