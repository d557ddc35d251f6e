//! Writes to SQLite. It has one writer at a time, so a batch reads what is stored and merges here.

use std::collections::HashMap;

use sqlx::AssertSqlSafe;

use super::{
    packed_batch::PackedBatch,
    read_rows::{counts_in, end_in},
    rows::{Column, Row, Rows},
    write_packed,
};
use crate::{
    db::{self, DateTime, Db, DbError, FromRow, Insert, Transaction, sql, to_json},
    model::{Counts, End, Jid},
    returner::{
        StoreError,
        batch::{Batch, ResultState, merge_ends},
        text::key,
    },
};

const MERGE_JOB: &str = "
    ON CONFLICT (jid) DO UPDATE SET
        (authority, client, origin, username, eauth, fun, load, master) =
        (excluded.authority, excluded.client, excluded.origin, excluded.username, excluded.eauth, excluded.fun,
         excluded.load, excluded.master),
        (ended_at, cancelled, total, succeeded, failed) =
        (excluded.ended_at, excluded.cancelled, excluded.total, excluded.succeeded, excluded.failed)";
const MERGE_PROGRESS: &str = "
    ON CONFLICT (jid) DO UPDATE SET (ended_at, cancelled, total, succeeded, failed) =
        (excluded.ended_at, excluded.cancelled, excluded.total, excluded.succeeded, excluded.failed)";

#[derive(Default)]
struct Stored {
    authority: Option<i64>,
    end: Option<End>,
    counts: Counts,
    /// Of the minions that the batch names, by their keys.
    states: HashMap<String, ResultState>,
}

