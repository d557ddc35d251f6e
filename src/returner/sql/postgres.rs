//! Writes to Postgres: a batch is a call of `save_records`, which a migration defines, and its packed values.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use sqlx::{PgPool, Postgres, QueryBuilder};

use super::{
    packed_batch::PackedBatch,
    rows::{Column, Row, Rows},
    write_packed,
};
use crate::{
    db::{DateTime, Db, Executor, Insert, KeptConnection},
    model::Counts,
    returner::{
        StoreError,
        batch::{Batch, ResultState},
    },
};

/// From this many, a batch's events are worth a connection, and so a core, of their own.
const MANY_EVENTS: usize = 500;

pub struct Writer {
    connection: KeptConnection,
}

impl Writer {
    pub fn new(pool: &PgPool) -> Self {
        Self { connection: KeptConnection::new(pool.clone()) }
    }

    /// Tells whether a load was stored.
    pub async fn save(
        &self,
        db: &Db,
        batch: &Batch<'_>,
        packed: &PackedBatch,
        inserts: &[Insert],
    ) -> Result<bool, StoreError> {
        let mut rows = rows_of(batch, packed)?;
        if !packed.values.is_empty() {
            return save_with_values(db, &rows, packed, inserts).await;
        }
        // Whoever reads that a job has ended must find its events.
        if rows.events.len() < MANY_EVENTS || rows.jobs.is_empty() || batch.jobs.values().any(|job| job.end.is_some()) {
            return self.save_rows(&rows, batch.claim, inserts).await;
        }
        let events = Rows { events: std::mem::take(&mut rows.events), ..Rows::default() };
        let (loaded, saved) =
            tokio::join!(self.save_rows(&rows, batch.claim, inserts), self.save_rows(&events, false, &[]));
        saved.and(loaded)
    }

    async fn save_rows(&self, rows: &Rows<'_>, claim: bool, inserts: &[Insert]) -> Result<bool, StoreError> {
        let mut call = call_of(rows, claim, inserts);
        let mut connection = self.connection.take().await?;
        let is_load_stored = call.build_query_scalar().fetch_one(&mut *connection).await?;
        self.connection.keep(connection);
        Ok(is_load_stored)
    }
}

/// The values go last, since each writer must lock the jobs' rows before any others.
async fn save_with_values(
    db: &Db,
    rows: &Rows<'_>,
    packed: &PackedBatch,
    inserts: &[Insert],
) -> Result<bool, StoreError> {
    let mut call = call_of(rows, false, inserts);
    let mut transaction = db.begin().await?;
    write_packed::keep_stored(&mut transaction).await?;
    let Executor::InPostgres(connection) = (&mut transaction).into() else {
        return Err(StoreError::Refused("the database is not Postgres".into()));
    };
    let is_load_stored = call.build_query_scalar().fetch_one(connection).await?;
    write_packed::save(db, &mut transaction, &packed.values).await?;
    transaction.commit().await?;
    Ok(is_load_stored)
}

fn rows_of<'a>(batch: &'a Batch<'_>, packed: &'a PackedBatch) -> Result<Rows<'a>, StoreError> {
    let mut rows = Rows::default();
    for (jid, change) in &batch.jobs {
        let mut counts = Counts::default();
        for (minion, answer) in &change.results {
            ResultState::of(*answer).merge_over(None, &mut counts);
            rows.add_result(jid, minion, *answer, change.load.map(|load| load.client), packed);
        }
        rows.add_job(jid, change.load, change.end, counts)?;
        rows.add_notes(jid, change)?;
    }
    rows.add_events(batch, packed);
    rows.returns.iter_mut().for_each(|row| keep_floats(&mut row.value));
    Ok(rows)
}

fn call_of(rows: &Rows<'_>, claim: bool, inserts: &[Insert]) -> QueryBuilder<Postgres> {
    let mut call = Insert::as_with_clause(inserts);
    call.push("SELECT save_records(claim => ").push_bind(claim);
    push_arrays(&mut call, "j", &rows.jobs);
    push_arrays(&mut call, "s", &rows.silent);
    push_arrays(&mut call, "r", &rows.returns);
    push_arrays(&mut call, "n", &rows.notes);
    push_arrays(&mut call, "e", &rows.events);
    call.push(")");
    call
}

/// Passes each column as an array, in the argument named `PREFIX_COLUMN`.
fn push_arrays<R: Row>(call: &mut QueryBuilder<Postgres>, prefix: &str, rows: &[R]) {
    for (name, column) in R::columns() {
        call.push(format_args!(", {prefix}_{name} => "));
        match column {
            Column::Text(get) => call.push_bind(Vec::from_iter(rows.iter().map(get))),
            Column::Integer(get) => call.push_bind(Vec::from_iter(rows.iter().map(get))),
            Column::Flag(get) => call.push_bind(Vec::from_iter(rows.iter().map(get))),
            Column::Time(get) => call.push_bind(Vec::from_iter(rows.iter().map(|row| get(row).map(DateTime)))),
        };
    }
}

/// `jsonb` gives `1e+16` back as an integer. Written out with a decimal point, it stays a float.
pub fn keep_floats(json: &mut Cow<'_, str>) {
    static STRING_OR_FLOAT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|[0-9.]+e\+[0-9]+"#).expect("the pattern is valid"));
    if json.contains("e+") {
        let written_out = STRING_OR_FLOAT.replace_all(json, |found: &Captures<'_>| match found[0].parse::<f64>() {
            Ok(float) if float.is_finite() && float.fract() == 0.0 => format!("{float}.0"),
            _ => found[0].to_owned(),
        });
        *json = written_out.into_owned().into();
    }
}
