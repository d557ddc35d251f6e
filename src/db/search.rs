//! Runs the queries whose cost depends on a user's filters, so that they cannot starve the others.

use std::time::Duration;

use tokio::time::timeout;

use super::{error::DbError, pools::Db, query::Query, value::FromRow};

/// How long a search may take, with its wait for a turn.
const PATIENCE: Duration = Duration::from_secs(20);
/// After this long a connection counts as silent, and its turn is given to another.
const LONGEST_TURN: Duration = Duration::from_secs(60);

impl Db {
    /// Few run at a time. A query goes on in the database when its caller hangs up, so it keeps its turn until it ends.
    pub async fn search<T: FromRow + Send + 'static>(&self, query: Query<'static>) -> Result<Vec<T>, DbError> {
        let search = async {
            let turn = self.searches().acquire_owned().await;
            let db = self.clone();
            let run = async move { (timeout(LONGEST_TURN, query.untimed().all(&db)).await, drop(turn)).0 };
            tokio::spawn(run).await.ok()?.ok()
        };
        timeout(PATIENCE, search).await.ok().flatten().unwrap_or(Err(DbError::SlowSearch))
    }
}
