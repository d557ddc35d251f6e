//! One piece of work in a template: a call to make, or an event to wait for.

use std::{collections::BTreeSet, fmt, slice, sync::LazyLock, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    expression::{Expression, FillError, Reader, Scope},
    keywords::{is_written_literally, reads_as_keyword},
    side_calls,
};
use crate::model::document::{Path, clip};
use crate::{
    events::Hidden,
    jobs::{Sender, check_options},
    model::{self, Call, Client, Map, Target, rollout::Period},
    salt::{Glob, arguments, matcher},
};

const WAIT: &[&str] = &["wait_for", "from", "timeout"];
const ON_MASTER: &[&str] = &["client", "master", "fun", "arg", "kwarg", "metadata", "timeout", "expect"];
const ON_MINIONS: &[&str] = &[
    "client",
    "master",
    "tgt",
    "tgt_type",
    "fun",
    "arg",
    "kwarg",
    "metadata",
    "timeout",
    "batch",
    "subset",
    "batch_wait",
    "max_failures",
    "check",
    "deliver_within",
    "not_before",
    "not_after",
    "preview",
    "before",
    "after",
    "rollback",
    "order",
    "one_per",
    "expect",
];
/// The fields in which a job masks hidden values.
const MASKED: &[&str] = &["arg", "kwarg", "metadata", "check", "expect", "before", "after", "rollback"];
const MAX_TAG_BYTES: usize = 1024;
const MAX_SENDERS: usize = 1000;
const MAX_TIMEOUT: Duration = Duration::from_secs(366 * 24 * 3600);

pub struct TaskTemplate {
    /// `None` for a `wait_for`.
    client: Option<Client>,
    fields: Vec<(&'static str, Expression)>,
    /// The resources whose attributes it takes.
    pub reads: BTreeSet<usize>,
}

/// A task with its values filled in. Its JSON form is stored.
#[derive(Serialize, Deserialize)]
pub struct Filled {
    pub task: Task,
    /// What each return must be.
    pub expect: Option<Value>,
    pub timeout: Option<Duration>,
    /// Before the stack runs, a placeholder takes the place of each value of `get_attr`.
    pub target_is_unknown: bool,
    pub arguments_are_unknown: bool,
    /// The parts of secret returns that it takes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Call(Box<Call>),
    WaitFor(Wait),
}

/// The event that a `wait_for` waits for.
#[derive(Serialize, Deserialize)]
pub struct Wait {
    pub tag: String,
    /// `None` if the template has no `from`.
    from: Option<Senders>,
}

impl Wait {
    pub fn senders(&self) -> &Senders {
        static DEFAULT: LazyLock<Senders> = LazyLock::new(|| Senders(vec![Senders::USERS.into()]));
        self.from.as_ref().unwrap_or(&DEFAULT)
    }
}

/// A `from`: the words `users` and `anyone`, and globs of minion ids.
#[derive(Serialize, Deserialize)]
pub struct Senders(Vec<String>);

impl Senders {
    const USERS: &str = "users";
    const ANYONE: &str = "anyone";

    fn new(written: model::Expression) -> Option<Self> {
        let entries = match written {
            model::Expression::Text(entry) => vec![entry],
            model::Expression::List(entries) => entries,
        };
        let is_valid = (1..=MAX_SENDERS).contains(&entries.len()) && entries.iter().all(|entry| is_short_line(entry));
        is_valid.then_some(Self(entries))
    }

    /// Whether even an event with no known sender counts.
    pub fn is_anyone(&self) -> bool {
        self.0.iter().any(|entry| entry == Self::ANYONE)
    }

    pub fn contains(&self, sender: &Sender) -> bool {
        match sender {
            Sender::User(_) => self.0.iter().any(|entry| entry == Self::USERS),
            Sender::Minion(id) => self.0.iter().any(|glob| glob != Self::USERS && Glob::new(glob).matches(id)),
        }
    }
}

impl fmt::Display for Senders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(clip(&self.0.join(", ")))
    }
}

