//! Writes replies as salt-api does: JSON in Python's layout, or YAML.

use std::{collections::BTreeMap, io::Write};

use axum::{
    body::Body,
    extract::FromRequestParts,
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::TryStreamExt;
use serde_json::Value;
use tokio::sync::Semaphore;
use utoipa::openapi::{self, ArrayBuilder, ContentBuilder, ObjectBuilder, RefOr, ResponseBuilder, Schema};

use crate::{
    http::{problem::Problem, state::Api, streamed::Piece},
    model::{
        Timestamp,
        big_integers::{self, Syntax},
    },
    returner::StoreError,
    salt::view::Shape,
};

const JSON: &str = "application/json";
const YAML: &str = "application/x-yaml";

/// The format that the caller takes. It is settled before anything runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accept {
    Json,
    Yaml,
}

impl<S: Sync> FromRequestParts<S> for Accept {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let types = parts.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Self::best_of(types).ok_or_else(|| {
            Problem::new(StatusCode::NOT_ACCEPTABLE, "not_acceptable", format!("Accept: must allow {JSON} or {YAML}"))
        })
    }
}

impl Accept {
    /// The accepted type with the highest weight. At equal weights, an exact type beats a wildcard.
    fn best_of(types: &str) -> Option<Self> {
        let types = types.to_ascii_lowercase();
        let offers = types.split(',').filter_map(|offer| {
            let mut parts = offer.split(';').map(str::trim);
            let (format, is_named) = match parts.next()? {
                JSON => (Self::Json, true),
                YAML | "application/yaml" | "text/yaml" => (Self::Yaml, true),
                "" | "*/*" | "application/*" => (Self::Json, false),
                _ => return None,
            };
            let weight = parts.find_map(|part| part.strip_prefix("q=")?.parse::<f32>().ok()).unwrap_or(1.0);
            Some((((weight * 1000.0) as u16, is_named), format))
        });
        offers.max_by_key(|(rank, _)| *rank).map(|(_, format)| format)
    }

    /// `{"return": content}`
    pub async fn returning(self, content: impl Into<Shape>) -> Response {
        self.reply(Shape::map([("return", content.into())])).await
    }

    pub async fn reply(self, content: impl Into<Shape>) -> Response {
        self.body(content.into()).await.map(|body| self.respond(body)).into_response()
    }

    pub fn respond(self, body: impl Into<Body>) -> Response {
        let media_type = HeaderValue::from_static(if self == Self::Json { JSON } else { YAML });
        ([(header::CONTENT_TYPE, media_type)], body.into()).into_response()
    }

    pub async fn body(self, content: Shape) -> Result<Bytes, Problem> {
        /// Above this, writing would hold up the other requests of its thread.
        const IN_PLACE: usize = 64 << 10;
        if content.weight() <= IN_PLACE {
            return self.write(&content);
        }
        // Writing takes several times a reply's size in memory, so the largest take turns.
        static LARGE_AT_ONCE: Semaphore = Semaphore::const_new(2);
        let turn = if content.weight() > 16 * IN_PLACE { LARGE_AT_ONCE.acquire().await.ok() } else { None };
        tokio::task::spawn_blocking(move || (self.write(&content), turn).0).await.map_err(unwritable)?
    }

    fn write(self, content: &Shape) -> Result<Bytes, Problem> {
        let json = serde_json::to_string(content).map_err(unwritable)?;
        Ok(match self {
            Self::Json => {
                let mut written = Vec::new();
                as_python_writes(&json, &mut written);
                written.into()
            }
            Self::Yaml => yaml(&json)?.into(),
        })
    }
}

impl Api {
    /// For content that may have unloaded returns. JSON is then streamed.
    pub(super) async fn reply(&self, accept: Accept, content: Shape) -> Result<Response, StoreError> {
        let unloaded = content.unloaded();
        if unloaded.is_empty() || accept == Accept::Yaml {
            return Ok(accept.reply(self.loaded(content).await?).await);
        }
        let pieces = content.texts().into_iter().flat_map(|text| [Piece::Value, Piece::Text(text)]).skip(1);
        drop(content);
        Ok(accept.respond(self.body_of(pieces, unloaded, as_python_writes).await?))
    }

