//! Reads highstates: which calls are one, and what a return says of its minion.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use utoipa::ToSchema;

use super::{
    arguments, python,
    states::{Outcome, id_in},
};
use crate::model::{Client, Functions, Json, Load, Map, Origin, Return, StateSpans};

/// The functions that can run a highstate.
pub const FUNCTIONS: [&str; 3] = ["state.highstate", "state.apply", "state.test"];
/// Keywords that leave states out, or take them from elsewhere than the master's present ones.
const PARTIAL: [&str; 4] = ["exclude", "whitelist", "cache", "localconfig"];

const MAX_STATES: usize = 100;
const MAX_TEXT_BYTES: usize = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[schema(as = MinionHealth)]
pub enum Health {
    InSync,
    Drifted,
    Failed,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StateStatus {
    Failed,
    Drifted,
}

/// A state that failed, or that a test run would change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct StateFault {
    pub status: StateStatus,
    pub sls: String,
    pub id: String,
}

/// What went wrong in a run. Its JSON form is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults {
    /// Sorted, so failures come first.
    pub states: Vec<StateFault>,
    /// Why no state ran, as with a render error.
    pub error: Option<String>,
}

/// Its JSON form is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub health: Health,
    pub test: bool,
    pub changed: u32,
    pub failed: u32,
}

/// A job's call of a highstate.
pub struct Highstate<'a> {
    /// Which of the job's several functions it is.
    place: Option<(usize, &'a str)>,
    test: bool,
    is_partial: bool,
}

/// The arguments of one of a job's functions, as its minion reads them.
pub(super) struct Arguments {
    pub positional: Vec<Value>,
    keywords: Map,
}

impl Arguments {
    /// `at` is the function's place among the job's.
    pub fn of(load: &Load, at: usize) -> Option<Self> {
        let arg = if matches!(load.fun, Functions::One(_)) { &load.arg } else { load.arg.get(at)?.as_array()? };
        // `salt-call` reports its arguments as they were typed.
        let parse = if load.origin == Origin::Minion { arguments::parse } else { arguments::parse_as_minion };
        let (mut positional, mut keywords) = parse(arg);
        keywords.extend(load.kwarg.clone());
        // A schedule reports its keywords last, unmarked.
        if let Some(Value::Object(scheduled)) = positional.pop_if(|last| last.is_object()) {
            keywords.extend(scheduled);
        }
        Some(Self { positional, keywords })
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.keywords.get(name).is_some_and(python::is_true)
    }

    /// Whether they make a state function a test run.
    pub fn is_test(&self, fun: &str) -> bool {
        let by_position = match fun {
            "state.test" | "state.request" => return true,
            "state.highstate" => self.positional.first(),
            "state.sls" | "state.top" | "state.high" => self.positional.get(1),
            "state.single" | "state.sls_id" => self.positional.get(2),
            _ => None,
        };
        match by_position.or(self.keywords.get("test")).filter(|test| !test.is_null()) {
            Some(test) => *test != false,
            None => self.keywords.iter().any(|(name, value)| name.eq_ignore_ascii_case("test") && is_true(value)),
        }
    }
}

impl<'a> Highstate<'a> {
    pub fn of(load: &'a Load) -> Option<Self> {
        let names = load.fun.names();
        let at = names.iter().rposition(|fun| FUNCTIONS.contains(&fun.as_str()))?;
        let fun = names[at].as_str();
        let arguments = Arguments::of(load, at)?;
        let has_mods = arguments.positional.first().map_or(arguments.is_set("mods"), python::is_true);
        if load.client != Client::Local || arguments.is_set("mock") || (fun != "state.highstate" && has_mods) {
            return None;
        }
        Some(Self {
            place: matches!(load.fun, Functions::Several(_)).then_some((at, fun)),
            test: arguments.is_test(fun),
            is_partial: PARTIAL.into_iter().any(|name| arguments.is_set(name)),
        })
    }

