//! Packs the returns and events that an earlier release stored whole. Each step is one transaction, and may be repeated.
//!
//! Events go first, each with its return. Postgres has reordered a return's keys, but has kept its event's text.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::{
    packed_batch::{PackedBatch, Reference},
    packing::{MIN_PACKED_BYTES, hollow_event, return_in},
    select::size_of,
    write_packed,
};
use crate::{
    db::{Db, DbError, FromRow, Query, Row, sql, to_json},
    model::{Jid, Json},
    returner::{
        StoreError,
        large_reads::parse,
        text::{json_from_stored, key, unescape},
    },
    salt::{JobTag, Stage},
};

const ROWS_PER_STEP: usize = 1_000;
const BYTES_PER_STEP: usize = 4 << 20;

/// The last row that has been looked at. Its JSON form is stored.
#[derive(Serialize, Deserialize)]
enum Position {
    Event { id: String },
    Return { jid: String, minion: String },
}

/// A row of either table.
struct Candidate {
    jid: Option<Jid>,
    /// An event's id, or a return's minion.
    key: String,
    /// An event's tag.
    tag: Option<String>,
    /// 0 if it is not to be packed.
    size: usize,
}

impl FromRow for Candidate {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { jid: row.get("jid")?, key: row.get("name")?, tag: row.get("tag")?, size: row.get("size")? })
    }
}

struct StoredReturn {
    text: String,
    provisional: bool,
}

impl FromRow for StoredReturn {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { text: row.get("json")?, provisional: row.get("provisional")? })
    }
}

/// The rows of one return that are still whole.
struct Whole {
    jid: Jid,
    minion: String,
    /// Its id and its data.
    event: Option<(String, String)>,
    answer: Option<StoredReturn>,
}

struct Update {
    key: (Jid, i64),
    statement: Query<'static>,
}

/// Gives the position for the next step, or `None` at the end. The first position is empty.
pub async fn step(db: &Db, position: &str) -> Result<Option<String>, StoreError> {
    let position = serde_json::from_str(position).unwrap_or(Position::Event { id: String::new() });
    let candidates = candidates(db, &position).await?;
    let next = match (position, candidates.last()) {
        (Position::Event { .. }, Some(last)) => Position::Event { id: last.key.clone() },
        (Position::Event { .. }, None) => Position::Return { jid: String::new(), minion: String::new() },
        (Position::Return { .. }, Some(Candidate { jid: Some(jid), key, .. })) => {
            Position::Return { jid: jid.to_string(), minion: key.clone() }
        }
        (Position::Return { .. }, _) => return Ok(None),
    };
    let mut rows = Vec::new();
    for candidate in candidates.into_iter().filter(|candidate| candidate.size >= MIN_PACKED_BYTES) {
        rows.extend(read(db, candidate).await?);
    }
    if !rows.is_empty() {
        let is_jsonb = db.dialect(true, false);
        let (batch, updates) = parse(BYTES_PER_STEP, move || pack(rows, is_jsonb)).await?;
        store(db, batch, updates).await?;
    }
    Ok(Some(to_json(&next)?))
}

async fn candidates(db: &Db, position: &Position) -> Result<Vec<Candidate>, DbError> {
    let size = |column: &str| format!("CASE WHEN packed IS NULL THEN {} ELSE 0 END AS size", size_of(db, column));
    let select = match position {
        Position::Event { id } => sql(AssertSqlSafe(format!(
            "SELECT jid, id AS name, coalesce(full_tag, tag) AS tag, {} FROM stored_events WHERE id > $1
             ORDER BY id LIMIT {ROWS_PER_STEP}",
            size("data")
        )))
        .bind(id),
        Position::Return { jid, minion } => sql(AssertSqlSafe(format!(
            "SELECT jid, minion AS name, CAST(NULL AS TEXT) AS tag, {} FROM stored_returns
             WHERE (jid, minion) > ($1, $2) ORDER BY jid, minion LIMIT {ROWS_PER_STEP}",
            size("value")
        )))
        .bind(jid)
        .bind(minion),
    };
    let mut candidates: Vec<Candidate> = select.keep_plan(false).all(db).await?;
    let mut bytes = 0;
    candidates.retain(|candidate| {
        let has_room = bytes < BYTES_PER_STEP;
        bytes += candidate.size;
        has_room
    });
    Ok(candidates)
}

