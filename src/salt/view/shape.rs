use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use crate::model::{Json, Return};

/// A document around returns, which go into it as they are and are never parsed.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Shape {
    Value(Value),
    Return(Json),
    /// A return whose value is still to be read from the store. Serialising it is an error.
    #[serde(skip_serializing)]
    Unloaded(Arc<Return>),
    List(Vec<Shape>),
    Map(IndexMap<String, Shape>),
}

impl Shape {
    /// Of two fields with one name, the later stands.
    pub fn map(fields: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// A return's value.
    pub fn of(answer: &Return) -> Self {
        match answer.unloaded {
            true => Self::Unloaded(Arc::new(answer.clone())),
            false if answer.is_encrypted() => Self::Return(answer.withheld().value),
            false => Self::Return(answer.value.clone()),
        }
    }

    /// The unloaded returns, in the order in which they are written.
    pub fn unloaded(&self) -> Vec<Arc<Return>> {
        match self {
            Self::Value(_) | Self::Return(_) => Vec::new(),
            Self::Unloaded(answer) => vec![answer.clone()],
            Self::List(items) => items.iter().flat_map(Self::unloaded).collect(),
            Self::Map(fields) => fields.values().flat_map(Self::unloaded).collect(),
        }
    }

    /// Puts in the values of [`Shape::unloaded`].
    pub fn load(&mut self, loaded: &mut dyn Iterator<Item = Arc<Return>>) {
        match self {
            Self::Value(_) | Self::Return(_) => {}
            Self::Unloaded(_) => loaded.next().into_iter().for_each(|answer| *self = Self::of(&answer)),
            Self::List(items) => items.iter_mut().for_each(|item| item.load(loaded)),
            Self::Map(fields) => fields.values_mut().for_each(|value| value.load(loaded)),
        }
    }

    /// Its JSON before, between and after the unloaded returns.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = Vec::new();
        let mut last = String::new();
        self.write(&mut texts, &mut last);
        texts.push(last);
        texts
    }

    fn write(&self, texts: &mut Vec<String>, last: &mut String) {
        let comma = |at: usize| if at > 0 { "," } else { "" };
        match self {
            Self::Value(value) => *last += &value.to_string(),
            Self::Return(json) => *last += json.text(),
            Self::Unloaded(_) => texts.push(std::mem::take(last)),
            Self::List(items) => {
                last.push('[');
                for (at, item) in items.iter().enumerate() {
                    *last += comma(at);
                    item.write(texts, last);
                }
                last.push(']');
            }
            Self::Map(fields) => {
                last.push('{');
                for (at, (name, value)) in fields.iter().enumerate() {
                    *last += &format!("{}{}:", comma(at), Value::from(name.as_str()));
                    value.write(texts, last);
                }
                last.push('}');
            }
        }
    }

    /// [Load](Shape::load) it first.
    pub fn into_value(self) -> Value {
        match self {
            Self::Unloaded(_) => Value::Null,
            Self::Value(value) => value,
            Self::Return(json) => json.parse(),
            Self::List(items) => items.into_iter().map(Self::into_value).collect(),
            Self::Map(fields) => fields.into_iter().map(|(name, value)| (name, value.into_value())).collect(),
        }
    }

    /// Roughly how many bytes it takes to write.
    pub fn weight(&self) -> usize {
        match self {
            Self::Value(_) | Self::Unloaded(_) => 32,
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
