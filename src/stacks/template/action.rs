//! A resource's `create` or `delete`: a call, or an event to wait for.

use std::{collections::BTreeSet, slice, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    document::Path,
    expression::{Expression, Reader, Scope, Unfilled},
};
use crate::{
    bus::Hidden,
    model::{self, Call, Client, Map, Target, arguments, matcher},
    stacks::graph::Work,
};

const WAIT: &[&str] = &["wait_for", "timeout"];
const ON_MASTER: &[&str] = &["client", "fun", "arg", "kwarg", "metadata", "timeout"];
const ON_MINIONS: &[&str] =
    &["client", "tgt", "tgt_type", "fun", "arg", "kwarg", "metadata", "timeout", "batch", "subset"];
/// The fields in which a job masks hidden values.
const MASKED: &[&str] = &["arg", "kwarg", "metadata"];
const MAX_TAG_BYTES: usize = 1024;
const MAX_TIMEOUT: Duration = Duration::from_secs(366 * 24 * 3600);
const KEYWORDS_MARK: &str = "__kwarg__";

pub struct Action {
    /// `None` for a `wait_for`.
    client: Option<Client>,
    fields: Vec<(&'static str, Expression)>,
    /// The resources whose attributes it takes.
    pub reads: BTreeSet<usize>,
}

/// An action with its values filled in.
pub struct Filled {
    pub task: Task,
    pub timeout: Option<Duration>,
    /// Before the stack runs, something else stands in for what `get_attr` will give.
    pub target_is_unknown: bool,
    pub arguments_are_unknown: bool,
}

pub enum Task {
    Call(Box<Call>),
    WaitFor(String),
}

impl Action {
    /// `timeout` is the resource's, which holds where the action has none.
    pub fn read(value: &Value, timeout: &Value, path: Path, reader: &mut Reader) -> Option<Self> {
        let client = match (value.get("wait_for"), &value["client"]) {
            (Some(_), _) => None,
            (None, Value::Null) => Some(Client::Local),
            (None, _) => Some(reader.faults.field(value, path, "client", "local, runner or wheel")?),
        };
        let (known, required) = match client {
            None => (WAIT, &["wait_for"][..]),
            Some(Client::Local) => (ON_MINIONS, &["tgt", "fun"][..]),
            Some(_) => (ON_MASTER, &["fun"][..]),
        };
        if !reader.faults.check_fields(value, path, known) {
            return None;
        }
        let mut fields = Vec::new();
        for &name in known.iter().filter(|name| **name != "client") {
            let path = path.key(name);
            let written = if name == "timeout" && value[name].is_null() { timeout } else { &value[name] };
            if written.is_null() && !required.contains(&name) {
                continue;
            }
            let field = reader.read(written, path);
            let fault = match name {
                _ if written.is_null() => Some("is missing"),
                "fun" if field.uses_attributes() => {
                    Some("must be known before the stack runs, so it takes no get_attr")
                }
                _ if !MASKED.contains(&name) && field.uses_hidden(reader.parameters) => Some(WOULD_SHOW),
                _ => None,
            };
            fault.inspect(|why| reader.faults.add(path, why));
            fields.push((name, if fault.is_some() { Expression::Broken } else { field }));
        }
        Some(Self { client, fields, reads: std::mem::take(&mut reader.reads) })
    }

    pub fn work(&self) -> Work {
        match self.client {
            None => Work::Wait,
            Some(Client::Local) => Work::OnMinions,
            Some(Client::Runner | Client::Wheel) => Work::OnMaster,
        }
    }

    /// Gives the action, if there is enough of it to check against an ACL, and what is wrong with it, by field.
    pub fn fill(&self, scope: &Scope, hidden: &Hidden) -> (Option<Filled>, Vec<(String, Unfilled)>) {
        let mut filler = Filler { action: self, scope, hidden, unfilled: Vec::new() };
        let timeout = filler.field("timeout", "a number of seconds above 0, and a year at most", |seconds: f64| {
            Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero() && *timeout <= MAX_TIMEOUT)
        });
        let task = match self.client {
            Some(client) => filler.call(client).map(|call| Task::Call(Box::new(call))),
            None => filler.field("wait_for", "a tag of 1 to 1024 bytes, with no control character", |tag: String| {
                ((1..=MAX_TAG_BYTES).contains(&tag.len()) && !tag.contains(char::is_control))
                    .then_some(Task::WaitFor(tag))
            }),
        };
        let lacks = |start: &str| filler.unfilled.iter().any(|(field, _)| field.starts_with(start));
        let (target_is_unknown, arguments_are_unknown) = (lacks("tgt"), lacks("arg") || lacks("kwarg"));
        (task.map(|task| Filled { task, timeout, target_is_unknown, arguments_are_unknown }), filler.unfilled)
    }
}

const WOULD_SHOW: &str = "a hidden value would show here; only arg, kwarg and metadata can hide one";

struct Filler<'a> {
    action: &'a Action,
    scope: &'a Scope<'a>,
    hidden: &'a Hidden,
    unfilled: Vec<(String, Unfilled)>,
}