    pub(super) async fn loaded(&self, mut content: Shape) -> Result<Shape, StoreError> {
        let loaded: Vec<_> = self.jobs.history.loaded(content.unloaded()).try_collect().await?;
        content.load(&mut loaded.into_iter());
        Ok(content)
    }
}

/// Seconds since 1970, as Python's `time.time()` gives them.
pub fn epoch_seconds(time: Timestamp) -> f64 {
    time.micros() as f64 / 1e6
}

fn unwritable(error: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "unwritable", format!("the reply cannot be written: {error}"))
}

fn yaml(json: &str) -> Result<String, Problem> {
    let mut value: Value = serde_json::from_str(&big_integers::mark(json, Syntax::Json)).map_err(unwritable)?;
    value.sort_all_objects();
    let mut options = serde_saphyr::SerializerOptions::default();
    options.compact_list_indent = true;
    options.prefer_block_scalars = false;
    let yaml = serde_saphyr::to_string_with_options(&value, options).map_err(unwritable)?;
    Ok(big_integers::restore(&yaml).into_owned())
}

/// A space after each comma and colon, and ASCII alone. Scripts cut salt-api's replies with `sed`, and old clients
/// guess a charset.
fn as_python_writes(json: &str, out: &mut Vec<u8>) {
    out.reserve(json.len() + json.len() / 8);
    let mut in_string = false;
    let mut escaped = false;
    for character in json.chars() {
        match (character, in_string) {
            (',' | ':', false) => out.extend([character as u8, b' ']),
            (' ' | '\n' | '\r' | '\t', false) => {}
            (..='~', _) => out.push(character as u8),
            _ => character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| drop(write!(out, "\\u{unit:04x}"))),
        }
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
    }
}

/// For the reference: a reply with this status, in either format, that has the keys of its example.
pub fn described(status: &str, description: &str, example: Value) -> BTreeMap<String, RefOr<openapi::Response>> {
    let schema: Schema = match example.as_object() {
        Some(fields) => fields.keys().fold(ObjectBuilder::new(), |schema, key| schema.required(key)).into(),
        None => ArrayBuilder::new().items(ObjectBuilder::new()).into(),
    };
    let content = ContentBuilder::new().schema(Some(schema)).example(Some(example)).build();
    let response =
        ResponseBuilder::new().description(description).content(JSON, content.clone()).content(YAML, content);
    let mut responses = <super::errors::Errors as utoipa::IntoResponses>::responses();
    responses.insert(status.into(), response.build().into());
    responses
}

/// Declares a type for `responses(..)` that stands for one such reply, and for the errors.
macro_rules! describe {
    ($name:ident, $status:literal, $description:literal, $example:tt) => {
        struct $name;

        impl utoipa::IntoResponses for $name {
            fn responses() -> std::collections::BTreeMap<String, utoipa::openapi::RefOr<utoipa::openapi::Response>> {
                $crate::http::compat::reply::described(stringify!($status), $description, serde_json::json!($example))
            }
        }
    };
}

pub(super) use describe;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_laid_out_as_python_does_it() {
        let mut written = Vec::new();
        as_python_writes(r#"{"a,\\":[1,  "\": é😀"],"b":{}}"#, &mut written);
        assert_eq!(String::from_utf8(written).unwrap(), r#"{"a,\\": [1, "\": \u00e9\ud83d\ude00"], "b": {}}"#);
    }

    #[test]
    fn the_format_with_the_most_weight_is_chosen() {
        for (types, format) in [
            ("", Some(Accept::Json)),
            ("Application/X-YAML, */*", Some(Accept::Yaml)),
            ("application/x-yaml;q=0.5, application/json", Some(Accept::Json)),
            ("text/html, *; q=.2, */*; q=.2", Some(Accept::Json)),
            ("text/html", None),
        ] {
            assert_eq!(Accept::best_of(types), format, "{types}");
        }
    }
}
