//! Calls to the hosts of a roster. A process of Salt's own Python runs each, with `ssh.py`.

use std::{collections::BTreeSet, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
    sync::Semaphore,
};

use super::{MasterConfig, disk::blocking, pool::within};
use crate::{
    engine::EngineError,
    model::{Call, Functions, Jid, SshOptions, Target, TargetType},
    tasks::Tasks,
};

/// In the title of such a process, this comes before its jid.
pub const TITLE: &str = "saltgate-ssh";
/// The script comes first on standard input, as a string, so that the title stays short enough to hold the jid.
pub const BOOTSTRAP: &str = "exec(eval(input()))";
const AT_ONCE: usize = 32;
const ROSTER_WITHIN: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 10_000;
/// The options that put no text on a command line, and choose neither the host nor who logs in there.
const FLAGS: [&str; 4] = ["ignore_host_keys", "ssh_identities_only", "ssh_wipe", "refresh_cache"];
const COUNTS: [&str; 2] = ["ssh_max_procs", "ssh_timeout"];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Hosts(Vec<String>),
    Error(String),
}

pub struct Ssh {
    config: Arc<MasterConfig>,
    permits: Arc<Semaphore>,
    /// The latest jobs whose process is known to have ended.
    ended: Arc<Mutex<BTreeSet<Jid>>>,
    tasks: Tasks,
}

impl Ssh {
    pub fn new(config: Arc<MasterConfig>, tasks: Tasks) -> Self {
        Self { config, permits: Arc::new(Semaphore::new(AT_ONCE)), ended: Arc::default(), tasks }
    }

    pub fn has_ended(&self, jid: &Jid) -> bool {
        self.ended.lock().contains(jid)
    }

    pub async fn roster(&self, options: &SshOptions) -> Result<BTreeSet<String>, EngineError> {
        let request = self.request(&Target::new("*", TargetType::Glob), options).await?;
        Ok(self.spawn(request, None).await.map_err(EngineError::harmless)?.into_iter().collect())
    }

    /// Gives the hosts. The process goes on by itself, also if saltgate stops.
    pub async fn start(&self, jid: &Jid, call: &Call, options: &SshOptions) -> Result<Vec<String>, EngineError> {
        check_call(call, options)?;
        let target = call.target.as_ref().ok_or_else(|| EngineError::BadTarget("an ssh call needs one".into()))?;
        let mut request = self.request(target, options).await?;
        request["jid"] = json!(jid);
        request["fun"] = json!(call.fun);
        request["arg"] = json!(call.arg);
        request["kwarg"] = json!(call.kwarg);
        request["timeout"] = json!(call.options.timeout.map(|timeout| timeout.as_secs().max(1)));
        let hosts = self.spawn(request, Some(jid.clone())).await?;
        if hosts.is_empty() { Err(EngineError::NoMinions) } else { Ok(hosts) }
    }

    async fn request(&self, target: &Target, given: &SshOptions) -> Result<Value, EngineError> {
        if ![TargetType::Glob, TargetType::Pcre, TargetType::List].contains(&target.tgt_type) {
            return Err(EngineError::BadTarget("a roster takes a glob, a pcre or a list".into()));
        } else if given.raw_shell && !self.config.has("netapi_allow_raw_shell") {
            return Err(EngineError::Refused("raw_shell takes the master's netapi_allow_raw_shell".into()));
        }
        let mut options = json!({"raw_shell": given.raw_shell});
        for (name, value) in &given.others {
            let is_own_roster = name == "roster" && *value == *self.config.get("roster").unwrap_or(&json!("flat"));
            let is_count =
                COUNTS.contains(&name.as_str()) && value.as_u64().is_some_and(|count| (1..=3600).contains(&count));
            if !(is_own_roster || is_count || FLAGS.contains(&name.as_str()) && value.is_boolean()) {
                return Err(EngineError::BadCall(format!(
                    "{name:.64}: an ssh call takes only raw_shell, roster_file, the master's own roster, the flags {} and the counts {}",
                    FLAGS.join(", "),
                    COUNTS.join(", ")
                )));
            }
            options[name] = value.clone();
        }
        if let Some(name) = given.roster_file.clone() {
            let config = self.config.clone();
            options["roster_file"] = json!(blocking(move || roster_file(&config, &name)).await??);
        }
        Ok(json!({"config": self.config.file(), "tgt": target.tgt, "tgt_type": target.tgt_type, "options": options}))
    }

