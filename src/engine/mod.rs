//! What runs jobs: a Salt master, or minions inside this process.

pub mod embedded;
pub mod salt;
#[cfg(test)]
pub mod scripted;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    model::{Call, Client, Jid, Map, RawEvent, Secret, SshOptions, Target, TargetType, Timestamp, User},
    salt::{
        Grains,
        matcher::{self, TargetError},
    },
};

/// The name that saltgate's own questions to minions are credited to, by which every replica knows them.
pub const PROBE_USER: &str = "saltgate/probe";

/// All that an engine does. Each caller takes only the part that it needs. No method waits without a limit.
pub trait Engine: JobEngine + Inventory + Eauth {}
impl<T: JobEngine + Inventory + Eauth> Engine for T {}

/// What following jobs takes.
pub trait JobEngine: Executor + JobCache + Catalog + Inventory + Health {}
impl<T: Executor + JobCache + Catalog + Inventory + Health> JobEngine for T {}

/// Starts and stops jobs, and tells of them only through events, in Salt's tags and shapes, given to an `EventSender`.
/// An event may come before the reply to the request that caused it.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Sends a `local` call to its target under `jid`, whole: batches and subsets are the caller's work.
    /// Gives the minions to wait for. A jid may be published again, to other minions.
    async fn publish(&self, jid: &Jid, call: &Call, credential: &Credential) -> Result<Vec<String>, EngineError>;

    /// Starts a runner, or runs a wheel function. The engine picks the jid, so this is never sent twice.
    async fn start(&self, call: &Call, credential: &Credential) -> Result<Started, EngineError>;

    /// Whether the process of a runner, or of an ssh call, is alive. Where the engine cannot tell, yes.
    async fn is_running(&self, jid: &Jid) -> Result<bool, EngineError>;

    /// Stops such a process.
    async fn kill(&self, jid: &Jid) -> Result<(), EngineError>;

    /// Puts an event, which has its `_stamp`, on the engine's bus. It comes back through the `EventSender`.
    async fn fire(&self, event: RawEvent) -> Result<(), EngineError>;

    fn capabilities(&self) -> Capabilities;
}

/// The engine's own record of jobs. By default it has none.
#[async_trait]
pub trait JobCache: Send + Sync {
    /// What the engine's job cache has of a job, as the events that told of it: `new` where there was one, then each
    /// return, whole, stamped with when it came. Empty if it has nothing. With `only`, just those minions' returns;
    /// and if that is empty, just `new`.
    async fn recall(&self, _jid: &Jid, _only: Option<Vec<String>>) -> Result<Vec<RawEvent>, EngineError> {
        Ok(Vec::new())
    }

    /// The minions whose return of a job is in the engine's job cache.
    async fn returned(&self, _jid: &Jid) -> Result<Vec<String>, EngineError> {
        Ok(Vec::new())
    }

    /// The jobs in the engine's job cache that began, or had a return, at `since` or later.
    async fn jids_since(&self, _since: Timestamp) -> Result<Vec<Jid>, EngineError> {
        Ok(Vec::new())
    }
}

/// The functions that run on the master.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// Whether a runner or wheel function exists. Slow the first time, and when the answer is no.
    async fn offers(&self, client: Client, fun: &str) -> Result<bool, EngineError>;

    /// Those of the keywords that a runner is known not to take. Slow the first time, and when there are any.
    async fn stray_keywords(&self, runner: &str, keywords: &Map) -> Result<Vec<String>, EngineError>;

    /// Salt's version, if the master tells it. Slow the first time.
    async fn version(&self) -> Option<String> {
        None
    }
}

/// The minions.
#[async_trait]
pub trait Inventory: Send + Sync {
    /// The accepted minions that a target means, by the engine's own records and without asking a minion.
    async fn resolve(&self, target: &Target) -> Result<BTreeSet<String>, EngineError>;

    /// As `resolve`, with the minions below syndics. That takes a ping, and seconds.
    async fn resolve_everywhere(&self, target: &Target) -> Result<BTreeSet<String>, EngineError> {
        self.resolve(target).await
    }

