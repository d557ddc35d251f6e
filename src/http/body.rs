//! Reads what requests bring: bodies as people really send them, queries and path parameters.

use std::time::Duration;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use http_body_util::BodyExt;
use mime::Mime;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, problem::Problem};
use crate::{
    auth::Principal,
    model::{Map, depth, yaml},
};

const MAX_NESTING: usize = 64;
/// For a body that comes before any token has been checked.
const MAX_ANONYMOUS_SIZE: usize = 1 << 20;
const READ_WITHIN: Duration = Duration::from_secs(60);
/// Above this, parsing would hold up the other requests of its thread.
const PARSE_IN_PLACE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Yaml,
    Form,
    /// `text/plain`, or no type at all.
    Unstated,
}

/// A body as text, without a byte-order mark.
pub struct Text {
    pub format: Format,
    pub text: String,
}

impl FromRequest<Api> for Text {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Api) -> Result<Self, Problem> {
        let (format, charset) = content_type(request.headers())?;
        let limit = match request.extensions().get::<Principal>() {
            Some(_) => api.options.max_body_size,
            None => api.options.max_body_size.min(MAX_ANONYMOUS_SIZE),
        };
        Ok(Self { format, text: decode(read(request, api, limit).await?, charset.as_deref())? })
    }
}

pub async fn read(request: Request, api: &Api, limit: usize) -> Result<Vec<u8>, Problem> {
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            format!("the body is over the limit of {limit} bytes"),
        )
    };
    let mut body = request.into_body();
    if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(too_large());
    }
    let all = async {
        let (mut bytes, mut budget) = (Vec::new(), Vec::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Problem::malformed(format!("the body broke off: {error}")))?;
            let Ok(data) = frame.into_data() else { continue };
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            if bytes.len() + data.len() > 4096 {
                let share = api.0.load.body_bytes.try_acquire_many(u32::try_from(data.len()).unwrap_or(u32::MAX));
                let share =
                    share.map_err(|_| Problem::unavailable("overloaded", "too many large requests are under way"))?;
                match budget.first_mut() {
                    Some(held) => tokio::sync::SemaphorePermit::merge(held, share),
                    None => budget.push(share),
                }
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    };
    tokio::time::timeout(READ_WITHIN, all).await.map_err(|_| {
        let detail = format!("the body did not arrive within {} seconds", READ_WITHIN.as_secs());
        Problem::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail)
    })?
}

fn unsupported(detail: String) -> Problem {
    Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", detail)
}

/// The format, and the charset in lower case.
pub fn content_type(headers: &HeaderMap) -> Result<(Format, Option<String>), Problem> {
    let Some(value) = headers.get(header::CONTENT_TYPE).filter(|value| !value.is_empty()) else {
        return Ok((Format::Unstated, None));
    };
    let text = String::from_utf8_lossy(value.as_bytes()).replace(' ', "");
    let refusal = || unsupported(format!("Content-Type: {text:?} is not JSON, YAML or a form"));
    let media: Mime = text.trim_end_matches(';').parse().map_err(|_| refusal())?;
    let format = match (media.subtype().as_str(), media.suffix().map(|suffix| suffix.as_str())) {
        ("json", _) | (_, Some("json")) => Format::Json,
        ("yaml" | "x-yaml", _) | (_, Some("yaml")) => Format::Yaml,
        ("x-www-form-urlencoded", _) => Format::Form,
        ("plain", _) => Format::Unstated,
        _ => return Err(refusal()),
    };
    Ok((format, media.get_param(mime::CHARSET).map(|charset| charset.as_str().to_ascii_lowercase())))
}

