//! A template's parameters, and the values that a request gives them.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::document::{Faults, Path};

/// As in a job.
pub const MASK: &str = "[redacted]";

#[derive(Default)]
pub struct Parameters(pub IndexMap<String, Parameter>);

pub struct Parameter {
    /// `None` only in a request that has a fault.
    pub value: Option<Value>,
    pub hidden: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Type {
    String,
    Number,
    Integer,
    Boolean,
    List,
    Json,
}

impl Type {
    /// A command line gives every value as text, so text that spells a value of the type is that value.
    fn read(self, value: &Value) -> Result<Value, &'static str> {
        let spelled = value.as_str().filter(|_| self != Self::String).and_then(|text| serde_json::from_str(text).ok());
        let value = spelled.unwrap_or_else(|| value.clone());
        let (fits, wanted) = match self {
            Self::String => (value.is_string(), "must be a string"),
            Self::Number => (value.is_number(), "must be a number"),
            Self::Integer => (value.is_i64() || value.is_u64(), "must be an integer"),
            Self::Boolean => (value.is_boolean(), "must be a boolean: true or false"),
            Self::List => (value.is_array(), "must be a list"),
            Self::Json => (value.is_object() || value.is_array(), "must be a JSON map or list"),
        };
        if fits { Ok(value) } else { Err(wanted) }
    }
}

impl Parameters {
    pub fn read(declared: &Value, path: Path, given: &Value, faults: &mut Faults) -> Self {
        let given_path = Path::Root.key("parameters");
        let read = |(name, declaration): (&String, _)| {
            let given = (&given[name], given_path.key(name));
            (name.clone(), Parameter::read(declaration, path.key(name), given, faults))
        };
        let entries: Vec<_> = declared.as_object().into_iter().flatten().map(read).collect();
        drop(faults.entries(declared, path));
        for (name, _) in faults.entries(given, given_path).filter(|(name, _)| declared.get(name).is_none()) {
            faults.add(given_path.key(name), "the template has no such parameter");
        }
        Self(entries.into_iter().collect())
    }

    /// Each string and number in a hidden parameter.
    pub fn secrets(&self) -> Vec<String> {
        let hidden = self.0.values().filter(|parameter| parameter.hidden);
        let (mut open, mut secrets) =
            (Vec::from_iter(hidden.filter_map(|parameter| parameter.value.as_ref())), Vec::new());
        while let Some(value) = open.pop() {
            match value {
                Value::String(text) => secrets.push(text.clone()),
                Value::Number(number) => secrets.push(number.to_string()),
                Value::Array(items) => open.extend(items),
                Value::Object(fields) => open.extend(fields.values()),
                Value::Null | Value::Bool(_) => {}
            }
        }
        secrets
    }
}

impl Parameter {
    fn read(declaration: &Value, path: Path, (given, given_path): (&Value, Path), faults: &mut Faults) -> Self {
        const TYPES: &str = "string, number, integer, boolean, list or json";
        let is_map =
            faults.check_fields(declaration, path, &["type", "default", "allowed_values", "hidden", "description"]);
        let hidden = faults.field(declaration, path, "hidden", "true or false").unwrap_or(false);
        let kind = match declaration["type"] {
            Value::Null => is_map.then_some(Type::String),
            _ => faults.field(declaration, path, "type", TYPES),
        };
        let Some(kind) = kind else { return Self { value: None, hidden } };
        if hidden && kind == Type::Boolean {
            faults.add(path.key("hidden"), "a boolean cannot be hidden");
        }

        let allowed = faults.field::<Vec<Value>>(declaration, path, "allowed_values", "a list").map(|values| {
            let read = |(index, value)| {
                kind.read(value).inspect_err(|why| faults.add(path.key("allowed_values").index(index), why)).ok()
            };
            values.iter().enumerate().filter_map(read).collect::<Vec<_>>()
        });
        let mut check = |value: &Value, path: Path| {
            let checked = kind.read(value).map_err(str::to_owned).and_then(|value| match &allowed {
                Some(allowed) if !allowed.contains(&value) && hidden => Err("must be one of the allowed values".into()),
                Some(allowed) if !allowed.contains(&value) => {
                    Err(format!("must be one of {}", Value::from(&allowed[..])))
                }
                _ => Ok(value),
            });
            checked.inspect_err(|why| faults.add(path, why)).ok()
        };
        let default = Some(&declaration["default"]).filter(|default| !default.is_null());
        let default = default.map(|default| check(default, path.key("default")));
        let value = if given.is_null() { default } else { Some(check(given, given_path)) };
        if value.is_none() {
            faults.add(given_path, "is missing, and has no default");
        }
        Self { value: value.flatten(), hidden }
    }
}
