//! Keeps the values that an action's caller gives from being more than data, however wide their patterns are.

use serde_json::Value;

use crate::{
    model::{
        Call, Client, TargetType,
        document::{Faults, Path},
    },
    salt::runs::{self, Cause, Place, Run},
    template::{Expression, Parameter, Parameters, TaskTemplate, texts_in},
};

/// A command gets these without a shell reading them.
const DATA_KEYWORDS: [&str; 2] = ["env", "stdin"];
/// Under these names a runner or a wheel function takes a target.
const TARGET_KEYWORDS: [&str; 4] = ["tgt", "target", "match", "minion"];

pub const NEEDS_BOUNDS: &str = "needs a pattern or allowed_values, since whoever runs the action chooses its value";

/// Adds a fault for each value that would widen the target or become code. `call` is the template with the values in it.
pub fn check(template: &TaskTemplate, parameters: &Parameters, call: &Call, faults: &mut Faults) {
    let own = runs::of_call(call);
    let of_check = call.of_check().map(|check| runs::of_call(&check)).unwrap_or_default();
    let in_check = |name| template.field("check").and_then(|check| check.field(name));
    let calls =
        [(&own, template.field("arg"), template.field("kwarg")), (&of_check, in_check("arg"), in_check("kwarg"))];
    let takes_targets = call.client != Client::Local && own.iter().any(takes_target_by_position);
    for (name, parameter) in &parameters.0 {
        let Some(value) = parameter.chosen_freely() else { continue };
        let is_in = |field: Option<&Expression>| {
            field.is_some_and(|field| field.uses_parameter(parameters, |own: &Parameter| std::ptr::eq(own, parameter)))
        };
        let is_in_keyword = |kwarg: Option<&Expression>, is_meant: &dyn Fn(&str) -> bool| {
            kwarg.into_iter().flat_map(Expression::fields).any(|(key, field)| is_meant(key) && is_in(Some(field)))
        };
        let is_target = is_in(template.field("tgt"))
            || (takes_targets && is_in(template.field("arg")))
            || (call.client != Client::Local
                && is_in_keyword(template.field("kwarg"), &|key| TARGET_KEYWORDS.contains(&key)));
        let is_code = calls.iter().any(|(runs, arg, kwarg)| {
            runs.iter().any(|run| run.cause == Cause::Code) && (is_in(*arg) || is_in(*kwarg)) && runs::holds_code(value)
        });
        let is_in_command = calls.iter().any(|(runs, arg, kwarg)| {
            runs.iter().any(starts_shell)
                && (is_in(*arg) || is_in_keyword(*kwarg, &|key| !DATA_KEYWORDS.contains(&key)))
        });
        let texts = texts_of(value);
        let why = if !parameter.is_bounded() {
            format!("{NEEDS_BOUNDS}; an admin must save the action again")
        } else if is_target && !texts.iter().all(|text| is_one_name(text, is_regex(call))) {
            "it goes into a target, so it must be one name, with no wildcard".into()
        } else if is_code {
            "Salt would run it: it has a slot, a template, or lines that add to a state".into()
        } else if is_in_command && !texts.iter().all(|text| is_inert(text)) {
            "it goes into a command, so it may have no option and nothing that a shell reads".into()
        } else {
            continue;
        };
        faults.add(Path::Root.key("parameters").key(name), why);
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

fn starts_shell(run: &Run) -> bool {
    run.fun.as_deref().is_none_or(|fun| fun == runs::SHELL) || run.does.contains(&runs::SHELL)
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
