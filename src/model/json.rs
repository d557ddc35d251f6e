//! JSON values: shared text, and questions about trees.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    ser::{Error, SerializeMap},
};
use serde_json::{Value, value::RawValue};

use super::{
    big_integers::{self, Syntax},
    state_spans::StateSpans,
};

pub type Map = serde_json::Map<String, Value>;

/// The deepest nesting of any value. It leaves room, below the JSON parser's 128, for the documents around a value.
pub const MAX_DEPTH: usize = 100;

/// A JSON value that is serialised once, and shared from then on.
#[derive(Clone, Debug, utoipa::ToSchema)]
#[schema(value_type = Value)]
pub struct Json(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    text: Text,
    states: OnceLock<Option<Box<[StateSpans]>>>,
}

#[derive(Debug)]
enum Text {
    Checked(Box<RawValue>),
    Unchecked(String),
}

impl Json {
    fn new(raw: Box<RawValue>) -> Self {
        Self(Arc::new(Shared { text: Text::Checked(raw), states: OnceLock::new() }))
    }

    /// For a text that was JSON before saltgate took it apart. A check would take as long as putting it together, so
    /// only a serialiser makes one.
    pub fn reassembled(text: String) -> Self {
        Self(Arc::new(Shared { text: Text::Unchecked(text), states: OnceLock::new() }))
    }

    pub fn text(&self) -> &str {
        match &self.0.text {
            Text::Checked(raw) => raw.get(),
            Text::Unchecked(text) => text,
        }
    }

    /// Of a state run's return: where each state stands in the text. Only the first caller reads the text for that.
    pub fn states(&self) -> Option<&[StateSpans]> {
        self.0.states.get_or_init(|| self.text().starts_with('{').then(|| StateSpans::scan(self.text()))?).as_deref()
    }

    /// Serialises a map in which the value of `field` has been serialised already, as `written`.
    pub fn with_written(map: &Map, field: &str, written: &Self) -> Self {
        struct Fields<'a> {
            map: &'a Map,
            field: &'a str,
            written: &'a Json,
        }
        impl Serialize for Fields<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut out = serializer.serialize_map(Some(self.map.len()))?;
                for (name, value) in self.map {
                    match name == self.field {
                        true => out.serialize_entry(name, self.written)?,
                        false => out.serialize_entry(name, value)?,
                    }
                }
                out.end()
            }
        }
        Self::written(&Fields { map, field, written })
    }

    fn written(value: &impl Serialize) -> Self {
        let raw = serde_json::value::to_raw_value(value).unwrap_or_default();
        match big_integers::restore(raw.get()) {
            Cow::Owned(exact) => Self::new(RawValue::from_string(exact).unwrap_or_default()),
            Cow::Borrowed(_) => Self::new(raw),
        }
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
        RawValue::from_string(text).map(Self::new)
    }

    /// For `deserialize_with`: an optional field in which `null` is a value. It goes through a tree, so that it also
    /// works under `#[serde(flatten)]`, where the raw text is gone.
    pub fn deserialize_present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        Ok(present(deserializer)?.as_ref().map(Self::from))
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        Self::written(value)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0.text {
            Text::Checked(raw) => raw.serialize(serializer),
            Text::Unchecked(text) => {
                serde_json::from_str::<&RawValue>(text).map_err(S::Error::custom)?.serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(Self::new)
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
