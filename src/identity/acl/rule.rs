//! One entry of a list of permissions, in the grammar of Salt's `external_auth`.

use serde_json::Value;

use super::pattern::{self, Matching, Pattern};
use crate::{
    model::{Client, Target, TargetType},
    salt::{
        invocation::{Arguments, Invocation},
        matcher, python,
        runs::{Cause, Place, Run},
    },
};

#[derive(Debug)]
pub struct Rule {
    /// Its index in the list.
    pub entry: usize,
    pub scope: Scope,
    /// `None` for every function, as after a bare `@name`.
    functions: Option<Vec<Function>>,
}

#[derive(Debug, PartialEq)]
pub enum Scope {
    EveryMinion,
    Minions(Target),
    /// `@runner` or `@wheel`: patterns are for `module.function`.
    Client(Client),
    /// `@name`: that runner and that wheel module. Patterns are for the function's own name.
    Module(String),
    Returns,
    Events,
    /// `{'@saltgate': [RIGHT…]}`.
    Own(Vec<String>),
}

/// One of saltgate's own rights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Right {
    Admin,
    Approve,
    Audit,
}

impl std::fmt::Display for Right {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Admin => "admin",
            Self::Approve => "approve",
            Self::Audit => "audit",
        })
    }
}

#[derive(Debug)]
struct Function {
    name: Pattern,
    /// One of them must hold. `None` for any arguments.
    limits: Option<Vec<Limit>>,
}

/// Arguments that must be there. One with a pattern must also match it.
#[derive(Debug)]
struct Limit {
    args: Vec<Option<Pattern>>,
    kwargs: Vec<(String, Option<Pattern>)>,
    /// No others may be there.
    is_complete: bool,
}

/// What is wrong in a list of permissions. A part that is wrong permits nothing, and the others still count.
#[derive(Debug, Default)]
pub struct Problems {
    messages: Vec<String>,
    /// The functions on which Salt would raise an error before it came to the other parts.
    blocked: Vec<Pattern>,
}

impl Problems {
    pub fn first(self) -> Option<String> {
        self.messages.into_iter().next()
    }

    pub fn block(&self, fun: &str) -> bool {
        let own_name = fun.split_once('.').map_or(fun, |(_, name)| name);
        self.blocked.iter().any(|pattern| pattern.matches(fun) || pattern.matches(own_name))
    }
}

fn note<T>(problems: &mut Problems, part: Result<T, String>) -> Option<T> {
    part.map_err(|problem| problems.messages.push(problem)).ok()
}

/// Salt takes one item in place of a list of them.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A string alone, or the one key of a map with its value.
fn head(value: &Value) -> Result<(&str, Option<&Value>), String> {
    let only = value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter().next());
    match (value, only) {
        (Value::String(text), _) => Ok((text, None)),
        (_, Some((key, rest))) => Ok((key, Some(rest))),
        _ => Err(format!("{value} is neither a string nor a map with one key")),
    }
}

impl Rule {
    pub fn parse(entry: usize, value: &Value, matching: Matching, problems: &mut Problems) -> Option<Self> {
        let (key, rest) = note(problems, head(value))?;
        // The entries after a dangling target would hold on every minion.
        if key.is_empty() || (matching == Matching::Exact && rest.is_none() && pattern::is_dangling_target(key)) {
            problems.blocked.push(Pattern::Anything);
        }
        let (scope, functions) = match (key.strip_prefix('@'), rest) {
            (Some("saltgate"), _) => (Scope::own(rest), None),
            (Some(name), _) => (Scope::named(name, rest.is_some()), rest),
            (None, None) => (Ok(Scope::EveryMinion), Some(value)),
            (None, Some(_)) => (Scope::minions(key), rest),
        };
        let module = if let Ok(Scope::Module(module)) = &scope { Some(module.as_str()) } else { None };
        if matching == Matching::Exact && functions.is_some_and(|all| all.is_null() || items(all).is_empty()) {
            problems.messages.push(format!("{key:?} has no functions; write them into the same entry"));
        }
        let parse = |one| Function::parse(one, module, matching, problems);
        let functions = functions.map(|all| items(all).iter().filter_map(parse).collect());
        Some(Self { entry, scope: note(problems, scope)?, functions })
    }

    /// Whether it permits the run, on the minions of its scope if it has any. `names` are those of its function.
    pub fn permits(&self, run: &Run, names: &[String], invocation: &Invocation) -> bool {
        let is_in_scope = match &self.scope {
            Scope::EveryMinion => run.client == Client::Local,
            Scope::Minions(_) => {
                run.client == Client::Local && (run.place == Place::Target || run.cause == Cause::Called)
            }
            Scope::Client(own) => *own == run.client,
            Scope::Module(_) => run.client != Client::Local && run.fun.is_some(),
            _ => false,
        };
        let invocation = (run.cause == Cause::Called).then_some(invocation);
        let permits_name = |fun: &String| {
            let name = match (&self.scope, fun.split_once('.')) {
                (Scope::Module(own), Some((module, name))) if own == module => name,
                (Scope::Module(_), _) => return false,
                _ => fun,
            };
            self.functions.as_ref().is_none_or(|all| all.iter().any(|function| function.permits(name, invocation)))
        };
        is_in_scope && if run.fun.is_some() { names.iter().any(permits_name) } else { self.is_unlimited() }
    }

