//! Keeps the values that an action's caller gives from being more than data, however wide their patterns are.

use serde_json::Value;

use crate::{
    model::{
        Call, Client, TargetType,
        deploy::MINION,
        document::{Faults, Path},
    },
    salt::runs::{self, Cause, DATA_KEYWORDS, Place, Run},
    template::{Expression, Parameter, Parameters, TaskTemplate, texts_in},
};

/// Under these names a runner or a wheel function takes a target.
const TARGET_KEYWORDS: [&str; 4] = ["tgt", "target", "match", "minion"];

pub const NEEDS_BOUNDS: &str = "needs a pattern or allowed_values, since whoever runs the action chooses its value";

/// The action's own call, or its check, a step or its rollback: with the values in it, and as it is written.
struct Part<'a> {
    call: Call,
    tgt: Option<&'a Expression>,
    arg: Option<&'a Expression>,
    kwarg: Option<&'a Expression>,
}

impl<'a> Part<'a> {
    fn new(call: Call, field: impl Fn(&str) -> Option<&'a Expression>) -> Self {
        Self { call, tgt: field("tgt"), arg: field("arg"), kwarg: field("kwarg") }
    }

    /// Why a value would be more than data here. `is_in` tells whether a field has it.
    fn misuse(&self, value: &Value, is_in: impl Fn(Option<&Expression>) -> bool) -> Option<&'static str> {
        let runs = runs::of_call(&self.call);
        let is_in_keyword = |is_meant: &dyn Fn(&str) -> bool| {
            self.kwarg.into_iter().flat_map(Expression::fields).any(|(key, field)| is_meant(key) && is_in(Some(field)))
        };
        let is_target_on_master = || {
            (runs.iter().any(takes_target_by_position) && is_in(self.arg))
                || is_in_keyword(&|key| TARGET_KEYWORDS.contains(&key))
        };
        let is_target = is_in(self.tgt) || (self.call.client != Client::Local && is_target_on_master());
        let may_be_code = runs.iter().any(|run| run.cause == Cause::Code) && (is_in(self.arg) || is_in(self.kwarg));
        let is_in_command = runs.iter().any(Run::starts_shell)
            && (is_in(self.arg) || is_in_keyword(&|key| !DATA_KEYWORDS.contains(&key)));
        let texts = texts_of(value);
        if is_target && !texts.iter().all(|text| is_one_name(text, is_regex(&self.call))) {
            Some("it goes into a target, so it must be one name, with no wildcard")
        } else if may_be_code && runs::holds_code(value) {
            Some("Salt would run it: it has a slot, a template, or lines that add to a state")
        } else if is_in_command && !texts.iter().all(|text| is_inert(text)) {
            Some("it goes into a command, so it may have no option and nothing that a shell reads")
        } else {
            None
        }
    }
}

/// Adds a fault for each value that would widen a target or become code. `call` is the template with the values in it.
pub fn check(template: &TaskTemplate, parameters: &Parameters, call: &Call, faults: &mut Faults) {
    let written = template.side_calls();
    let mut parts = vec![Part::new(call.clone(), |name| template.field(name))];
    for side in call.side_calls(MINION) {
        let own = written.iter().find(|(path, _)| *path == side.name);
        parts.extend(own.map(|(_, own)| Part::new(side.call, |name| own.field(name))));
    }
    for (name, parameter) in &parameters.0 {
        let Some(value) = parameter.chosen_freely() else { continue };
        let is_in = |field: Option<&Expression>| {
            field.is_some_and(|field| field.uses_parameter(parameters, |own: &Parameter| std::ptr::eq(own, parameter)))
        };
        let why = match parameter.is_bounded() {
            true => parts.iter().find_map(|part| part.misuse(value, is_in)).map(str::to_owned),
            false => Some(format!("{NEEDS_BOUNDS}; an admin must save the action again")),
        };
        why.into_iter().for_each(|why| faults.add(Path::Root.key("parameters").key(name), why));
    }
}

/// A number is left out, so that its minus sign is not taken for a command's option.
fn texts_of(value: &Value) -> Vec<String> {
    if value.is_number() { Vec::new() } else { texts_in([value]) }
}

fn takes_target_by_position(run: &Run) -> bool {
    let module = run.fun.as_deref().and_then(|fun| fun.split('.').next());
    match run.client {
        Client::Wheel => module == Some("key"),
        Client::Runner => module == Some("cache") || (run.place == Place::Unknown && module != Some("state")),
        Client::Local => false,
    }
}

fn is_regex(call: &Call) -> bool {
    call.target.as_ref().is_some_and(|target| match target.tgt_type {
        TargetType::Pcre | TargetType::GrainPcre | TargetType::PillarPcre => true,
        TargetType::Compound | TargetType::CompoundPillarExact => {
            ["E@", "P@", "J@"].iter().any(|prefix| target.to_string().contains(prefix))
        }
        _ => false,
    })
}

fn is_one_name(text: &str, is_in_regex: bool) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "_-:".contains(c) || (c == '.' && !is_in_regex);
    !text.is_empty() && text.chars().all(is_plain) && !["and", "or", "not"].contains(&text)
}

fn is_inert(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || " _./:=,+@-".contains(c))
        && !text.split(' ').any(|word| word.starts_with('-'))
}
