//! Reads jobs out of Salt's events.

use serde::Deserialize;
use serde_json::Value;

use super::orchestration;
use crate::model::{
    Authority, Client, Failure, Functions, Jid, JobKind, Json, Load, MASTER, Map, MasterName, Origin, Progress, Reason,
    Return, TRIMMED, Target, TargetType, Timestamp,
};

/// A runner or a wheel function that raised a `TypeError` returns a text with this prefix. Salt calls that a success.
pub const WRONG_ARGUMENTS: &str = "\nPassed invalid arguments: ";

/// The field that saltgate adds to a return's event, with why the result has failed whatever its retcode.
pub const FAILURE: &str = "_failure";

/// What the tag of a job's event says.
#[derive(Clone, Debug, PartialEq)]
pub struct JobTag {
    pub client: Client,
    pub jid: Jid,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    New,
    /// The return of this minion, or of [`MASTER`].
    Return(String),
    /// Any other event of the job: progress, a copy of the publish, or saltgate's own end event.
    Other,
}

impl JobTag {
    pub fn parse(tag: &str) -> Option<Self> {
        // A syndic repeats a job's events, arguments included, under `syndic/ID/`.
        let mut tag = tag;
        let mut is_copy = false;
        while let Some((_, rest)) = tag.strip_prefix("syndic/").and_then(|rest| rest.split_once('/')) {
            tag = rest;
            is_copy = true;
        }
        if let Ok(jid) = tag.parse() {
            // Salt 3006 announces each job under its bare jid too.
            return Some(Self { client: Client::Local, jid, stage: Stage::Other });
        }
        let mut parts = tag.splitn(4, '/');
        let source = parts.next()?;
        let kind = parts.next()?;
        let jid = parts.next()?;
        let rest = parts.next().unwrap_or("");
        let client = match (source, kind) {
            ("salt" | "saltgate", "job") | ("salt", "batch") => Client::Local,
            ("salt", "run") => Client::Runner,
            ("salt", "wheel") => Client::Wheel,
            _ => return None,
        };
        let stage = match (client, rest, rest.strip_prefix("ret/")) {
            _ if source != "salt" || kind == "batch" || is_copy => Stage::Other,
            (_, "new", _) => Stage::New,
            (Client::Local, _, Some(minion)) if !minion.is_empty() => Stage::Return(minion.to_owned()),
            (Client::Runner | Client::Wheel, "ret", _) => Stage::Return(MASTER.to_owned()),
            _ => Stage::Other,
        };
        Some(Self { client, jid: jid.parse().ok()?, stage })
    }

    /// The job's load, as far as the data of a `new` event or of a return tells it.
    pub fn load(&self, data: &Value, master: &MasterName) -> Load {
        let (authority, origin) = match &self.stage {
            Stage::New => (Authority::Announced, Origin::Master),
            // The master adds `user` to what it publishes, and a minion sends it back.
            _ if self.client == Client::Local && data.get("user").is_none() => (Authority::Inferred, Origin::Minion),
            _ => (Authority::Inferred, Origin::Master),
        };
        let mut load =
            Load::new(self.jid.clone(), authority, self.client, origin, self.functions(data), master.clone());
        load.user = data["user"].as_str().map(str::to_owned);
        load.metadata = data["metadata"].as_object().cloned().unwrap_or_default();
        load.target = match &self.stage {
            _ if self.client != Client::Local => None,
            Stage::Return(minion) => Target::from_load(data).or_else(|| Some(Target::new(minion, TargetType::Glob))),
            _ => Target::from_load(data),
        };
        let arguments = data["arg"].as_array().or(data["fun_args"].as_array()).map_or(&[][..], Vec::as_slice);
        for argument in arguments {
            match argument {
                Value::Object(keywords) if keywords.get("__kwarg__") == Some(&Value::Bool(true)) => {
                    load.kwarg.extend(keywords.clone().into_iter().filter(|(name, _)| name != "__kwarg__"));
                }
                positional => load.arg.push(positional.clone()),
            }
        }
        // A runner's and a wheel's events give the keywords last, unmarked.
        if self.client != Client::Local
            && let Some(Value::Object(keywords)) = load.arg.pop_if(|last| last.is_object())
        {
            load.kwarg.extend(keywords);
        }
        load.kind = match orchestration::id_of(&load) {
            Some(id) => JobKind::Orchestration(id),
            None if self.stage == Stage::New && data["ssh"] == true => JobKind::Ssh,
            None => JobKind::Plain,
        };
        load
    }

