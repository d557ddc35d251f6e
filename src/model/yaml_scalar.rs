//! The types that Salt's YAML loader gives to scalars.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

/// The YAML library takes these for booleans, numbers or null in any letter case. Salt takes fewer.
const WORDS: [&str; 12] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "inf", "infinity", "nan"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

/// The document, respelt so that the YAML library reads its plain scalars as Salt does.
pub fn respell(text: &str) -> Cow<'_, str> {
    let mut respelt = String::new();
    let mut done = 0;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag: None, .. } = event
            && let Some(spelling) = plain_spelling(&value).filter(|spelling| *spelling != *value)
            && let (Some(start), Some(end)) = (span.start.byte_offset(), span.end.byte_offset())
            && text.get(start..end) == Some(&*value)
        {
            respelt.extend([&text[done..start], &spelling]);
            done = end;
        }
    }
    if done == 0 { text.into() } else { (respelt + &text[done..]).into() }
}

/// `None` for a scalar that both read alike.
fn plain_spelling(text: &str) -> Option<String> {
    // Salt reads `22:00` in base 60, which nobody who writes a time or a pair of ports means.
    let may_be_number = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) && !text.contains(':');
    if !may_be_number && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return None;
    }
    scalar(text, true, None).filter(|value| value.is_string() || value.is_i64()).map(|value| value.to_string())
}

/// The type that a tag names. A lone `!` names none.
pub fn type_of(tag: &Tag) -> Option<&str> {
    match tag.parts() {
        ("tag:yaml.org,2002:", name) => Some(name),
        ("", "!") | ("!", "") => None,
        _ => Some("unknown"),
    }
}

/// `None` where Salt's loader fails.
pub fn scalar(text: &str, plain: bool, tag: Option<&Tag>) -> Option<Value> {
    static INT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[-+]?(0b[01_]+|0[0-7_]*|0x[0-9a-fA-F_]+|[1-9][0-9_]*(:[0-5]?[0-9])*)$"));
    static FLOAT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(([-+]?[0-9][0-9_]*\.|\.[0-9])[0-9_]*([eE][-+][0-9]+)?|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*)$")
    });
    let numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let kind = tag.and_then(type_of).unwrap_or_else(|| match text {
        _ if !plain && tag.is_none() => "str",
        "" | "~" | "null" | "Null" | "NULL" => "null",
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => "bool",
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => "bool",
        "=" | "<<" => "unknown",
        _ if numeric && INT.is_match(text) => "int",
        _ if numeric && FLOAT.is_match(text) => "float",
        _ => "str",
    });
    match kind {
        "str" | "timestamp" | "python/unicode" => Some(text.into()),
        "null" => Some(Value::Null),
        "bool" => match text.to_lowercase().as_str() {
            "yes" | "true" | "on" => Some(true.into()),
            "no" | "false" | "off" => Some(false.into()),
            _ => None,
        },
        "int" => integer(text),
        "float" => float(text),
        _ => None,
    }
}

fn integer(text: &str) -> Option<Value> {
    // Salt drops leading zeros, so that a file's mode is not read as octal. It keeps zeros that follow a sign.
    let unpadded = if text.starts_with("0b") || text.starts_with("0x") { text } else { text.trim_start_matches('0') };
    let signed = if unpadded.is_empty() && !text.is_empty() { "0".to_owned() } else { unpadded.replace('_', "") };
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(&signed);
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0b", rest)) => (rest, 2),
        Some(("0x", rest)) => (rest, 16),
        _ => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let mut size = Some(0_u64);
    for place in digits.split(':') {
        if place.is_empty() || !place.chars().all(|c| c.is_digit(radix)) {
            return None;
        }
        size = size.and_then(|size| size.checked_mul(60)?.checked_add(u64::from_str_radix(place, radix).ok()?));
    }
    let number = if signed.starts_with('-') {
        size.and_then(|size| 0_i64.checked_sub_unsigned(size)).map(Value::from)
    } else {
        size.map(Value::from)
    };
    Some(number.unwrap_or_else(|| text.into()))
}

fn float(text: &str) -> Option<Value> {
    let signed = text.replace('_', "");
    let mut size = 0.0;
    let mut unit = 1.0;
    for place in signed.strip_prefix(['+', '-']).unwrap_or(&signed).rsplit(':') {
        size += place.parse::<f64>().ok()? * unit;
        unit *= 60.0;
    }
    let number = serde_json::Number::from_f64(if signed.starts_with('-') { -size } else { size });
    Some(number.map_or_else(|| text.into(), Value::Number))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::yaml::parse;

    #[test]
    fn a_document_has_the_values_that_salt_gives_it() {
        let document = "é: [0644, 089, y, N, yes, tRUE, nULL, null, 1234e56, 1.0e+3, 0o17, 0x1F, inf, 22:00, 1.10]\n\
                        y: &mode 0600 # a comment\nsame: *mode\nquoted: ['0644', !!str 007]\nlong: 1 a\n  b\ntext: |\n  y\n";
        let expected = json!({
            "é": [644, "089", "y", "N", true, "tRUE", "nULL", null, "1234e56", 1000.0, "0o17", 31, "inf", "22:00", 1.1],
            "y": 600, "same": 600, "quoted": ["0644", "007"], "long": "1 a b", "text": "y\n",
        });
        assert_eq!(parse(document).unwrap(), expected);
    }

    #[test]
    fn what_saltgate_writes_as_yaml_is_read_back_the_same() {
        let values = json!([1e21, 1e-7, -0.5, 2.0, 0, -3, u64::MAX, "0644", "y", "1e3", "1_000", "-.5", "on"]);
        assert_eq!(parse(&serde_saphyr::to_string(&values).unwrap()).unwrap(), values);
    }
}
