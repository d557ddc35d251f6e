//! What runs jobs: a Salt master, or minions inside this process.

pub mod embedded;
pub mod salt;

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;

use crate::model::{Call, Client, Jid, Map, RawEvent, Secret, Target, Timestamp};

/// An engine starts jobs, and tells of them only through events, in Salt's tags and shapes, sent to the bus's inlet.
/// An event may come before the reply to the request that caused it. No method waits without a limit.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Sends a `local` call to its target under `jid`, whole: batches and subsets are the caller's work.
    /// Gives the minions to wait for. A jid may be published again, to other minions.
    async fn publish(&self, jid: &Jid, call: &Call, credential: &Credential) -> Result<Vec<String>, EngineError>;

    /// Starts a runner, or runs a wheel function. The engine picks the jid, so this is never sent twice.
    async fn start(&self, call: &Call, credential: &Credential) -> Result<Started, EngineError>;

    /// Whether a runner or wheel function exists. Slow the first time, and when the answer is no.
    async fn offers(&self, client: Client, fun: &str) -> Result<bool, EngineError>;

    /// Those of the keywords that a runner is known not to take. Slow the first time, and when there are any.
    async fn stray_keywords(&self, runner: &str, keywords: &Map) -> Result<Vec<String>, EngineError>;

    /// Whether a runner's process is alive. Where the engine cannot tell, yes.
    async fn is_running(&self, jid: &Jid) -> Result<bool, EngineError>;

    /// Stops a runner.
    async fn kill(&self, jid: &Jid) -> Result<(), EngineError>;

    /// The accepted minions that a target means, by the engine's own records and without asking a minion.
    async fn resolve(&self, target: &Target) -> Result<BTreeSet<String>, EngineError>;

    /// Puts an event, which has its `_stamp`, on the engine's bus. It comes back through the inlet.
    async fn fire(&self, event: RawEvent) -> Result<(), EngineError>;

    /// What the engine's job cache has of a job, as the events that told of it: `new` where there was one, then each
    /// return, whole, stamped with when it came. Empty if it has nothing.
    async fn recall(&self, jid: &Jid) -> Result<Vec<RawEvent>, EngineError>;

    /// The jobs in the engine's job cache that began, or had a return, at `since` or later.
    async fn jids_since(&self, since: Timestamp) -> Result<Vec<Jid>, EngineError>;

    /// Has the engine's eauth check a password. `None` if it is wrong.
    async fn login(&self, eauth: &str, username: &str, password: &Secret) -> Result<Option<SaltToken>, EngineError>;

    /// What the engine knows of one of its tokens. `None` if it has expired or was never made.
    async fn look_up(&self, token: &Secret) -> Result<Option<SaltToken>, EngineError>;

    /// Makes the engine forget one of its tokens, where it can.
    async fn forget(&self, token: &Secret) -> Result<(), EngineError>;

    /// Whether the engine's events are arriving. While they are not, it fires them into the void.
    fn link(&self) -> watch::Receiver<Link>;

    /// Whether the engine takes requests now, and if not, why.
    async fn ping(&self) -> Result<(), EngineError>;

    fn traits(&self) -> Traits;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Up,
    Down(String),
}

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// How long until silent minions are asked whether they still work.
    pub timeout: Duration,
    /// How long they have to answer that.
    pub gather_job_timeout: Duration,
    /// Whether its jobs go on when saltgate stops.
    pub outlives_gateway: bool,
}

/// On whose authority the engine is asked.
#[derive(Clone, Debug)]
pub enum Credential {
    /// The engine checks the call against this Salt token's user.
    Token(Secret),
    /// The engine checks nothing, and credits the job to `user` where it can.
    MasterKey { user: String },
}

pub struct Started {
    pub jid: Jid,
    /// Of a function that has ended already, as every wheel function has: the data of its `ret` event, unredacted.
    pub outcome: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct SaltToken {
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

#[derive(Clone, Debug, thiserror::Error)]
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
