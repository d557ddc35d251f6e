//! An insert that is handed to another writer, so that both take one commit.

use sqlx::{AssertSqlSafe, Postgres, QueryBuilder};

use super::{
    error::DbError,
    pools::Db,
    query::{Query, sql},
};

pub struct Insert {
    db: Db,
    /// The statement, with one `$1`.
    text: String,
    /// The value of `$1`: the rows, as JSON.
    rows: String,
}

impl Insert {
    pub fn new(db: &Db, AssertSqlSafe(text): AssertSqlSafe<String>, rows: String) -> Self {
        Self { db: db.clone(), text, rows }
    }

    pub fn query(&self) -> Query<'_> {
        sql(AssertSqlSafe(self.text.as_str())).bind(&self.rows)
    }

    /// Takes a commit of its own.
    pub async fn execute(&self) -> Result<(), DbError> {
        self.query().execute(&self.db).await.map(drop)
    }

    /// Begins a Postgres statement with a `WITH` clause that runs the inserts, so they need no round trip of their own.
    pub fn as_with_clause(inserts: &[Self]) -> QueryBuilder<Postgres> {
        let mut statement = QueryBuilder::new("");
        for (number, insert) in inserts.iter().enumerate() {
            let (before, after) = insert.text.split_once("$1").expect("an insert binds its rows");
            let separator = if number == 0 { "WITH" } else { "," };
            statement.push(format_args!("{separator} insert_{number} AS ({before}"));
            statement.push_bind(&insert.rows).push(after).push(") ");
        }
        statement
    }
}
