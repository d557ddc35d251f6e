//! Reads a body as JSON, YAML or a form, within the limits on its size.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, Request},
    http::{HeaderMap, StatusCode, header},
};
use http_body_util::BodyExt;
use mime::Mime;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{problem::Problem, shedder::RequestPermit};
use crate::{
    api::text,
    model::{
        Map,
        big_integers::{self, Syntax},
        depth,
        yaml::{self, Size},
    },
    salt::arguments::split_keyword,
    tasks::Offload,
};

const MAX_NESTING: usize = 64;
/// A parsed value takes up to hundreds of bytes of memory, however short its text, so values are limited too: a body
/// may have its limit in bytes divided by this, or [`MIN_VALUES`] if that is more.
const BYTES_PER_VALUE: usize = 32;
const MIN_VALUES: usize = 32_768;
/// A body up to this size takes nothing from the pool of bytes, so calls and logins get past uploads.
const SMALL_BODY: usize = 4096;
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Above this, parsing would hold up the other requests of its thread.
const MAX_PARSED_ON_RUNTIME: usize = 64 << 10;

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
    /// The most bytes that it may have, also with its aliases expanded.
    pub limit: usize,
}

impl<S: Sync> FromRequest<S> for Text {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let (format, charset) = content_type(request.headers())?;
        let (bytes, limit) = read(request).await?;
        Ok(Self { format, text: text::decode(&bytes, charset.as_deref())?, limit })
    }
}

fn too_large(detail: String) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail)
}

/// The bytes, and the limit on them for this caller.
pub async fn read(request: Request) -> Result<(Vec<u8>, usize), Problem> {
    let permit = request.extensions().get::<Arc<RequestPermit>>().cloned();
    let permit = permit.ok_or_else(|| Problem::malformed("this request takes no body"))?;
    let limit = permit.max_body_size();
    let too_large = || too_large(format!("the body is over the limit of {limit} bytes"));
    let mut body = request.into_body();
    if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(too_large());
    }
    let all = async {
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Problem::malformed(format!("the body broke off: {error}")))?;
            let Ok(data) = frame.into_data() else { continue };
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            if bytes.len() + data.len() > SMALL_BODY {
                permit.take_bytes(data.len())?;
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, limit))
    };
    tokio::time::timeout(READ_TIMEOUT, all).await.map_err(|_| {
        let detail = format!("the body did not arrive within {} seconds", READ_TIMEOUT.as_secs());
        Problem::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail)
    })?
}

/// The format, and the charset if the header names one.
pub fn content_type(headers: &HeaderMap) -> Result<(Format, Option<String>), Problem> {
    let Some(value) = headers.get(header::CONTENT_TYPE).filter(|value| !value.is_empty()) else {
        return Ok((Format::Unstated, None));
    };
    let text = String::from_utf8_lossy(value.as_bytes()).replace(' ', "");
    let refusal = || Problem::unsupported(format!("Content-Type: {text:?} is not JSON, YAML or a form"));
    let media: Mime = text.trim_end_matches(';').parse().map_err(|_| refusal())?;
    let format = match (media.subtype().as_str(), media.suffix().map(|suffix| suffix.as_str())) {
        ("json", _) | (_, Some("json")) => Format::Json,
        ("yaml" | "x-yaml", _) | (_, Some("yaml")) => Format::Yaml,
        ("x-www-form-urlencoded", _) => Format::Form,
        ("plain", _) => Format::Unstated,
        _ => return Err(refusal()),
    };
    Ok((format, media.get_param(mime::CHARSET).map(|charset| charset.to_string())))
}

impl Text {
    /// It goes by the text too, since `curl -d` labels every body as a form.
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

