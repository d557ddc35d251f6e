use std::sync::Arc;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Call, Client, Functions, Jid, JobKind, LocalOptions, Map, MasterAddress, MasterName, Owner, Target, Timestamp,
    User,
    rollout::{Gates, RolloutOptions},
};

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
    /// That, with the metadata of a return. The `new` event lacks it.
    Completed = 2,
    /// By the saltgate that took the call. A row that has it as 2 is just as safe from the others.
    Submitted = 3,
}

/// What a job was asked to do, by whom. It is stored as JSON, without its empty fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub jid: Jid,
    pub authority: Authority,
    pub client: Client,
    pub origin: Origin,
    pub user: Option<String>,
    /// Known only for a job that came through saltgate. The master's events give a name alone.
    pub eauth: Option<String>,
    /// As in [`Owner`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Timestamp>,
    pub fun: Functions,
    pub arg: Vec<Value>,
    pub kwarg: Map,
    pub target: Option<Target>,
    pub metadata: Map,
    pub started_at: Timestamp,
    #[serde(flatten)]
    pub kind: JobKind,
    #[serde(flatten)]
    pub cause: Cause,
    /// `*` where there are `masters`.
    pub master: MasterName,
    /// Of a call to several masters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masters: Vec<MasterName>,
    /// The peer of a Salt cluster that has the job's process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// Its driver fires `salt/batch/JID/done`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub batch_events: bool,
    /// The slot of the replica that drove the job first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<u8>,
    /// Values to keep out of the job's events and returns, encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<String>,
    #[serde(default, skip_serializing_if = "LoadOptions::is_empty")]
    pub options: LoadOptions,
    /// As in [`LocalOptions`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub literal_arguments: bool,
    /// The call had options that change how it runs and are not kept here, such as `module_executors`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_other_options: bool,
}

/// What a job is a part of, or follows from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    /// The action that it is a run of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// The orchestration, the rollout or the call to several masters that started the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Jid>,
    /// What the job is to its parent, where that is a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<Purpose>,
    /// The job whose minions this one tries again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<Jid>,
    /// The job that this one undoes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_of: Option<Jid>,
    /// Of a retry or a rollback that is no run of an action itself: the action that it follows from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows_action: Option<String>,
}

/// What a call has to do with an action.
#[derive(Clone, Debug)]
pub enum ActionLink {
    Run(Arc<str>),
    /// Someone's retry or rollback of a run. A rule on the action binds it, and an exemption does not cover it.
    FollowUp(Arc<str>),
}

impl Cause {
    pub fn action_link(&self) -> Option<ActionLink> {
        let run = self.action.as_deref().map(|name| ActionLink::Run(name.into()));
        run.or_else(|| Some(ActionLink::FollowUp(self.follows_action.as_deref()?.into())))
    }
}

impl ActionLink {
    pub fn into_follow_up(self) -> Self {
        let (Self::Run(name) | Self::FollowUp(name)) = self;
        Self::FollowUp(name)
    }
}

/// Why a rollout has started a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Preview,
    /// It renders the states beside a preview, and hashes their sources.
    Pin,
    Check,
    /// A step before a minion's job.
    Before,
    /// A step after a minion's job.
    After,
    /// The rollback that a spent budget has set off.
    Rollback,
    /// It is the runner, the wheel function or the ssh call that was approved.
    Approved,
}

impl Purpose {
    /// A rollout has many of these, so lists leave them out.
    pub const OF_TURNS: [Self; 3] = [Self::Check, Self::Before, Self::After];
}

/// The options that a `local` call was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = JobOptions)]
pub struct LoadOptions {
    /// A count, a percentage such as `"25%"`, or a list of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Value>,
    /// Beside a list: the most at a time that a rule allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch: Option<Value>,
    #[serde(flatten)]
    pub rollout: RolloutOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subset: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch_wait: Option<f64>,
    /// Only salt-api's routes take this.
    #[serde(skip_serializing_if = "Option::is_none")]
    failhard: Option<bool>,
}