async fn read(db: &Db, Candidate { jid, key: name, tag, .. }: Candidate) -> Result<Option<Whole>, DbError> {
    let Some(jid) = jid else { return Ok(None) };
    let (minion, event) = match tag.map(|tag| JobTag::parse(&unescape(tag))) {
        None => (name, None),
        Some(Some(JobTag { stage: Stage::Return(minion), .. })) => {
            let select = sql("SELECT CAST(data AS TEXT) FROM stored_events WHERE id = $1 AND packed IS NULL");
            let Some(data) = select.bind(&name).optional(db).await? else { return Ok(None) };
            (key(&minion).into_owned(), Some((name, data)))
        }
        Some(_) => return Ok(None),
    };
    let select = sql("SELECT CAST(value AS TEXT) AS json, provisional FROM stored_returns
                      WHERE jid = $1 AND minion = $2 AND packed IS NULL");
    let answer = select.bind(&jid).bind(&minion).optional(db).await?;
    Ok(Some(Whole { jid, minion, event, answer }))
}

fn pack(rows: Vec<Whole>, is_jsonb: bool) -> Result<(PackedBatch, Vec<Update>), StoreError> {
    let mut batch = PackedBatch::default();
    let mut updates = Vec::new();
    for Whole { jid, minion, event, answer } in rows {
        let update = |text: &'static str, reference: Reference| sql(text).bind(reference.digest).bind(reference.size);
        let mut of_event = None;
        // A row that cannot be read stays as it is.
        if let Some((id, data)) = event
            && let Ok(data) = json_from_stored(data)
            && let Some(value) = return_in(&data)
            && let Some(hollow) = hollow_event(&data, &value)
            && let Some(reference) = batch.add_value(&jid, &minion, &value)
        {
            let text = match is_jsonb {
                true => {
                    "UPDATE stored_events SET packed = $1, packed_size = $2, data = $4::JSON WHERE id = $3 AND packed IS NULL"
                }
                false => {
                    "UPDATE stored_events SET packed = $1, packed_size = $2, data = $4 WHERE id = $3 AND packed IS NULL"
                }
            };
            let statement = update(text, reference).bind(id).bind(hollow);
            updates.push(Update { key: (jid.clone(), reference.digest), statement });
            of_event = Some((value, reference));
        }
        let Some(StoredReturn { text, provisional }) = answer else { continue };
        let Ok(value) = json_from_stored(text) else { continue };
        let tree = is_jsonb.then(|| value.parse_exactly());
        let is_same =
            |own: &Json| own.text() == value.text() || tree.as_ref().is_some_and(|tree| *tree == own.parse_exactly());
        let reference = match of_event.filter(|(own, _)| is_same(own)) {
            Some((_, reference)) => Some(reference),
            // `jsonb` writes spaces, with which no state would be shared.
            None => batch.add_value(
                &jid,
                &minion,
                &tree.as_ref().filter(|tree| !tree.is_null()).map_or(value.clone(), Json::from),
            ),
        };
        if let Some(reference) = reference {
            let text = "UPDATE stored_returns SET packed = $1, packed_size = $2, value = 'null'
                        WHERE jid = $3 AND minion = $4 AND provisional = $5 AND packed IS NULL";
            let statement = update(text, reference).bind(jid.to_string()).bind(minion).bind(provisional);
            updates.push(Update { key: (jid, reference.digest), statement });
        }
    }
    Ok((batch, updates))
}

async fn store(db: &Db, mut batch: PackedBatch, updates: Vec<Update>) -> Result<(), DbError> {
    if updates.is_empty() {
        return Ok(());
    }
    let mut transaction = db.begin().await?;
    write_packed::keep_stored(&mut transaction).await?;
    // A job's row guards its returns, and writers lock those rows before all others.
    let jids = BTreeSet::from_iter(updates.iter().map(|update| &update.key.0));
    let lock =
        format!("SELECT jid FROM jobs WHERE jid {} ORDER BY jid {}", db.in_texts("$1"), db.dialect("FOR UPDATE", ""));
    sql(AssertSqlSafe(lock)).bind(to_json(&jids)?).keep_plan(false).all::<String>(&mut transaction).await?;
    let mut used = BTreeSet::new();
    for Update { key, statement } in updates {
        if statement.execute(&mut transaction).await? > 0 {
            used.insert(key);
        }
    }
    // A job may have been removed meanwhile, and nothing would remove its values again.
    batch.values.retain(|key, _| used.contains(key));
    write_packed::save(db, &mut transaction, &batch.values).await?;
    transaction.commit().await
}