/// A byte-order mark is believed before the header. Windows tools write UTF-16 with one.
pub fn decode(bytes: Vec<u8>, charset: Option<&str>) -> Result<String, Problem> {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = units.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok();
        text.filter(|_| rest.is_empty()).ok_or_else(|| Problem::malformed("the body is not valid UTF-16"))
    };
    let utf8 = |bytes| {
        String::from_utf8(bytes)
            .map_err(|error| Problem::malformed(format!("the body is not UTF-8: {}", error.utf8_error())))
    };
    match (bytes.as_slice(), charset) {
        ([0xef, 0xbb, 0xbf, rest @ ..], _) => utf8(rest.to_vec()),
        ([0xff, 0xfe, rest @ ..], _) | (rest, Some("utf-16le")) => utf16(rest, u16::from_le_bytes),
        ([0xfe, 0xff, rest @ ..], _) | (rest, Some("utf-16be" | "utf-16")) => utf16(rest, u16::from_be_bytes),
        // Java's HTTP clients claim Latin-1 by default, whatever they send.
        (_, Some("iso-8859-1" | "latin1")) if str::from_utf8(&bytes).is_err() => {
            Ok(bytes.into_iter().map(char::from).collect())
        }
        _ => utf8(bytes),
    }
}

impl Text {
    /// `curl -d` calls every body a form.
    pub fn is_json(&self) -> bool {
        self.format == Format::Json || (self.format != Format::Yaml && self.text.trim_start().starts_with(['{', '[']))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        if self.text.trim().is_empty() {
            return Err(Problem::malformed("the body is empty"));
        }
        if self.is_json() {
            return from_json(&self.text);
        }
        let value = match self.format {
            Format::Form => form_urlencoded::parse(self.text.as_bytes())
                .into_owned()
                .map(|(name, value)| (name, value.into()))
                .collect::<Map>()
                .into(),
            _ => from_yaml(&self.text)?,
        };
        serde_path_to_error::deserialize(value).map_err(field_error)
    }

    /// Runs a parser, off the runtime if the text is large.
    pub async fn parse_with<T: Send + 'static>(
        self,
        parser: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        if self.text.len() <= PARSE_IN_PLACE {
            return parser(&self);
        }
        static AT_ONCE: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);
        let _turn = AT_ONCE.acquire().await;
        tokio::task::spawn_blocking(move || parser(&self)).await.map_err(Problem::malformed)?
    }
}

fn too_deep() -> Problem {
    Problem::malformed(format!("the body is nested more than {MAX_NESTING} deep"))
}

pub fn from_yaml(text: &str) -> Result<Value, Problem> {
    let value =
        yaml::parse(text).map_err(|error| Problem::malformed(format!("the body is not valid YAML: {error}")))?;
    if depth(&value) > MAX_NESTING { Err(too_deep()) } else { Ok(value) }
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    if json_nesting(text) > MAX_NESTING {
        return Err(too_deep());
    }
    let broken = |error: &serde_json::Error| Problem::malformed(format!("the body is not valid JSON: {error}"));
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut parser)
        .map_err(|error| if error.inner().is_data() { field_error(error) } else { broken(error.inner()) })?;
    parser.end().map(|()| value).map_err(|error| broken(&error))
}

fn json_nesting(text: &str) -> usize {
    let (mut level, mut deepest, mut in_string, mut bytes) = (0_usize, 0, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => (level, deepest) = (level + 1, deepest.max(level + 1)),
            (b']' | b'}', false) => level = level.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

fn field_error<E: std::fmt::Display>(error: serde_path_to_error::Error<E>) -> Problem {
    let cause: String = error.inner().to_string().chars().take(500).collect();
    match error.path().to_string().as_str() {
        "." => Problem::invalid(cause),
        field => Problem::invalid(format!("{field}: {cause}")),
    }
}

/// A body of named fields, as JSON, YAML or a form.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<Api> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Api) -> Result<Self, Problem> {
        Text::from_request(request, api).await?.parse_with(Text::fields).await.map(Self)
    }
}

impl Text {
    /// As [`Text::parse`]. serde would also take a struct's fields from a list, by their order.
    pub fn fields<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        if self.text.trim_start().starts_with('[') {
            return Err(Problem::invalid("the body must be a map of fields, not a list"));
        }
        self.parse()
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|error| Problem::invalid(error.body_text().trim_start_matches("Failed to deserialize ")))
    }
}

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Problem::not_found(error.body_text()))
    }
}
