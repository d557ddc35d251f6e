//! Matches `key:key:pattern` against grains or pillar. The keys may end at any of the delimiters.

use std::{cell::Cell, collections::HashMap, sync::OnceLock, time::Instant};

use serde_json::Value;

use super::{
    budget::Budget,
    error::{TargetError, excerpt, invalid},
    logic::any,
    py_regex::{PyRegex, RegexError},
};
use crate::{
    model::Map,
    salt::{Glob, arguments, python},
};

const MAX_DELIMITERS: usize = 64;
/// The most look-ups and comparisons for one minion.
const MAX_STEPS: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Glob,
    Regex,
    Exact,
}

#[derive(Debug)]
pub struct PathPattern {
    text: String,
    delimiter: String,
    comparison: Comparison,
    /// Each suffix of the text that may be the pattern, by its length.
    patterns: HashMap<usize, OnceLock<Pattern>>,
}

/// In lower case, like the values that it is compared with.
#[derive(Debug)]
enum Pattern {
    Glob(Glob),
    Regex(Result<PyRegex, RegexError>),
    Exact(String),
}

impl PathPattern {
    pub fn new(text: &str, delimiter: &str, comparison: Comparison, budget: &mut Budget) -> Result<Self, TargetError> {
        if delimiter.is_empty() || !text.contains(delimiter) {
            return invalid(format!("{} needs a key and a value with {} between", excerpt(text), excerpt(delimiter)));
        }
        if text.matches(delimiter).count().max(text.matches(':').count()) > MAX_DELIMITERS {
            return invalid(format!("{} has more than {MAX_DELIMITERS} delimiters", excerpt(text)));
        }
        let suffixes = splits(text, delimiter).chain(splits(text, ":")).map(|(_, suffix)| suffix).chain([text]);
        let patterns: HashMap<_, _> = suffixes.map(|suffix| (suffix.len(), OnceLock::new())).collect();
        budget.spend(patterns.keys().sum())?;
        let path = Self { text: text.to_owned(), delimiter: delimiter.to_owned(), comparison, patterns };
        // Only the few suffixes that the data leads to are ever compiled, so the largest stands for all.
        let sizes = path.patterns.keys().map(|length| match path.pattern(&text[text.len() - length..]) {
            Some(Pattern::Regex(Ok(regex))) => regex.size(),
            _ => 0,
        });
        budget.spend(sizes.max().unwrap_or(0))?;
        let mut complaint = None;
        for (_, suffix) in splits(text, delimiter) {
            // A lone star is no regex, but means any key of a map.
            match path.pattern(suffix) {
                Some(Pattern::Regex(Err(error @ RegexError::Invalid(_)))) if suffix != "*" => {
                    complaint = Some(error.to_string())
                }
                _ => return Ok(path),
            }
        }
        invalid(format!("{}: {}", excerpt(text), complaint.unwrap_or_default()))
    }

    /// The one top-level key that the answer depends on, if there is just one.
    pub fn first_key(&self) -> Option<&str> {
        let (key, _) = self.text.split_once(&self.delimiter)?;
        (key != "*" && arguments::yamlify(key).as_str().is_none_or(|other| other == key)).then_some(key)
    }

    pub fn matches(&self, data: &Value, deadline: Instant) -> Option<bool> {
        Search { path: self, steps: Cell::new(MAX_STEPS), deadline }.below(data, &self.text, &self.delimiter)
    }

    fn pattern(&self, suffix: &str) -> Option<&Pattern> {
        Some(self.patterns.get(&suffix.len())?.get_or_init(|| match self.comparison {
            Comparison::Glob => Pattern::Glob(Glob::new(&suffix.to_lowercase())),
            Comparison::Regex => Pattern::Regex(PyRegex::read(&suffix.to_lowercase())),
            Comparison::Exact => Pattern::Exact(suffix.to_lowercase()),
        }))
    }
}

/// The text before and after each delimiter.
fn splits<'a>(text: &'a str, delimiter: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    text.match_indices(delimiter).map(move |(at, _)| (&text[..at], &text[at + delimiter.len()..]))
}

/// The value at a path of keys and list indices. A key also finds a map inside a list.
pub fn traverse<'a>(data: &'a Value, path: &str, delimiter: &str) -> Option<&'a Value> {
    path.split(delimiter).try_fold(data, |value, key| match value {
        Value::Array(items) => match python::int(key) {
            Some(index) => items.get(usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?),
            None => items.iter().find_map(|item| item.get(key)),
        },
        Value::Object(fields) => fields.get(key).or_else(|| fields.get(arguments::yamlify(key).as_str()?)),
        _ => None,
    })
}

struct Search<'a> {
    path: &'a PathPattern,
    steps: Cell<usize>,
    deadline: Instant,
}

impl Search<'_> {
    fn step(&self) -> Option<()> {
        self.steps.get().checked_sub(1).filter(|_| Instant::now() < self.deadline).map(|left| self.steps.set(left))
    }

    fn below(&self, data: &Value, expression: &str, delimiter: &str) -> Option<bool> {
        any(splits(expression, delimiter).map(|(keys, suffix)| {
            self.step()?;
            let (found, suffix) =
                if keys == "*" { (Some(data), expression) } else { (traverse(data, keys, delimiter), suffix) };
            match found {
                None => Some(false),
                Some(Value::Object(fields)) if fields.is_empty() => Some(false),
                Some(map @ Value::Object(fields)) => self.in_map(map, fields, suffix),
                Some(Value::Array(items)) => any(items.iter().map(|item| {
                    let inside = item.as_object().map_or(Some(false), |fields| self.in_map(item, fields, suffix));
                    any([inside, self.compare(&python::text(item), suffix)])
                })),
                Some(scalar) => self.compare(&python::text(scalar), suffix),
            }
        }))
    }

    fn in_map(&self, map: &Value, fields: &Map, pattern: &str) -> Option<bool> {
        self.step()?;
        let (any_key, pattern) = pattern.strip_prefix("*:").map_or((false, pattern), |rest| (true, rest));
        if pattern == "*" || fields.contains_key(pattern) {
            return Some(true);
        }
        let keys = fields.keys().map(|key| self.compare(key, pattern));
        // Below the first map, Salt forgets a delimiter of the caller's own.
        let deeper = std::iter::once_with(|| self.below(map, pattern, ":"));
        let values = fields.values().filter(|_| any_key).map(|value| match value {
            Value::Object(inner) => self.in_map(value, inner, pattern),
            Value::Array(items) => any(items.iter().map(|item| self.compare(&python::text(item), pattern))),
            scalar => self.compare(&python::text(scalar), pattern),
        });
        any(keys.chain(deeper).chain(values))
    }

    fn compare(&self, value: &str, pattern: &str) -> Option<bool> {
        self.step()?;
        let value = value.to_lowercase();
        match self.path.pattern(pattern)? {
            Pattern::Glob(glob) => Some(glob.matches(&value)),
            Pattern::Regex(Ok(regex)) => regex.matches_start(&value),
            Pattern::Regex(Err(RegexError::Invalid(_))) => Some(false),
            Pattern::Regex(Err(RegexError::Unsupported(_))) => None,
            Pattern::Exact(wanted) => Some(*wanted == value),
        }
    }
}
