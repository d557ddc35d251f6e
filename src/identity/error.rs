use std::time::Duration;

use crate::{config::ConfigError, db::DbError, engine::EngineError};

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("the username, password or eauth is wrong")]
    InvalidCredentials,
    #[error("the user has no permissions")]
    NoPermissions,
    #[error("the token is not valid")]
    TokenInvalid,
    #[error("the token has expired")]
    TokenExpired,
    #[error("the token has been revoked")]
    TokenRevoked,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    #[error("too many failed or waiting logins; try again in {} s", retry_after.as_secs())]
    Throttled { retry_after: Duration },
    #[error("the OpenID Connect provider is unavailable: {0}")]
    Provider(String),
    #[error("this gateway has no single sign-on: it takes --oidc-client-id")]
    NoSignOn,
    #[error("the sign-on has failed: {0}")]
    SignOn(String),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Db(#[from] DbError),
    #[error("{0}")]
    Config(#[from] ConfigError),
}

/// Why a token that was valid no longer is.
#[derive(Clone, Copy, Debug)]
pub enum Lapse {
    Expired,
    Revoked,
    /// The master no longer knows its Salt token.
    Forgotten,
}

impl From<Lapse> for IdentityError {
    fn from(lapse: Lapse) -> Self {
        match lapse {
            Lapse::Expired => Self::TokenExpired,
            Lapse::Revoked => Self::TokenRevoked,
            Lapse::Forgotten => EngineError::TokenUnknown.into(),
        }
    }
}
