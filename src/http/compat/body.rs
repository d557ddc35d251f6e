//! Reads a body as salt-api does.

use axum::extract::{FromRequest, Request};
use serde_json::Value;

use crate::{
    api::text,
    http::{
        body::{self, Format, Text},
        problem::Problem,
        state::Api,
    },
    model::{
        Map,
        yaml::{self, Size},
    },
    salt::arguments::yamlify,
};

const MAX_CHUNKS: usize = 10_000;

/// As [`Text`], but an empty body may have any `Content-Type`.
pub struct CompatBody(pub Text);

impl FromRequest<Api> for CompatBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Api) -> Result<Self, Problem> {
        let stated = body::content_type(request.headers());
        let (bytes, limit) = body::read(request).await?;
        let (format, charset) = if bytes.is_empty() { (Format::Unstated, None) } else { stated? };
        Ok(Self(Text { format, text: text::decode(&bytes, charset.as_deref())?, limit }))
    }
}

/// Plain text that is not JSON is one string.
pub fn value(body: &Text) -> Result<Value, Problem> {
    let json = || body::from_json(&body.text);
    match body.format {
        _ if body.text.trim().is_empty() => Ok(Value::Null),
        Format::Json => json(),
        Format::Yaml => body::from_yaml(&body.text),
        Format::Form if body.is_json() => json().or_else(|_| form(body)),
        Format::Form => form(body),
        Format::Unstated => json().or_else(|_| Ok(body.text.as_str().into())),
    }
}

/// The maps of a body that is one, or a list of them.
pub fn chunks(body: &Text) -> Result<Vec<Map>, Problem> {
    let not_a_chunk = |at| Problem::invalid(format!("lowstate[{at}]: each item of the list must be a map of fields"));
    let chunks: Vec<Map> = match value(body)? {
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
    }?;
    body.check_arguments(chunks.iter().flat_map(Map::values))?;
    Ok(chunks)
}

fn no_lowstate() -> Problem {
    Problem::invalid("the body must be a map of fields, or a list of such maps")
}

/// A field without a value is left out, a repeated one is a list, and `arg` and `kwarg` are YAML.
fn form(body: &Text) -> Result<Value, Problem> {
    let mut size = Size::default();
    let mut fields = indexmap::IndexMap::<_, Vec<Value>>::new();
    let pairs = form_urlencoded::parse(body.text.trim_end_matches(['\r', '\n']).as_bytes());
    for (name, value) in pairs.filter(|(_, value)| !value.is_empty()) {
        let is_yaml = name == "arg" || name == "kwarg";
        if is_yaml {
            size += yaml::measure(&value).map_err(|error| Problem::malformed(format!("{name}: {error}")))?;
            body.check_size(size)?;
        }
        let value = if is_yaml { yamlify(&value) } else { value.into() };
        fields.entry(name.into_owned()).or_default().push(value);
    }
    let field = |(name, mut values): (String, Vec<Value>)| {
        let value = if values.len() == 1 && name != "arg" { values.remove(0) } else { values.into() };
        (name, value)
    };
    Ok(Value::Object(fields.into_iter().map(field).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(format: Format, text: &str) -> Value {
        value(&Text { format, text: text.into(), limit: usize::MAX }).unwrap()
    }

    #[test]
    fn a_jid_written_as_a_number_keeps_every_digit() {
        let wanted = json!({"é": "\" 20261225040856123456", "jid": "20261225040856123457", "n": [1, 1e21, -1e20]});
        let fields = r#"{"é": "\" 20261225040856123456", "jid": 20261225040856123457, "n": [1, 1000000000000000000000.0, -1.0e+20]}"#;
        assert_eq!(read(Format::Json, fields), wanted);
        assert_eq!(read(Format::Yaml, fields), wanted);
    }
}
