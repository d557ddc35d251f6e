//! Extracts what the routes that start a job take beside their body.

use axum::{extract::FromRequestParts, http::request::Parts};

use crate::{
    api::wait::WaitQuery,
    http::{body::Text, extract::Query, problem::Problem},
    jobs::IdempotencyKey,
};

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
