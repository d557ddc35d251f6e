use crate::{
    db::DbError,
    jobs::JobError,
    model::document::{Fault, summary},
    policy::PolicyError,
};

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("{}", summary(.0))]
    Invalid(Vec<Fault>),
    #[error(transparent)]
    Job(#[from] JobError),
}

impl From<PolicyError> for ActionError {
    fn from(error: PolicyError) -> Self {
        Self::Job(error.into())
    }
}

impl From<DbError> for ActionError {
    fn from(error: DbError) -> Self {
        Self::Job(error.into())
    }
}
