//! A call, taken apart into its functions and the arguments that each will get.

use std::cell::OnceCell;

use serde_json::Value;

use super::arguments::{split_keyword, yamlify};
use crate::model::{Call, Client, Functions, Map};

const KEYWORDS_MARK: &str = "__kwarg__";
const MAX_NAME_BYTES: usize = 256;

/// One function of a call.
pub struct Invocation<'a> {
    pub client: Client,
    pub fun: &'a str,
    arg: &'a [Value],
    kwarg: &'a Map,
    literal: bool,
    /// Whoever runs it reads each string of `arg` as YAML.
    reads_yaml: bool,
    interpretations: OnceCell<Vec<Arguments>>,
}

pub struct Arguments {
    pub positional: Vec<Value>,
    /// A name may come more than once.
    pub keywords: Vec<(String, Value)>,
}

/// How the strings in `arg` are interpreted.
#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Literal,
    /// `name=value` is a keyword, whose value is YAML. This is how a minion reads them.
    Keywords,
    /// Positional strings are YAML too. This is how the clients of runner and wheel functions read them.
    Yaml,
}

impl<'a> Invocation<'a> {
    /// Each function of a call, or why the call is wrong whoever makes it.
    pub fn all_of(call: &'a Call) -> Result<Vec<Self>, String> {
        if call.target.is_some() != (call.client == Client::Local) {
            return Err("tgt: a local call has a target, and no other call has".into());
        }
        let one = |fun: &'a String, arg: &'a [Value]| {
            let kwarg = &call.kwarg;
            let literal = call.options.literal_arguments;
            let reads_yaml = call.client != Client::Local || call.options.ssh.is_some();
            let invocation =
                Self { client: call.client, fun, arg, kwarg, literal, reads_yaml, interpretations: OnceCell::new() };
            invocation.check_name().and_then(|()| invocation.check_keywords()).map(|()| invocation)
        };
        let names = match &call.fun {
            Functions::One(name) => return Ok(vec![one(name, &call.arg)?]),
            Functions::Several(names) => names,
        };
        let lists: Option<Vec<_>> = call.arg.iter().map(Value::as_array).collect();
        match lists.filter(|lists| lists.len() == names.len()) {
            _ if call.client != Client::Local => Err(format!("fun: a {} call has one function", call.client)),
            _ if names.is_empty() => Err("fun: the list is empty".into()),
            _ if !call.kwarg.is_empty() => {
                Err("kwarg: with several functions, keywords go into each one's list".into())
            }
            None => Err("arg: with several functions, give one list of arguments for each".into()),
            Some(lists) => names.iter().zip(lists).map(|(name, arg)| one(name, arg)).collect(),
        }
    }

    fn check_name(&self) -> Result<(), String> {
        if !(1..=MAX_NAME_BYTES).contains(&self.fun.len()) || self.fun.contains(char::is_control) {
            return Err(format!("fun: a function's name has 1 to {MAX_NAME_BYTES} bytes, and no control character"));
        }
        if self.client != Client::Local && self.fun.matches('.').count() != 1 {
            return Err(format!("fun: {:?} is not a {} function: write module.function", self.fun, self.client));
        }
        Ok(())
    }

    fn check_keywords(&self) -> Result<(), String> {
        let check_map = |fields: &Map| {
            fields.iter().try_for_each(|(name, value)| match (name.as_str(), value) {
                (KEYWORDS_MARK, Value::Bool(true)) => Ok(()),
                // The master would check such a map as keywords, and the minion take it as a positional argument.
                (KEYWORDS_MARK, _) => Err(format!("arg: {KEYWORDS_MARK} can only be true")),
                _ => check_keyword(name),
            })
        };
        check_map(self.kwarg)?;
        self.arg.iter().try_for_each(|value| match value {
            Value::String(text) => split_keyword(text).map_or(Ok(()), |(name, _)| check_keyword(name)),
            Value::Object(fields) if fields.contains_key(KEYWORDS_MARK) => check_map(fields),
            _ => Ok(()),
        })
    }

    /// Each way in which the arguments may be read on their way to the function. A limit must hold for all of them.
    pub fn interpretations(&self) -> &[Arguments] {
        self.interpretations.get_or_init(|| {
            let ways = [
                Some(Strings::Keywords),
                self.literal.then_some(Strings::Literal),
                self.reads_yaml.then_some(Strings::Yaml),
            ];
            ways.into_iter().flatten().map(|strings| self.read(strings)).collect()
        })
    }

    /// The arguments as they were sent, with nothing parsed.
    pub fn written(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.arg.iter().chain(self.kwarg.values())
    }

    /// Whether a keyword of this name is given. It parses no value.
    pub fn has_keyword(&self, name: &str) -> bool {
        self.kwarg.contains_key(name)
            || self.arg.iter().any(|value| match value {
                Value::String(text) => text.strip_prefix(name).is_some_and(|rest| rest.starts_with('=')),
                Value::Object(fields) => fields.contains_key(KEYWORDS_MARK) && fields.contains_key(name),
                _ => false,
            })
    }

    /// Each value that a parameter may get, by its name or at its position.
    pub fn values_of(&self, name: &str, position: Option<usize>) -> Vec<&Value> {
        let mut values = Vec::new();
        for Arguments { positional, keywords } in self.interpretations() {
            values.extend(position.and_then(|position| positional.get(position)));
            values.extend(keywords.iter().filter(|(given, _)| given == name).map(|(_, value)| value));
        }
        values
    }

    /// Every argument, in each interpretation.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let each = self.interpretations().iter();
        each.flat_map(|own| own.positional.iter().chain(own.keywords.iter().map(|(_, value)| value)))
    }

    fn read(&self, strings: Strings) -> Arguments {
        let mut arguments = Arguments { positional: Vec::new(), keywords: self.kwarg.clone().into_iter().collect() };
        arguments.keywords.retain(|(name, _)| name != KEYWORDS_MARK);
        for value in self.arg {
            match value {
                _ if strings == Strings::Literal => arguments.positional.push(value.clone()),
                Value::String(text) => match split_keyword(text) {
                    Some((name, value)) => arguments.keywords.push((name.to_owned(), yamlify(value))),
                    None if strings == Strings::Yaml => arguments.positional.push(yamlify(text)),
                    None => arguments.positional.push(value.clone()),
                },
                Value::Object(fields) if fields.contains_key(KEYWORDS_MARK) => {
                    arguments.keywords.extend(fields.clone().into_iter().filter(|(name, _)| name != KEYWORDS_MARK))
                }
                _ => arguments.positional.push(value.clone()),
            }
        }
        arguments
    }
}

/// Keywords travel inside a field of the load, so `user` or `jid` is a keyword like any other. But Salt tells a function
/// who called it, and under which jid, in keywords that begin with two underscores.
fn check_keyword(name: &str) -> Result<(), String> {
    if name.starts_with("__") { Err(format!("the keyword {name:?} is reserved for Salt itself")) } else { Ok(()) }
}
