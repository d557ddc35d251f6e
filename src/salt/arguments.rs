//! How Salt reads the strings among a call's arguments: as `name=value`, and as YAML 1.1.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

use super::python;
use crate::model::{
    Call, Client, MAX_DEPTH, Map, depth,
    yaml_scalar::{scalar, type_of},
};

/// The most bytes that aliases may add to one argument.
const MAX_ALIAS_BYTES: usize = 1 << 20;
/// How often one argument is repaired and parsed again, where libyaml accepts what this parser does not.
const MAX_REPAIRS: usize = 8;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

/// The name and the value of a string that a minion takes for a keyword argument.
pub fn split_keyword(text: &str) -> Option<(&str, &str)> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\p{L}\p{Nl}\p{No}_][\p{L}\p{N}_.-]*$"));
    let (name, value) = text.split_once('=')?;
    let value = value.strip_suffix('\n').unwrap_or(value);
    (!value.starts_with('=') && !value.contains('\n') && NAME.is_match(name)).then_some((name, value))
}

/// The positional and the keyword arguments that a runner gets. Of two keywords with one name, the later wins.
pub fn parse(args: &[Value]) -> (Vec<Value>, Map) {
    split(args, yamlify)
}

/// The positional and the keyword arguments that a runner or a wheel function gets. The master leaves it to its
/// clients to read `arg`, and Salt's own read all of a runner's strings as YAML.
pub fn on_master(call: &Call) -> (Vec<Value>, Map) {
    let (positional, mut keywords) = match call.client {
        _ if call.options.literal_arguments => (call.arg.clone(), Map::new()),
        Client::Runner => parse(&call.arg),
        Client::Wheel | Client::Local => parse_as_minion(&call.arg),
    };
    keywords.extend(call.kwarg.clone());
    (positional, keywords)
}

/// The same for a minion's function, whose positional strings stay strings.
pub fn parse_as_minion(args: &[Value]) -> (Vec<Value>, Map) {
    split(args, |text| text.into())
}

fn split(args: &[Value], read: fn(&str) -> Value) -> (Vec<Value>, Map) {
    let mut positional = Vec::new();
    let mut keywords = Map::new();
    for arg in args {
        match arg {
            Value::String(text) => match split_keyword(text) {
                Some((name, value)) => keywords.extend([(name.to_owned(), yamlify(value))]),
                None => positional.push(read(text)),
            },
            Value::Object(fields) => {
                let mut fields = fields.clone();
                match fields.shift_remove("__kwarg__") {
                    Some(Value::Bool(true)) => keywords.extend(fields),
                    _ => positional.push(Value::Object(fields)),
                }
            }
            other => positional.push(other.clone()),
        }
    }
    (positional, keywords)
}

