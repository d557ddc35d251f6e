//! Fields and headers that several routes take.

use std::time::Duration;

use axum::{extract::FromRequestParts, http::request::Parts};
use serde::Deserialize;

use crate::{
    http::{
        body::{Query, Text},
        problem::Problem,
    },
    jobs::IdempotencyKey,
    model::EventId,
};

/// A time in seconds, of a day at most.
#[derive(Clone, Copy, Debug, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "f64")]
#[schema(value_type = f64, minimum = 0, maximum = 86400)]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= 86_400.0);
        duration.map(Self).ok_or("must be from 0 to 86400 seconds")
    }
}

/// The most items on a page: 100 unless it is given.
#[derive(Clone, Copy, Debug, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "i64")]
#[schema(value_type = u32, minimum = 1, maximum = 1000)]
pub struct Limit(usize);

impl Default for Limit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<i64> for Limit {
    type Error = &'static str;

    fn try_from(limit: i64) -> Result<Self, Self::Error> {
        usize::try_from(limit).ok().filter(|limit| (1..=1000).contains(limit)).map(Self).ok_or("must be from 1 to 1000")
    }
}

impl Limit {
    pub fn get(self) -> usize {
        self.0
    }

    /// One more than the page takes, which shows whether there is a next page.
    pub fn to_fetch(self) -> usize {
        self.0 + 1
    }

    /// Cuts what was fetched to a page, and gives the cursor of the next.
    pub fn cut<T, C>(self, items: &mut Vec<T>, cursor: impl FnOnce(&T) -> C) -> Option<C> {
        let has_more = items.len() > self.0;
        items.truncate(self.0);
        items.last().filter(|_| has_more).map(cursor)
    }
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub cursor: Option<EventId>,
}

/// The query string of a route that starts a job.
#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// As the body's `wait`, where that is not given.
    pub wait: Option<Seconds>,
}

impl<S: Sync> FromRequestParts<S> for WaitQuery {
    type Rejection = Problem;

    /// Any other field of a call would be ignored here, and the call would run without it.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        const OF_THE_BODY: &str = "master tgt tgt_type fun arg kwarg metadata timeout batch batch_wait max_failures check \
            deliver_within not_before not_after preview subset roster parameters";
        let mut given = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        if let Some((name, _)) = given.find(|(name, _)| OF_THE_BODY.split(' ').any(|field| field == name)) {
            return Err(Problem::invalid(format!("query string: {name} belongs in the body")));
        }
        Query::from_request_parts(parts, state).await.map(|Query(query)| query)
    }
}

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Idempotency {
    /// A repeat with this key, for a day and on any replica, gets the first request's job and runs nothing.
    #[param(rename = "Idempotency-Key", nullable = false, min_length = 1, max_length = 255, pattern = "^[ -~]+$")]
    key: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Idempotency {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Some(value) = parts.headers.get("idempotency-key") else { return Ok(Self { key: None }) };
        let key = value.to_str().ok().filter(|key| (1..=255).contains(&key.len()));
        let key = key.ok_or_else(|| Problem::invalid("Idempotency-Key: must be 1 to 255 ASCII characters"))?;
        Ok(Self { key: Some(key.to_owned()) })
    }
}

impl Idempotency {
    /// A repeat may differ in its spacing, in the order of its keys, and in how long it waits.
    pub fn of(self, kind: &str, body: &Text) -> Result<Option<IdempotencyKey>, Problem> {
        if self.key.is_none() {
            return Ok(None);
        }
        let mut fields: crate::model::Map = body.parse()?;
        fields.remove("wait");
        Ok(self.of_request(serde_json::json!([kind, fields])))
    }

    pub fn of_request(self, mut request: serde_json::Value) -> Option<IdempotencyKey> {
        request.sort_all_objects();
        self.key.map(|key| IdempotencyKey { key, request: request.to_string() })
    }
}
