//! The SQL database, Postgres or SQLite: its pools, queries, transactions and migrations.

mod acquire;
mod conditions;
mod conversions;
mod datetime;
mod error;
mod insert;
mod kept;
mod lists;
mod migrations;
mod mirror;
mod pools;
mod postgres_url;
mod query;
mod search;
mod space;
mod topics;
mod transaction;
mod value;

pub use self::{
    acquire::{acquire, open_beside},
    conditions::Conditions,
    conversions::Conversion,
    datetime::DateTime,
    error::{DbError, PATIENCE, in_time},
    insert::Insert,
    kept::KeptConnection,
    mirror::MirrorFile,
    pools::{Db, Pools, SQLITE_FILE},
    postgres_url::connect_options,
    query::{Executor, Query, sql},
    topics::{CHANNEL as TOPICS_CHANNEL, Topic},
    transaction::{Lock, Transaction},
    value::{FromRow, Param, Row, ToParam, from_json, to_json},
};
