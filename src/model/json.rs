//! JSON values: shared text, and questions about trees.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, value::RawValue};

use super::big_integers::{self, Syntax};

pub type Map = serde_json::Map<String, Value>;

/// The deepest nesting of any value. It leaves room, below the JSON parser's 128, for the documents around a value.
pub const MAX_DEPTH: usize = 100;

/// A JSON value that is serialised once, and shared from then on.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
#[schema(value_type = Value)]
pub struct Json(Arc<RawValue>);

impl Json {
    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// An integer beyond 64 bits becomes a string of its digits.
    pub fn parse(&self) -> Value {
        serde_json::from_str(&big_integers::quote(self.text(), Syntax::Json)).unwrap_or_default()
    }

    /// An integer beyond 64 bits becomes a marked string, which is a number again when the value is written.
    pub fn parse_exactly(&self) -> Value {
        serde_json::from_str(&big_integers::mark(self.text(), Syntax::Json)).unwrap_or_default()
    }

    /// Checks that `text` is JSON, without building a tree.
    pub fn from_text(text: String) -> serde_json::Result<Self> {
        RawValue::from_string(text).map(|raw| Self(raw.into()))
    }

    /// For `deserialize_with`: an optional field in which `null` is a value. It goes through a tree, so that it also
    /// works under `#[serde(flatten)]`, where the raw text is gone.
    pub fn deserialize_present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        Ok(present(deserializer)?.as_ref().map(Self::from))
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        let raw = serde_json::value::to_raw_value(value).unwrap_or_default();
        match big_integers::restore(raw.get()) {
            Cow::Owned(exact) => Self(RawValue::from_string(exact).unwrap_or_default().into()),
            Cow::Borrowed(_) => Self(raw.into()),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(|raw| Self(raw.into()))
    }
}

/// Equal as values: a store may reorder keys.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text() || self.parse() == other.parse()
    }
}

/// Reads an optional field in which `null` is a value like any other.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// Whether any string or key in a value, at any depth, is `wanted`.
pub fn has_text(value: &Value, wanted: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => wanted(text),
        Value::Array(items) => items.iter().any(|item| has_text(item, wanted)),
        Value::Object(fields) => fields.iter().any(|(key, field)| wanted(key) || has_text(field, wanted)),
        _ => false,
    }
}

/// How many lists and maps deep a value is.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
