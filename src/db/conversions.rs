//! The table `conversions`, for those that run in the background, a step at a time.

use super::{error::DbError, pools::Db, query::sql, transaction::Transaction};

/// Its name is that of its row, which a migration has written.
#[derive(Clone, Copy, PartialEq)]
pub struct Conversion(pub &'static str);

impl Conversion {
    /// `None` once it is over. The position is empty before its first step.
    pub async fn position(self, db: &Db) -> Result<Option<String>, DbError> {
        sql("SELECT coalesce(position, '') FROM conversions WHERE name = $1").bind(self.0).optional(db).await
    }

    /// `None` ends it.
    pub async fn move_to(self, position: Option<&str>, transaction: &mut Transaction) -> Result<(), DbError> {
        let statement = match position {
            Some(position) => sql("UPDATE conversions SET position = $2 WHERE name = $1").bind(self.0).bind(position),
            None => sql("DELETE FROM conversions WHERE name = $1").bind(self.0),
        };
        statement.execute(transaction).await.map(drop)
    }
}
