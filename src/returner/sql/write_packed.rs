//! Stores packed values, with those of their layouts and pieces that are new.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use sqlx::AssertSqlSafe;

use super::packing::{Digest, Layout, Packed};
use crate::{
    db::{Db, DbError, FromRow, Lock, Row, Transaction, sql, to_json},
    model::Jid,
};

type Ids = HashMap<Digest, i64>;

struct IdRow {
    digest: Digest,
    id: i64,
}

impl FromRow for IdRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { digest: digest_in(row, "hex")?, id: row.get("id")? })
    }
}

pub fn digest_in(row: &Row, column: &str) -> Result<Digest, DbError> {
    let mut digest = Digest::default();
    hex::decode_to_slice(row.get::<String>(column)?, &mut digest)
        .map_err(|error| DbError::Undecodable(format!("{column}: {error}")))?;
    Ok(digest)
}

/// Until the transaction ends, nothing that it finds stored is removed. Call it before any row is locked.
pub async fn keep_stored(transaction: &mut Transaction) -> Result<(), DbError> {
    transaction.lock_shared(Lock::PackedValues).await
}

/// Call [`keep_stored`] first.
pub async fn save(
    db: &Db,
    transaction: &mut Transaction,
    values: &BTreeMap<(Jid, i64), Packed>,
) -> Result<(), DbError> {
    let layouts = values.values().filter_map(|packed| packed.layout.as_ref()).map(|layout| (layout.digest, layout));
    let ids = save_layouts(db, transaction, layouts.collect()).await?;
    let rows = values.iter().map(|((jid, digest), packed)| {
        let layout = packed.layout.as_ref().and_then(|layout| ids.get(&layout.digest));
        let times = packed.times.as_ref();
        (jid, digest, layout, times.map(|own| &own.hex), times.map(|own| &own.header), &packed.host, &packed.own)
    });
    let insert = format!(
        "INSERT INTO packed_values (jid, digest, layout, times, timing, host, own)
         SELECT value ->> 0, CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT), {}, value ->> 4,
                value ->> 5, value ->> 6
         FROM {} WHERE TRUE ON CONFLICT DO NOTHING",
        db.bytes_of("value ->> 3"),
        db.items("$1")
    );
    sql(AssertSqlSafe(insert)).bind(to_json(&Vec::from_iter(rows))?).untimed().execute(transaction).await.map(drop)
}

async fn save_layouts(
    db: &Db,
    transaction: &mut Transaction,
    mut layouts: IndexMap<Digest, &Layout>,
) -> Result<Ids, DbError> {
    let mut ids = find(db, transaction, "layouts", layouts.keys()).await?;
    layouts.retain(|digest, _| !ids.contains_key(digest));

    let mut pieces =
        IndexMap::<_, _, foldhash::fast::RandomState>::from_iter(layouts.values().flat_map(|layout| layout.pieces()));
    let mut piece_ids = find(db, transaction, "pieces", pieces.keys()).await?;
    pieces.retain(|digest, _| !piece_ids.contains_key(digest));
    piece_ids.extend(insert(db, transaction, "pieces (digest, text)", pieces).await?);

    let mut new = Vec::new();
    for (digest, layout) in layouts {
        let ranges = layout.ranges(|piece| piece_ids.get(piece).copied()).ok_or(sqlx::Error::RowNotFound)?;
        new.push((digest, to_json(&ranges)?));
    }
    ids.extend(insert(db, transaction, "layouts (digest, ranges)", new).await?);
    Ok(ids)
}

async fn find(
    db: &Db,
    transaction: &mut Transaction,
    table: &str,
    digests: impl Iterator<Item = &Digest>,
) -> Result<Ids, DbError> {
    let digests = Vec::from_iter(digests.map(hex::encode));
    let select = format!("SELECT id, {} AS hex FROM {table} WHERE digest {}", db.hex_of("digest"), db.in_bytes("$1"));
    ids_from(transaction, select, &digests).await
}

/// The rows get their ids in this order.
async fn insert(
    db: &Db,
    transaction: &mut Transaction,
    table: &str,
    rows: impl IntoIterator<Item = (Digest, impl serde::Serialize)>,
) -> Result<Ids, DbError> {
    let rows = Vec::from_iter(rows.into_iter().map(|(digest, text)| (hex::encode(digest), text)));
    let insert = format!(
        "INSERT INTO {table} SELECT {}, value ->> 1 FROM {} RETURNING id, {} AS hex",
        db.bytes_of("value ->> 0"),
        db.items("$1"),
        db.hex_of("digest")
    );
    ids_from(transaction, insert, &rows).await
}

async fn ids_from(
    transaction: &mut Transaction,
    statement: String,
    list: &[impl serde::Serialize],
) -> Result<Ids, DbError> {
    if list.is_empty() {
        return Ok(Ids::new());
    }
    let query = sql(AssertSqlSafe(statement)).bind(to_json(&list)?).keep_plan(false).untimed();
    Ok(query.all::<IdRow>(transaction).await?.into_iter().map(|row| (row.digest, row.id)).collect())
}