impl LoadOptions {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl From<&LocalOptions> for LoadOptions {
    fn from(given: &LocalOptions) -> Self {
        let window = given.batch.map(Value::from);
        let mut rollout = given.rollout.clone();
        let waves = Some(std::mem::take(&mut rollout.waves)).filter(|waves| !waves.is_empty());
        Self {
            max_batch: window.clone().filter(|_| waves.is_some()),
            batch: waves.map(Value::from).or(window),
            rollout,
            subset: given.subset.map(usize::from),
            timeout: given.timeout.map(|timeout| timeout.as_secs_f64()),
            batch_wait: Some(given.batch_wait.as_secs_f64()).filter(|seconds| *seconds > 0.0),
            failhard: given.failhard.then_some(true),
        }
    }
}

impl Load {
    /// A load that says nothing but what every job has.
    pub fn new(
        jid: Jid,
        authority: Authority,
        client: Client,
        origin: Origin,
        fun: Functions,
        master: MasterName,
    ) -> Self {
        Self {
            started_at: jid.time(),
            jid,
            authority,
            client,
            origin,
            fun,
            user: None,
            eauth: None,
            account: None,
            arg: Vec::new(),
            kwarg: Map::new(),
            target: None,
            metadata: Map::new(),
            kind: JobKind::Plain,
            cause: Cause::default(),
            master,
            masters: Vec::new(),
            peer: None,
            batch_events: false,
            replica: None,
            hidden: None,
            options: LoadOptions::default(),
            literal_arguments: false,
            has_other_options: false,
        }
    }

    /// Whether someone has asked saltgate for it, so that the audit trail has its call.
    pub fn is_call(&self) -> bool {
        self.authority == Authority::Submitted && self.kind != JobKind::Posted
    }

    pub fn is_fan_out(&self) -> bool {
        !self.masters.is_empty()
    }

    /// Whether its minions were found by a ping, and not by its publish.
    pub fn was_pinged(&self) -> bool {
        self.kind.is_rollout() || self.options.batch.is_some() || self.options.subset.is_some()
    }

    pub fn gates(&self) -> Gates {
        Gates::of(&self.options.rollout, self.started_at)
    }

    /// Its one master, or each of several.
    pub fn all_masters(&self) -> &[MasterName] {
        if self.is_fan_out() { &self.masters } else { std::slice::from_ref(&self.master) }
    }

    pub fn is_on(&self, master: &MasterName) -> bool {
        self.all_masters().contains(master)
    }

    /// Where its process or its minions are. Of a call to several masters, ask the job about each result.
    pub fn address(&self) -> MasterAddress {
        MasterAddress { name: self.master.clone(), peer: self.peer.clone() }
    }

    /// The user whose own job this is.
    pub fn owner(&self) -> Option<Owner> {
        Some(Owner { user: self.requester()?, account: self.account })
    }

    /// The owner's name.
    pub fn requester(&self) -> Option<User> {
        Some(User::new(self.eauth.as_ref()?, self.user.as_ref()?))
    }

    pub fn set_owner(&mut self, Owner { user, account }: Owner) {
        self.user = Some(user.name);
        self.eauth = Some(user.eauth);
        self.account = account;
    }

    /// Whether each replica must have the job in memory while it runs, also with the store away: other events may repeat
    /// its hidden values or tell of a job that it started, or its returns are no success before their check.
    pub fn is_pinned(&self) -> bool {
        self.hidden.is_some() || self.kind.orchestration().is_some() || self.options.rollout.awaits_verdict()
    }

    /// Its function and arguments as a call, with what is redacted in them, and without Salt's own keywords.
    pub fn call(&self) -> Call {
        let kwarg = self.kwarg.clone().into_iter().filter(|(name, _)| !name.starts_with("__")).collect();
        let target = (self.client == Client::Local).then(|| self.target.clone().unwrap_or_else(|| Target::list([])));
        Call { fun: self.fun.clone(), kwarg, target, ..Call::new(self.client, "", self.arg.clone()) }
    }

    /// `arg` as Salt shows it, with the keywords last.
    pub fn wire_arg(&self) -> Vec<Value> {
        super::call::wire_arg(&self.arg, &self.kwarg)
    }
}