fn is_short_line(text: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

impl TaskTemplate {
    /// `timeout` is the resource's, which holds where the task has none.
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
            // A `from:` with no value is a mistake, and does not mean the default.
            let is_needed = required.contains(&name) || (name == "from" && value.get(name).is_some());
            if written.is_null() && !is_needed {
                continue;
            }
            reader.is_in_step = side_calls::STEPS.contains(&name);
            let field = reader.read(written, path);
            reader.is_in_step = false;
            let fault = match name {
                _ if written.is_null() => Some("is missing"),
                "fun" | "master" if field.uses_attributes() => {
                    Some("must be known before the stack runs, so it takes no get_attr")
                }
                _ if side_calls::within(name, &field)
                    .iter()
                    .any(|(_, own)| side_calls::may_be_hidden(own, reader.parameters)) =>
                {
                    Some("its fun and its target must be known before the stack runs, and cannot be hidden")
                }
                _ if !MASKED.contains(&name) && field.uses_hidden(reader.parameters) => Some(HIDDEN_NOT_ALLOWED),
                _ => None,
            };
            fault.inspect(|why| reader.faults.add(path, why));
            fields.push((name, if fault.is_some() { Expression::Broken } else { field }));
        }
        Some(Self { client, fields, reads: std::mem::take(&mut reader.reads) })
    }

    /// `None` for a `wait_for`.
    pub fn client(&self) -> Option<Client> {
        self.client
    }

    pub fn field(&self, name: &str) -> Option<&Expression> {
        self.fields.iter().find(|(field, _)| *field == name).map(|(_, expression)| expression)
    }

    /// Those of its check, steps and rollback that have a function in them, each with its path.
    pub fn side_calls(&self) -> Vec<(String, &Expression)> {
        self.fields.iter().flat_map(|(name, field)| side_calls::within(name, field)).collect()
    }

    /// What the task does, in a form that is equal for two tasks that do the same. The timeout is left out.
    pub fn substance(&self, scope: &Scope) -> Result<Value, FillError> {
        let fields = self.fields.iter().filter(|(name, _)| *name != "timeout");
        let fields = fields.map(|(name, field)| Ok((name.to_string(), field.fill(scope)?)));
        let mut substance = serde_json::json!([self.client, fields.collect::<Result<Map, FillError>>()?]);
        substance.sort_all_objects();
        Ok(substance)
    }

    /// Gives the task, if there is enough of it to check against an ACL, and what is wrong with it, by field.
    pub fn fill(&self, scope: &Scope, hidden: &Hidden) -> (Option<Filled>, Vec<(String, FillError)>) {
        let mut filler = Filler { template: self, scope, hidden, unfilled: Vec::new() };
        let timeout = filler.field("timeout", "a number of seconds above 0, and a year at most", |seconds: f64| {
            Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero() && *timeout <= MAX_TIMEOUT)
        });
        let task = match self.client {
            Some(client) => filler.call(client).map(|call| Task::Call(Box::new(call))),
            None => filler.wait().map(Task::WaitFor),
        };
        let expect = filler.field("expect", "a value", Some);
        let lacks = |start: &str| filler.unfilled.iter().any(|(field, _)| field.starts_with(start));
        let target_is_unknown = lacks("tgt");
        let arguments_are_unknown = lacks("arg") || lacks("kwarg") || side_calls::FIELDS.into_iter().any(lacks);
        let secrets = scope.take_secrets();
        let filled =
            task.map(|task| Filled { task, expect, timeout, target_is_unknown, arguments_are_unknown, secrets });
        (filled, filler.unfilled)
    }
}

const HIDDEN_NOT_ALLOWED: &str = "a hidden value would show here; only arg, kwarg and metadata can hide one";

struct Filler<'a> {
    template: &'a TaskTemplate,
    scope: &'a Scope<'a>,
    hidden: &'a Hidden,
    unfilled: Vec<(String, FillError)>,
}