/// The value that Salt makes of one string. A number that JSON cannot hold stays text.
pub fn yamlify(text: &str) -> Value {
    if text == "None" {
        return Value::Null;
    }
    // A shortcut for plain words. Matching a target comes here once for each minion that lacks a grain.
    if text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
    {
        return scalar(text, true, None).unwrap_or_else(|| text.into());
    }
    let bare = text.trim_matches(python::is_space);
    let stays_text = matches!(bare, "" | "---" | "...")
        || matches!(text, "|" | "!")
        || (text.contains('_') && bare.bytes().all(|byte| byte == b'_' || byte.is_ascii_digit()))
        || text.contains(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'));
    let commented = text.contains('#');
    match if stays_text { None } else { load(text.strip_prefix('\u{feff}').unwrap_or(text), MAX_REPAIRS) } {
        Some(Value::String(_) | Value::Null) if commented => text.into(),
        Some(Value::Object(_)) if !commented && !text.starts_with('{') => text.into(),
        Some(Value::Array(_)) if !commented && !text.starts_with('[') => text.into(),
        Some(value) => value,
        None => text.into(),
    }
}

/// A list or a map that is still being parsed. A map's keys and values alternate.
struct Collection {
    anchor: usize,
    is_map: bool,
    in_brackets: bool,
    items: Vec<Value>,
    /// Where in `items` the values of `<<` stand.
    merges: Vec<usize>,
}

/// One YAML document, with the types that Salt's loader gives plain scalars. Serde's view of YAML hides whether a
/// scalar was quoted, so this reads the parser's events.
fn load(text: &str, repairs_left: usize) -> Option<Value> {
    let mut open = Vec::<Collection>::new();
    let mut anchors = HashMap::<usize, Value>::new();
    let mut document = None;
    let mut alias_bytes_left = MAX_ALIAS_BYTES;
    let mut copy = |value: &Value| {
        alias_bytes_left = alias_bytes_left.checked_sub(value.to_string().len())?;
        Some(value.clone())
    };
    for event in Parser::new_from_str(text) {
        let (event, span) = match event {
            Ok(event) => event,
            // libyaml needs no space before a comment, and takes a lone dash before a comma or a bracket.
            Err(error) => {
                let (before, rest) = text.split_at_checked(error.marker().byte_offset()?)?;
                let repaired = match rest.as_bytes() {
                    [b'#', ..] => before.to_owned(),
                    [b'-', b',' | b']' | b'}', ..] => format!("{before}'-'{}", &rest[1..]),
                    _ => return None,
                };
                return load(&repaired, repairs_left.checked_sub(1)?);
            }
        };
        let (value, anchor) = match &event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. });
                let following = span.end.byte_offset().and_then(|end| text.get(end..)).unwrap_or_default();
                if plain && open.last().is_some_and(|parent| parent.in_brackets) && has_stray_colon(value, following) {
                    return None;
                }
                match open.last_mut().filter(|map| plain && tag.is_none() && map.is_map && map.items.len() % 2 == 0) {
                    Some(map) if value == "<<" => {
                        map.merges.push(map.items.len() + 1);
                        (Value::Null, *anchor_id)
                    }
                    Some(_) if value == "=" => ("=".into(), *anchor_id),
                    _ => (scalar(value, plain, tag.as_deref())?, *anchor_id),
                }
            }
            Event::SequenceStart { anchor_id, tag, style, .. } | Event::MappingStart { anchor_id, tag, style, .. } => {
                let is_map = matches!(event, Event::MappingStart { .. });
                let kind = if is_map { "map" } else { "seq" };
                if open.len() >= MAX_DEPTH / 2 || tag.as_deref().and_then(type_of).is_some_and(|named| named != kind) {
                    return None;
                }
                let in_brackets = matches!(style, StructureStyle::Flow);
                open.push(Collection {
                    anchor: *anchor_id,
                    is_map,
                    in_brackets,
                    items: Vec::new(),
                    merges: Vec::new(),
                });
                continue;
            }
            Event::SequenceEnd { .. } => open.pop().map(|list| (Value::Array(list.items), list.anchor))?,
            Event::MappingEnd { .. } => {
                open.pop().and_then(|map| Some((mapping(map.items, &map.merges)?, map.anchor)))?
            }
            Event::Alias { anchor_id, .. } => {
                (copy(anchors.get(anchor_id).filter(|value| open.len() + depth(value) <= MAX_DEPTH / 2)?)?, 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, copy(&value)?);
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(value),
            None if document.is_none() => document = Some(value),
            None => return None,
        }
    }
    Some(document.unwrap_or_default())
}

/// Between brackets, YAML 1.2 takes these colons and libyaml does not.
fn has_stray_colon(scalar: &str, following: &str) -> bool {
    let ends_in_one = following.strip_prefix(':').is_some_and(|next| next.starts_with([',', '[', ']', '{', '}']));
    scalar.starts_with(':') || scalar.contains(":?") || ends_in_one
}

fn mapping(items: Vec<Value>, merges: &[usize]) -> Option<Value> {
    let mut merged = Map::new();
    let mut own = Map::new();
    let mut items = items.into_iter().enumerate();
    while let (Some((_, key)), Some((at, value))) = (items.next(), items.next()) {
        match (key, value) {
            (_, Value::Object(fields)) if merges.binary_search(&at).is_ok() => merged.extend(fields),
            (_, maps) if merges.binary_search(&at).is_ok() => {
                for map in maps.as_array()?.iter().rev() {
                    merged.extend(map.as_object()?.clone());
                }
            }
            (Value::Array(_) | Value::Object(_), _) => return None,
            (key, value) => {
                if own.insert(key.as_str().map_or_else(|| key.to_string(), str::to_owned), value).is_some() {
                    return None;
                }
            }
        }
    }
    merged.extend(own);
    Some(Value::Object(merged))
}
