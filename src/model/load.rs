use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Client, Functions, Jid, Map, Target, Timestamp, User};

/// Where a job was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Through saltgate.
    Api,
    /// On the master: the `salt` command, a reactor.
    Master,
    /// On a minion, as a `"req"` load.
    Minion,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How well the writer of a load knew the job. Of two loads with one jid the higher stands, else the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Authority {
    /// Worked out from a return.
    Inferred = 0,
    /// From the master's `new` event.
    Announced = 1,
    /// By the saltgate that took the call.
    Submitted = 2,
}

/// What a job was asked to do, by whom. Its JSON form is stored, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub jid: Jid,
    pub authority: Authority,
    pub client: Client,
    pub origin: Origin,
    pub user: Option<String>,
    /// Known only for a job that came through saltgate. The master's events give a name alone.
    pub eauth: Option<String>,
    pub fun: Functions,
    pub arg: Vec<Value>,
    pub kwarg: Map,
    pub target: Option<Target>,
    pub metadata: Map,
    pub started_at: Timestamp,
    /// The stack that the job is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    /// The slot of the replica that sees to it that the job ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<u8>,
    /// Values to keep out of the job's events and returns, encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<String>,
    /// Opened by a posted load with no `return`: no engine can be asked about it, and a later post ends it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub posted: bool,
}

impl Load {
    /// A load that says nothing but what every job has.
    pub fn new(jid: Jid, authority: Authority, client: Client, origin: Origin, fun: Functions) -> Self {
        Self {
            started_at: jid.time(),
            jid,
            authority,
            client,
            origin,
            fun,
            user: None,
            eauth: None,
            arg: Vec::new(),
            kwarg: Map::new(),
            target: None,
            metadata: Map::new(),
            stack: None,
            replica: None,
            hidden: None,
            posted: false,
        }
    }

    /// The user whose own job this is.
    pub fn owner(&self) -> Option<User> {
        Some(User::new(self.eauth.as_ref()?, self.user.as_ref()?))
    }

    /// `arg` as Salt shows it, with the keywords last.
    pub fn wire_arg(&self) -> Vec<Value> {
        super::call::wire_arg(&self.arg, &self.kwarg)
    }
}
