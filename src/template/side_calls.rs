//! A rollout's check, steps and rollback in a template.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    expression::{Expression, FillError, Scope},
    keywords::{is_written_literally, reads_as_keyword},
    parameters::Parameters,
};
use crate::model::deploy::{self, MINION};

pub const STEPS: [&str; 2] = ["before", "after"];
pub const FIELDS: [&str; 4] = ["check", "before", "after", "rollback"];
/// A job masks nothing in these.
const SHOWN: [&str; 5] = ["fun", "client", "master", "tgt", "tgt_type"];

/// The calls in a task's field that have a function in them, each with its path.
pub fn within<'a>(name: &str, field: &'a Expression) -> Vec<(String, &'a Expression)> {
    let mut calls = match field {
        _ if !FIELDS.contains(&name) => Vec::new(),
        Expression::List(steps) => steps.iter().enumerate().map(|(at, step)| (format!("{name}[{at}]"), step)).collect(),
        call => vec![(name.to_owned(), call)],
    };
    calls.retain(|(_, call)| !matches!(call, Expression::Literal(_)));
    calls
}

/// Whether what it runs, or where, may be a hidden value or unknown before the stack runs.
pub fn may_be_hidden(call: &Expression, parameters: &Parameters) -> bool {
    let fields = SHOWN.into_iter().filter_map(|name| call.field(name));
    fields.chain(call.is_function().then_some(call)).any(|part| part.may_hold_hidden(parameters))
}

/// Gives the field as far as it is known, and why that is not all of it.
pub fn fill<T: DeserializeOwned>(name: &str, written: &Expression, scope: &Scope) -> (Option<T>, Option<FillError>) {
    let wrong = |why: &str| (None, Some(FillError::Wrong(why.into())));
    let mut is_partial = false;
    let value = match written.fill_known(scope, &mut is_partial) {
        Ok(value) => value.unwrap_or_default(),
        Err(error) => return (None, Some(error)),
    };
    let is_misread = |(written, filled): (&Expression, &Value)| has_misread_argument(written, filled);
    let has_misread = match written {
        Expression::List(steps) => steps.iter().zip(value.as_array().into_iter().flatten()).any(is_misread),
        call => is_misread((call, &value)),
    };
    if has_misread {
        return wrong("a value that is filled into arg must not read as a keyword");
    } else if STEPS.contains(&name) && written.substitutes_function(scope) {
        return wrong("a value that is filled into a step may have no key get_param or list_join");
    }
    match T::deserialize(value) {
        filled if is_partial => (filled.ok(), Some(FillError::Unknown)),
        Ok(filled) => (Some(filled), None),
        // The error itself could quote a hidden value.
        Err(_) => wrong(match name {
            "check" => "must be a map with fun and timeout, and maybe arg, kwarg, expect and after",
            "rollback" => "must be a map with fun, and maybe arg and kwarg",
            _ => {
                "must be a list of maps with fun, and maybe arg, kwarg, expect, timeout, tgt, tgt_type, client and master"
            }
        }),
    }
}

fn has_misread_argument(written: &Expression, filled: &Value) -> bool {
    let is_written = |at: usize| match written.field("arg") {
        Some(Expression::Literal(_)) => true,
        Some(Expression::List(items)) => {
            items.get(at).is_some_and(|item| is_written_literally(item) || !item.is_substituted())
        }
        Some(_) => false,
        None => matches!(written, Expression::Literal(_)),
    };
    let is_keyword = |value: &Value| reads_as_keyword(&deploy::fill(value, MINION).unwrap_or_else(|_| value.clone()));
    let mut arguments = filled["arg"].as_array().into_iter().flatten().enumerate();
    arguments.any(|(at, value)| !is_written(at) && is_keyword(value))
}
