//! Runs the history's queries, on a share of the database's connections.

use sqlx::AssertSqlSafe;
use tokio::sync::Semaphore;

use super::select::Select;
use crate::{
    db::{Db, FromRow, sql},
    returner::StoreError,
};

pub struct Reader {
    pub db: Db,
    connections: Semaphore,
}

impl Reader {
    pub fn new(db: Db) -> Self {
        Self { connections: Semaphore::new(db.connections_for_history()), db }
    }

    /// The spool sets the time limits.
    pub async fn fetch<T: FromRow>(&self, select: Select<'_>) -> Result<Vec<T>, StoreError> {
        let _connection = self.connections.acquire().await;
        let query = sql(AssertSqlSafe(select.sql)).bind_all(select.params).keep_plan(select.keep_plan);
        Ok(query.untimed().all(&self.db).await?)
    }
}
