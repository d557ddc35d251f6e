use crate::{
    db::DbError, engine::EngineError, identity::IdentityError, jobs::JobError, model::Jid, policy::PolicyError,
    returner::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub enum RolloutError {
    #[error("there is no rollout of job {0}")]
    NoRollout(Jid),
    #[error("there is no preview of job {0}")]
    NoPreview(Jid),
    /// The step cannot be taken now.
    #[error("job {jid} {why}")]
    Conflict { jid: Jid, why: String },
    #[error("comment: it may have {0} bytes")]
    CommentTooLong(usize),
    #[error(transparent)]
    Job(#[from] JobError),
}

impl RolloutError {
    pub fn conflict(jid: &Jid, why: impl Into<String>) -> Self {
        Self::Conflict { jid: jid.clone(), why: why.into() }
    }
}

/// For a cancel, which any job takes.
impl From<RolloutError> for JobError {
    fn from(error: RolloutError) -> Self {
        match error {
            RolloutError::NoRollout(jid) => Self::NotFound(format!("rollout of job {jid}")),
            RolloutError::NoPreview(jid) => Self::NotFound(format!("preview of job {jid}")),
            RolloutError::Conflict { .. } => Self::Conflict(error.to_string()),
            RolloutError::CommentTooLong(_) => Self::Invalid(error.to_string()),
            RolloutError::Job(error) => error,
        }
    }
}

impl From<PolicyError> for RolloutError {
    fn from(error: PolicyError) -> Self {
        Self::Job(error.into())
    }
}

impl From<DbError> for RolloutError {
    fn from(error: DbError) -> Self {
        Self::Job(error.into())
    }
}

impl From<StoreError> for RolloutError {
    fn from(error: StoreError) -> Self {
        Self::Job(error.into())
    }
}

impl From<EngineError> for RolloutError {
    fn from(error: EngineError) -> Self {
        Self::Job(error.into())
    }
}

impl From<IdentityError> for RolloutError {
    fn from(error: IdentityError) -> Self {
        Self::Job(error.into())
    }
}
