//! Saved calls, as `/v1` takes, shows and runs them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{page::Limit, wait::Seconds};
use crate::{
    actions::{Action, Run},
    identity::Principal,
    model::{Map, MasterName, Timestamp},
};

#[derive(ToSchema)]
#[schema(examples(request_example))]
#[expect(dead_code, reason = "it describes what `Actions::save` reads")]
pub struct ActionRequest {
    description: Option<String>,
    /// By name, as a stack's: `type`, `default`, `allowed_values`, `pattern`, `min`, `max`, `hidden`, `description`.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    parameters: Option<Map>,
    /// As a stack's step, with `get_param`, `list_join` and the fields of a rollout.
    #[schema(value_type = BTreeMap<String, Value>)]
    call: Map,
    schedule: Option<Schedule>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `Actions::save` reads")]
struct Schedule {
    /// Five fields.
    cron: String,
    /// Such as `Europe/Berlin`: UTC unless it is given.
    #[schema(nullable = false)]
    timezone: Option<String>,
    /// What to do while the run before has not ended: `skip`, unless it is `queue` or `allow`.
    overlap: Option<String>,
    /// How many seconds late a run may start: 60 unless it is given.
    catch_up: Option<f64>,
    paused: Option<bool>,
}

fn request_example() -> Value {
    json!({"description": "Check a web server", "parameters": {"host": {"pattern": "web[0-9]+"}},
        "call": {"tgt": {"get_param": "host"}, "fun": "test.ping"}})
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Action, examples(example))]
pub struct ActionDocument {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// With the values of hidden ones masked.
    #[schema(value_type = BTreeMap<String, Value>)]
    pub parameters: Map,
    #[schema(value_type = BTreeMap<String, Value>)]
    pub call: Map,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Schedule>)]
    pub schedule: Option<Map>,
    /// With a schedule: its next five times. Empty while it is paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_runs: Option<Vec<Timestamp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<Run>,
    /// Who saved it last. It keeps the rights that they had then.
    pub user: String,
    pub eauth: String,
    /// Where it runs, unless its call names a master.
    pub master: MasterName,
    pub saved_at: Timestamp,
    /// Whether you have `run.NAME`.
    pub may_run: bool,
}

pub fn example() -> Value {
    let mut action = json!({"name": "check-web", "user": "admin", "eauth": "local", "master": "east",
        "saved_at": "2026-12-25T04:08:56.120000Z", "may_run": true});
    ["description", "parameters", "call"].into_iter().for_each(|field| action[field] = request_example()[field].take());
    action
}

impl ActionDocument {
    pub fn new(action: Action, viewer: &Principal) -> Self {
        let Action { name, document, saved_by, saved_at, master, next_runs, last_run } = action;
        let map = |field: &str| document[field].as_object().cloned();
        Self {
            may_run: viewer.may_run(&name),
            name,
            description: document["description"].as_str().map(str::to_owned),
            parameters: map("parameters").unwrap_or_default(),
            call: map("call").unwrap_or_default(),
            schedule: map("schedule"),
            next_runs,
            last_run,
            user: saved_by.name,
            eauth: saved_by.eauth,
            master,
            saved_at,
        }
    }

    pub fn next_run(&self) -> Option<Timestamp> {
        self.next_runs.as_ref()?.first().copied()
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ActionsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ActionRun {
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub parameters: Map,
    /// How long to wait for the job's end: 60 unless it is given.
    pub wait: Option<Seconds>,
}
