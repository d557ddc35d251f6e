//! All the functions that a call will run. Permissions, rules and approvals judge these, and not how the call is spelt.

mod code;
mod names;
#[cfg(test)]
mod source_tests;
mod table;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::table::{Behaviour, Kind, Names, Parameter};
pub use self::{
    code::{TESTABLE, first_unplain, holds_code, is_test_run},
    names::{SHELL, canonical},
    table::Place,
};
use super::{arguments::yamlify, invocation::Invocation, python};
use crate::model::{Call, Client};

/// A command gets these keywords without a shell reading them.
pub const DATA_KEYWORDS: [&str; 2] = ["env", "stdin"];
/// A call that names more functions than this counts as running any.
const MAX_INNER: usize = 64;

/// One function that a call runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub client: Client,
    /// `None` for one that cannot be known, and so may be any.
    pub fun: Option<String>,
    pub place: Place,
    pub cause: Cause,
    /// The index of the call's own function that leads to it.
    pub invocation: usize,
    /// Functions that do the same work. A limit on one of them applies to this one too, but a permission for one does
    /// not.
    pub does: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The call names it as its function. Only such a run has arguments that are known.
    Called,
    /// An argument names it.
    Wrapped,
    /// An argument names it as a state, which may use any function of the module with the same name.
    State,
    /// The arguments hold code of the caller's own.
    Code,
    /// The master's or the minion's own configuration names it.
    Configured,
}

impl Run {
    /// Its name and its aliases.
    pub fn names(&self) -> Vec<String> {
        self.fun.as_deref().map(|fun| names::all(self.client, fun)).unwrap_or_default()
    }

    pub fn starts_shell(&self) -> bool {
        self.fun.as_deref().is_none_or(|fun| fun == SHELL) || self.does.contains(&SHELL)
    }

    pub fn needs_permission(&self) -> bool {
        self.cause != Cause::Configured
    }

    /// For a message about the function `called`.
    pub fn describe(&self, called: &str) -> String {
        let fun = self.fun.as_deref().unwrap_or("any function");
        match self.cause {
            Cause::Called => called.to_owned(),
            Cause::Code => format!(
                "{fun} (as {called} counts when it runs code of the caller's own, such as a template, a slot, or a \
                 further line with a colon)"
            ),
            Cause::State => format!("{fun} (as a state, through {called})"),
            Cause::Wrapped | Cause::Configured => format!("{fun} (through {called})"),
        }
    }
}

/// Whether a function may give what another has returned to it.
pub fn passes_return_on(client: Client, fun: &str) -> bool {
    let wraps = |own: &Behaviour| matches!(own, Behaviour::Wraps { kind, .. } if *kind != Kind::State);
    table::behaviours(client.into(), &canonical(client, fun)).iter().any(wraps)
}

/// A call that is malformed runs nothing.
pub fn of_call(call: &Call) -> Vec<Run> {
    of(call, &Invocation::all_of(call).unwrap_or_default())
}

/// `invocations` are the call's.
pub fn of(call: &Call, invocations: &[Invocation]) -> Vec<Run> {
    let mut runs = Vec::new();
    for (index, invocation) in invocations.iter().enumerate() {
        let mut walk = Walk { invocation, index, runs: Vec::new() };
        let place = if call.client == Client::Local { Place::Target } else { Place::Master };
        walk.visit(call.client.into(), invocation.fun, place, Cause::Called);
        if call.is_raw_shell() {
            walk.add(Client::Local, None, place, Cause::Wrapped);
        }
        runs.append(&mut walk.runs);
    }
    runs
}

/// Follows one of a call's functions.
struct Walk<'a> {
    invocation: &'a Invocation<'a>,
    index: usize,
    runs: Vec<Run>,
}

