use crate::{
    auth::AuthError,
    db::DbError,
    jobs::JobError,
    model::document::{Fault, summary},
};

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("{}", summary(.0))]
    Invalid(Vec<Fault>),
    #[error(transparent)]
    Job(#[from] JobError),
}

impl From<AuthError> for ActionError {
    fn from(error: AuthError) -> Self {
        Self::Job(error.into())
    }
}

impl From<DbError> for ActionError {
    fn from(error: DbError) -> Self {
        Self::Job(error.into())
    }
}
