//! Writes to Postgres: a batch is a call of `save_batch`, which the migration defines.

use std::{borrow::Cow, sync::LazyLock};

use chrono::{DateTime, Utc};
use regex::{Captures, Regex};
use sqlx::{AssertSqlSafe, PgPool, Postgres, postgres::PgArguments, query::QueryScalar};

use super::rows::{Cell, RETURN_VALUE, Rows};
use crate::{
    model::Counts,
    returner::{
        StoreError,
        batch::{Batch, Standing},
    },
};

/// From this many, a batch's events are worth a connection, and so a core, of their own.
const MANY_EVENTS: usize = 500;

/// Tells whether a load was stored.
pub async fn save(pool: &PgPool, batch: &Batch<'_>) -> Result<bool, StoreError> {
    let mut rows = Rows::default();
    for (jid, change) in &batch.jobs {
        let mut counts = Counts::default();
        for (minion, answer) in &change.results {
            Standing::of(*answer).count_over(None, &mut counts);
            rows.add_result(jid, minion, *answer, change.load.map(|load| load.client));
        }
        rows.add_job(jid, change.load, change.end, counts)?;
    }
    batch.events.values().for_each(|event| rows.add_event(event));
    for row in &mut rows.returns {
        if let Cell::Text(Some(value)) = &mut row[RETURN_VALUE] {
            keep_floats(value);
        }
    }
    // Whoever reads that a job has ended must find its events.
    if rows.events.len() < MANY_EVENTS || rows.jobs.is_empty() || batch.jobs.values().any(|job| job.end.is_some()) {
        return save_rows(pool, &rows, batch.claim).await;
    }
    let events = Rows { events: std::mem::take(&mut rows.events), ..Rows::default() };
    let (loaded, saved) = tokio::join!(save_rows(pool, &rows, batch.claim), save_rows(pool, &events, false));
    saved.and(loaded)
}

async fn save_rows(pool: &PgPool, rows: &Rows<'_>, claim: bool) -> Result<bool, StoreError> {
    static CALL: LazyLock<String> = LazyLock::new(|| {
        let arguments: Vec<_> = (1..=1 + KINDS.concat().len()).map(|place| format!("${place}")).collect();
        format!("SELECT save_batch({})", arguments.join(", "))
    });
    let call = sqlx::query_scalar(AssertSqlSafe(CALL.as_str())).bind(claim);
    let call = bind_columns(call, &rows.jobs, KINDS[0]);
    let call = bind_columns(call, &rows.silent, KINDS[1]);
    let call = bind_columns(call, &rows.returns, KINDS[2]);
    Ok(bind_columns(call, &rows.events, KINDS[3]).fetch_one(pool).await?)
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Integer,
    Flag,
    Time,
}

/// The types of `save_batch`'s arrays, table by table. Even an empty array must have one.
const KINDS: [&[Kind]; 4] = {
    use Kind::*;
    [
        &[Text, Integer, Text, Text, Text, Text, Text, Text, Time, Flag, Integer, Integer, Integer],
        &[Text, Text, Text],
        &[Text, Text, Text, Text, Integer, Flag, Time, Text, Flag, Flag, Text, Text],
        &[Text, Time, Text, Text, Flag, Text, Text, Text, Text],
    ]
};

type Call<'q> = QueryScalar<'q, Postgres, bool, PgArguments>;

fn bind_columns<'q, const N: usize>(call: Call<'q>, rows: &'q [[Cell<'_>; N]], kinds: &[Kind]) -> Call<'q> {
    kinds.iter().enumerate().fold(call, |call, (place, kind)| {
        let cells = rows.iter().map(|row| &row[place]);
        match kind {
            Kind::Text => call.bind::<Vec<Option<&str>>>(
                cells.map(|cell| if let Cell::Text(text) = cell { text.as_deref() } else { None }).collect(),
            ),
            Kind::Integer => call.bind::<Vec<Option<i64>>>(
                cells.map(|cell| if let Cell::Integer(number) = cell { *number } else { None }).collect(),
            ),
            Kind::Flag => call.bind::<Vec<bool>>(cells.map(|cell| matches!(cell, Cell::Flag(true))).collect()),
            Kind::Time => call.bind::<Vec<Option<DateTime<Utc>>>>(
                cells.map(|cell| if let Cell::Time(time) = cell { *time } else { None }).collect(),
            ),
        }
    })
}

/// `jsonb` gives `1e+16` back as an integer. Written out with a decimal point, it stays a float.
fn keep_floats(json: &mut Cow<'_, str>) {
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
