//! How a store fails.

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Trying again later may work.
    #[error("the job store is unavailable: {0}")]
    Unavailable(String),
    /// The store is up, and will never take or give this.
    #[error("the job store refused the data: {0}")]
    Refused(String),
    #[error("the job store is unavailable and the spool cannot take more: {0}")]
    SpoolFull(String),
}

impl StoreError {
    /// The cause, without the words that say which kind of error it is.
    pub fn reason(self) -> String {
        let (Self::Unavailable(reason) | Self::Refused(reason) | Self::SpoolFull(reason)) = self;
        reason
    }
}