    /// `None` if the return says nothing of the minion's health, as when the run was refused.
    pub fn read(&self, answer: &Return) -> Option<(Verdict, Faults)> {
        let has_failed = !answer.success && self.place.is_none();
        let run = match self.place {
            None => answer.value.clone(),
            Some((at, fun)) => Json::from_text(part_of(answer.value.text(), at, fun)?.to_owned()).ok()?,
        };
        let (verdict, faults) = match run.states().or((run.text() == "{}").then_some(&[])) {
            _ if answer.provisional => self.failure(has_failed.then_some("Salt trimmed the return.")?),
            Some(states) => self.count(run.text(), states, has_failed),
            None => self.failure(&error_in(&run.parse(), has_failed)?),
        };
        (verdict.health != Health::InSync || !self.is_partial).then_some((verdict, faults))
    }

    fn failure(&self, error: &str) -> (Verdict, Faults) {
        let verdict = Verdict { health: Health::Failed, test: self.test, ..Verdict::default() };
        (verdict, Faults { states: Vec::new(), error: Some(clipped(error)) })
    }

    fn count(&self, text: &str, states: &[StateSpans], has_failed: bool) -> (Verdict, Faults) {
        // A minion's own settings can make any run a test.
        let test = self.test || states.iter().any(|state| state.result.of(text) == "null");
        let mut verdict = Verdict { test, ..Verdict::default() };
        let mut faults = Vec::new();
        for spans in states.iter().filter(|spans| !spans.is_plain(text)) {
            let entry: Map = serde_json::from_str(&format!("{{{}}}", spans.entry.of(text))).unwrap_or_default();
            let Some((key, state)) = entry.iter().next() else { continue };
            let has_changes = !["", "{}", "[]", "\"\""].contains(&spans.changes.of(text));
            let (status, count) = match Outcome::of(&state["result"], has_changes) {
                Outcome::Failed => (StateStatus::Failed, &mut verdict.failed),
                Outcome::WouldChange | Outcome::Changed => (StateStatus::Drifted, &mut verdict.changed),
                Outcome::Unchanged => continue,
            };
            *count += 1;
            if test || status == StateStatus::Failed {
                let sls = state["__sls__"].as_str().unwrap_or_default();
                let id = id_in(key).unwrap_or(key);
                faults.push(StateFault { status, sls: clipped(sls), id: clipped(id) });
            }
        }
        verdict.health = match verdict {
            Verdict { failed: 1.., .. } => Health::Failed,
            Verdict { test: true, changed: 1.., .. } => Health::Drifted,
            _ if has_failed => Health::Failed,
            _ => Health::InSync,
        };
        faults.sort_unstable();
        faults.dedup();
        faults.truncate(MAX_STATES);
        (verdict, Faults { states: faults, error: None })
    }
}

/// One function's return out of several: a map by function, or a list with `multifunc_ordered`.
pub(super) fn part_of<'a>(text: &'a str, at: usize, fun: &str) -> Option<&'a str> {
    let by_name = || serde_json::from_str::<IndexMap<String, &RawValue>>(text).ok()?.swap_remove(fun);
    by_name().or_else(|| serde_json::from_str::<Vec<&RawValue>>(text).ok()?.get(at).copied()).map(RawValue::get)
}

/// Why a highstate could not run. A refusal, a queued run and a mistake in the call do not count against the minion.
fn error_in(value: &Value, has_failed: bool) -> Option<String> {
    let is_conflict = |line: &str| line.starts_with("The function \"") && line.contains("\" is running as PID ");
    match value {
        Value::Array(lines) => {
            let lines: Vec<_> = lines.iter().map(python::text).collect();
            lines.iter().any(|line| !is_conflict(line)).then(|| lines.join(" "))
        }
        Value::String(text) if text.starts_with("The minion function caused an exception") => {
            text.trim_end().lines().last().map(str::to_owned)
        }
        Value::Object(fields) if has_failed && fields.keys().any(|key| id_in(key).is_some()) => {
            Some("The run failed, and its states cannot be read.".into())
        }
        _ => None,
    }
}

