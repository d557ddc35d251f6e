//! What became of a job on each minion.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::page::Limit;
use crate::{
    model::{Functions, Jid, Job, Json, MasterName, Progress, Reason, ResultStatus, Timestamp, Turn},
    salt::states,
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = MinionResult)]
pub struct ResultDocument {
    pub status: ResultStatus,
    /// In words, where `status` alone would mislead. A result without a return has one once the job has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'static, str>>,
    #[serde(
        rename = "return",
        default,
        deserialize_with = "Json::deserialize_present",
        skip_serializing_if = "Option::is_none"
    )]
    #[schema(value_type = Value, required = false)]
    pub value: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retcode: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// While it is pending, if the master has `state_events`: how many of its states have run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub progress: Option<Progress>,
    /// The check, the step or the test run that decided a rollout's result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<Jid>,
    /// Through which master.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master: Option<MasterName>,
    #[serde(flatten)]
    pub turn: Turn,
}

impl ResultDocument {
    /// An unloaded return has no value here: the reply reads that from the store as it is sent.
    pub fn new(job: &Job, minion: &str) -> Self {
        let answer = job.returns().get(minion).map(Arc::as_ref);
        let own = answer.filter(|answer| !answer.is_stand_in());
        let mut turn = job.turns.get(minion).cloned().unwrap_or_default();
        let status = job.status_of(minion);
        let waits_for = turn.waits_for.take().filter(|_| status == ResultStatus::Pending);
        Self {
            status,
            turn,
            decided_by: answer.and_then(|answer| answer.verdict()?.job),
            master: job.place_of(minion).map(|(master, _)| master.clone()),
            reason: waits_for.map(Cow::Owned).or_else(|| job.reason_of(minion).map(Cow::Borrowed)),
            value: own.filter(|answer| !answer.unloaded).map(|answer| answer.value.clone()),
            progress: job.progress.get(minion).copied().filter(|_| job.end().is_none()),
            // A verdict overwrites the stored retcode. Only a success gets checked, so the minion's own was 0.
            retcode: own.map(|answer| match answer.verdict() {
                Some(verdict) if verdict.reason != Some(Reason::PreviewFailed) => 0,
                _ => answer.retcode,
            }),
            ended_at: answer.map(|answer| answer.ended_at),
        }
    }

    pub fn with_value(self, value: Option<Json>) -> Self {
        Self { value, ..self }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NamedResult {
    /// As in a job's `results`.
    pub minion: String,
    #[serde(flatten)]
    pub result: ResultDocument,
    /// With `states=true`, of a return that has a state run in it: one for each of the job's functions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Vec<Part>, required = false)]
    pub parts: Option<Json>,
    /// With `unchanged=false`: the states that are left out of a state run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub unchanged: Option<Unchanged>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(as = UnchangedStates)]
pub struct Unchanged {
    pub count: usize,
    /// How long they took together.
    pub milliseconds: f64,
}

impl NamedResult {
    pub fn new(job: &Job, name: &str) -> Self {
        Self {
            minion: job.shown_name(name).to_owned(),
            result: ResultDocument::new(job, name),
            parts: None,
            unchanged: None,
        }
    }
}

/// What one function has returned: either `states` or `return`.
#[derive(Serialize, ToSchema)]
#[schema(as = ReturnPart)]
struct Part<'a> {
    /// In a job with several functions.
    #[serde(skip_serializing_if = "Option::is_none")]
    fun: Option<&'a str>,
    /// In the order in which they ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    states: Option<Vec<states::State>>,
    #[serde(rename = "return", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    value: Option<&'a Value>,
}

/// A return split by function, for [`NamedResult::parts`]. `None` unless one of the functions ran states.
pub fn parts_of(funs: &Functions, value: &Json) -> Option<Json> {
    let value = value.parse_exactly();
    let part = |(fun, own)| {
        let states = states::read(own);
        Part { fun, value: states.is_none().then_some(own), states }
    };
    let parts = Vec::from_iter(states::parts(funs, &value).into_iter().map(part));
    parts.iter().any(|part| part.states.is_some()).then(|| Json::from(&json!(parts)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ResultsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    pub status: Option<ResultStatus>,
    /// A result's name, or a glob.
    #[param(max_length = 1024)]
    pub minion: Option<String>,
    /// Gives the return of a state run as `parts`, in the place of `return`.
    #[serde(default)]
    #[param(required = false)]
    pub states: bool,
    /// With `false`, a state run comes without the states that succeeded with no change and no warning.
    pub unchanged: Option<bool>,
}
