//! The messages of etcd's v3 API, as its JSON gateway spells them: bytes in base64, and 64-bit numbers as strings.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// etcd allows 128 operations along any path through nested transactions. Two levels of this many leave room for a
/// small third.
pub const GROUP: usize = 60;

/// No lease: the key stays.
pub const UNLEASED: i64 = 0;

fn encode<S: Serializer>(bytes: impl AsRef<[u8]>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
    String::from_utf8(bytes).map_err(de::Error::custom)
}

fn to_digits<S: Serializer>(number: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}

fn from_digits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One key, or those from `key` up to `range_end`.
#[derive(Clone, Default, Serialize)]
pub struct Range {
    #[serde(serialize_with = "encode")]
    key: Vec<u8>,
    #[serde(serialize_with = "encode", skip_serializing_if = "Vec::is_empty")]
    range_end: Vec<u8>,
    #[serde(skip_serializing_if = "is_default")]
    limit: usize,
    #[serde(skip_serializing_if = "is_default")]
    keys_only: bool,
    #[serde(serialize_with = "to_digits", skip_serializing_if = "is_default")]
    revision: i64,
}

/// What sorts after every key that starts with `prefix`: no text has this byte.
fn past(prefix: &str) -> Vec<u8> {
    [prefix.as_bytes(), b"\xff"].concat()
}

impl Range {
    pub fn key(key: String) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    pub fn under(prefix: &str) -> Self {
        Self { range_end: past(prefix), ..Self::key(prefix.to_owned()) }
    }

    /// Starts after the last key that begins with `prefix`.
    pub fn after(self, prefix: &str) -> Self {
        Self { key: past(prefix).max(self.key), ..self }
    }

    pub fn after_key(self, key: &str) -> Self {
        Self { key: [key.as_bytes(), b"\0"].concat(), ..self }
    }

    pub fn below(self, key: String) -> Self {
        Self { range_end: key.into_bytes().min(self.range_end), ..self }
    }

    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Reads the keys as they were at that revision.
    pub fn at(self, revision: i64) -> Self {
        Self { revision, ..self }
    }

    pub fn keys_only(self) -> Self {
        Self { keys_only: true, ..self }
    }
}

#[derive(Clone, Serialize)]
pub enum Op {
    #[serde(rename = "request_range")]
    Get(Range),
    #[serde(rename = "request_delete_range")]
    Delete(Range),
    #[serde(rename = "request_put")]
    Put {
        #[serde(serialize_with = "encode")]
        key: String,
        #[serde(serialize_with = "encode", skip_serializing_if = "String::is_empty")]
        value: String,
        #[serde(serialize_with = "to_digits", skip_serializing_if = "is_default")]
        lease: i64,
        #[serde(skip_serializing_if = "is_default")]
        ignore_value: bool,
    },
    #[serde(rename = "request_txn")]
    Txn(Txn),
}

impl Op {
    pub fn put(key: String, value: String, lease: i64) -> Self {
        Self::Put { key, value, lease, ignore_value: false }
    }

    /// Attaches a key to a lease, if the key exists.
    pub fn attach(key: String, lease: i64) -> Self {
        let absent = Compare::absent(key.clone());
        let attach = Self::Put { key, value: String::new(), lease, ignore_value: true };
        Self::Txn(Txn::when(absent, Vec::new()).otherwise(vec![attach]))
    }
}

/// Holds if the key was last changed at that revision.
#[derive(Clone, Serialize)]
pub struct Compare {
    #[serde(serialize_with = "encode")]
    key: String,
    target: &'static str,
    #[serde(serialize_with = "to_digits")]
    mod_revision: i64,
}

impl Compare {
    pub fn unchanged(key: String, mod_revision: i64) -> Self {
        Self { key, target: "MOD", mod_revision }
    }

    pub fn absent(key: String) -> Self {
        Self::unchanged(key, 0)
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Txn {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    compare: Vec<Compare>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    success: Vec<Op>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failure: Vec<Op>,
}

impl Txn {
    /// Takes up to [`GROUP`] squared operations, as do the other two.
    pub fn of(ops: Vec<Op>) -> Self {
        Self { success: grouped(ops), ..Self::default() }
    }

    pub fn when(compare: Compare, ops: Vec<Op>) -> Self {
        Self { compare: vec![compare], ..Self::of(ops) }
    }

    pub fn otherwise(self, ops: Vec<Op>) -> Self {
        Self { failure: grouped(ops), ..self }
    }
}

fn grouped(ops: Vec<Op>) -> Vec<Op> {
    if ops.len() <= GROUP {
        return ops;
    }
    let groups = ops.len().div_ceil(GROUP);
    let mut ops = ops.into_iter();
    (0..groups).map(|_| Op::Txn(Txn::of(ops.by_ref().take(GROUP).collect()))).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(deserialize_with = "decode")]
    pub key: String,
    #[serde(deserialize_with = "decode")]
    pub value: String,
    #[serde(deserialize_with = "from_digits")]
    pub mod_revision: i64,
    #[serde(deserialize_with = "from_digits")]
    pub lease: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Page {
    #[serde(rename = "kvs")]
    pub entries: Vec<Entry>,
    pub more: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Outcome {
    header: Header,
    pub succeeded: bool,
    responses: Vec<Response>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    #[serde(deserialize_with = "from_digits")]
    revision: i64,
}

#[derive(Deserialize)]
struct Response {
    response_range: Option<Page>,
    response_txn: Option<Outcome>,
}

impl Outcome {
    /// The revision that it read, or that its writes were given.
    pub fn revision(&self) -> i64 {
        self.header.revision
    }

    /// What each [`Op::Get`] found, in their order.
    pub fn found(self) -> Vec<Vec<Entry>> {
        let each = self.responses.into_iter().flat_map(|response| match response {
            Response { response_range: Some(page), .. } => vec![page.entries],
            Response { response_txn, .. } => response_txn.map(Self::found).unwrap_or_default(),
        });
        each.collect()
    }
}

#[derive(Deserialize)]
pub struct Grant {
    #[serde(rename = "ID", deserialize_with = "from_digits")]
    pub lease: i64,
}