/// Tells whether a load was stored.
pub async fn save(db: &Db, batch: &Batch<'_>, packed: &PackedBatch, inserts: &[Insert]) -> Result<bool, StoreError> {
    let mut transaction = db.begin().await?;
    let mut known = stored(&mut transaction, batch).await?;
    let known_jids = serde_json::to_string(&known.keys().collect::<Vec<_>>())?;
    let mut rows = Rows::default();
    let mut with_load = Rows::default();
    let mut answered = Vec::new();
    for (jid, change) in &batch.jobs {
        let mut job = known.remove(*jid).unwrap_or_default();
        for (minion, answer) in &change.results {
            let before = job.states.get(&*key(minion)).copied();
            if ResultState::of(*answer).merge_over(before, &mut job.counts) {
                rows.add_result(jid, minion, *answer, change.load.map(|load| load.client), packed);
                answered.extend((before == Some(ResultState::Silent)).then(|| (*jid, key(minion))));
            }
        }
        rows.add_notes(jid, change)?;
        let load = change
            .load
            .filter(|load| job.authority.is_none_or(|stored| !batch.claim && load.authority as i64 > stored));
        let jobs = if load.is_some() { &mut with_load } else { &mut rows };
        jobs.add_job(jid, load, merge_ends(job.end, change.end), job.counts)?;
    }
    rows.add_events(batch, packed);

    if !packed.values.is_empty() {
        write_packed::save(db, &mut transaction, &packed.values).await?;
    }
    insert(&mut transaction, "INSERT", &with_load.jobs, MERGE_JOB).await?;
    insert(&mut transaction, "INSERT", &rows.jobs, MERGE_PROGRESS).await?;
    insert(&mut transaction, "INSERT", &rows.silent, "").await?;
    insert(&mut transaction, "REPLACE", &rows.returns, "").await?;
    insert(&mut transaction, "INSERT", &rows.notes, "ON CONFLICT DO NOTHING").await?;
    insert(&mut transaction, "INSERT", &rows.events, "ON CONFLICT DO NOTHING").await?;
    if !answered.is_empty() {
        sql("DELETE FROM silent_minions WHERE (jid, minion) IN (SELECT value ->> 0, value ->> 1 FROM json_each($1))")
            .bind(serde_json::to_string(&answered)?)
            .execute(&mut transaction)
            .await?;
    }
    if known_jids != "[]" {
        // Only a job's load tells whether its `master` is a minion of that name.
        sql("UPDATE stored_returns SET from_minion = (SELECT client IS 'local' FROM jobs WHERE jid = stored_returns.jid)
             WHERE jid IN (SELECT value FROM json_each($1)) AND minion = 'master'")
        .bind(known_jids)
        .execute(&mut transaction)
        .await?;
    }
    for insert in inserts {
        insert.query().untimed().execute(&mut transaction).await?;
    }
    transaction.commit().await?;
    Ok(!with_load.jobs.is_empty())
}

struct StoredRow {
    jid: Jid,
    job: Stored,
}

impl FromRow for StoredRow {
    fn from_row(row: &db::Row) -> Result<Self, DbError> {
        let job = Stored {
            authority: row.get("authority")?,
            end: end_in(row)?,
            counts: counts_in(row)?,
            states: HashMap::new(),
        };
        Ok(Self { jid: row.get("jid")?, job })
    }
}

struct StateRow {
    jid: Jid,
    minion: String,
    state: ResultState,
}

impl FromRow for StateRow {
    fn from_row(row: &db::Row) -> Result<Self, DbError> {
        let state = match row.get("success")? {
            Some(success) => ResultState::Answered { success, provisional: row.get("provisional")? },
            None => ResultState::Silent,
        };
        Ok(Self { jid: row.get("jid")?, minion: row.get("minion")?, state })
    }
}

async fn stored(transaction: &mut Transaction, batch: &Batch<'_>) -> Result<HashMap<Jid, Stored>, StoreError> {
    let select = sql("SELECT jid, authority, ended_at, cancelled, total, succeeded, failed FROM jobs
                      WHERE jid IN (SELECT value FROM json_each($1))");
    let jobs: Vec<StoredRow> = select.bind(to_json(&Vec::from_iter(batch.jobs.keys()))?).all(&mut *transaction).await?;
    let mut known = HashMap::from_iter(jobs.into_iter().map(|row| (row.jid, row.job)));

    let changes = batch.jobs.iter().filter(|(jid, _)| known.contains_key(**jid));
    let named: Vec<_> =
        changes.flat_map(|(jid, change)| change.results.keys().map(move |minion| (*jid, key(minion)))).collect();
    if named.is_empty() {
        return Ok(known);
    }
    let select = sql("WITH named (jid, minion) AS (SELECT value ->> 0, value ->> 1 FROM json_each($1))
                      SELECT jid, minion, success, provisional FROM named CROSS JOIN stored_returns USING (jid, minion)
                      UNION ALL SELECT jid, minion, NULL, false FROM named CROSS JOIN silent_minions USING (jid, minion)");
    for StateRow { jid, minion, state } in select.bind(to_json(&named)?).all(transaction).await? {
        known.entry(jid).or_default().states.insert(minion, state);
    }
    Ok(known)
}

async fn insert<R: Row>(
    transaction: &mut Transaction,
    verb: &str,
    mut rows: &[R],
    on_conflict: &str,
) -> Result<(), StoreError> {
    let (names, columns): (Vec<_>, Vec<_>) = R::columns().into_iter().unzip();
    // Many rows in one statement save trips to SQLite's thread. With only four sizes, each statement stays prepared.
    for size in [256, 32, 4, 1] {
        while let Some((some, rest)) = rows.split_at_checked(size) {
            let values = vec![format!("({})", vec!["?"; names.len()].join(",")); size].join(",");
            let text = format!("{verb} INTO {} ({}) VALUES {values} {on_conflict}", R::TABLE, names.join(", "));
            let mut statement = sql(AssertSqlSafe(text)).untimed();
            for row in some {
                statement = columns.iter().fold(statement, |statement, column| match column {
                    Column::Text(get) => statement.bind(get(row)),
                    Column::Integer(get) => statement.bind(get(row)),
                    Column::Flag(get) => statement.bind(get(row)),
                    Column::Time(get) => statement.bind(get(row).map(DateTime)),
                });
            }
            statement.execute(&mut *transaction).await?;
            rows = rest;
        }
    }
    Ok(())
}
