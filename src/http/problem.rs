//! The one place where errors become HTTP.

use std::{fmt::Display, time::Duration};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::{
    actions::ActionError,
    api::{
        problem::{Fault, ProblemDocument},
        text::TextError,
    },
    db::DbError,
    engine::EngineError,
    identity::{AdminError, IdentityError},
    jobs::JobError,
    model::{Jid, document},
    policy::PolicyError,
    returner::StoreError,
    rollouts::RolloutError,
    stacks::StackError,
    webhooks::WebhookError,
};

pub const MEDIA_TYPE: &str = "application/problem+json";
pub const DENIED_BY_RULE: &str = "denied_by_rule";
/// The code of a refusal by the master's `authorized_ips`.
pub const ADDRESS_REFUSED: &str = "address_refused";
const RETRY_SOON: Duration = Duration::from_secs(2);

/// A request's failure. It is sent as a [`ProblemDocument`].
#[derive(Clone, Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub code: &'static str,
    pub detail: String,
    jid: Option<Jid>,
    errors: Vec<Fault>,
    /// In seconds.
    retry_after: Option<u32>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Display) -> Self {
        Self { status, code, detail: detail.to_string(), jid: None, errors: Vec::new(), retry_after: None }
    }

    pub fn document(&self) -> ProblemDocument {
        ProblemDocument {
            r#type: "about:blank".into(),
            title: self.status.canonical_reason().unwrap_or_default().into(),
            status: self.status.as_u16(),
            code: self.code.into(),
            detail: self.detail.clone(),
            jid: self.jid.clone(),
            errors: self.errors.clone(),
        }
    }

    /// The body cannot be read at all.
    pub fn malformed(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed_request", detail)
    }

    /// The body's type or charset is none that saltgate reads.
    pub fn unsupported(detail: impl Display) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", detail)
    }

    /// The body can be read, and a field is wrong.
    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_request", detail)
    }

    /// A document has mistakes.
    pub fn of_faults(faults: &[document::Fault]) -> Self {
        let each = faults.iter().map(|fault| Fault { path: fault.path.clone(), detail: fault.detail.clone() });
        Self::invalid(document::summary(faults)).with_errors(each.collect())
    }

    pub fn unauthorized(code: &'static str, detail: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, code, detail)
    }

    pub fn forbidden(detail: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", detail)
    }

    pub fn method_not_allowed() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route does not take that method")
    }

    pub fn too_many(code: &'static str, detail: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, code, detail).retry_after(RETRY_SOON)
    }

    /// Nothing was done, and the same request may work soon.
    pub fn unavailable(code: &'static str, detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail).retry_after(RETRY_SOON)
    }

    /// For a reply to a call. The store's own error would invite a retry, which would run the call twice.
    pub fn unread(cause: StoreError) -> Self {
        let detail = format!("the call has run, but its returns cannot be read now; look its job up later: {cause}");
        Self::new(StatusCode::GATEWAY_TIMEOUT, "outcome_unknown", detail)
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some((wait.as_secs_f64().ceil() as u32).max(1)), ..self }
    }

    pub fn with_jid(self, jid: &Jid) -> Self {
        Self { jid: Some(jid.clone()), ..self }
    }

    pub fn with_errors(self, errors: Vec<Fault>) -> Self {
        Self { errors, ..self }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status;
        let body = serde_json::to_vec(&self.document()).unwrap_or_default();
        let mut response =
            (status, [(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE))], body).into_response();
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // For the request's log line.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<IdentityError> for Problem {
    fn from(error: IdentityError) -> Self {
        match error {
            IdentityError::InvalidCredentials => Self::unauthorized("invalid_credentials", error),
            IdentityError::TokenInvalid => Self::unauthorized("token_invalid", error),
            IdentityError::TokenExpired => Self::unauthorized("token_expired", error),
            IdentityError::TokenRevoked => Self::unauthorized("token_revoked", error),
            IdentityError::NoPermissions => Self::new(StatusCode::FORBIDDEN, "no_permissions", error),
            IdentityError::Forbidden(_) => Self::forbidden(error),
            IdentityError::Invalid(_) => Self::invalid(error),
            IdentityError::Throttled { retry_after } => {
                Self::too_many("too_many_logins", error).retry_after(retry_after)
            }
            IdentityError::Provider(_) => Self::unavailable("provider_unavailable", error),
            IdentityError::NoSignOn => Self::not_found(error),
            IdentityError::SignOn(_) => Self::unauthorized("sign_on_failed", error),
            IdentityError::Engine(error) => error.into(),
            IdentityError::Db(error) => error.into(),
            IdentityError::Config(_) => Self::unavailable("misconfigured", error),
        }
    }
}

