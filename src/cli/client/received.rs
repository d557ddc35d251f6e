//! A reply, both as its type and as the gateway wrote it.

use std::ops::Deref;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;

/// It reads as a `T`, and is written as it came. So `--json` also prints the fields that `T` does not have.
pub struct Received<T> {
    typed: T,
    json: Value,
}

impl<T> Received<T> {
    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn into_inner(self) -> T {
        self.typed
    }
}

impl<T: DeserializeOwned> Received<T> {
    pub fn read(json: Value) -> serde_json::Result<Self> {
        Ok(Self { typed: T::deserialize(&json)?, json })
    }
}

/// For what a command has made itself, in the place of a reply.
impl<T: Serialize> From<T> for Received<T> {
    fn from(typed: T) -> Self {
        Self { json: serde_json::json!(typed), typed }
    }
}

impl<T> Deref for Received<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.typed
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Received<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl<T> Serialize for Received<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}
