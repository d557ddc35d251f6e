//! Takes a return out of its event's text, and puts it back.

use serde::Deserialize;

use crate::{
    model::Json,
    returner::{
        StoreError,
        text::{escape_json, json_from_stored},
    },
};

/// No escaped text has it.
const MARK: &str = r#""\u0001\u0004""#;
const FIELD: &str = r#""return":"#;

/// The field `return` of an event's data.
pub fn return_in(data: &Json) -> Option<Json> {
    #[derive(Deserialize)]
    struct Data {
        #[serde(rename = "return")]
        value: Json,
    }
    serde_json::from_str::<Data>(data.text()).ok().map(|data| data.value)
}

/// An event's data as it is stored, with a mark in the place of `value`. `None` if it does not hold exactly that text.
pub fn hollow_event(data: &Json, value: &Json) -> Option<String> {
    let text = data.text();
    text.match_indices(FIELD).find_map(|(at, _)| {
        let (before, rest) = text.split_at(at + FIELD.len());
        let after = rest.strip_prefix(value.text()).filter(|after| after.starts_with([',', '}']))?;
        Some(format!("{}{MARK}{}", escape_json(before), escape_json(after)))
    })
}

pub fn fill_event(hollow: &str, value: &Json) -> Result<Json, StoreError> {
    json_from_stored(hollow.replacen(MARK, &escape_json(value.text()), 1))
}
