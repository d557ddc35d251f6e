//! Values on their way into and out of either dialect.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Row as _, postgres::PgRow, sqlite::SqliteRow};

use super::{datetime::DateTime, error::DbError};
use crate::model::{Jid, MasterName, Timestamp};

/// A value to bind. Postgres needs the type of a null too.
#[derive(Clone, Debug)]
pub enum Param<'a> {
    Text(Option<Cow<'a, str>>),
    Integer(Option<i64>),
    Flag(Option<bool>),
    DateTime(Option<DateTime>),
}

pub trait ToParam<'a>: Sized {
    fn param(value: Option<Self>) -> Param<'a>;
}

impl<'a, T: ToParam<'a>> ToParam<'a> for Option<T> {
    fn param(value: Option<Self>) -> Param<'a> {
        T::param(value.flatten())
    }
}

impl<'a> ToParam<'a> for Cow<'a, str> {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Text(value)
    }
}

impl<'a> ToParam<'a> for &'a str {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Text(value.map(Cow::from))
    }
}

impl<'a> ToParam<'a> for &'a String {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Text(value.map(Cow::from))
    }
}

impl<'a> ToParam<'a> for String {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Text(value.map(Cow::from))
    }
}

impl<'a> ToParam<'a> for &'a Jid {
    fn param(value: Option<Self>) -> Param<'a> {
        ToParam::param(value.map(Jid::as_str))
    }
}

impl<'a> ToParam<'a> for &'a MasterName {
    fn param(value: Option<Self>) -> Param<'a> {
        ToParam::param(value.map(|name| &**name))
    }
}

impl<'a> ToParam<'a> for i64 {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Integer(value)
    }
}

impl<'a> ToParam<'a> for usize {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Integer(value.map(|count| i64::try_from(count).unwrap_or(i64::MAX)))
    }
}

impl<'a> ToParam<'a> for u8 {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Integer(value.map(i64::from))
    }
}

impl<'a> ToParam<'a> for bool {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Flag(value)
    }
}

/// As microseconds since 1970.
impl<'a> ToParam<'a> for Timestamp {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::Integer(value.map(Timestamp::micros))
    }
}

impl<'a> ToParam<'a> for DateTime {
    fn param(value: Option<Self>) -> Param<'a> {
        Param::DateTime(value)
    }
}

pub enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl Row {
    pub fn get<T: FromColumn>(&self, column: &str) -> Result<T, DbError> {
        T::read(self, column)?.map_or_else(|| T::null(column), Ok)
    }

    /// A column of JSON text. A null reads as JSON's `null`.
    pub fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T, DbError> {
        let text: Option<&str> = self.decode(column)?;
        serde_json::from_str(text.unwrap_or("null")).map_err(|error| undecodable(column, error))
    }

    fn decode<'r, T>(&'r self, column: &str) -> Result<Option<T>, DbError>
    where
        T: sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
        T: sqlx::Decode<'r, sqlx::Sqlite> + sqlx::Type<sqlx::Sqlite>,
    {
        let value = match self {
            Self::Postgres(row) => row.try_get(column),
            Self::Sqlite(row) => row.try_get(column),
        };
        value.map_err(|error| undecodable(column, error))
    }

    fn first_column(&self) -> &str {
        use sqlx::Column;
        match self {
            Self::Postgres(row) => row.column(0).name(),
            Self::Sqlite(row) => row.column(0).name(),
        }
    }
}

fn undecodable(column: &str, why: impl std::fmt::Display) -> DbError {
    DbError::Undecodable(format!("{column}: {why}"))
}

pub trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self, DbError>;
}

/// A row of one column.
impl<T: FromColumn> FromRow for T {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        row.get(row.first_column())
    }
}

pub trait FromColumn: Sized {
    /// `None` for a null.
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError>;

    fn null(column: &str) -> Result<Self, DbError> {
        Err(undecodable(column, "it is null"))
    }
}

impl<T: FromColumn> FromColumn for Option<T> {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        T::read(row, column).map(Some)
    }
}

impl FromColumn for String {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        row.decode(column)
    }
}

/// On Postgres the column must be a `BIGINT`.
impl FromColumn for i64 {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        row.decode(column)
    }
}

impl FromColumn for usize {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        i64::read(row, column)?.map(Self::try_from).transpose().map_err(|error| undecodable(column, error))
    }
}

/// On Postgres the column must be an `INTEGER`.
impl FromColumn for u8 {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        row.decode::<i32>(column)?.map(Self::try_from).transpose().map_err(|error| undecodable(column, error))
    }
}

impl FromColumn for bool {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        row.decode(column)
    }
}

impl FromColumn for Timestamp {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        Ok(i64::read(row, column)?.map(Self::from_micros))
    }
}

impl FromColumn for DateTime {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        row.decode(column)
    }
}

impl FromColumn for Jid {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        row.decode::<&str>(column)?.map(str::parse).transpose().map_err(|error| undecodable(column, error))
    }
}

impl FromColumn for MasterName {
    fn read(row: &Row, column: &str) -> Result<Option<Self>, DbError> {
        Ok(String::read(row, column)?.map(Self::from))
    }
}

/// Reads JSON that was stored as text.
pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, DbError> {
    serde_json::from_str(json).map_err(|error| DbError::Undecodable(error.to_string()))
}

pub fn to_json(value: &impl Serialize) -> Result<String, DbError> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()).into())
}