impl<'a> Filler<'a> {
    fn written(&self, name: &str) -> Option<&'a Expression> {
        self.template.field(name)
    }

    fn field<T: DeserializeOwned, U>(
        &mut self,
        name: &str,
        wanted: &str,
        check: impl FnOnce(T) -> Option<U>,
    ) -> Option<U> {
        let written = self.written(name)?;
        let is_shown = !MASKED.contains(&name);
        let filled = if is_shown { self.scope.fill_shown(written) } else { written.fill(self.scope) };
        let filled = filled.and_then(|value| {
            if is_shown && written.uses_attributes() {
                let mut masked = value.clone();
                self.hidden.mask(&mut masked);
                if masked != value {
                    return Err(FillError::Wrong(HIDDEN_NOT_ALLOWED.into()));
                }
            }
            T::deserialize(value).ok().and_then(check).ok_or_else(|| FillError::Wrong(format!("must be {wanted}")))
        });
        filled.map_err(|why| self.unfilled.push((name.into(), why))).ok()
    }

    fn wait(&mut self) -> Option<Wait> {
        let tag = self.field("wait_for", "a tag of 1 to 1024 bytes, with no control character", |tag: String| {
            is_short_line(&tag).then_some(tag)
        });
        let from = self.field(
            "from",
            "`anyone`, or a list of 1 to 1000 entries, each `users` or a glob of minion ids",
            Senders::new,
        );
        // A `from` that cannot be filled in must not fall back to the default.
        (from.is_some() || self.written("from").is_none()).then_some(Wait { tag: tag?, from })
    }

    fn call(&mut self, client: Client) -> Option<Call> {
        let fun: Option<String> = self.field("fun", "the name of one function", Some);
        let mut call = Call::new(client, fun.clone().unwrap_or_default(), Vec::new());
        call.master = self.field("master", "a master's name, a list of names, or \"*\"", Some);
        call.kwarg = self.field("kwarg", "a map", Some).unwrap_or_default();
        call.metadata = self.field("metadata", "a map", Some).unwrap_or_default();
        self.rollout(&mut call);
        call.options.subset = self.field("subset", "a count from 1", Some);
        call.target = (client == Client::Local).then(|| self.target());
        self.arguments(&mut call);
        if let Err(why) = check_options(&call) {
            let (field, why) = why.split_once(": ").unwrap_or(("fun", &why));
            self.unfilled.extend(fun.is_some().then(|| (field.into(), FillError::Wrong(why.into()))));
        }
        fun.and(Some(call))
    }

    fn rollout(&mut self, call: &mut Call) {
        const PERIOD: &str = "a number of seconds, and a year at most";
        const TIME: &str = "a time such as 2030-01-31T22:00:00Z";
        call.options.set_batch(self.field("batch", "a count from 1, a percentage, or a list of them", Some));
        call.options.batch_wait = self.field("batch_wait", PERIOD, |pause: Period| Some(pause.0)).unwrap_or_default();
        let options = &mut call.options.rollout;
        options.max_failures = self.field("max_failures", "a count from 0, or a percentage", Some);
        options.deliver_within = self.field("deliver_within", PERIOD, Some);
        options.not_before = self.field("not_before", TIME, Some);
        options.not_after = self.field("not_after", TIME, Some);
        options.preview = self.field("preview", "true or false", Some).unwrap_or_default();
        options.order = self.field("order", "a list of compound targets", Some).unwrap_or_default();
        options.one_per = self.field("one_per", "the name of a grain", Some);
        options.check = self.side_calls("check");
        options.before = self.side_calls("before").unwrap_or_default();
        options.after = self.side_calls("after").unwrap_or_default();
        options.rollback = self.side_calls("rollback");
    }

    fn side_calls<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let (filled, fault) = side_calls::fill(name, self.written(name)?, self.scope);
        self.unfilled.extend(fault.map(|why| (name.into(), why)));
        filled
    }

    /// A target that is not known yet counts as every minion.
    fn target(&mut self) -> Target {
        let before = self.unfilled.len();
        let tgt: Option<model::Expression> = self.field("tgt", "a string or a list of strings", Some);
        let tgt_type = self.field("tgt_type", "one of Salt's target types, such as glob, list or compound", Some);
        let target = tgt.map(|tgt| Target { tgt, tgt_type: tgt_type.unwrap_or_default(), delimiter: None });
        let target = target.filter(|_| self.unfilled.len() == before).filter(|target| {
            let checked = matcher::check(target);
            checked.map_err(|error| self.unfilled.push(("tgt".into(), FillError::Wrong(error.to_string())))).is_ok()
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
                for (position, item) in items.iter().enumerate() {
                    let filled =
                        item.fill(self.scope).map_err(|why| self.unfilled.push((format!("arg[{position}]"), why)));
                    let value = filled.unwrap_or_default();
                    if is_written_literally(item) {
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
        call.kwarg = keywords;
        call.options.literal_arguments = true;
        if misread_argument(call).is_some() {
            name_arguments(call);
        }
    }
}

/// The index of a substituted argument that a Salt minion would read as keywords. No option of a call prevents that.
pub(super) fn misread_argument(call: &Call) -> Option<usize> {
    call.arg
        .iter()
        .position(reads_as_keyword)
        .filter(|_| call.client == Client::Local && call.options.literal_arguments)
}

/// A minion leaves a keyword's value alone, so a text is passed by name for the functions whose parameters are known.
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
