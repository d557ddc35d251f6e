//! Integers beyond 64 bits, which `serde_json` would round to a float.
//!
//! Salt's protocol cannot carry them either, and Salt sends their digits as a string. So does saltgate with whatever may
//! go to Salt: that is `quote`. A return or an event from elsewhere keeps its integers. While it is a `Value`, each is a
//! string with a mark before its digits (`mark`), which becomes a number again when the value is written (`restore`).

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use regex::Regex;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// Random, so that no string from outside has it.
static MARK: LazyLock<String> = LazyLock::new(|| format!("int{:016x}_", fastrand::u64(..)));
/// Python's own limit, and well within that of Postgres. A longer integer stays a string.
const MAX_DIGITS: usize = 4300;
const MIN_DIGITS: usize = 19;

#[derive(Clone, Copy)]
pub enum Syntax {
    Json,
    Yaml,
}

/// The document with each big integer as a string of its digits.
pub fn quote(text: &str, syntax: Syntax) -> Cow<'_, str> {
    rewrite(text, syntax, "")
}

/// The document with each big integer as a marked string.
pub fn mark(text: &str, syntax: Syntax) -> Cow<'_, str> {
    rewrite(text, syntax, &MARK)
}

/// JSON or YAML with each marked string as a number again. A key stays a string.
pub fn restore(text: &str) -> Cow<'_, str> {
    static MARKED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r#""{}(-?[0-9]+)"([^:]|$)"#, *MARK)).expect("a fixed pattern"));
    if text.contains(&*MARK) { MARKED.replace_all(text, "${1}${2}").replace(&*MARK, "").into() } else { text.into() }
}

/// A marked string's digits, or any other string as it is.
pub fn unmarked(text: &str) -> &str {
    text.strip_prefix(&*MARK).unwrap_or(text)
}

/// Leaves marks only in one field of a map. Elsewhere, big integers become plain strings.
pub fn keep_only_in(field: &str, map: &mut Value) {
    fn unmark(value: &mut Value) {
        match value {
            Value::String(text) if text.starts_with(&*MARK) => *text = unmarked(text).to_owned(),
            Value::Array(items) => items.iter_mut().for_each(unmark),
            Value::Object(fields) => fields.values_mut().for_each(unmark),
            _ => {}
        }
    }
    let others = map.as_object_mut().into_iter().flatten().filter(|(name, _)| *name != field);
    others.for_each(|(_, value)| unmark(value));
}

fn rewrite<'a>(text: &'a str, syntax: Syntax, mark: &str) -> Cow<'a, str> {
    let mut rewritten = String::new();
    let mut done = 0;
    let replace = |span: Range<usize>| {
        let digits = text[span.clone()].replace(['+', '_'], "");
        let mark = if digits.len() <= MAX_DIGITS { mark } else { "" };
        rewritten.extend([&text[done..span.start], "\"", mark, &digits, "\""]);
        done = span.end;
    };
    match syntax {
        Syntax::Json => find_in_json(text, replace),
        Syntax::Yaml => find_in_yaml(text, replace),
    }
    if done == 0 { text.into() } else { (rewritten + &text[done..]).into() }
}

pub fn is_big(literal: &str) -> bool {
    let digits = literal.strip_prefix(['-', '+']).unwrap_or(literal);
    digits.len() >= MIN_DIGITS
        && digits.starts_with(|first| ('1'..='9').contains(&first))
        && digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_')
        && !literal
            .replace('_', "")
            .parse()
            .is_ok_and(|number: i128| (i64::MIN.into()..=u64::MAX.into()).contains(&number))
}

/// Each big integer covers one of every 19 bytes, so only those are looked at.
fn may_have_one(json: &[u8]) -> bool {
    let begins_one = |at: usize| {
        let before = json[..at].iter().rev().take(MIN_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
        let start = at - before;
        // A jid stands in a string, after a quote or a slash.
        let is_in_text = start > 0 && (b"\"/".contains(&json[start - 1]) || json[start - 1].is_ascii_digit());
        !is_in_text && json[start..].get(..MIN_DIGITS).is_some_and(|run| run.iter().all(u8::is_ascii_digit))
    };
    (0..json.len()).step_by(MIN_DIGITS).any(|at| json[at].is_ascii_digit() && begins_one(at))
}

fn find_in_json(text: &str, mut found: impl FnMut(Range<usize>)) {
    let bytes = text.as_bytes();
    if !may_have_one(bytes) {
        return;
    }
    let mut in_string = false;
    let mut at = 0;
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => at += 1,
            (b'-' | b'0'..=b'9', false) => {
                at += bytes[at..].iter().take_while(|byte| byte.is_ascii_digit() || b".eE+-".contains(byte)).count();
                if is_big(&text[start..at]) {
                    found(start..at);
                }
            }
            _ => {}
        }
    }
}

fn find_in_yaml(text: &str, mut found: impl FnMut(Range<usize>)) {
    // Most documents need no second parse.
    if text.split(|c: char| !c.is_ascii_digit() && c != '_').all(|run| run.len() < MIN_DIGITS) {
        return;
    }
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag: None, .. } = event
            && let (Some(start), Some(end)) = (span.start.byte_offset(), span.end.byte_offset())
            && is_big(&value)
            && text.get(start..end) == Some(&*value)
        {
            found(start..end);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Json, yaml};

    const DOCUMENT: &str = r#"{"é":"\" 18446744073709551616","big":[18446744073709551616,-9223372036854775809],"fit":[18446744073709551615,-9223372036854775808,1.5]}"#;

    #[test]
    fn only_integers_beyond_64_bits_are_quoted() {
        let expected = json!({
            "é": "\" 18446744073709551616",
            "big": ["18446744073709551616", "-9223372036854775809"],
            "fit": [u64::MAX, i64::MIN, 1.5],
        });
        assert_eq!(serde_json::from_str::<Value>(&quote(DOCUMENT, Syntax::Json)).unwrap(), expected);
        assert_eq!(yaml::parse(DOCUMENT).unwrap(), expected);
        assert_eq!(quote("[100000000000000000000.0, 1e21]", Syntax::Json), "[100000000000000000000.0, 1e21]");
        assert_eq!(yaml::parse(&format!("+1{}", "_000".repeat(20))).unwrap(), format!("1{}", "000".repeat(20)));
    }

    #[test]
    fn one_is_found_wherever_it_stands() {
        for digits in ["-9223372036854775809", "18446744073709551616", &"7".repeat(60)] {
            for padding in (0..40).map(|count| " ".repeat(count)) {
                let quoted = format!(r#"{padding}["20270104021139120416","{digits}"]"#);
                assert_eq!(quote(&format!(r#"{padding}["20270104021139120416",{digits}]"#), Syntax::Json), quoted);
                assert_eq!(quote(&format!("{padding}{digits}"), Syntax::Json), format!(r#"{padding}"{digits}""#));
            }
        }
    }

    #[test]
    fn marked_integers_are_written_as_they_came() {
        let through_yaml = |text| Json::from(&yaml::parse(&mark(text, Syntax::Yaml)).unwrap()).text().to_owned();
        assert_eq!(through_yaml(DOCUMENT), DOCUMENT);
        assert_eq!(through_yaml("18446744073709551616: 1"), r#"{"18446744073709551616":1}"#);
        for text in [DOCUMENT, &"9".repeat(MAX_DIGITS)] {
            assert_eq!(Json::from(&serde_json::from_str::<Value>(&mark(text, Syntax::Json)).unwrap()).text(), text);
        }
    }
}
