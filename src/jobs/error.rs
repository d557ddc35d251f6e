use crate::{
    audit,
    db::DbError,
    engine::EngineError,
    identity::{IdentityError, Principal},
    model::Jid,
    policy::PolicyError,
    returner::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    /// A job that the caller may not see gives this too.
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// Another job holds one of its minions.
    #[error("{0}")]
    Held(String),
    #[error("{0}")]
    TooManyCalls(Limit),
    #[error("this Idempotency-Key was first used with another request")]
    KeyReused,
    #[error("the first request with this Idempotency-Key has not told how it went; its call may have run")]
    KeyUnsettled,
    /// The job is stored, and shows in the end whether it ran.
    #[error("job {jid} may or may not have started: {cause}")]
    Unanswered { jid: Jid, cause: String },
    #[error("job {jid} has started, and is not stored yet: {cause}")]
    NotStored { jid: Jid, cause: StoreError },
    #[error("saltgate is stopping")]
    Stopping,
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Db(#[from] DbError),
}

#[derive(Debug, thiserror::Error)]
pub enum Limit {
    #[error("you have {0} calls running, which is the most for one user")]
    Running(usize),
    #[error("you have {0} rollouts that wait for an approval, a time or a resume, which is the most for one user")]
    Waiting(usize),
}

impl JobError {
    /// Also writes the audit record.
    pub fn denied(caller: &Principal, what: &str, why: &str) -> Self {
        audit::denial(caller, what, why);
        Self::Forbidden(format!("you may not {what}: {why}"))
    }

    /// Whether the call may have run all the same. If not, it is safe to send again.
    pub fn may_have_run(&self) -> bool {
        matches!(
            self,
            Self::Unanswered { .. }
                | Self::NotStored { .. }
                | Self::KeyUnsettled
                | Self::Stopping
                | Self::Engine(EngineError::Unanswered(_))
        )
    }

    /// Whether nothing has run, and trying again soon may work.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Engine(error) | Self::Policy(PolicyError::Engine(error)) => {
                matches!(error, EngineError::Unavailable(_) | EngineError::Busy)
            }
            // A principal is revoked when its user's permissions change; the next one has the new ones.
            Self::Policy(error) => {
                matches!(error, PolicyError::Db(_) | PolicyError::TokenRevoked | PolicyError::TokenExpired)
            }
            _ => matches!(self, Self::TooManyCalls(_) | Self::Store(_) | Self::Db(_)),
        }
    }

    /// The job that the failed call left behind.
    pub fn jid(&self) -> Option<&Jid> {
        match self {
            Self::Unanswered { jid, .. } | Self::NotStored { jid, .. } => Some(jid),
            _ => None,
        }
    }
}

impl From<IdentityError> for JobError {
    fn from(error: IdentityError) -> Self {
        Self::Policy(error.into())
    }
}