    /// Checks the body's size, and runs a parser: off the runtime, unless the body is sure to be small.
    pub async fn parse_with<T: Send + 'static>(
        self,
        parser: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        // A YAML alias can expand a short text. It begins with `*`, which a form may write as `%2A`.
        if self.text.len() > MAX_PARSED_ON_RUNTIME || (!self.is_json() && self.text.contains(['*', '%'])) {
            return self.parse_off_runtime(parser).await;
        }
        self.check_expanded_size().and_then(|()| parser(&self))
    }

    /// For a parser that may have much to do even for a short text. Short texts do not wait for long ones.
    pub async fn parse_off_runtime<T: Send + 'static>(
        self,
        parser: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        static SHORT: Offload = Offload::new(4);
        static LONG: Offload = Offload::new(4);
        let threads = if self.text.len() > MAX_PARSED_ON_RUNTIME { &LONG } else { &SHORT };
        threads.run(move || self.check_expanded_size().and_then(|()| parser(&self))).await
    }

    /// Measures the body without building its values, in each way that a route may read it.
    fn check_expanded_size(&self) -> Result<(), Problem> {
        if self.format == Format::Form {
            self.check_size(Size { values: self.text.split('&').count(), bytes: 0 })?;
        }
        self.check_size(match self.is_json() {
            true => Size { values: measure_json(&self.text).values, bytes: 0 },
            false => yaml::measure(&self.text).map_err(bad_yaml)?,
        })
    }

    /// Salt reads an argument such as `x=[0,0]` as YAML, and so does saltgate later on.
    pub fn check_arguments<'a>(&self, arguments: impl IntoIterator<Item = &'a Value>) -> Result<(), Problem> {
        let mut size = Size::default();
        let mut open = Vec::from_iter(arguments);
        while let Some(argument) = open.pop() {
            open.extend(argument.as_array().into_iter().flatten());
            let text = argument.as_str().filter(|text| text.contains(['[', '{']) && !text.contains('\n'));
            if let Some(text) = text.map(|text| split_keyword(text).map_or(text, |(_, value)| value)) {
                size += yaml::measure(text).map_err(|error| Problem::malformed(format!("arg: {error}")))?;
                self.check_size(size)?;
            }
        }
        Ok(())
    }

    pub fn check_size(&self, Size { values, bytes }: Size) -> Result<(), Problem> {
        let limit = self.limit;
        let max_values = (self.limit / BYTES_PER_VALUE).max(MIN_VALUES);
        if values > max_values {
            return Err(too_large(format!("the body is over the limit of {max_values} values")));
        }
        if bytes > limit {
            return Err(too_large(format!("with its aliases expanded, the body is over the limit of {limit} bytes")));
        }
        Ok(())
    }
}

fn bad_yaml(error: yaml::BadYaml) -> Problem {
    Problem::malformed(format!("the body is not valid YAML: {error}"))
}

fn too_deep() -> Problem {
    Problem::malformed(format!("the body is nested more than {MAX_NESTING} deep"))
}

pub fn from_yaml(text: &str) -> Result<Value, Problem> {
    let value = yaml::parse(text).map_err(bad_yaml)?;
    if depth(&value) > MAX_NESTING { Err(too_deep()) } else { Ok(value) }
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    if measure_json(text).nesting > MAX_NESTING {
        return Err(too_deep());
    }
    let broken = |error: &serde_json::Error| Problem::malformed(format!("the body is not valid JSON: {error}"));
    let text = big_integers::quote(text, Syntax::Json);
    let mut parser = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut parser)
        .map_err(|error| if error.inner().is_data() { field_error(error) } else { broken(error.inner()) })?;
    parser.end().map(|()| value).map_err(|error| broken(&error))
}

struct JsonShape {
    nesting: usize,
    /// An empty list or map counts twice.
    values: usize,
}

fn measure_json(text: &str) -> JsonShape {
    let mut shape = JsonShape { nesting: 0, values: 1 };
    let mut level = 0_usize;
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => {
                level += 1;
                shape = JsonShape { nesting: shape.nesting.max(level), values: shape.values + 1 };
            }
            (b']' | b'}', false) => level = level.saturating_sub(1),
            (b',', false) => shape.values += 1,
            _ => {}
        }
    }
    shape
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

impl<S: Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        Text::from_request(request, state).await?.parse_with(Text::fields).await.map(Self)
    }
}

impl Text {
    /// As [`Text::parse`], but refuses a list, from which serde would fill a struct's fields by position.
    pub fn fields<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        if self.text.trim_start().starts_with('[') {
            return Err(Problem::invalid("the body must be a map of fields, not a list"));
        }
        self.parse()
    }

    /// As [`Text::fields`], for a body that may be left out.
    pub fn optional_fields<T: DeserializeOwned + Default>(&self) -> Result<T, Problem> {
        if self.text.trim().is_empty() { Ok(T::default()) } else { self.fields() }
    }

    /// As [`Text::fields`], where one field is data to store, and keeps its integers of any size.
    pub fn fields_with_data<T: DeserializeOwned>(&self, field: &str) -> Result<T, Problem> {
        let syntax = if self.is_json() { Syntax::Json } else { Syntax::Yaml };
        let std::borrow::Cow::Owned(text) = big_integers::mark(&self.text, syntax) else { return self.fields() };
        let mut fields = Self { text, ..*self }.fields()?;
        big_integers::keep_only_in(field, &mut fields);
        serde_path_to_error::deserialize(fields).map_err(field_error)
    }
}
