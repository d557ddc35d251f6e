//! A template's parameters, and the values that a request gives them.

use indexmap::IndexMap;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use crate::events::Hidden;
use crate::model::big_integers::{self, Syntax};
use crate::model::document::{Faults, Path};
use crate::model::has_text;

const FIELDS: &[&str] = &["type", "default", "allowed_values", "pattern", "min", "max", "hidden", "description"];
const MAX_PATTERNS: usize = 100;
const MAX_PATTERN_BYTES: usize = 1000;

#[derive(Default)]
pub struct Parameters(pub IndexMap<String, Parameter>);

pub struct Parameter {
    /// `None` until values are assigned, and in a request that has a fault.
    pub value: Option<Value>,
    pub hidden: bool,
    /// `None` where the declaration has a fault.
    bounds: Option<Bounds>,
    /// The inner `None` is a default that has a fault.
    default: Option<Option<Value>>,
}

/// Which values a parameter takes.
struct Bounds {
    kind: Type,
    allowed: Option<Vec<Value>>,
    /// As it was written, and anchored at both ends.
    pattern: Option<(String, Regex)>,
    min: Option<f64>,
    max: Option<f64>,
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
        let spelled = value.as_str().filter(|_| self != Self::String);
        let spelled = spelled.and_then(|text| serde_json::from_str(&big_integers::quote(text, Syntax::Json)).ok());
        let value = spelled.unwrap_or_else(|| value.clone());
        let (fits, wanted) = match self {
            Self::String => (value.is_string(), "must be a string"),
            Self::Number | Self::Integer if value.as_str().is_some_and(big_integers::is_big) => {
                (false, "must fit into 64 bits; a string parameter can hold more digits")
            }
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
    /// Reads the declarations. No parameter has a value yet.
    pub fn declare(declared: &Value, path: Path, faults: &mut Faults) -> Self {
        let entries = Vec::from_iter(faults.entries(declared, path));
        let may_compile = entries.iter().filter(|(_, own)| own.get("pattern").is_some()).count() <= MAX_PATTERNS;
        if !may_compile {
            faults.add(path, format_args!("{MAX_PATTERNS} of them may have a pattern"));
        }
        let declare =
            |(name, own): (&String, _)| (name.clone(), Parameter::declare(own, path.key(name), may_compile, faults));
        Self(entries.into_iter().map(declare).collect())
    }

    /// Gives each parameter its value from a request, or else its default.
    pub fn assign(&mut self, given: &Value, faults: &mut Faults) {
        let path = Path::Root.key("parameters");
        for (name, parameter) in &mut self.0 {
            let Some(bounds) = &parameter.bounds else { continue };
            let value = match &given[name] {
                Value::Null => parameter.default.clone(),
                value => {
                    Some(bounds.check(value, parameter.hidden).inspect_err(|why| faults.add(path.key(name), why)).ok())
                }
            };
            if value.is_none() {
                faults.add(path.key(name), "is missing, and has no default");
            }
            parameter.value = value.flatten();
        }
        for (name, _) in faults.entries(given, path).filter(|(name, _)| !self.0.contains_key(*name)) {
            faults.add(path.key(name), "the template has no such parameter");
        }
    }

    /// Sets each parameter that has `allowed_values` to the one at this index, or to its last, and clears the others.
    /// Tells whether any list has more.
    pub fn sample(&mut self, place: usize) -> bool {
        let mut has_more = false;
        for parameter in self.0.values_mut() {
            let allowed = parameter.bounds.as_ref().and_then(|bounds| bounds.allowed.as_deref()).unwrap_or_default();
            has_more |= allowed.len() > place + 1;
            parameter.value = allowed.get(place).or(allowed.last()).cloned();
        }
        has_more
    }

    /// Sets each parameter without `allowed_values` to a sample of its type, which holds `text` if the type can.
    pub fn suppose(&mut self, text: &str) {
        for parameter in self.0.values_mut().filter(|own| !own.lists_its_values()) {
            parameter.value = parameter.bounds.as_ref().map(|bounds| match bounds.kind {
                Type::String => text.into(),
                Type::List => [text].into(),
                Type::Json => serde_json::json!({text: text}),
                Type::Number | Type::Integer => 1.into(),
                Type::Boolean => true.into(),
            });
        }
    }

    /// Each string and number in a hidden parameter.
    pub fn secrets(&self, faults: &mut Faults) -> Vec<String> {
        let mut secrets = texts_in(self.0.values().filter(|own| own.hidden).filter_map(|own| own.value.as_ref()));
        if let Err(why) = Hidden::check_size(&secrets) {
            faults.add("parameters", format_args!("the hidden ones {why}"));
            secrets.clear();
        }
        secrets
    }
}

pub fn texts_in<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let mut open = Vec::from_iter(values);
    let mut texts = Vec::new();
    while let Some(value) = open.pop() {
        match value {
            Value::String(text) => texts.push(text.clone()),
            Value::Number(number) => texts.push(number.to_string()),
            Value::Array(items) => open.extend(items),
            Value::Object(fields) => open.extend(fields.values()),
            Value::Null | Value::Bool(_) => {}
        }
    }
    texts
}