    /// Tries each of the targets on each of the minions.
    async fn verdicts(&self, minions: BTreeSet<String>, targets: Vec<Target>) -> Result<Verdicts, EngineError> {
        let mut each = Vec::new();
        for target in &targets {
            each.push(self.resolve(target).await.ok());
        }
        Ok(minions.iter().map(|id| each.iter().map(|meant| Some(meant.as_ref()?.contains(id))).collect()).collect())
    }

    /// As `resolve`, with a digest of each minion's key. It is `None` where the minion has no key.
    async fn keys(&self, target: &Target) -> Result<BTreeMap<String, Option<String>>, EngineError> {
        Ok(self.resolve(target).await?.into_iter().map(|id| (id, None)).collect())
    }

    /// The ids of the keys in a folder as `salt-key` names it, such as `minions_pre`. `None` if they cannot be read.
    async fn key_ids(&self, _folder: &'static str) -> Option<Vec<String>> {
        None
    }

    /// Each accepted minion, with a number that changes when its key or its grains do. It reads neither.
    async fn stamps(&self) -> Result<BTreeMap<String, u64>, EngineError> {
        Ok(self.resolve(&Target::new("*", TargetType::Glob)).await?.into_iter().map(|id| (id, 0)).collect())
    }

    /// What the engine has of each of these minions, in their order. `None` for one that has no accepted key.
    async fn records(&self, ids: Vec<String>) -> Result<Vec<Option<MinionRecord>>, EngineError>;

    /// The target with the engine's nodegroups written out.
    fn expand(&self, target: &Target) -> Result<Target, EngineError> {
        Ok(matcher::expand_nodegroups(target, &Map::new())?)
    }

    /// The minions of a job that was published `ago`, where the publish [could not name them](Capabilities::names_all).
    async fn unnamed(&self, _jid: &Jid, _target: &Target, _ago: Duration) -> Result<Unnamed, EngineError> {
        Ok(Unnamed::default())
    }

    async fn roster(&self, _options: &SshOptions) -> Result<BTreeSet<String>, EngineError> {
        Err(no_ssh())
    }
}

/// For a minion, whether each of some targets means it: `None` where that cannot be known. Minions with the same
/// answers share an entry.
pub type Verdicts = BTreeSet<Vec<Option<bool>>>;

pub struct MinionRecord {
    /// As [`Inventory::stamps`] gives it, from before the rest was read.
    pub stamp: u64,
    /// A digest, by which a minion is known across masters.
    pub key: Option<u64>,
    pub grains: Option<Grains>,
}

pub fn no_ssh() -> EngineError {
    EngineError::BadCall("an ssh call needs a Salt master".into())
}

#[derive(Debug, Default)]
pub struct Unnamed {
    pub minions: Vec<String>,
    /// A target, and the minions that must be asked whether it means them.
    pub candidates: Option<(Target, Vec<String>)>,
    pub silent_syndics: Vec<String>,
}

/// The engine's own users. By default it has none.
#[async_trait]
pub trait Eauth: Send + Sync {
    /// Has the engine's eauth check a password. `None` if it is wrong.
    async fn login(&self, _eauth: &str, _username: &str, _password: &Secret) -> Result<Option<SaltToken>, EngineError> {
        Ok(None)
    }

    /// What the engine knows of one of its tokens. `None` if it has expired or was never made.
    async fn look_up(&self, _token: &Secret) -> Result<Option<SaltToken>, EngineError> {
        Ok(None)
    }

    /// Makes the engine forget one of its tokens, where it can.
    async fn forget(&self, _token: &Secret) -> Result<(), EngineError> {
        Ok(())
    }
}

#[async_trait]
pub trait Health: Send + Sync {
    /// Whether the engine's events are arriving. Those that it fires while they are not are lost.
    fn link(&self) -> watch::Receiver<Link>;

