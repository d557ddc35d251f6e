//! Reads an action, and finds every fault that does not depend on who saves it. Nothing here does I/O.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use serde_json::Value;

use super::{schedule::Schedule, values};
use crate::{
    events::{Hidden, MASK},
    model::{
        Call,
        deploy::MINION,
        document::{Faults, Path},
    },
    salt::runs::{self, Cause},
    tasks::Offload,
    template::{Expression, FillError, Filled, Parameter, Parameters, Reader, Scope, Task, TaskTemplate},
};

const MAX_BYTES: usize = 256 << 10;
/// How many of each parameter's allowed values are tried when an action is saved.
const MAX_SAMPLES: usize = 100;
const WRITE_KEYS_OUT: &str = "write its keys out: a parameter may give only their values";

/// Reading a large action takes too long for a thread that serves requests.
pub static READING: Offload = Offload::new(4);

pub struct Definition {
    parameters: Parameters,
    call: Option<TaskTemplate>,
    pub schedule: Option<Schedule>,
}

impl Definition {
    pub fn read(document: &Value, faults: &mut Faults) -> Self {
        let root = Path::Root;
        faults.check_fields(document, root, &["description", "parameters", "call", "schedule"]);
        faults.field::<String>(document, root, "description", "a string");
        let parameters = Parameters::declare(&document["parameters"], root.key("parameters"), faults);
        let written = Some(&document["call"]).filter(|call| call.is_object() && call.get("wait_for").is_none());
        let call =
            faults.require(written, root.key("call"), "a call, such as {tgt: web1, fun: test.ping}").and_then(|call| {
                let mut reader = Reader {
                    parameters: &parameters,
                    resources: &IndexSet::new(),
                    faults,
                    reads: BTreeSet::new(),
                    is_in_step: false,
                };
                TaskTemplate::read(call, &Value::Null, root.key("call"), &mut reader)
            });
        let schedule = Some(&document["schedule"]).filter(|schedule| !schedule.is_null());
        let schedule = schedule.and_then(|schedule| Schedule::read(schedule, root.key("schedule"), faults));
        Self { parameters, call, schedule }
    }

    /// Finds the further faults of an action that is about to be saved. Gives its call as far as that is known, for
    /// each allowed value.
    pub fn check(&mut self, document: &Value, faults: &mut Faults) -> Vec<(String, Filled)> {
        let text = document.to_string();
        if text.len() > MAX_BYTES {
            faults.add("call", format_args!("an action may have {} KiB", MAX_BYTES >> 10));
            return Vec::new();
        } else if text.contains(MASK) {
            faults.add("call", format_args!("{MASK} stands for a value that was masked: write the value itself"));
        }
        let without_default = self.parameters.0.iter().filter(|(_, parameter)| !parameter.has_default());
        for (name, _) in without_default.filter(|_| self.schedule.is_some()) {
            faults.add(Path::Root.key("parameters").key(name), "needs a default, since a schedule gives no values");
        }
        for (name, _) in self.parameters.0.iter().filter(|(_, parameter)| !parameter.is_bounded()) {
            faults.add(Path::Root.key("parameters").key(name), values::NEEDS_BOUNDS);
        }
        self.check_bounds(faults);
        self.parameters.sample(0);
        self.check_choice_of_functions(faults);
        let mut calls = Vec::new();
        let mut wrong = BTreeSet::new();
        for place in 0..MAX_SAMPLES {
            let has_more = self.parameters.sample(place);
            let (filled, unfilled) = self.fill(&Hidden::default());
            calls.extend(filled.map(|filled| ("call".to_owned(), filled)));
            wrong.extend(unfilled);
            if !has_more {
                break;
            }
        }
        wrong.into_iter().for_each(|(path, why)| faults.add(path, why));
        if self.schedule.is_some() && faults.0.is_empty() {
            self.call_with(&Value::Null, faults);
        }
        calls
    }