impl From<PolicyError> for Problem {
    fn from(error: PolicyError) -> Self {
        match error {
            PolicyError::TokenExpired => IdentityError::TokenExpired.into(),
            PolicyError::TokenRevoked => IdentityError::TokenRevoked.into(),
            PolicyError::NoPermissions => IdentityError::NoPermissions.into(),
            PolicyError::Forbidden(_) => Self::forbidden(error),
            PolicyError::Denied(_) => Self::new(StatusCode::FORBIDDEN, DENIED_BY_RULE, error),
            PolicyError::BadCall(_) => Self::invalid(error),
            PolicyError::Engine(error) => error.into(),
            PolicyError::Db(error) => error.into(),
        }
    }
}

impl From<EngineError> for Problem {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Unavailable(_) => Self::unavailable("master_unavailable", error),
            EngineError::Busy => Self::unavailable("overloaded", error),
            // No `Retry-After`: to send it again could run it twice.
            EngineError::Unanswered(_) => Self::new(StatusCode::GATEWAY_TIMEOUT, "outcome_unknown", error),
            EngineError::TokenUnknown => Self::unauthorized("login_again", format!("{error}: log in again")),
            EngineError::Refused(_) | EngineError::Unresolvable(_) => Self::forbidden(error),
            EngineError::NoMinions => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "no_minions_matched", error),
            EngineError::BadTarget(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_target", error),
            EngineError::BadCall(_) => Self::invalid(error),
        }
    }
}

impl From<DbError> for Problem {
    fn from(error: DbError) -> Self {
        Self::unavailable("database_unavailable", error)
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::unavailable("database_unavailable", error),
            StoreError::SpoolFull(_) => Self::unavailable("spool_full", error),
            StoreError::Refused(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "store_refused", error),
        }
    }
}

impl From<JobError> for Problem {
    fn from(error: JobError) -> Self {
        let jid = error.jid().cloned();
        let problem = match error {
            JobError::Invalid(_) => Self::invalid(error),
            JobError::Forbidden(_) => Self::forbidden(error),
            JobError::NotFound(_) => Self::not_found(error),
            JobError::Conflict(_) => Self::new(StatusCode::CONFLICT, "conflict", error),
            JobError::Held(_) => Self::new(StatusCode::CONFLICT, "held", error),
            JobError::TooManyCalls(_) => Self::too_many("too_many_calls", error),
            JobError::KeyReused => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", error),
            JobError::KeyUnsettled => Self::new(StatusCode::CONFLICT, "outcome_unknown", error),
            JobError::Unanswered { .. } | JobError::Stopping => {
                Self::new(StatusCode::GATEWAY_TIMEOUT, "outcome_unknown", error)
            }
            JobError::NotStored { .. } => Self::new(StatusCode::INSUFFICIENT_STORAGE, "not_stored", error),
            JobError::Policy(error) => error.into(),
            JobError::Engine(error) => error.into(),
            JobError::Store(error) => error.into(),
            JobError::Db(error) => error.into(),
        };
        Self { jid, ..problem }
    }
}

impl From<ActionError> for Problem {
    fn from(error: ActionError) -> Self {
        match error {
            ActionError::Invalid(faults) => Self::of_faults(&faults),
            ActionError::Job(error) => error.into(),
        }
    }
}

impl From<AdminError> for Problem {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::Taken(_) | AdminError::Busy => Self::new(StatusCode::CONFLICT, "conflict", error),
            AdminError::LastAdmin(_) => Self::new(StatusCode::CONFLICT, "last_admin", error),
            AdminError::Missing(_) => Self::not_found(error),
            AdminError::Invalid(_) => Self::invalid(error),
            AdminError::Db(error) => error.into(),
        }
    }
}

impl From<RolloutError> for Problem {
    fn from(error: RolloutError) -> Self {
        JobError::from(error).into()
    }
}

impl From<WebhookError> for Problem {
    fn from(error: WebhookError) -> Self {
        match error {
            WebhookError::Invalid(_) => Self::invalid(error),
            WebhookError::NotFound(_) => Self::not_found(error),
            WebhookError::Conflict(_) => Self::new(StatusCode::CONFLICT, "conflict", error),
            WebhookError::Identity(error) => error.into(),
            WebhookError::Policy(error) => error.into(),
            WebhookError::Db(error) => error.into(),
        }
    }
}

impl From<StackError> for Problem {
    fn from(error: StackError) -> Self {
        match error {
            StackError::Unreadable(_) => Self::malformed(error),
            StackError::Invalid(faults) => Self::of_faults(&faults),
            StackError::NotFound(_) => Self::not_found(error),
            StackError::Conflict(_) => Self::new(StatusCode::CONFLICT, "conflict", error),
            StackError::Forbidden(_) => Self::forbidden(error),
            StackError::Policy(error) => error.into(),
            StackError::Db(error) => error.into(),
            StackError::Job(error) => error.into(),
        }
    }
}

impl From<TextError> for Problem {
    fn from(error: TextError) -> Self {
        match error {
            TextError::UnknownCharset(_) => Self::unsupported(format!("Content-Type: {error}")),
            TextError::Malformed(_) => Self::malformed(format!("the body is {error}")),
        }
    }
}