    async fn spawn(&self, request: Value, jid: Option<Jid>) -> Result<Vec<String>, EngineError> {
        let permit = self.permits.clone().try_acquire_owned().map_err(|_| EngineError::Busy)?;
        let config = self.config.clone();
        let python = blocking(move || config.python()).await?;
        let cannot_run = |why: &dyn std::fmt::Display| {
            EngineError::Unavailable(format!("cannot run salt-ssh with {}: {why}", python.display()))
        };
        let mut command = Command::new(&python);
        command.args(["-I", "-c", BOOTSTRAP, TITLE, jid.as_ref().map_or("roster", Jid::as_str)]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn().map_err(|error| cannot_run(&error))?;
        let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(cannot_run(&"it has no pipes"));
        };
        let ended = self.ended.clone();
        self.tasks.spawn(async move {
            if let Ok(status) = child.wait().await
                && !status.success()
            {
                tracing::warn!(%status, jid = jid.as_ref().map(Jid::as_str), "salt-ssh failed");
            }
            let mut ended = ended.lock();
            ended.extend(jid);
            if ended.len() > MAX_REMEMBERED {
                ended.pop_first();
            }
            drop(permit);
        });
        let exchange = async {
            let request = crate::model::big_integers::restore(&request.to_string()).into_owned();
            // A process that could not import Salt has closed its end, and gives no reply.
            let _ = input.write_all(format!("{}\n{request}", json!(include_str!("ssh.py"))).as_bytes()).await;
            drop(input);
            BufReader::new(output).lines().next_line().await
        };
        let line = within(ROSTER_WITHIN, exchange).await.map_err(|error| EngineError::Unanswered(error.to_string()))?;
        match line.and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Reply::Hosts(hosts)) => Ok(hosts),
            Some(Reply::Error(why)) => Err(EngineError::BadCall(format!("salt-ssh cannot start: {why}"))),
            None => Err(cannot_run(&"it ended with no reply; is Salt installed there?")),
        }
    }
}

/// The function and its arguments become the words after `salt-call --` on the host.
fn check_call(call: &Call, options: &SshOptions) -> Result<(), EngineError> {
    let is_word =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_name = |name: &str| name.split_once('.').is_some_and(|(module, own)| is_word(module) && is_word(own));
    // salt-ssh moves such a last word in front of the `--`.
    let is_option = |word: &str| word.starts_with("--no-parse");
    let has_option = |value: &Value| value.as_str().is_some_and(is_option);
    Err(EngineError::BadCall(
        match &call.fun {
            Functions::Several(_) => "fun: an ssh call takes one function",
            Functions::One(name) if !options.raw_shell && !is_name(name) => "fun: write module.function",
            _ if call.arg.iter().any(has_option) => "arg: salt-call would take --no-parse as its own option",
            _ if call.arg.iter().any(Value::is_object) => {
                "arg: salt-ssh would read a map as keywords; give them in kwarg"
            }
            _ if !call.kwarg.keys().all(|name| is_word(name)) => "kwarg: a name has only letters, digits and _",
            _ => return Ok(()),
        }
        .into(),
    ))
}

/// Only a file within one of the master's `rosters` folders. It blocks.
fn roster_file(config: &MasterConfig, name: &str) -> Result<PathBuf, EngineError> {
    let folders = config.get("rosters").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let within = |folder: &str| {
        let folder = std::fs::canonicalize(folder).ok()?;
        let file = folder.join(name.trim_start_matches('/')).canonicalize().ok()?;
        (file.starts_with(&folder) && file.is_file()).then_some(file)
    };
    let missing =
        || EngineError::BadCall(format!("roster: no folder of the master's `rosters` has the file {name:.200?}"));
    folders.filter_map(within).next().ok_or_else(missing)
}
