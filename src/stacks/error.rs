use super::template::Fault;
use crate::{auth::AuthError, db::DbError};

#[derive(Debug, thiserror::Error)]
pub enum StackError {
    /// The text is not JSON or YAML.
    #[error("{0}")]
    Unreadable(String),
    #[error("{}", summary(.0))]
    Invalid(Vec<Fault>),
    /// Also what someone else's stack is.
    #[error("there is no stack {0:?}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Db(#[from] DbError),
}

fn summary(faults: &[Fault]) -> String {
    match faults {
        [] => "the stack is not valid".into(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    }
}