/// Salt's `is_true`.
fn is_true(value: &Value) -> bool {
    match value {
        Value::String(text) => text.parse().map_or(text.eq_ignore_ascii_case("true"), |number: f64| number > 0.0),
        Value::Number(number) => number.as_f64() > Some(0.0),
        other => python::is_true(other),
    }
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Health::*, *};
    use crate::{
        model::{MasterName, Timestamp},
        salt::JobTag,
    };

    fn read(fun: Value, arguments: Value, value: Value) -> Option<(Verdict, Faults)> {
        let tag = JobTag::parse("salt/job/20261225040856123456/ret/web1").unwrap();
        let data = json!({"fun": fun, "fun_args": arguments, "return": value});
        Highstate::of(&tag.load(&data, &MasterName::unknown()))?.read(&tag.answer(&data, Timestamp::ZERO).unwrap())
    }

    fn run(result: Value, changes: Value) -> Value {
        json!({"file_|-conf_|-/etc/x_|-managed": {"result": result, "changes": changes, "__sls__": "web"}})
    }

    #[test]
    fn a_call_is_a_whole_highstate_or_a_test_as_salt_reads_its_arguments() {
        let real = Some((InSync, false));
        let test = Some((Drifted, true));
        for (fun, arguments, expected) in [
            ("state.apply", json!([]), real),
            ("state.apply", json!(["None", "test=False"]), real),
            ("state.apply", json!(["test=None", "Test=0"]), real),
            ("state.apply", json!(["test=True"]), test),
            ("state.apply", json!(["test=0"]), test),
            ("state.apply", json!(["TEST=yes"]), test),
            ("state.apply", json!([{"__kwarg__": true, "test": "False"}]), test),
            ("state.apply", json!([{"test": true}]), test),
            ("state.highstate", json!(["True"]), test),
            ("state.test", json!(["test=False"]), test),
            ("state.apply", json!(["web"]), None),
            ("state.apply", json!([{"mods": ["web"]}]), None),
            ("state.test", json!(["mods=web"]), None),
            ("state.highstate", json!(["exclude=web"]), None),
            ("state.highstate", json!(["whitelist=web", "test=True"]), test),
            ("state.highstate", json!(["mock=True"]), None),
            ("state.sls", json!(["web"]), None),
        ] {
            let found = read(json!(fun), arguments.clone(), run(json!(true), json!({"diff": "x"})));
            assert_eq!(found.map(|(verdict, _)| (verdict.health, verdict.test)), expected, "{fun} {arguments}");
        }
    }

    #[test]
    fn only_a_run_that_took_place_gives_a_verdict() {
        let conflict = "The function \"state.apply\" is running as PID 7 and was started at 2026 with jid 1";
        for (value, expected) in [
            (run(json!(false), json!({})), Some(Failed)),
            (run(json!(null), json!({})), Some(Drifted)),
            (json!({}), Some(InSync)),
            (json!(["Rendering SLS 'base:web' failed"]), Some(Failed)),
            (json!("The minion function caused an exception: Traceback\nKeyError: 1\n"), Some(Failed)),
            (json!([conflict]), None),
            (json!({"result": true, "comment": "Job queued for execution", "queued": true}), None),
            (json!({"name": "Salt highstate run is disabled.", "result": "False", "comment": "Disabled"}), None),
            (json!("ERROR: Pillar data must be formatted as a dictionary"), None),
            (json!("VALUE_TRIMMED"), None),
        ] {
            let found = read(json!("state.apply"), json!([]), value.clone());
            assert_eq!(found.map(|(verdict, _)| verdict.health), expected, "{value}");
        }
    }

    #[test]
    fn a_highstate_is_found_among_several_functions() {
        let failed = run(json!(false), json!({}));
        for value in [json!({"test.ping": true, "state.apply": failed}), json!([true, failed])] {
            let (verdict, faults) = read(json!(["test.ping", "state.apply"]), json!([[], []]), value).unwrap();
            let fault = StateFault { status: StateStatus::Failed, sls: "web".into(), id: "conf".into() };
            assert_eq!((verdict.failed, faults.states), (1, vec![fault]));
        }
    }
}
