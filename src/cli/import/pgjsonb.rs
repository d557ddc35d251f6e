//! Reads the tables of Salt's `pgjsonb` returner and rebuilds the events of each job.

use std::{mem::take, time::Duration};

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, Row as _, postgres::PgRow};

use super::importer::Importer;
use crate::{
    cli::Failure,
    db::{self, DateTime, DbError, in_time},
    model::{
        Jid, MAX_DEPTH, RawEvent, Timestamp,
        big_integers::{self, Syntax},
        depth,
    },
};

/// Where `pgjsonb` is a minion's own returner, each job that the minion started has this for a jid.
const REQ: &str = "req";

pub struct Tables {
    connection: PgConnection,
    /// Each table together with its archive, as something to select from.
    jids: String,
    returns: String,
    events: String,
}

/// The rows of one job.
#[derive(Default)]
struct Rows {
    jid: Option<Jid>,
    /// The load as it was published, or the data of the `new` event.
    announced: Option<Value>,
    returns: Vec<StoredReturn>,
}

struct StoredReturn {
    minion: String,
    data: Value,
    time: Timestamp,
}

/// A job's load, its `new` event or one of its returns.
struct JobRow {
    table: String,
    jid: String,
    /// Only a return has one.
    minion: Option<String>,
    json: String,
    time: Timestamp,
}

impl JobRow {
    fn read(row: PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            table: row.try_get("source")?,
            jid: row.try_get("jid")?,
            minion: row.try_get("id")?,
            json: row.try_get("load")?,
            time: stored_at(&row)?,
        })
    }
}

struct EventRow {
    id: i64,
    tag: String,
    json: String,
    time: Timestamp,
}

impl EventRow {
    fn read(row: PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            tag: row.try_get("tag")?,
            json: row.try_get("data")?,
            time: stored_at(&row)?,
        })
    }
}

fn stored_at(row: &PgRow) -> sqlx::Result<Timestamp> {
    Ok(row.try_get::<Option<DateTime>, _>("alter_time")?.map_or(Timestamp::ZERO, |DateTime(time)| time))
}

impl Tables {
    pub async fn open(url: &str) -> Result<Self, Failure> {
        let options = db::connect_options(url).map_err(|error| match error {
            DbError::NotPostgres => Failure::usage("give pgjsonb's database as postgres://USER@HOST/DATABASE"),
            other => Failure::usage(other.to_string()),
        })?;
        let connected = in_time(options.connect()).await;
        let mut connection = connected.map_err(|error| Failure::new(format!("cannot read from pgjsonb: {error}")))?;
        // The counts and the rows come from one snapshot, and Salt's tables cannot be harmed.
        sqlx::query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").execute(&mut connection).await?;

        let mut with_archive = async |table: &str, columns: &str| {
            let there: Vec<String> =
                sqlx::query_scalar("SELECT name FROM unnest($1) AS name WHERE to_regclass(name) IS NOT NULL")
                    .bind([table.to_owned(), format!("{table}_archive")])
                    .fetch_all(&mut connection)
                    .await?;
            let selects: Vec<_> = there.iter().map(|table| format!("SELECT {columns} FROM {table}")).collect();
            Ok::<_, Failure>((!there.is_empty()).then(|| format!("({}) AS {table}", selects.join(" UNION ALL "))))
        };
        let jids = with_archive("jids", "jid, load").await?;
        let returns = with_archive("salt_returns", "jid, id, full_ret, alter_time").await?;
        let events = with_archive("salt_events", "id, tag, data, alter_time").await?;
        let (Some(jids), Some(returns)) = (jids, returns) else {
            return Err(Failure::usage("that database lacks pgjsonb's tables jids and salt_returns"));
        };
        let no_events = "(SELECT 0 AS id, '' AS tag, '{}'::jsonb AS data, now() AS alter_time LIMIT 0) AS salt_events";
        Ok(Self { connection, jids, returns, events: events.unwrap_or_else(|| no_events.into()) })
    }

    pub async fn import(mut self, mut importer: Importer) -> Result<(), Failure> {
        let Self { jids, returns, events, .. } = &self;
        let count = format!(
            "SELECT (SELECT count(*) FROM {jids}) + (SELECT count(*) FROM {returns}) + (SELECT count(*) FROM {events})"
        );
        let rows: i64 = sqlx::query_scalar(AssertSqlSafe(count)).fetch_one(&mut self.connection).await?;
        importer.progress.set_length(rows.unsigned_abs());
        self.import_jobs(&mut importer).await?;
        self.import_events(&mut importer).await?;
        importer.finish().await
    }

