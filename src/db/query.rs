//! One statement, for either dialect. Both take `$1` placeholders.

use sqlx::{PgConnection, PgPool, SqlSafeStr, SqlStr, SqliteConnection, SqlitePool};

use super::{
    acquire::acquire,
    datetime::DateTime,
    error::{DbError, in_time},
    value::{FromRow, Param, Row, ToParam},
};

/// `sql("SELECT … WHERE name = $1").bind(name).all(&db)`. Text that is put together goes through `AssertSqlSafe`.
pub fn sql<'a>(text: impl SqlSafeStr) -> Query<'a> {
    Query { text: text.into_sql_str(), params: Vec::new(), keeps_plan: true, is_timed: true }
}

#[must_use]
pub struct Query<'a> {
    text: SqlStr,
    params: Vec<Param<'a>>,
    keeps_plan: bool,
    is_timed: bool,
}

/// Where a query runs: a `&Db`, or a `&mut Transaction`.
pub enum Executor<'c> {
    Postgres(&'c PgPool),
    Sqlite { reader: &'c SqlitePool, writer: &'c SqlitePool },
    InPostgres(&'c mut PgConnection),
    InSqlite(&'c mut SqliteConnection),
}

impl<'a> Query<'a> {
    pub fn bind(mut self, value: impl ToParam<'a>) -> Self {
        self.params.push(ToParam::param(Some(value)));
        self
    }

    pub fn bind_all(mut self, params: impl IntoIterator<Item = Param<'a>>) -> Self {
        self.params.extend(params);
        self
    }

    /// Whether Postgres may cache the statement. By default it may, which is right where one plan suits any values.
    pub fn keep_plan(self, keeps_plan: bool) -> Self {
        Self { keeps_plan, ..self }
    }

    /// For a caller that sets its own time limit.
    pub fn untimed(self) -> Self {
        Self { is_timed: false, ..self }
    }

    /// Outside a transaction the statement must change nothing.
    pub async fn all<'c, T: FromRow>(self, on: impl Into<Executor<'c>>) -> Result<Vec<T>, DbError> {
        self.rows(on.into()).await?.into_iter().map(|row| T::from_row(&row)).collect()
    }

    pub async fn optional<'c, T: FromRow>(self, on: impl Into<Executor<'c>>) -> Result<Option<T>, DbError> {
        self.rows(on.into()).await?.first().map(T::from_row).transpose()
    }

    pub async fn one<'c, T: FromRow>(self, on: impl Into<Executor<'c>>) -> Result<T, DbError> {
        self.optional(on).await?.ok_or_else(|| sqlx::Error::RowNotFound.into())
    }

    /// For a caller that decodes each row by itself, so that a bad one does not hide the others.
    pub async fn rows(self, on: Executor<'_>) -> Result<Vec<Row>, DbError> {
        let is_timed = self.is_timed;
        let postgres = |rows: Vec<_>| rows.into_iter().map(Row::Postgres).collect();
        let sqlite = |rows: Vec<_>| rows.into_iter().map(Row::Sqlite).collect();
        let fetch = Box::pin(async move {
            match on {
                Executor::Postgres(pool) => self.build().fetch_all(&mut *acquire(pool).await?).await.map(postgres),
                Executor::InPostgres(connection) => self.build().fetch_all(connection).await.map(postgres),
                Executor::Sqlite { reader, .. } => self.build().fetch_all(reader).await.map(sqlite),
                Executor::InSqlite(connection) => self.build().fetch_all(connection).await.map(sqlite),
            }
        });
        if is_timed { in_time(fetch).await } else { Ok(fetch.await?) }
    }

    /// Runs a statement that changes something, and gives the number of rows that it touched.
    pub async fn execute<'c>(self, on: impl Into<Executor<'c>>) -> Result<u64, DbError> {
        self.execute_on(on.into()).await
    }

    async fn execute_on(self, on: Executor<'_>) -> Result<u64, DbError> {
        let is_timed = self.is_timed;
        let execute = Box::pin(async move {
            Ok(match on {
                Executor::Postgres(pool) => self.build().execute(&mut *acquire(pool).await?).await?.rows_affected(),
                Executor::InPostgres(connection) => self.build().execute(connection).await?.rows_affected(),
                Executor::Sqlite { writer, .. } => self.build().execute(writer).await?.rows_affected(),
                Executor::InSqlite(connection) => self.build().execute(connection).await?.rows_affected(),
            })
        });
        if is_timed { in_time(execute).await } else { Ok(execute.await?) }
    }

    fn build<D>(self) -> sqlx::query::Query<'a, D, D::Arguments>
    where
        D: sqlx::Database + sqlx::database::HasStatementCache,
        Option<std::borrow::Cow<'a, str>>: sqlx::Encode<'a, D> + sqlx::Type<D>,
        Option<i64>: sqlx::Encode<'a, D> + sqlx::Type<D>,
        Option<bool>: sqlx::Encode<'a, D> + sqlx::Type<D>,
        Option<DateTime>: sqlx::Encode<'a, D> + sqlx::Type<D>,
    {
        let query = sqlx::query(self.text).persistent(self.keeps_plan);
        self.params.into_iter().fold(query, |query, param| match param {
            Param::Text(text) => query.bind(text),
            Param::Integer(number) => query.bind(number),
            Param::Flag(flag) => query.bind(flag),
            Param::DateTime(time) => query.bind(time),
        })
    }
}
