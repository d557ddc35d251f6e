//! A request's text as a tree, and the faults that are found in it, each with its place.

use std::fmt;

use jiff::tz::TimeZone;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::Value;

use super::{
    Map,
    big_integers::{self, Syntax},
    depth, yaml,
};

const MAX_NESTING: usize = 64;
const MAX_FAULTS: usize = 1000;
/// A path or a message quotes at most this much of a key.
const MAX_QUOTED_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub path: String,
    pub detail: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() { f.write_str(&self.detail) } else { write!(f, "{}: {}", self.path, self.detail) }
    }
}

/// The first fault, and how many more there are.
pub fn summary(faults: &[Fault]) -> String {
    match faults {
        [] => "it is not valid".into(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    }
}

/// A place in the request. It becomes text only if something is wrong there.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    Root,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl<'a> Path<'a> {
    pub fn key(&'a self, key: &'a str) -> Self {
        Self::Key(self, key)
    }

    pub fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Key(Self::Root, key) => f.write_str(clip(key)),
            Self::Key(parent, key) => write!(f, "{parent}.{}", clip(key)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// No fault quotes a value, since any value may be a hidden one.
#[derive(Debug, Default)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    pub fn add(&mut self, path: impl fmt::Display, detail: impl fmt::Display) {
        if self.0.len() < MAX_FAULTS {
            self.0.push(Fault { path: path.to_string(), detail: detail.to_string() });
        }
    }

    /// The entries of a map that may be left out.
    pub fn entries<'v>(
        &mut self,
        value: &'v Value,
        path: Path,
    ) -> impl Iterator<Item = (&'v String, &'v Value)> + use<'v> {
        if !(value.is_object() || value.is_null()) {
            self.add(path, "must be a map");
        }
        value.as_object().into_iter().flatten()
    }

    /// Tells whether the value is a map, and adds a fault for each unknown field.
    pub fn check_fields(&mut self, value: &Value, path: Path, known: &[&str]) -> bool {
        let Some(fields) = value.as_object() else {
            self.add(path, format_args!("must be a map, whose fields are {}", known.join(", ")));
            return false;
        };
        for name in fields.keys().filter(|name| !known.contains(&name.as_str())) {
            self.add(path.key(name), format_args!("unknown field; the fields here are {}", known.join(", ")));
        }
        true
    }

    /// Adds a fault if `found` is `None`.
    pub fn require<T>(&mut self, found: Option<T>, path: Path, wanted: &str) -> Option<T> {
        if found.is_none() {
            self.add(path, format_args!("must be {wanted}"));
        }
        found
    }

    /// Reads one item, or each of a list that is not empty.
    pub fn one_or_more<T>(
        &mut self,
        value: &Value,
        path: Path,
        read: impl Fn(&Value, Path, &mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let Some(items) = value.as_array() else { return read(value, path, self).map(|only| vec![only]) };
        self.require(items.first(), path, "a list that is not empty")?;
        let each = Vec::from_iter(items.iter().enumerate().map(|(at, item)| read(item, path.index(at), self)));
        each.into_iter().collect()
    }

    /// The field `timezone`, which is UTC if it is left out.
    pub fn time_zone(&mut self, parent: &Value, path: Path) -> Option<TimeZone> {
        let zone = match parent.get("timezone") {
            Some(name) => name.as_str().and_then(|name| TimeZone::get(name).ok()).filter(|zone| !zone.is_unknown()),
            None => Some(TimeZone::UTC),
        };
        self.require(zone, path.key("timezone"), "a time zone's name, such as Europe/Berlin")
    }

    /// A field that may be left out.
    pub fn field<T: DeserializeOwned>(&mut self, parent: &Value, path: Path, name: &str, wanted: &str) -> Option<T> {
        let field = Option::<T>::deserialize(&parent[name]);
        field.inspect_err(|_| self.add(path.key(name), format_args!("must be {wanted}"))).ok().flatten()
    }
}

/// A repeated key becomes a fault with a path. The usual parsers would refuse the whole text, or drop one of the two.
pub fn read(text: &str, is_json: bool, faults: &mut Faults) -> Result<Value, String> {
    if text.trim().is_empty() {
        return Err("the body is empty".into());
    }
    let tree: Tree = match is_json {
        true => serde_json::from_str(&big_integers::quote(text, Syntax::Json))
            .map_err(|error| format!("the body is not valid JSON: {error}"))?,
        false => yaml::parse_as(text, yaml::RepeatedKeys::LastWins)
            .map_err(|error| format!("the body is not valid YAML: {error}"))?,
    };
    if depth(&tree.value) > MAX_NESTING {
        return Err(format!("the body is nested more than {MAX_NESTING} deep"));
    }
    for path in tree.repeated {
        faults.add(path.trim_start_matches('.'), "this name is repeated");
    }
    Ok(tree.value)
}

#[derive(Default)]
struct Tree {
    value: Value,
    /// The paths of repeated keys, from this value down.
    repeated: Vec<String>,
}

impl Tree {
    fn leaf<E>(value: impl Into<Value>) -> Result<Self, E> {
        Ok(Self { value: value.into(), repeated: Vec::new() })
    }

    fn note_repeats(&mut self, step: fmt::Arguments, below: impl IntoIterator<Item = String>) {
        let room = MAX_FAULTS - self.repeated.len();
        self.repeated.extend(below.into_iter().take(room).map(|rest| format!("{step}{rest}")));
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Tree {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Self::leaf(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Self::leaf(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Self::leaf(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Self::leaf(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Self::leaf(value)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element::<Self>()? {
            self.note_repeats(format_args!("[{}]", items.len()), item.repeated);
            items.push(item.value);
        }
        Ok(Self { value: items.into(), ..self })
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        let mut fields = Map::new();
        while let Some((name, field)) = access.next_entry::<String, Self>()? {
            let itself = fields.contains_key(&name).then(String::new);
            self.note_repeats(format_args!(".{}", clip(&name)), itself.into_iter().chain(field.repeated));
            fields.insert(name, field.value);
        }
        Ok(Self { value: fields.into(), ..self })
    }
}