    /// Whether it permits every function of its scope, with any arguments.
    pub fn is_unlimited(&self) -> bool {
        let unlimited = |function: &Function| matches!(function, Function { name: Pattern::Anything, limits: None });
        self.functions.as_ref().is_none_or(|all| all.iter().any(unlimited))
    }

    pub fn permits_nothing(&self) -> bool {
        self.functions.as_ref().is_some_and(Vec::is_empty)
    }
}

impl Scope {
    fn named(name: &str, has_functions: bool) -> Result<Self, String> {
        match name {
            "returns" | "events" if has_functions => Err(format!("@{name} takes no list of functions")),
            "returns" => Ok(Self::Returns),
            "events" => Ok(Self::Events),
            "runner" | "runners" => Ok(Self::Client(Client::Runner)),
            "wheel" | "wheels" => Ok(Self::Client(Client::Wheel)),
            _ if name.is_empty() || name.contains(['.', '*', ' ', ',']) => {
                Err(format!("{:?} names no module; write @runner, or {{'@runner': ['jobs.*']}}", format!("@{name}")))
            }
            module => Ok(Self::Module(module.to_owned())),
        }
    }

    /// saltgate's own rights are names and not patterns, so that `.*` gives none.
    fn own(rights: Option<&Value>) -> Result<Self, String> {
        let is_right = |name: &&str| {
            ["admin", "approve", "audit"].contains(name)
                || name.strip_prefix("run.").is_some_and(|glob| !glob.is_empty())
        };
        let each = rights.map(items).filter(|rights| !rights.is_empty());
        each.and_then(|each| each.iter().map(|name| name.as_str().filter(is_right).map(str::to_owned)).collect())
            .map(Self::Own)
            .ok_or_else(|| "@saltgate takes a list of the rights admin, approve, audit and run.NAME".into())
    }

    fn minions(expression: &str) -> Result<Self, String> {
        if expression == "*" {
            return Ok(Self::EveryMinion);
        }
        let target = Target::new(expression, TargetType::Compound);
        matcher::check(&target).map_err(|error| format!("the target {expression:?}: {error}"))?;
        Ok(Self::Minions(target))
    }
}

impl Function {
    fn parse(value: &Value, module: Option<&str>, matching: Matching, problems: &mut Problems) -> Option<Self> {
        let (source, limits) = note(problems, head(value))?;
        let name =
            if module.is_some() { Pattern::new(source, matching) } else { Pattern::of_function(source, matching) };
        let name = note(problems, name)?;
        if matching == Matching::Exact {
            note(problems, pattern::check_function(source, module));
        }
        let limits = limits.map(|all| items(all).iter().map(|one| Limit::parse(one, matching)).collect()).transpose();
        if limits.is_err() {
            problems.blocked.push(name.clone());
        }
        Some(Self { name, limits: note(problems, limits)? })
    }

    /// Without an `invocation` the arguments are unknown, and no limit holds.
    fn permits(&self, name: &str, invocation: Option<&Invocation>) -> bool {
        let holds = |limit: &Limit| {
            invocation.is_some_and(|known| known.interpretations().iter().all(|arguments| limit.holds(arguments)))
        };
        self.name.matches(name) && self.limits.as_ref().is_none_or(|limits| limits.iter().any(holds))
    }
}

impl Limit {
    fn parse(value: &Value, matching: Matching) -> Result<Self, String> {
        let wrong = || format!("{value} is not a map of `args`, a list, and `kwargs`, a map");
        let pattern = |value: &Value| match value {
            Value::Null => Ok(None),
            Value::String(pattern) => Pattern::new(pattern, matching).map(Some),
            other => Err(format!("the pattern {other} must be a string: put it in quotes")),
        };
        let mut limit = Self { args: Vec::new(), kwargs: Vec::new(), is_complete: matching == Matching::Exact };
        // Salt ignores a misspelt key, and so permits any arguments.
        for (key, value) in value.as_object().ok_or_else(wrong)? {
            match (key.as_str(), value) {
                ("args", Value::Array(args)) => limit.args = args.iter().map(pattern).collect::<Result<_, _>>()?,
                ("kwargs", Value::Object(kwargs)) => {
                    for (name, value) in kwargs {
                        limit.kwargs.push((name.clone(), pattern(value)?));
                    }
                }
                _ => return Err(wrong()),
            }
        }
        Ok(limit)
    }

    fn holds(&self, arguments: &Arguments) -> bool {
        let fits = |pattern: &Option<Pattern>, value: &Value| {
            pattern.as_ref().is_none_or(|pattern| pattern.matches(&python::text(value)))
        };
        let keyword_fits = |(name, pattern): &(String, Option<Pattern>)| {
            // If a keyword is repeated, every value must match, so it does not matter which one Salt uses.
            let mut given = arguments.keywords.iter().filter(|(given, _)| given == name).peekable();
            given.peek().is_some() && given.all(|(_, value)| fits(pattern, value))
        };
        let is_listed = |(given, _): &(String, Value)| self.kwargs.iter().any(|(name, _)| name == given);
        let has_others = arguments.positional.len() > self.args.len() || !arguments.keywords.iter().all(is_listed);
        !(self.is_complete && has_others)
            && self.args.len() <= arguments.positional.len()
            && self.args.iter().zip(&arguments.positional).all(|(pattern, value)| fits(pattern, value))
            && self.kwargs.iter().all(keyword_fits)
    }
}
