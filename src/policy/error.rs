use super::rules::Denied;
use crate::{
    db::DbError,
    engine::EngineError,
    identity::{IdentityError, Lapse},
};

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("the user has no permissions")]
    NoPermissions,
    #[error("the token has expired")]
    TokenExpired,
    #[error("the token has been revoked")]
    TokenRevoked,
    /// By the caller's permissions.
    #[error("{0}")]
    Forbidden(String),
    /// By a rule.
    #[error("{0}")]
    Denied(Denied),
    #[error("{0}")]
    BadCall(String),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Db(#[from] DbError),
}

/// For work that goes by a stored owner's rights. What stops that owner stops the call.
impl From<IdentityError> for PolicyError {
    fn from(error: IdentityError) -> Self {
        match error {
            IdentityError::NoPermissions => Self::NoPermissions,
            IdentityError::TokenExpired => Self::TokenExpired,
            IdentityError::TokenRevoked => Self::TokenRevoked,
            IdentityError::Invalid(why) => Self::BadCall(why),
            IdentityError::Engine(error) => Self::Engine(error),
            IdentityError::Db(error) => Self::Db(error),
            other => Self::Forbidden(other.to_string()),
        }
    }
}

impl From<Lapse> for PolicyError {
    fn from(lapse: Lapse) -> Self {
        match lapse {
            Lapse::Expired => Self::TokenExpired,
            Lapse::Revoked => Self::TokenRevoked,
            Lapse::Forgotten => EngineError::TokenUnknown.into(),
        }
    }
}
