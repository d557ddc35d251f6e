//! The one place where msgpack becomes JSON, and JSON msgpack.
//!
//! | in msgpack | in JSON |
//! |---|---|
//! | NaN, the infinities | `"NaN"`, `"Infinity"`, `"-Infinity"` |
//! | bytes | a string if they are UTF-8, else `{"__bytes__": BASE64}` |
//! | a string of its digits, as Salt sends it | an integer beyond 64 bits, on its way to Salt |
//! | a key that is not a string | its JSON text |
//! | a datetime (extension 78) | ISO 8601, without a zone |
//! | a constant (extension 79) | its name |
//! | what lies deeper than [`MAX_DEPTH`] | its JSON text |

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::civil;
use rmp::encode::{self, ByteBuf};
use serde_json::{Value, json};

use super::token::{Damaged, Token, Tokens};
use crate::model::{MAX_DEPTH, Map, big_integers};

const BYTES: &str = "__bytes__";
const DATETIME: i8 = 78;
const CONSTANT: i8 = 79;

/// A header may claim any length, so no more than this is allocated in advance.
const MAX_RESERVED: usize = 256;

pub fn decode(bytes: &[u8]) -> Result<Value, Damaged> {
    let mut tokens = Tokens { rest: bytes };
    let value = read_value(&mut tokens, MAX_DEPTH)?;
    if tokens.rest.is_empty() { Ok(value) } else { Err(Damaged::Malformed("bytes after the end of the msgpack")) }
}

fn read_value(tokens: &mut Tokens, depth_left: usize) -> Result<Value, Damaged> {
    Ok(match tokens.read()? {
        token @ (Token::List(_) | Token::Map(_)) if depth_left == 0 => json_text(token, tokens, false)?.into(),
        Token::List(length) => {
            let mut items = Vec::with_capacity(length.min(MAX_RESERVED));
            for _ in 0..length {
                items.push(read_value(tokens, depth_left - 1)?);
            }
            Value::Array(items)
        }
        Token::Map(length) => {
            let mut fields = Map::with_capacity(length.min(MAX_RESERVED));
            for _ in 0..length {
                fields.insert(read_key(tokens)?, read_value(tokens, depth_left - 1)?);
            }
            Value::Object(fields)
        }
        token => match scalar(token) {
            bytes @ Value::Object(_) if depth_left == 0 => bytes.to_string().into(),
            value => value,
        },
    })
}

fn read_key(tokens: &mut Tokens) -> Result<String, Damaged> {
    Ok(match tokens.read()? {
        token @ (Token::List(_) | Token::Map(_)) => json_text(token, tokens, true)?,
        token => match scalar(token) {
            Value::String(text) => text,
            other => other.to_string(),
        },
    })
}

fn scalar(token: Token) -> Value {
    match token {
        Token::Nil | Token::List(_) | Token::Map(_) => Value::Null,
        Token::Bool(truth) => truth.into(),
        Token::Unsigned(number) => number.into(),
        Token::Signed(number) => number.into(),
        Token::Float(number) if number.is_nan() => "NaN".into(),
        Token::Float(f64::INFINITY) => "Infinity".into(),
        Token::Float(f64::NEG_INFINITY) => "-Infinity".into(),
        Token::Float(number) => number.into(),
        Token::Bytes(bytes) => text_or_base64(bytes),
        Token::Extension(kind, bytes) => extension(kind, bytes).unwrap_or_else(|| text_or_base64(bytes)),
    }
}

fn text_or_base64(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ BYTES: BASE64_STANDARD.encode(bytes) }), Value::from)
}

fn extension(kind: i8, bytes: &[u8]) -> Option<Value> {
    let mut tokens = Tokens { rest: bytes };
    match kind {
        DATETIME => {
            let time = civil::DateTime::strptime("%Y%m%dT%H:%M:%S%.f", bytes).ok()?;
            Some(format!("{time:.6}").into())
        }
        CONSTANT => match (tokens.read().ok()?, tokens.read().ok()?) {
            (Token::List(_), Token::Bytes(name)) => Some(text_or_base64(name)),
            _ => None,
        },
        _ => None,
    }
}

/// The value that begins with `token`, as JSON text. It keeps its own stack, so any depth will do.
fn json_text<'a>(mut token: Token<'a>, tokens: &mut Tokens<'a>, is_key: bool) -> Result<String, Damaged> {
    let mut text = String::new();
    // Of each open list or map: how it closes, and how many members are still to come.
    let mut open = Vec::new();
    loop {
        let mut is_first = true;
        match token {
            // Python cannot hash a map, and keys within keys would double their escapes at each level.
            Token::Map(_) if is_key => return Err(Damaged::Malformed("a map as a key")),
            Token::Map(length) => {
                text.push('{');
                open.push(('}', length));
            }
            Token::List(length) => {
                text.push('[');
                open.push((']', length));
            }
            other => {
                text.push_str(&scalar(other).to_string());
                is_first = false;
            }
        }
        while let Some((bracket, _)) = open.pop_if(|(_, left)| *left == 0) {
            text.push(bracket);
            is_first = false;
        }
        let Some((bracket, left)) = open.last_mut() else { return Ok(text) };
        *left -= 1;
        if !is_first {
            text.push(',');
        }
        if *bracket == '}' {
            text.push_str(&Value::from(read_key(tokens)?).to_string());
            text.push(':');
        }
        token = tokens.read()?;
    }
}

