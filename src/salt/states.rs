//! Reads the return of a state run: a plain one, a test run, one of several functions, or an orchestration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::python;
use crate::model::Functions;
pub use crate::model::SEPARATOR;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = StateOutcome)]
pub enum Outcome {
    Failed,
    WouldChange,
    Changed,
    Unchanged,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Failed, Self::WouldChange, Self::Changed, Self::Unchanged];

    /// Only a test run has a `result` of null.
    pub fn of(result: &Value, has_changes: bool) -> Self {
        match result {
            Value::Null => Self::WouldChange,
            other if !python::is_true(other) => Self::Failed,
            _ if has_changes => Self::Changed,
            _ => Self::Unchanged,
        }
    }
}

/// A quick test on a return's JSON text. If it is false, the return holds no states.
pub fn may_be_in(text: &str) -> bool {
    text.contains(SEPARATOR)
}

/// The id in a state's key. `None` for any other text.
pub fn id_in(key: &str) -> Option<&str> {
    key.split(SEPARATOR).nth(1)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct State {
    pub id: String,
    /// Such as `file.managed`.
    pub fun: String,
    pub name: String,
    pub sls: String,
    pub outcome: Outcome,
    pub comment: String,
    pub warnings: Vec<String>,
    /// The state's changes, less the nested runs, which are in `runs`.
    pub changes: Value,
    pub milliseconds: f64,
    /// Of an orchestration's step: the states that it ran, by minion.
    #[schema(no_recursion)]
    pub runs: BTreeMap<String, Vec<State>>,
}

/// The states in the order in which they ran. `None` if it is no state run's return.
pub fn read(value: &Value) -> Option<Vec<State>> {
    // An orchestration wraps the master's own run.
    if let Some(by_master) = value["data"].as_object().filter(|_| value["outputter"] == "highstate") {
        return read(by_master.values().next()?);
    }
    let mut states = Vec::from_iter(value.as_object().filter(|states| !states.is_empty())?);
    states.sort_by_key(|(_, state)| state["__run_num__"].as_u64());
    states.into_iter().map(|(key, state)| read_state(key, state)).collect()
}

/// Each function's part of a return. Of several they are in a map, or in a list with `multifunc_ordered`.
pub fn parts<'a>(funs: &'a Functions, value: &'a Value) -> Vec<(Option<&'a str>, &'a Value)> {
    let part = |(at, fun): (usize, &'a String)| Some((Some(fun.as_str()), value.get(fun).or(value.get(at))?));
    let each = matches!(funs, Functions::Several(_)).then(|| funs.names().iter().enumerate().map(part).collect());
    each.flatten().unwrap_or_else(|| vec![(None, value)])
}

fn read_state(key: &str, state: &Value) -> Option<State> {
    let (module, rest) = key.split_once(SEPARATOR)?;
    let (id, (name, function)) =
        rest.split_once(SEPARATOR).and_then(|(id, rest)| Some((id, rest.rsplit_once(SEPARATOR)?)))?;
    let mut changes = state["changes"].clone();
    let mut runs = BTreeMap::new();
    let outcome = Outcome::of(state.get("result")?, python::is_true(&changes));
    if let Some(fields) = changes.as_object_mut().filter(|_| module == "salt") {
        if let Some(Value::Object(by_minion)) = fields.get_mut("ret") {
            by_minion.retain(|minion, own| read(own).map(|states| runs.insert(minion.clone(), states)).is_none());
        }
        // A `salt.runner` step that ran another orchestration.
        if let Some(states) = fields.get("return").and_then(read) {
            runs.insert(crate::model::MASTER.into(), states);
            fields.shift_remove("return");
        }
        fields.retain(|name, own| runs.is_empty() || (name != "out" && python::is_true(own)));
    }
    let lines = |value: &Value| match value {
        Value::Null => Vec::new(),
        Value::Array(lines) => lines.iter().map(|line| python::text(line).into_owned()).collect(),
        one => vec![python::text(one).into_owned()],
    };
    // Salt's older releases give "1.2 ms".
    let in_words = || state["duration"].as_str()?.trim_end_matches(" ms").parse().ok();
    Some(State {
        id: id.into(),
        fun: format!("{module}.{function}"),
        name: name.into(),
        sls: state["__sls__"].as_str().unwrap_or_default().into(),
        outcome,
        comment: lines(&state["comment"]).join("\n"),
        warnings: lines(&state["warnings"]),
        changes,
        milliseconds: state["duration"].as_f64().or_else(in_words).filter(|time| time.is_finite()).unwrap_or_default(),
        runs,
    })
}

impl State {
    /// Takes out what differs between two runs that did the same.
    pub fn blur(&mut self) {
        self.milliseconds = 0.0;
        self.changes.as_object_mut().filter(|_| self.fun.starts_with("cmd.")).map(|fields| fields.shift_remove("pid"));
        self.runs.values_mut().flatten().for_each(Self::blur);
    }
}
