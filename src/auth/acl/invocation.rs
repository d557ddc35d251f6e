//! A call, taken apart into its functions and the arguments that each will get.

use std::cell::OnceCell;

use serde_json::Value;

use crate::{
    model::{Call, Client, Functions, Map},
    salt::{
        arguments::{split_keyword, yamlify},
        python,
    },
};

const KEYWORDS_MARK: &str = "__kwarg__";
const MAX_NAME_BYTES: usize = 256;
/// Options of a publish that change nothing of what runs, where, or as whom.
const HARMLESS_EXTRAS: [&str; 3] = ["start_event", "show_jid", "show_timeout"];
/// Options that have a minion run other code than the function, or run it another way.
const PRIVILEGED_EXTRAS: [&str; 4] = ["module_executors", "executor_opts", "ret_config", "ret_kwargs"];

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
    /// The others are YAML too. This is how the clients of runner and wheel functions read them.
    Yaml,
}

impl<'a> Invocation<'a> {
    /// Each function of a call, or why the call is wrong whoever makes it.
    pub fn all_of(call: &'a Call) -> Result<Vec<Self>, String> {
        if call.target.is_some() != (call.client == Client::Local) {
            return Err("tgt: a local call has a target, and no other call has".into());
        }
        let known = |key: &str| HARMLESS_EXTRAS.contains(&key) || PRIVILEGED_EXTRAS.contains(&key);
        if let Some(key) = call.options.extras.keys().find(|key| !known(key)) {
            return Err(format!("{key:?} is not an option that a call may set"));
        }
        let one = |fun: &'a String, arg: &'a [Value]| {
            let (kwarg, literal) = (&call.kwarg, call.options.literal_arguments);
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

    fn read(&self, strings: Strings) -> Arguments {
        let mut arguments = Arguments { positional: Vec::new(), keywords: self.kwarg.clone().into_iter().collect() };
        for value in self.arg {
            match value {
                _ if strings == Strings::Literal => arguments.positional.push(value.clone()),
                Value::String(text) => match split_keyword(text) {
                    Some((name, value)) => arguments.keywords.push((name.to_owned(), yamlify(value))),
                    None if strings == Strings::Yaml => arguments.positional.push(yamlify(text)),
                    None => arguments.positional.push(value.clone()),
                },
                Value::Object(fields) if fields.contains_key(KEYWORDS_MARK) => {
                    arguments.keywords.extend(fields.clone())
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

/// The first option of the call that needs the permission `.*` on its minions.
pub fn privileged_option(call: &Call) -> Option<&'static str> {
    let is_set = |key: &&str| call.options.extras.get(*key).is_some_and(python::is_true);
    let is_raw = call.options.ssh.as_ref().is_some_and(|ssh| ssh.raw_shell);
    PRIVILEGED_EXTRAS
        .into_iter()
        .find(is_set)
        .or((!call.options.ret.is_empty()).then_some("ret"))
        .or(is_raw.then_some("raw_shell"))
}

/// What the master would let through without a check of its own, if the call has any such thing.
pub fn unchecked_by_master(call: &Call) -> Option<String> {
    match &call.fun {
        _ if call.client != Client::Local => None,
        _ if call.options.ssh.is_some() => Some("an ssh call".into()),
        Functions::Several(_) => Some("a list of functions".into()),
        fun if fun.is("saltutil.find_job") => Some("this function".into()),
        _ => privileged_option(call).map(|option| format!("the option {option}")),
    }
}