pub fn encode(value: &Value) -> Vec<u8> {
    let mut out = ByteBuf::new();
    // Writing to memory cannot fail.
    let _ = write_value(&mut out, value);
    out.into_vec()
}

fn write_value(out: &mut ByteBuf, value: &Value) -> Option<()> {
    if let Some(bytes) = binary(value) {
        return encode::write_bin(out, &bytes).ok();
    }
    match value {
        Value::Null => encode::write_nil(out).ok(),
        Value::Bool(truth) => encode::write_bool(out, *truth).ok(),
        Value::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(unsigned), _) => encode::write_uint(out, unsigned).ok().map(drop),
            (_, Some(signed)) => encode::write_sint(out, signed).ok().map(drop),
            _ => encode::write_f64(out, number.as_f64()?).ok(),
        },
        Value::String(text) => encode::write_str(out, big_integers::unmarked(text)).ok(),
        Value::Array(items) => {
            encode::write_array_len(out, items.len() as u32).ok()?;
            items.iter().try_for_each(|item| write_value(out, item))
        }
        Value::Object(fields) => {
            encode::write_map_len(out, fields.len() as u32).ok()?;
            fields.iter().try_for_each(|(key, value)| {
                encode::write_str(out, key).ok()?;
                write_value(out, value)
            })
        }
    }
}

/// Salt reads bytes that are UTF-8 as text, which the ACL would not have seen, so those stay the map that they are.
fn binary(value: &Value) -> Option<Vec<u8>> {
    let base64 = value.as_object().filter(|fields| fields.len() == 1)?.get(BYTES)?.as_str()?;
    BASE64_STANDARD.decode(base64).ok().filter(|bytes| str::from_utf8(bytes).is_err())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::depth;

    #[test]
    fn what_json_lacks_takes_its_documented_form() {
        let cases: [(&[u8], Value); 11] = [
            (b"\xcb\x7f\xf8\0\0\0\0\0\0", json!("NaN")),
            (b"\xca\x7f\x80\0\0", json!("Infinity")),
            (b"\xcb\xff\xf0\0\0\0\0\0\0", json!("-Infinity")),
            (b"\xc4\x03a\0b", json!("a\0b")),
            (b"\xa2\xff\xfe", json!({"__bytes__": "//4="})),
            (b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff", json!(u64::MAX)),
            (b"\xd3\x80\0\0\0\0\0\0\0", json!(i64::MIN)),
            (b"\x84\x01\x01\xc0\x02\xc3\x03\x92\x01\xa1a\x04", json!({"1": 1, "null": 2, "true": 3, "[1,\"a\"]": 4})),
            (b"\xc7\x18\x4e20261225T04:08:56.000001", json!("2026-12-25T04:08:56.000001")),
            (b"\xc7\x0a\x4f\x92\xa7NOT_SET\xc0", json!("NOT_SET")),
            (b"\xd4\x05\xff", json!({"__bytes__": "/w=="})),
        ];
        for (bytes, expected) in cases {
            assert_eq!(decode(bytes), Ok(expected));
        }
    }

    #[test]
    fn json_survives_the_way_there_and_back() {
        let value =
            json!({"a": [null, true, -1, -200, 70_000, u64::MAX, i64::MIN, 0.5, "é"], "b": {"__bytes__": "//4="}});
        assert_eq!(decode(&encode(&value)), Ok(value));
    }

    #[test]
    fn text_cannot_be_disguised_as_bytes() {
        assert_eq!(encode(&json!({"__bytes__": "//4="})), b"\xc4\x02\xff\xfe");
        let disguised = json!({"__bytes__": BASE64_STANDARD.encode("runas=root")});
        assert_eq!(decode(&encode(&disguised)), Ok(disguised));
    }

    #[test]
    fn what_is_nested_too_deep_becomes_its_json_text() {
        let inner = json!({"a": [1, {}, [], {"b": [[2], "x"]}], "c": null});
        let mut value = decode(&[vec![0x91; MAX_DEPTH], encode(&inner)].concat()).unwrap();
        for _ in 0..MAX_DEPTH {
            value = value[0].take();
        }
        assert_eq!(value, inner.to_string());
        assert_eq!(depth(&decode(&[vec![0x91; 200_000], vec![0]].concat()).unwrap()), MAX_DEPTH);
        assert_eq!(depth(&decode(&[vec![0x91; MAX_DEPTH], vec![0xa1, 0xff]].concat()).unwrap()), MAX_DEPTH);
    }

    #[test]
    fn damaged_msgpack_is_an_error() {
        for bytes in [&b""[..], b"\xc1", b"\x01\x01", b"\xdd\xff\xff\xff\xff", b"\xa5ab", b"\x81\x80\x01"] {
            assert!(decode(bytes).is_err(), "{bytes:?}");
        }
    }
}
