#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TargetError {
    #[error("{0}")]
    Invalid(String),
    /// Salt may take it, but only Salt can tell which minions it means.
    #[error("{0}")]
    Unsupported(String),
}

pub fn invalid<T>(reason: impl Into<String>) -> Result<T, TargetError> {
    Err(TargetError::Invalid(reason.into()))
}

/// A part of a target, short enough for a message.
pub fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}
