//! Values and text as Python treats them, where Salt's behaviour depends on that.

use std::borrow::Cow;

use serde_json::Value;

use crate::model::Map;

/// A call's arguments, by the names of the function's parameters.
#[derive(Debug, Default)]
pub struct Arguments {
    named: Map,
    /// `*args`
    pub more: Vec<Value>,
    /// `**kwargs`
    pub keywords: Map,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BindError {
    #[error("The following keyword arguments are not valid: {0}")]
    UnknownKeywords(String),
    #[error("{0}")]
    Mismatch(String),
}

impl Arguments {
    /// A signature reads `path mode? * **`: `?` marks a parameter that may be left out, and the stars take the rest.
    pub fn bind(function: &str, signature: &str, positional: Vec<Value>, mut keywords: Map) -> Result<Self, BindError> {
        let name = function.rsplit('.').next().unwrap_or(function);
        let mismatch = |problem: String| Err(BindError::Mismatch(format!("{name}() {problem}")));
        let takes = |rest: &str| words(signature).any(|word| word == rest);
        let given = positional.len();
        let mut positional = positional.into_iter();
        let mut named = Map::new();
        let mut missing = None;
        for word in words(signature).filter(|word| !word.starts_with('*')) {
            let parameter = word.trim_end_matches('?');
            match (positional.next(), keywords.shift_remove(parameter)) {
                (Some(_), Some(_)) => return mismatch(format!("got multiple values for argument '{parameter}'")),
                (Some(value), None) | (None, Some(value)) => named.extend([(parameter.to_owned(), value)]),
                (None, None) if parameter == word => missing = missing.or(Some(parameter)),
                (None, None) => {}
            }
        }
        if !keywords.is_empty() && !takes("**") {
            let unknown: Vec<_> = keywords.iter().map(|(name, value)| format!("{name}={}", text(value))).collect();
            return Err(BindError::UnknownKeywords(unknown.join(", ")));
        }
        if positional.len() > 0 && !takes("*") {
            let counted = |count| format!("{count} positional argument{}", if count == 1 { "" } else { "s" });
            let verb = if given == 1 { "was" } else { "were" };
            return mismatch(format!("takes {} but {given} {verb} given", counted(named.len())));
        }
        match missing {
            Some(parameter) => mismatch(format!("missing 1 required positional argument: '{parameter}'")),
            None => Ok(Self { named, more: positional.collect(), keywords }),
        }
    }

    /// A parameter's or a keyword's value as it was given, `None` included.
    pub fn given(&self, name: &str) -> Option<&Value> {
        self.named.get(name).or_else(|| self.keywords.get(name))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.given(name).filter(|value| !value.is_null())
    }

    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.get(name).map(text)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.given(name).map_or(default, is_true)
    }

    /// A list's items, or what stands between a string's commas.
    pub fn list(&self, name: &str) -> Vec<String> {
        match self.get(name) {
            Some(Value::Array(items)) => items.iter().map(|item| text(item).into_owned()).collect(),
            Some(one) => text(one).split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect(),
            None => Vec::new(),
        }
    }
}

/// `str.isspace`, which takes in four control characters that Unicode does not.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// `str.split()`.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

/// For a signature as [`Arguments::bind`] reads it.
pub fn takes_keyword(signature: &str, keyword: &str) -> bool {
    words(signature).any(|word| word == "**" || (word != "*" && word.trim_end_matches('?') == keyword))
}

/// `bool(value)`.
pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

/// `int(text)`, for ASCII digits.
pub fn int(text: &str) -> Option<i64> {
    let text = text.trim();
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.split('_').any(|group| group.is_empty() || !group.bytes().all(|byte| byte.is_ascii_digit())) {
        return None;
    }
    Some(text.replace('_', "").parse().unwrap_or(i64::MAX))
}

/// `str(value)`.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => repr(other).into(),
    }
}

fn repr(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number.as_f64().filter(|_| number.is_f64()).map_or_else(|| number.to_string(), float),
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(repr).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let pairs: Vec<_> = fields.iter().map(|(key, value)| format!("{}: {}", quoted(key), repr(value))).collect();
            format!("{{{}}}", pairs.join(", "))
        }
    }
}

/// Rust changes to an exponent where Python does, but writes it with no sign or padding.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e') {
        Some((digits, exponent)) => format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0)),
        None => text,
    }
}

/// `repr(text)`.
pub fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut shown = String::from(quote);
    for c in text.chars() {
        match c {
            '\\' | '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            _ if c == quote => shown.extend(['\\', c]),
            '\0'..='\x1f' | '\x7f'..='\u{a0}' | '\u{ad}' => shown += &format!("\\x{:02x}", u32::from(c)),
            _ if c != ' ' && c.is_whitespace() => shown += &format!("\\u{:04x}", u32::from(c)),
            _ => shown.push(c),
        }
    }
    shown.push(quote);
    shown
}