    /// Whoever runs an action must not choose more than its author has allowed.
    fn check_bounds<'a>(&'a self, faults: &mut Faults) {
        let Some(call) = &self.call else { return };
        let uses = |field: Option<&Expression>, wanted: fn(&Parameter) -> bool| {
            field.is_some_and(|field| field.uses_parameter(&self.parameters, wanted))
        };
        let mut check = |path: &str, field: &dyn Fn(&str) -> Option<&'a Expression>| {
            for name in ["fun", "client", "master", "tgt_type"] {
                if uses(field(name), |parameter| !parameter.lists_its_values()) {
                    faults.add(format_args!("{path}.{name}"), "a parameter here needs allowed_values");
                }
            }
            if uses(field("tgt"), |own| own.is_bounded() && !own.lists_its_values() && !own.has_pattern()) {
                faults.add(format_args!("{path}.tgt"), "a parameter here needs allowed_values or a pattern");
            }
            if field("kwarg").is_some_and(Expression::is_function) {
                faults.add(format_args!("{path}.kwarg"), WRITE_KEYS_OUT);
            }
        };
        check("call", &|name| call.field(name));
        for (path, side) in call.side_calls() {
            check(&format!("call.{path}"), &|name| side.field(name));
        }
        for (path, _) in call.side_calls().iter().filter(|(_, side)| side.is_function()) {
            faults.add(format_args!("call.{path}"), WRITE_KEYS_OUT);
        }
        if call.field("expect").is_some() {
            faults.add("call.expect", "only a stack's step takes it; an action can have a check with expect");
        }
    }

    /// An argument can name a function to run or a renderer. If two values for the free parameters make the call run
    /// different things, the caller could choose what runs. The parameters keep the second value afterwards.
    fn check_choice_of_functions(&mut self, faults: &mut Faults) {
        let [first, second] = ["a.a", "jinja"].map(|text| {
            self.parameters.suppose(text);
            let call = self.fill(&Hidden::default()).0.and_then(into_call);
            let calls = call.iter().flat_map(|call| call.side_calls(MINION)).map(|side| side.call).chain(call.clone());
            Vec::from_iter(calls.flat_map(|call| runs::of_call(&call)).filter(|run| run.cause != Cause::Called))
        });
        if first != second {
            faults.add("call", "a parameter that chooses what this function runs needs allowed_values");
        }
    }

    /// The call with these values, and the values to hide. `None` after a fault.
    pub fn call_with(&mut self, given: &Value, faults: &mut Faults) -> Option<(Filled, Vec<String>)> {
        self.parameters.assign(given, faults);
        let secrets = self.parameters.secrets(faults);
        let hidden = Hidden::new(secrets.iter().cloned());
        let (filled, unfilled) = self.fill(&hidden);
        unfilled.into_iter().for_each(|(path, why)| faults.add(path, hidden.mask_text(&why)));
        if let (Some(template), Some(Filled { task: Task::Call(call), .. })) = (&self.call, &filled) {
            values::check(template, &self.parameters, call, faults);
        }
        if self.parameters.0.values().any(|parameter| parameter.chosen_freely().is_some()) {
            self.check_choice_of_functions(faults);
        }
        Some((filled.filter(|_| faults.0.is_empty())?, secrets))
    }

    fn fill(&self, hidden: &Hidden) -> (Option<Filled>, Vec<(String, String)>) {
        let Some(call) = &self.call else { return (None, Vec::new()) };
        let (filled, unfilled) = call.fill(&Scope::new(&self.parameters, &IndexSet::new(), None), hidden);
        let wrong = unfilled.into_iter().filter(|(_, why)| *why != FillError::Unknown);
        (filled, wrong.map(|(field, why)| (format!("call.{field}"), why.to_string())).collect())
    }
}

/// An action has no step that could time out, so its `timeout` is the call's own.
pub fn into_call(filled: Filled) -> Option<Call> {
    let Task::Call(mut call) = filled.task else { return None };
    call.options.timeout = filled.timeout;
    Some(*call)
}