impl<'a> Filler<'a> {
    fn written(&self, name: &str) -> Option<&'a Expression> {
        self.action.fields.iter().find(|(field, _)| *field == name).map(|(_, expression)| expression)
    }

    fn field<T: DeserializeOwned, U>(
        &mut self,
        name: &str,
        wanted: &str,
        check: impl FnOnce(T) -> Option<U>,
    ) -> Option<U> {
        let written = self.written(name)?;
        let filled = written.fill(self.scope).and_then(|value| {
            if !MASKED.contains(&name) && written.uses_attributes() {
                let mut masked = value.clone();
                self.hidden.mask(&mut masked);
                if masked != value {
                    return Err(Unfilled::Wrong(WOULD_SHOW.into()));
                }
            }
            T::deserialize(value).ok().and_then(check).ok_or_else(|| Unfilled::Wrong(format!("must be {wanted}")))
        });
        filled.map_err(|why| self.unfilled.push((name.into(), why))).ok()
    }

    fn call(&mut self, client: Client) -> Option<Call> {
        let fun: Option<String> = self.field("fun", "the name of one function", Some);
        let mut call = Call::new(client, fun.clone().unwrap_or_default(), Vec::new());
        call.kwarg = self.field("kwarg", "a map", Some).unwrap_or_default();
        call.metadata = self.field("metadata", "a map", Some).unwrap_or_default();
        call.options.batch = self.field("batch", "a count from 1, or a percentage", Some);
        call.options.subset = self.field("subset", "a count from 1", Some);
        call.target = (client == Client::Local).then(|| self.target());
        self.arguments(&mut call);
        fun.and(Some(call))
    }

    /// Every minion, where it cannot be told.
    fn target(&mut self) -> Target {
        let before = self.unfilled.len();
        let tgt: Option<model::Expression> = self.field("tgt", "a string or a list of strings", Some);
        let tgt_type = self.field("tgt_type", "one of Salt's target types, such as glob, list or compound", Some);
        let target = tgt.map(|tgt| Target { tgt, tgt_type: tgt_type.unwrap_or_default(), delimiter: None });
        let target = target.filter(|_| self.unfilled.len() == before).filter(|target| {
            let checked = matcher::check(target);
            checked.map_err(|error| self.unfilled.push(("tgt".into(), Unfilled::Wrong(error.to_string())))).is_ok()
        });
        target.unwrap_or_else(|| Target::new("*", Default::default()))
    }

    /// Takes the keywords that the author wrote out of `arg`, so that the rest can be marked as data.
    fn arguments(&mut self, call: &mut Call) {
        let mut keywords = Map::new();
        match self.written("arg") {
            None => return,
            Some(Expression::Literal(_)) => return call.arg = self.field("arg", "a list", Some).unwrap_or_default(),
            Some(Expression::List(items)) => {
                for (index, item) in items.iter().enumerate() {
                    let filled =
                        item.fill(self.scope).map_err(|why| self.unfilled.push((format!("arg[{index}]"), why)));
                    let value = filled.unwrap_or_default();
                    if is_authors_own(item) {
                        let (positional, named) = arguments::parse_as_minion(slice::from_ref(&value));
                        call.arg.extend(positional);
                        keywords.extend(named);
                    } else {
                        call.arg.push(value);
                    }
                }
            }
            Some(_) => call.arg = self.field("arg", "a list", Some).unwrap_or_default(),
        }
        keywords.append(&mut call.kwarg);
        (call.kwarg, call.options.literal_arguments) = (keywords, true);
        if misread_argument(call).is_some() {
            name_arguments(call);
        }
    }
}

fn is_authors_own(argument: &Expression) -> bool {
    match argument {
        Expression::Literal(_) => true,
        Expression::Map(fields) => {
            fields.iter().any(|(name, mark)| name == KEYWORDS_MARK && matches!(mark, Expression::Literal(_)))
        }
        _ => false,
    }
}

/// The place of a substituted argument that a Salt minion would take for keywords, which nothing in a call can forbid.
pub fn misread_argument(call: &Call) -> Option<usize> {
    let is_misread =
        |value: &Value| value[KEYWORDS_MARK] == true || value.as_str().and_then(arguments::split_keyword).is_some();
    call.arg.iter().position(is_misread).filter(|_| call.client == Client::Local && call.options.literal_arguments)
}

/// A minion leaves a keyword's value alone, so text goes under its parameter's name where that is known.
fn name_arguments(call: &mut Call) {
    let fun = call.fun.to_string();
    let (name, kept, value) = match (fun.as_str(), call.arg.as_slice()) {
        ("test.echo", [text]) => ("text", 0, text.clone()),
        ("cmd.run" | "cmd.run_all" | "cmd.run_stdout" | "cmd.run_stderr" | "cmd.retcode" | "cmd.shell", [command]) => {
            ("cmd", 0, command.clone())
        }
        ("file.write" | "file.append" | "file.prepend", [_, lines @ ..]) if !lines.is_empty() => {
            ("args", 1, lines.into())
        }
        _ => return,
    };
    if !call.kwarg.contains_key(name) {
        call.arg.truncate(kept);
        call.kwarg.insert(name.into(), value);
    }
}