impl Parameter {
    fn declare(declaration: &Value, path: Path, may_compile: bool, faults: &mut Faults) -> Self {
        const TYPES: &str = "string, number, integer, boolean, list or json";
        let is_map = faults.check_fields(declaration, path, FIELDS);
        let hidden = faults.field(declaration, path, "hidden", "true or false").unwrap_or(false);
        let kind = match declaration["type"] {
            Value::Null => is_map.then_some(Type::String),
            _ => faults.field(declaration, path, "type", TYPES),
        };
        if hidden && kind == Some(Type::Boolean) {
            faults.add(path.key("hidden"), "a boolean cannot be hidden");
        }
        let bounds = kind.map(|kind| Bounds::read(kind, declaration, path, may_compile, faults));
        let default = bounds.as_ref().filter(|_| !declaration["default"].is_null()).map(|bounds| {
            bounds.check(&declaration["default"], hidden).inspect_err(|why| faults.add(path.key("default"), why)).ok()
        });
        Self { value: None, hidden, bounds, default }
    }

    pub fn has_default(&self) -> bool {
        self.default.is_some()
    }

    pub fn lists_its_values(&self) -> bool {
        self.bounds.as_ref().is_none_or(|bounds| bounds.allowed.is_some())
    }

    pub fn has_pattern(&self) -> bool {
        self.bounds.as_ref().is_some_and(|bounds| bounds.pattern.is_some())
    }

    /// Whether each text that it takes is in its `allowed_values` or must match its `pattern`.
    pub fn is_bounded(&self) -> bool {
        let takes_text = |bounds: &Bounds| matches!(bounds.kind, Type::String | Type::List | Type::Json);
        self.lists_its_values() || self.has_pattern() || !self.bounds.as_ref().is_some_and(takes_text)
    }

    /// Its value, unless that is its default or one of its `allowed_values`.
    pub fn chosen_freely(&self) -> Option<&Value> {
        self.value.as_ref().filter(|_| !self.lists_its_values() && self.default.as_ref() != Some(&self.value))
    }
}

impl Bounds {
    fn read(kind: Type, declaration: &Value, path: Path, may_compile: bool, faults: &mut Faults) -> Self {
        let allowed = faults.field::<Vec<Value>>(declaration, path, "allowed_values", "a list").map(|values| {
            let read = |(index, value)| {
                kind.read(value).inspect_err(|why| faults.add(path.key("allowed_values").index(index), why)).ok()
            };
            values.iter().enumerate().filter_map(read).collect()
        });
        let pattern = faults.field::<String>(declaration, path, "pattern", "a string").filter(|_| may_compile);
        let pattern = pattern.and_then(|text| {
            let compiled = match kind {
                Type::String | Type::List | Type::Json => anchored(&text),
                _ => Err("only a string, a list of strings or json takes one".into()),
            };
            Some((text, compiled.inspect_err(|why| faults.add(path.key("pattern"), why)).ok()?))
        });
        let [min, max] = ["min", "max"].map(|field| {
            let bound = faults.field::<f64>(declaration, path, field, "a number");
            if bound.is_some() && matches!(kind, Type::Boolean | Type::Json) {
                faults.add(path.key(field), "only a number, a string or a list takes one");
            }
            bound
        });
        if min.zip(max).is_some_and(|(min, max)| min > max) {
            faults.add(path.key("max"), "must not be below min");
        }
        Self { kind, allowed, pattern, min, max }
    }

    fn check(&self, value: &Value, is_hidden: bool) -> Result<Value, String> {
        let value = self.kind.read(value)?;
        match &self.allowed {
            Some(allowed) if allowed.contains(&value) => {}
            Some(_) if is_hidden => return Err("must be one of the allowed values".into()),
            Some(allowed) => return Err(format!("must be one of {}", Value::from(&allowed[..]))),
            None => {}
        }
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let fits = |pattern: &Regex| match self.kind {
            Type::Json => !has_text(&value, &|text| !pattern.is_match(text)),
            _ => items.iter().all(|item| item.as_str().is_some_and(|item| pattern.is_match(item))),
        };
        if let Some((text, _)) = self.pattern.as_ref().filter(|(_, pattern)| !fits(pattern)) {
            return Err(format!("must match the pattern {text}"));
        }
        let (size, verb, unit) = match &value {
            Value::String(text) => (text.chars().count() as f64, "have", " characters"),
            Value::Array(items) => (items.len() as f64, "have", " items"),
            other => (other.as_f64().unwrap_or_default(), "be", ""),
        };
        match (self.min, self.max) {
            (Some(min), _) if size < min => Err(format!("must {verb} at least {min}{unit}")),
            (_, Some(max)) if size > max => Err(format!("must {verb} at most {max}{unit}")),
            _ => Ok(value),
        }
    }
}

fn anchored(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it may have {MAX_PATTERN_BYTES} bytes"));
    }
    let compile = |text: &str| RegexBuilder::new(text).size_limit(4 << 20).build();
    // It is compiled without anchors first: `a)|(b` would be valid between them, and escape them.
    compile(pattern).and_then(|_| compile(&format!(r"\A(?:{pattern})\z"))).map_err(|error| {
        let text = error.to_string();
        format!("is no regular expression: {}", text.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}
