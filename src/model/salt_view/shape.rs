use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use crate::model::Json;

/// A document around returns, which go into it as they are and are never parsed.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Shape {
    Value(Value),
    Return(Json),
    List(Vec<Shape>),
    Map(IndexMap<String, Shape>),
}

impl Shape {
    /// Of two fields with one name, the later stands.
    pub fn map(fields: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn into_value(self) -> Value {
        match self {
            Self::Value(value) => value,
            Self::Return(json) => json.parse(),
            Self::List(items) => items.into_iter().map(Self::into_value).collect(),
            Self::Map(fields) => fields.into_iter().map(|(name, value)| (name, value.into_value())).collect(),
        }
    }

    /// Roughly how many bytes it takes to write.
    pub fn weight(&self) -> usize {
        match self {
            Self::Value(_) => 32,
            Self::Return(json) => json.text().len(),
            Self::List(items) => items.iter().map(Self::weight).sum(),
            Self::Map(fields) => fields.iter().map(|(name, value)| name.len() + value.weight()).sum(),
        }
    }
}

impl Default for Shape {
    fn default() -> Self {
        Self::Value(Value::Null)
    }
}

impl From<Value> for Shape {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<Json> for Shape {
    fn from(json: Json) -> Self {
        Self::Return(json)
    }
}

impl From<Vec<Shape>> for Shape {
    fn from(items: Vec<Shape>) -> Self {
        Self::List(items)
    }
}
