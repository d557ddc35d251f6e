use std::{fmt, num::NonZeroUsize, slice, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Batch, Map, MasterChoice, Target,
    client::Client,
    rollout::{Batches, RolloutOptions},
};

/// One function, or several that a minion runs as one job. With several, `arg` holds a list for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(untagged, expecting = "a function's name, or a list of them")]
pub enum Functions {
    One(String),
    Several(Vec<String>),
}

impl Functions {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => slice::from_ref(name),
            Self::Several(names) => names,
        }
    }

    /// Refuses what cannot be the name of a function.
    pub fn check(&self) -> Result<(), String> {
        let is_name = |name: &String| {
            (1..=255).contains(&name.len()) && !name.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',')
        };
        let is_right = !self.names().is_empty() && self.names().iter().all(is_name);
        is_right.then_some(()).ok_or_else(|| "fun: must be a name such as test.ping, of 255 bytes at most".to_owned())
    }

    pub fn is(&self, name: &str) -> bool {
        matches!(self, Self::One(only) if only == name)
    }
}

/// Several names are joined by commas, as the `salt` command takes them.
impl fmt::Display for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(","))
    }
}

/// What someone asks to have run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// `None` for the caller's own master.
    pub master: Option<MasterChoice>,
    pub client: Client,
    pub fun: Functions,
    pub arg: Vec<Value>,
    pub kwarg: Map,
    pub metadata: Map,
    /// Present exactly when the client is `local`.
    pub target: Option<Target>,
    pub options: LocalOptions,
}

/// How a `local` call is published and waited for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LocalOptions {
    /// How long until silent minions are asked whether they still work; the engine's own by default.
    pub timeout: Option<Duration>,
    /// How long they have to answer that.
    pub gather_job_timeout: Option<Duration>,
    /// How many minions run it at a time.
    pub batch: Option<Batch>,
    pub rollout: RolloutOptions,
    /// How long a batch's free place stays empty.
    pub batch_wait: Duration,
    /// A batch starts no more minions once one has failed.
    pub failhard: bool,
    pub subset: Option<NonZeroUsize>,
    /// Salt returners that the minions also send their returns to.
    pub ret: String,
    /// More for the publish's `kwargs`, such as `module_executors`. The ACL decides which keys may be here.
    pub extras: Map,
    /// Minions take each string of `arg` as it is, and not as YAML or as `name=value`.
    pub literal_arguments: bool,
    /// How long the ping before a batch or a subset waits; `timeout` by default.
    pub ping_timeout: Option<Duration>,
    /// A batch fires `salt/batch/JID/start` and `/done`, as on SUSE's masters.
    pub batch_events: bool,
    /// The target means hosts of a roster, which `salt-ssh` reaches.
    pub ssh: Option<SshOptions>,
}

impl LocalOptions {
    pub fn set_batch(&mut self, batch: Option<Batches>) {
        match batch {
            Some(Batches::Window(size)) => self.batch = Some(size),
            Some(Batches::Waves(sizes)) => self.rollout.waves = sizes,
            None => {}
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SshOptions {
    /// A file in one of the master's `rosters` folders.
    pub roster_file: Option<String>,
    /// The function is a shell command.
    pub raw_shell: bool,
    /// More options of Salt's `SSHClient`. The engine decides which may be here.
    pub others: Map,
}

impl Call {
    pub fn new(client: Client, fun: impl Into<String>, arg: Vec<Value>) -> Self {
        Self {
            master: None,
            client,
            fun: Functions::One(fun.into()),
            arg,
            kwarg: Map::new(),
            metadata: Default::default(),
            target: None,
            options: LocalOptions::default(),
        }
    }

    pub fn local(target: Target, fun: impl Into<String>, arg: Vec<Value>) -> Self {
        Self { target: Some(target), ..Self::new(Client::Local, fun, arg) }
    }

    /// A subset of several masters' minions is a rollout too, since it is sent through each master on its own.
    pub fn is_rollout(&self) -> bool {
        let is_fan_out = self.master.as_ref().is_some_and(MasterChoice::is_fan_out);
        self.options.batch.is_some()
            || self.options.rollout != RolloutOptions::default()
            || (is_fan_out && self.options.subset.is_some())
    }

    /// A runner, a wheel function and an ssh call run as a whole, and cannot go out in waves.
    pub fn is_indivisible(&self) -> bool {
        self.client != Client::Local || self.options.ssh.is_some()
    }

    /// Whether it is a shell command over ssh, which can do what any function does.
    pub fn is_raw_shell(&self) -> bool {
        self.options.ssh.as_ref().is_some_and(|ssh| ssh.raw_shell)
    }

    /// `arg` as Salt sends it: with the keywords last, in a map marked `__kwarg__`.
    pub fn wire_arg(&self) -> Vec<Value> {
        wire_arg(&self.arg, &self.kwarg)
    }
}

pub(super) fn wire_arg(arg: &[Value], kwarg: &Map) -> Vec<Value> {
    let mut wire = arg.to_vec();
    if !kwarg.is_empty() {
        let marker = ("__kwarg__".to_owned(), Value::Bool(true));
        wire.push(Value::Object(kwarg.clone().into_iter().chain([marker]).collect()));
    }
    wire
}
