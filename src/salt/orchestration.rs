//! Which jobs are an orchestration's. Salt does not say. But before each step it fires `salt/run/ID/args` with the
//! call that it is about to make, where `ID` is the orchestration's `orchestration_jid`.

use serde_json::Value;

use crate::model::{Client, Functions, Jid, Load, Map, RawEvent, TargetType};

/// The keyword that `salt-run` sets to the runner's jid. Without it the runner makes up a jid, and tells nobody.
pub const ID_KEYWORD: &str = "orchestration_jid";
/// How many arguments of `state.orchestrate` come before [`ID_KEYWORD`].
pub const ID_POSITION: usize = 7;

pub fn is_orchestration(client: Client, fun: &Functions) -> bool {
    client == Client::Runner && ["state.orchestrate", "state.orch", "state.sls"].iter().any(|name| fun.is(name))
}

/// The ID that an orchestration was given among its keywords.
pub fn id_of(load: &Load) -> Option<Jid> {
    load.kwarg.get(ID_KEYWORD).filter(|_| is_orchestration(load.client, &load.fun))?.as_str()?.parse().ok()
}

/// A `salt.state` or a `salt.function` that an orchestration is about to publish.
pub struct Step {
    pub orchestration: Jid,
    /// A batch or a subset publishes to lists of minions, and a batch does so many times.
    pub is_in_waves: bool,
    is_to_nodegroup: bool,
    tgt: Value,
    /// `None` for a state run, whose event does not name its function.
    fun: Option<String>,
    arg: Vec<Value>,
    kwarg: Map,
}

impl Step {
    pub fn read(event: &RawEvent) -> Option<Self> {
        let data = &event.data;
        let call = &event.data["args"];
        let orchestration = event.tag.strip_prefix("salt/run/")?.strip_suffix("/args")?.parse().ok()?;
        let fun = match data["type"].as_str()? {
            // A minion can fire any tag.
            _ if data.get("id").is_some() => return None,
            "state" => None,
            "function" => Some(data["name"].as_str()?.to_owned()),
            _ => return None,
        };
        Some(Self {
            orchestration,
            is_in_waves: call.get("batch").or(call.get("subset")).is_some(),
            is_to_nodegroup: call["tgt_type"] == "nodegroup",
            tgt: data["tgt"].clone(),
            fun,
            arg: call["arg"].as_array()?.clone(),
            kwarg: call["kwarg"].as_object()?.clone(),
        })
    }

    /// Whether the job is the very call that the step announced.
    pub fn is_call_of(&self, load: &Load) -> bool {
        let has_function = match &self.fun {
            Some(name) => load.fun.is(name),
            None => ["state.sls", "state.highstate", "state.top"].iter().any(|name| load.fun.is(name)),
        };
        let has_target = load.target.as_ref().is_some_and(|target| match &self.tgt {
            _ if self.is_in_waves => target.tgt_type == TargetType::List,
            // Salt's client expands a nodegroup before it publishes.
            _ if self.is_to_nodegroup => target.tgt_type == TargetType::Compound,
            tgt => serde_json::json!(target.tgt) == *tgt,
        });
        has_function && has_target && load.arg == self.arg && load.kwarg == self.kwarg
    }
}