    /// The minions to wait for, by a `new` event: those that it names, and those that the master has no key for.
    pub fn expected(&self, data: &Value) -> (Vec<String>, Vec<String>) {
        if self.client != Client::Local {
            return (vec![MASTER.to_owned()], Vec::new());
        }
        (names(&data["minions"]), names(&data["missing"]))
    }

    /// The return in an event of [`Stage::Return`].
    pub fn answer(&self, data: &Value, ended_at: Timestamp) -> Option<Return> {
        let Stage::Return(minion) = &self.stage else { return None };
        let value = data.get("return")?;
        // An orchestration reports its failure inside its return.
        let inner_retcode = if self.client == Client::Runner { value["retcode"].as_i64() } else { None };
        let retcode = each(&data["retcode"]).filter_map(Value::as_i64).chain(inner_retcode).find(|code| *code != 0);
        let was_miscalled =
            self.client != Client::Local && value.as_str().is_some_and(|text| text.starts_with(WRONG_ARGUMENTS));
        let success = retcode.is_none() && !was_miscalled && !each(&data["success"]).any(|success| success == false);

        let mut extra = Map::new();
        if let Some(out) = data.get("out") {
            extra.insert("out".into(), out.clone());
        }
        if data["retcode"].is_object() || data["retcode"].is_array() {
            extra.insert("retcode".into(), data["retcode"].clone());
        }
        let failure = Reason::deserialize(&data[FAILURE]).ok();
        if let Some(reason) = failure {
            extra.insert("failure".into(), serde_json::json!(Failure { reason, is_success_to_salt: success }));
        }
        let value = Json::from(value);
        Some(Return {
            jid: self.jid.clone(),
            minion: minion.clone(),
            fun: self.functions(data).to_string(),
            provisional: value.text().contains(TRIMMED),
            unloaded: false,
            value,
            retcode: retcode.unwrap_or(i64::from(!success)),
            success: success && failure.is_none(),
            ended_at,
            extra: (!extra.is_empty()).then(|| Json::from(&Value::Object(extra))),
        })
    }

    pub(super) fn functions(&self, data: &Value) -> Functions {
        match Functions::deserialize(&data["fun"]) {
            Ok(Functions::One(name)) if self.client != Client::Local => {
                Functions::One(name.strip_prefix(&format!("{}.", self.client)).unwrap_or(&name).to_owned())
            }
            other => other.unwrap_or(Functions::One(String::new())),
        }
    }
}

/// Whether this is the copy of a failed state that the master fires after a return, under a tag such as `cmd.run`.
pub fn is_failed_state(data: &Value) -> bool {
    data["result"] == false && data.get("retcode").is_some()
}

/// The minion and its progress, in the event that `state_events` has it fire after each state.
pub fn progress_in<'a>(tag: &'a str, data: &Value) -> Option<(&'a str, Progress)> {
    let (_jid, rest) = tag.strip_prefix("salt/job/")?.split_once('/')?;
    let (minion, number) = rest.strip_prefix("prog/")?.rsplit_once('/').filter(|(minion, _)| data["id"] == *minion)?;
    let total = u32::try_from(data["data"]["len"].as_u64()?).ok()?;
    Some((minion, Progress { done: number.parse::<u32>().ok()?.saturating_add(1).min(total), total }))
}

/// A job with several functions has a map or a list where another has one value.
fn each(value: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match value {
        Value::Object(by_function) => Box::new(by_function.values()),
        Value::Array(in_order) => Box::new(in_order.iter()),
        one => Box::new([one].into_iter()),
    }
}

pub(super) fn names(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}
