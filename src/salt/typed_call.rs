//! Writes a call as it could have been typed after `salt TARGET`.

use serde_json::Value;

use crate::model::{Functions, Map};

pub fn typed_call(fun: &Functions, arg: &[Value], kwarg: &Map) -> String {
    let of_one_function = |own: &Value| typed_arguments(own.as_array().map_or(&[], Vec::as_slice), &Map::new());
    let given = match fun {
        Functions::One(_) => typed_arguments(arg, kwarg),
        Functions::Several(_) => Vec::from_iter(arg.iter().map(of_one_function)).join(" , "),
    };
    format!("{fun} {given}").trim_end_matches([' ', ',']).to_owned()
}

fn typed_arguments(arg: &[Value], kwarg: &Map) -> String {
    let word = |value: &Value| match value.as_str() {
        Some(text) if !text.is_empty() && !text.contains([' ', '\'', '\n']) => text.to_owned(),
        Some(text) => format!("'{}'", text.replace('\'', "'\\''")),
        None => value.to_string(),
    };
    let (marked, positional): (Vec<_>, Vec<_>) = arg.iter().partition(|value| value["__kwarg__"] == true);
    let keywords = marked.into_iter().filter_map(Value::as_object).chain([kwarg]).flatten();
    let keywords =
        keywords.filter(|(name, _)| *name != "__kwarg__").map(|(name, value)| format!("{name}={}", word(value)));
    Vec::from_iter(positional.into_iter().map(word).chain(keywords)).join(" ")
}
