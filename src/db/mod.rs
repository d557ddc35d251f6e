//! The SQL database, Postgres or SQLite: its pools, queries, transactions and migrations.

mod datetime;
mod error;
mod migrations;
mod pools;
mod postgres_url;
mod query;
mod topics;
mod transaction;
mod value;

pub use self::{
    datetime::DateTime,
    error::{DbError, PATIENCE, in_time},
    pools::{Db, Pools, SQLITE_FILE},
    postgres_url::connect_options,
    query::{Executor, Query, sql},
    topics::{CHANNEL as TOPICS_CHANNEL, Topic},
    transaction::Transaction,
    value::{FromColumn, FromRow, Param, Row, ToParam, from_json, to_json},
};

/// Runs the same code on either kind of pool: `read!(db, |pool| sqlx::query(..).fetch_all(pool).await)`.
/// Both dialects take `$1` placeholders.
macro_rules! read {
    ($db:expr, |$pool:ident| $body:expr) => {
        match $db.pools() {
            $crate::db::Pools::Postgres($pool) => $body,
            $crate::db::Pools::Sqlite { reader: $pool, .. } => $body,
        }
    };
}

/// As [`read`], for code that changes something.
macro_rules! write_to {
    ($db:expr, |$pool:ident| $body:expr) => {
        match $db.pools() {
            $crate::db::Pools::Postgres($pool) => $body,
            $crate::db::Pools::Sqlite { writer: $pool, .. } => $body,
        }
    };
}

/// Runs one query with its parameters and a timeout, and gives its rows as tuples.
macro_rules! select {
    ($db:expr, $sql:expr $(, $parameter:expr)*) => {
        $crate::db::in_time(async {
            $crate::db::read!($db, |pool| sqlx::query_as($sql)$(.bind($parameter))*.fetch_all(pool).await)
        })
        .await
    };
}

/// As [`select`], for one statement that changes something. Tells whether it touched a row.
macro_rules! execute {
    ($db:expr, $sql:expr $(, $parameter:expr)*) => {
        $crate::db::in_time(async {
            $crate::db::write_to!($db, |pool| Ok(sqlx::query($sql)$(.bind($parameter))*.execute(pool).await?.rows_affected() > 0))
        })
        .await
    };
}

pub(crate) use {execute, read, select, write_to};

/// Reads a column of JSON.
pub fn decode<T: serde::de::DeserializeOwned>(json: &str) -> sqlx::Result<T> {
    serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))
}

pub fn encode(value: &impl serde::Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}
