//! A store that does not answer in time counts as unavailable.

use std::time::Duration;

use super::StoreError;

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let silent = |_| StoreError::Unavailable(format!("no answer within {} seconds", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(silent)?
}