impl Walk<'_> {
    fn add(&mut self, client: Client, fun: Option<&str>, place: Place, cause: Cause) {
        let does = fun.map(|fun| names::work_of(client, &canonical(client, fun))).unwrap_or_default();
        let run = Run { client, fun: fun.map(str::to_owned), place, cause, invocation: self.index, does };
        if !self.runs.contains(&run) {
            self.runs.push(run);
        }
    }

    /// Code on the master can reach any minion.
    fn add_code(&mut self, place: Place) {
        let place = if place == Place::Master { Place::Unknown } else { place };
        self.add(Client::Local, Some(SHELL), place, Cause::Code);
    }

    fn visit(&mut self, kind: Kind, fun: &str, place: Place, cause: Cause) {
        let client = kind.client();
        let behaviours = table::behaviours(kind, &canonical(client, fun));
        let place = if behaviours.contains(&Behaviour::Publishes) { Place::Unknown } else { place };
        self.add(client, Some(fun), place, cause);
        let is_called = cause == Cause::Called;
        // A state's arguments are its wrapper's, and those have been checked already.
        if cause != Cause::State && code::is_in_any_call(self.invocation, fun, is_called) {
            self.add_code(place);
        }
        for behaviour in &behaviours {
            self.follow(behaviour, place, is_called);
        }
    }

    /// For a wrapped function (`is_called` is false), the arguments may be anywhere among the wrapper's.
    fn follow(&mut self, behaviour: &Behaviour, place: Place, is_called: bool) {
        let invocation = self.invocation;
        let values = |parameter: &Parameter| invocation.values_of(parameter.name, parameter.position);
        let is_given = |parameter: &Parameter| match (is_called, parameter.position) {
            (true, _) => values(parameter).into_iter().any(python::is_true),
            (false, Some(_)) => true,
            (false, None) => code::mentions(invocation, parameter.name),
        };
        let has_code = match behaviour {
            Behaviour::Publishes => false,
            Behaviour::Code => true,
            Behaviour::CodeIf(parameters) => parameters.iter().any(is_given),
            Behaviour::Template(parameter) => is_called && values(parameter).into_iter().any(code::is_renderer),
            Behaviour::RendersFile(parameter) => {
                let paths = if is_called { values(parameter) } else { Vec::new() };
                paths.is_empty() || !paths.into_iter().all(code::is_masters_file)
            }
            Behaviour::RunsStates => code::is_in_state_run(invocation, is_called),
            Behaviour::RunsAny(kind, there) => return self.add_unknown(*kind, place.max(*there)),
            Behaviour::RunsAnyIf(parameters) if parameters.iter().any(is_given) => {
                return self.add_unknown(Kind::Local, place);
            }
            Behaviour::RunsAnyIf(_) => false,
            Behaviour::RunsConfigured => return self.add(Client::Local, None, place, Cause::Configured),
            Behaviour::Wraps { kind, place: there, by, names } => {
                // Only an execution function runs on the call's own target.
                let is_elsewhere = kind.client() != Client::Local && place != Place::Unknown;
                let place = if is_elsewhere { *there } else { place.max(*there) };
                let mut given = Vec::new();
                for own in by.iter().map(values) {
                    given.extend(own.iter().copied().filter(|value| python::is_true(value)));
                    if !own.is_empty() && own.into_iter().all(python::is_true) {
                        break;
                    }
                }
                let named = given.into_iter().map(|value| names.read(value)).collect::<Option<Vec<_>>>();
                match named.map(|named| named.concat()).filter(|named| is_called && named.len() <= MAX_INNER) {
                    Some(named) => named.iter().for_each(|fun| self.visit_inner(*kind, fun, place)),
                    None => self.add_unknown(*kind, place),
                }
                false
            }
        };
        if has_code {
            self.add_code(place);
        }
    }

    fn visit_inner(&mut self, kind: Kind, fun: &str, place: Place) {
        let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        match fun.split_once('.').filter(|(module, name)| fun.len() < 256 && is_word(module) && is_word(name)) {
            Some(_) => self.visit(kind, fun, place, if kind == Kind::State { Cause::State } else { Cause::Wrapped }),
            None => self.add_unknown(kind, place),
        }
    }

    /// An unknown runner or wheel function may be one that runs any function on any minion.
    fn add_unknown(&mut self, kind: Kind, mut place: Place) {
        if kind.client() != Client::Local {
            place = Place::Unknown;
            self.add(kind.client(), None, place, Cause::Wrapped);
        }
        self.add(Client::Local, None, place, Cause::Wrapped);
    }
}

impl Names {
    /// `None` where they cannot be read.
    fn read(self, value: &Value) -> Option<Vec<String>> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        match (self, value) {
            (Self::Plain, Value::String(names)) => Some(names.split(',').map(str::to_owned).collect()),
            (Self::Plain | Self::Mine, Value::Array(names)) => names.iter().map(text).collect(),
            (Self::Mine, Value::Object(functions)) => {
                let name = |(alias, definition): (&String, &Value)| {
                    let parts = definition.as_array().map_or(std::slice::from_ref(definition), Vec::as_slice);
                    let named = Vec::from_iter(parts.iter().filter_map(|part| part.get("mine_function")));
                    match (named.as_slice(), parts.first().and_then(|first| first.get("mine_function"))) {
                        ([], _) => Some(alias.clone()),
                        ([name], Some(_)) => text(name),
                        _ => None,
                    }
                };
                functions.iter().map(name).collect()
            }
            (Self::LowState | Self::HighState, Value::String(written)) => {
                Some(yamlify(written)).filter(Value::is_object).and_then(|data| self.read(&data))
            }
            (Self::LowState, low) => Some(vec![format!("{}.{}", text(&low["state"])?, text(&low["fun"])?)]),
            (Self::HighState, Value::Object(ids)) => {
                Some(ids.values().map(states_of_id).collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        }
    }
}

/// `pkg.installed`, `{pkg.installed: […]}` or `{pkg: [installed, …]}`.
fn states_of_id(declarations: &Value) -> Option<Vec<String>> {
    if let Some(name) = declarations.as_str() {
        return Some(vec![name.to_owned()]);
    }
    let mut names = Vec::new();
    for (key, arguments) in declarations.as_object()?.iter().filter(|(key, _)| !key.starts_with("__")) {
        let functions = arguments.as_array().into_iter().flatten().filter_map(Value::as_str);
        let module = key.split('.').next().unwrap_or_default();
        names.extend(key.contains('.').then(|| key.clone()));
        names.extend(functions.map(|fun| format!("{module}.{fun}")));
    }
    Some(names)
}
