//! The table `rules`.

use serde::{Deserialize, Serialize};

use super::rules::Rules;
use crate::{
    db::{Db, DbError, FromRow, Row, Topic, Transaction, sql},
    model::Timestamp,
};

/// Its JSON form is in the mirror.
#[derive(Clone, Serialize, Deserialize)]
pub struct Revision {
    pub number: i64,
    pub document: String,
    /// Later than that of the revision before, whatever the clocks say. A restore makes numbers come twice.
    pub made_at: Timestamp,
    pub made_by: String,
}

impl FromRow for Revision {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            number: row.get("revision")?,
            document: row.get("document")?,
            made_at: row.get("made_at")?,
            made_by: row.get("made_by")?,
        })
    }
}

impl Revision {
    pub async fn newest(db: &Db) -> Result<Option<Self>, DbError> {
        sql("SELECT * FROM rules ORDER BY revision DESC LIMIT 1").optional(db).await
    }

    pub async fn is_newest(&self, db: &Db) -> Result<bool, DbError> {
        let select = sql("SELECT revision = $1 AND made_at = $2 FROM rules ORDER BY revision DESC LIMIT 1");
        Ok(select.bind(self.number).bind(self.made_at).optional(db).await? == Some(true))
    }

    /// False if its number is taken.
    pub async fn insert(&self, transaction: &mut Transaction) -> Result<bool, DbError> {
        transaction.notify(Topic::Access);
        let insert = sql(
            "INSERT INTO rules (revision, document, made_at, made_by) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(self.number).bind(&self.document).bind(self.made_at).bind(&self.made_by);
        Ok(insert.execute(transaction).await? > 0)
    }

    pub fn compile(&self) -> Rules {
        Rules::stored(self.number, &self.document)
    }
}