    /// Whether the engine takes requests now, and if not, why.
    async fn ping(&self) -> Result<(), EngineError>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Up,
    Down(String),
}

impl Link {
    /// Before the first try to connect has ended.
    pub fn untried() -> Self {
        Self::Down("not connected yet".into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    /// How long until silent minions are asked whether they still work.
    pub timeout: Duration,
    /// How long they have to answer that.
    pub gather_job_timeout: Duration,
    /// Whether its jobs go on when saltgate stops.
    pub outlives_gateway: bool,
    /// Whether its job cache has the returns that saltgate did not hear.
    pub keeps_returns: bool,
    /// Whether it knows its minions' grains and pillar.
    pub has_minion_data: bool,
    /// On a master with syndics, how long the masters below have to name their minions.
    pub syndic_wait: Option<Duration>,
}

impl Capabilities {
    /// Of an engine whose minions are in this process.
    pub const IN_PROCESS: Self = Self {
        timeout: Duration::from_secs(5),
        gather_job_timeout: Duration::from_secs(10),
        outlives_gateway: false,
        keeps_returns: false,
        has_minion_data: true,
        syndic_wait: None,
    };

    /// Without data, a master names every minion for such a target.
    pub fn guesses(&self, tgt_type: TargetType) -> bool {
        !self.has_minion_data && ![TargetType::Glob, TargetType::Pcre, TargetType::List].contains(&tgt_type)
    }

    /// Whether a publish tells exactly whom it went to.
    pub fn names_all(&self, target: &Target) -> bool {
        self.syndic_wait.is_none() && !self.guesses(target.tgt_type)
    }
}

/// On whose authority the engine is asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Credential {
    /// The engine checks the call against this Salt token's user.
    Token(#[serde(serialize_with = "Secret::write_exposed")] Secret),
    /// The engine checks the password, and then the call against its user.
    Password {
        user: User,
        #[serde(serialize_with = "Secret::write_exposed")]
        password: Secret,
    },
    /// The engine checks nothing, and credits the job to `user` where it can.
    MasterKey { user: String },
}

pub struct Started {
    pub jid: Jid,
    /// Of a function that has ended already, as every wheel function has: the data of its `ret` event, unredacted.
    pub outcome: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaltToken {
    #[serde(serialize_with = "Secret::write_exposed")]
    pub token: Secret,
    pub name: String,
    pub eauth: String,
    pub start: Timestamp,
    pub expire: Timestamp,
    pub groups: Vec<String>,
    /// The permissions that the eauth module itself gave, where the master keeps them in its tokens.
    pub auth_list: Option<Vec<Value>>,
    /// The master's whole reply, less the token.
    pub fields: Map,
}

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum EngineError {
    /// Nothing was started.
    #[error("the master is unavailable: {0}")]
    Unavailable(String),
    /// The request left, and no reply came: the job may be running.
    #[error("the master did not answer, so the call may or may not have started: {0}")]
    Unanswered(String),
    #[error("too many requests are waiting for the master")]
    Busy,
    #[error("the master no longer knows this login")]
    TokenUnknown,
    #[error("the master refused the call: {0}")]
    Refused(String),
    #[error("no minion matches the target")]
    NoMinions,
    #[error("tgt: {0}")]
    BadTarget(String),
    /// The target is valid, but the engine's records do not tell which minions it means.
    #[error("cannot tell which minions the target means: {0}")]
    Unresolvable(String),
    #[error("{0}")]
    BadCall(String),
}

impl From<TargetError> for EngineError {
    fn from(error: TargetError) -> Self {
        match error {
            TargetError::Invalid(cause) => Self::BadTarget(cause),
            TargetError::Unsupported(cause) => Self::Unresolvable(cause),
        }
    }
}

impl EngineError {
    /// Turns "may have started" into "nothing started". It is for a side request, whose failure cannot have started the
    /// caller's job.
    pub fn harmless(self) -> Self {
        if let Self::Unanswered(cause) = self { Self::Unavailable(cause) } else { self }
    }
}
