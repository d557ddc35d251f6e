//! Reads a body as salt-api does.

use std::borrow::Cow;

use axum::extract::{FromRequest, Request};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::{
    http::{
        Api,
        body::{self, Format, Text},
        problem::Problem,
    },
    model::{Map, arguments::yamlify},
};

const MAX_CHUNKS: usize = 10_000;

/// A body of any size that a caller with a token may send: `/run` has its credentials inside.
pub struct Sent(pub Text);

impl FromRequest<Api> for Sent {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Api) -> Result<Self, Problem> {
        let stated = body::content_type(request.headers());
        let bytes = body::read(request, api, api.options.max_body_size).await?;
        let (format, charset) = if bytes.is_empty() { (Format::Unstated, None) } else { stated? };
        Ok(Self(Text { format, text: body::decode(bytes, charset.as_deref())? }))
    }
}

/// Plain text that is not JSON is one string.
pub fn value(body: &Text) -> Result<Value, Problem> {
    let json = || body::from_json(&quote_jids_in_json(&body.text));
    match body.format {
        _ if body.text.trim().is_empty() => Ok(Value::Null),
        Format::Json => json(),
        Format::Yaml => body::from_yaml(&quote_jids_in_yaml(&body.text)),
        Format::Form if body.is_json() => json().or_else(|_| Ok(form(&body.text))),
        Format::Form => Ok(form(&body.text)),
        Format::Unstated => json().or_else(|_| Ok(body.text.as_str().into())),
    }
}

/// The maps of a body that is one, or a list of them.
pub fn chunks(body: &Text) -> Result<Vec<Map>, Problem> {
    let not_a_chunk = |at| Problem::invalid(format!("lowstate[{at}]: each item of the list must be a map of fields"));
    match value(body)? {
        Value::Object(chunk) if !chunk.is_empty() => Ok(vec![chunk]),
        Value::Array(list) if list.len() > MAX_CHUNKS => {
            Err(Problem::invalid(format!("a lowstate may have {MAX_CHUNKS} chunks")))
        }
        Value::Array(list) => {
            let chunk = |(at, item)| if let Value::Object(chunk) = item { Ok(chunk) } else { Err(not_a_chunk(at)) };
            list.into_iter().enumerate().map(chunk).collect()
        }
        _ if body.is_json() && !body.text.trim().is_empty() => {
            body::from_json::<Value>(&body.text).and(Err(no_lowstate()))
        }
        _ => Err(no_lowstate()),
    }
}

fn no_lowstate() -> Problem {
    Problem::invalid("the body must be a map of fields, or a list of such maps")
}

/// A field without a value is left out, a repeated one is a list, and `arg` and `kwarg` are YAML.
fn form(text: &str) -> Value {
    let mut fields = indexmap::IndexMap::<_, Vec<Value>>::new();
    let pairs = form_urlencoded::parse(text.trim_end_matches(['\r', '\n']).as_bytes());
    for (name, value) in pairs.filter(|(_, value)| !value.is_empty()) {
        let value = if name == "arg" || name == "kwarg" { yamlify(&value) } else { value.into() };
        fields.entry(name.into_owned()).or_default().push(value);
    }
    let field = |(name, mut values): (String, Vec<Value>)| {
        let value = if values.len() == 1 && name != "arg" { values.remove(0) } else { values.into() };
        (name, value)
    };
    Value::Object(fields.into_iter().map(field).collect())
}

/// A jid has more digits than a 64-bit number, and would be rounded. Salt too sends such a number on as text.
fn is_too_long(digits: &str) -> bool {
    digits.len() >= 20 && digits.bytes().all(|byte| byte.is_ascii_digit()) && digits.parse::<u64>().is_err()
}

fn quote_jids_in_json(text: &str) -> Cow<'_, str> {
    let (bytes, mut numbers, mut in_string, mut at) = (text.as_bytes(), Vec::new(), false, 0);
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => at += 1,
            (b'-' | b'0'..=b'9', false) => {
                at += bytes[at..].iter().take_while(|byte| byte.is_ascii_digit() || b".eE+-".contains(byte)).count();
                numbers.extend(is_too_long(&text[start..at]).then_some((start, at)));
            }
            _ => {}
        }
    }
    quote(text, numbers)
}

fn quote_jids_in_yaml(text: &str) -> Cow<'_, str> {
    let numbers = Parser::new_from_str(text).map_while(Result::ok).filter_map(|(event, span)| {
        let Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } = event else { return None };
        let (start, end) = (span.start.byte_offset()?, span.end.byte_offset()?);
        (is_too_long(&value) && text.get(start..end) == Some(&*value)).then_some((start, end))
    });
    quote(text, numbers.collect())
}

fn quote(text: &str, spans: Vec<(usize, usize)>) -> Cow<'_, str> {
    if spans.is_empty() {
        return text.into();
    }
    let (mut quoted, mut done) = (String::new(), 0);
    for (start, end) in spans {
        quoted.extend([&text[done..start], "\"", &text[start..end], "\""]);
        done = end;
    }
    (quoted + &text[done..]).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(format: Format, text: &str) -> Value {
        value(&Text { format, text: text.into() }).unwrap()
    }

    #[test]
    fn a_jid_written_as_a_number_keeps_every_digit() {
        let wanted = json!({"é": "\" 20261225040856123456", "jid": "20261225040856123457", "n": [1, 1e21, -1e20]});
        let fields = r#"{"é": "\" 20261225040856123456", "jid": 20261225040856123457, "n": [1, 1000000000000000000000.0, -1.0e+20]}"#;
        assert_eq!(read(Format::Json, fields), wanted);
        assert_eq!(read(Format::Yaml, fields), wanted);
    }
}
