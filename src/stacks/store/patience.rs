use futures_util::FutureExt;

use crate::{cluster::work::FenceError, db::DbError, tasks::retry};

/// Repeats a driver's query while the database is away, so that its steps and their outcomes stay in memory. A lost
/// lease and a row that cannot be read end the turn.
pub async fn until_answered<T, E, F>(mut query: impl FnMut() -> F) -> Result<T, FenceError>
where
    E: Into<FenceError>,
    F: Future<Output = Result<T, E>>,
{
    let attempt = || {
        query().map(|outcome| match outcome.map_err(Into::into) {
            Err(FenceError::Db(error)) if !matches!(error, DbError::Undecodable(_)) => Err(error),
            answer => Ok(answer),
        })
    };
    retry("reach the database for a stack", attempt).await
}