    async fn import_jobs(&mut self, importer: &mut Importer) -> Result<(), Failure> {
        let Self { jids, returns, events, connection } = self;
        // Each return overwrites its job's load, so only the `new` event still tells whom a job was for.
        let select = format!(
            "SELECT 'jids' AS source, jid, NULL AS id, load::text, NULL::timestamptz AS alter_time FROM {jids}
             UNION ALL SELECT 'salt_returns', jid, id, full_ret::text, alter_time FROM {returns}
             UNION ALL SELECT 'salt_events', split_part(tag, '/', 3), NULL, data::text, NULL FROM {events}
                       WHERE tag ~ '^salt/job/[0-9_]+/new$'
             ORDER BY jid, source, alter_time, id"
        );
        let mut rows = sqlx::query(AssertSqlSafe(select)).try_map(JobRow::read).fetch(connection);
        let mut job = Rows::default();
        let mut last_req = Timestamp::default();
        while let Some(JobRow { table, jid, minion, json, time }) = rows.try_next().await? {
            let is_event = table == "salt_events";
            importer.progress.inc(u64::from(!is_event));
            let parsed = match (jid == REQ, &minion) {
                (true, None) => continue,
                (true, Some(_)) => {
                    // Each such return gets a jid from its time, so a second import gives it the same one.
                    last_req = time.max(last_req + Duration::from_micros(1));
                    Ok(Jid::at(last_req))
                }
                (false, _) => jid.parse::<Jid>().map_err(|error| error.to_string()),
            };
            let (jid, data) = match parsed.and_then(|jid| Ok((jid, fields_of(&json, minion.is_some())?))) {
                Ok(read) => read,
                // `import_events` reports it later.
                Err(_) if is_event => continue,
                Err(damage) => {
                    let of_minion = minion.map(|id| format!(" and id {id}")).unwrap_or_default();
                    importer.skip(format!("{table}, the row with jid {jid}{of_minion}: {damage}"));
                    continue;
                }
            };
            if job.jid.as_ref() != Some(&jid) {
                importer.add_job(take(&mut job).into_events()).await?;
                job.jid = Some(jid);
            }
            match minion {
                Some(minion) => job.returns.push(StoredReturn { minion, data, time }),
                None if is_event || data["cmd"] == "publish" => job.announced = Some(data),
                None => {}
            }
        }
        importer.add_job(job.into_events()).await
    }

    async fn import_events(&mut self, importer: &mut Importer) -> Result<(), Failure> {
        let select = format!("SELECT id::bigint, tag, data::text, alter_time FROM {}", self.events);
        let mut rows = sqlx::query(AssertSqlSafe(select)).try_map(EventRow::read).fetch(&mut self.connection);
        while let Some(EventRow { id, tag, json, time }) = rows.try_next().await? {
            importer.progress.inc(1);
            match value_of(&json) {
                Ok(data) => importer.add_event(RawEvent::new(tag, data), time).await?,
                Err(damage) => importer.skip(format!("salt_events, the row with id {id}: {damage}")),
            }
        }
        Ok(())
    }
}

fn value_of(json: &str) -> Result<Value, String> {
    let value = serde_json::from_str(&big_integers::mark(json, Syntax::Json)).map_err(|error| error.to_string())?;
    if depth(&value) > MAX_DEPTH { Err(format!("it is nested more than {MAX_DEPTH} deep")) } else { Ok(value) }
}

fn fields_of(json: &str, is_return: bool) -> Result<Value, String> {
    match value_of(json)? {
        Value::Object(fields) if is_return && !fields.contains_key("return") => Err("it holds no return".into()),
        fields @ Value::Object(_) => Ok(fields),
        _ => Err("it holds no map".into()),
    }
}

impl Rows {
    fn into_events(self) -> Vec<RawEvent> {
        let Some(jid) = self.jid else { return Vec::new() };
        let mut events = Vec::from_iter(self.announced.map(|data| RawEvent::new(format!("salt/job/{jid}/new"), data)));
        let answered: Vec<_> = self.returns.iter().map(|stored| stored.minion.clone()).collect();
        for StoredReturn { minion, mut data, time } in self.returns {
            // A runner's or a wheel's `ret` event is stored as what the master returned.
            let is_masters = data.get("fun_args").is_none() && data["return"]["jid"] == jid.as_str();
            let client = data["return"]["fun"].as_str().and_then(|fun| fun.split_once('.')).filter(|_| is_masters);
            let event = match client {
                // Salt 3006 reports each wheel call a second time, under no user.
                Some(("wheel", _)) if data["return"]["user"] == "UNKNOWN" => continue,
                Some(("wheel", _)) => RawEvent::new(format!("salt/wheel/{jid}/ret"), data["return"].take()),
                Some(("runner", _)) => RawEvent::new(format!("salt/run/{jid}/ret"), data["return"].take()),
                _ => {
                    if events.is_empty() && answered.len() > 1 && data.get("tgt").is_none() {
                        data["tgt"] = json!(answered);
                        data["tgt_type"] = json!("list");
                    }
                    RawEvent::new(format!("salt/job/{jid}/ret/{minion}"), data)
                }
            };
            events.push(event.stamped(time));
        }
        events
    }
}
