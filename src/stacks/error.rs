use crate::{
    db::DbError,
    identity::IdentityError,
    jobs::JobError,
    model::document::{Fault, summary},
    policy::PolicyError,
};

#[derive(Debug, thiserror::Error)]
pub enum StackError {
    /// The text is not JSON or YAML.
    #[error("{0}")]
    Unreadable(String),
    #[error("{}", summary(.0))]
    Invalid(Vec<Fault>),
    /// Also for a stack that the caller may not see.
    #[error("there is no stack {0:?}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Db(#[from] DbError),
    #[error(transparent)]
    Job(#[from] JobError),
}

impl From<IdentityError> for StackError {
    fn from(error: IdentityError) -> Self {
        Self::Policy(error.into())
    }
}
