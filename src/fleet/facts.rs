//! The table `minion_facts`, through which the index outlives a restart and reaches the other replicas.

use sqlx::{AssertSqlSafe, PgPool};

use crate::{
    db::{Db, DbError, FromRow, Pools, Row, TOPICS_CHANNEL, Topic, acquire, in_time, sql, to_json},
    model::Timestamp,
};

/// The fact that `saltgate import` has added to the history.
pub const IMPORT: &str = "import";
/// The fact that a master's other facts are all stored, up to this fact's time. Its data is the time of the last import
/// that they include.
pub const CHECKPOINT: &str = "checkpoint";

const TAKE_SERIALS: &str = "UPDATE minion_facts_serial SET last = last + $1 RETURNING last";
const INSERT: &str = "INSERT INTO minion_facts (master, minion, kind, as_of, data, serial)";
const UNLESS_OLDER: &str = "ON CONFLICT (master, minion, kind) DO UPDATE
    SET as_of = excluded.as_of, data = excluded.data, serial = excluded.serial
    WHERE excluded.as_of >= minion_facts.as_of";

#[derive(Clone)]
pub struct StoredFact {
    pub master: String,
    pub minion: String,
    pub kind: String,
    pub as_of: Timestamp,
    pub data: String,
}

impl StoredFact {
    pub fn new(master: &str, minion: &str, kind: &str, as_of: Timestamp, data: String) -> Self {
        Self { master: master.into(), minion: minion.into(), kind: kind.into(), as_of, data }
    }
}

/// A fact with its place in the order of all writes.
pub struct NumberedFact {
    pub serial: i64,
    pub fact: StoredFact,
}

impl FromRow for NumberedFact {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let fact = StoredFact {
            master: row.get("master")?,
            minion: row.get("minion")?,
            kind: row.get("kind")?,
            as_of: row.get("as_of")?,
            data: row.get("data")?,
        };
        Ok(Self { serial: row.get("serial")?, fact })
    }
}

/// Has each gateway read the history again, now or at its next start.
pub async fn note_import(db: &Db) -> Result<(), DbError> {
    write(db, &[StoredFact::new("", "", IMPORT, Timestamp::now(), "null".into())]).await.map(drop)
}

/// Stores the facts under consecutive serials, notifies the other replicas, and gives the last serial.
pub async fn write(db: &Db, facts: &[StoredFact]) -> Result<i64, DbError> {
    match db.pools() {
        Pools::Postgres(pool) => write_to_postgres(pool, facts).await,
        Pools::Sqlite { .. } => write_to_sqlite(db, facts).await,
    }
}

/// One statement, so that a replica that freezes cannot hold the lock on the serials.
async fn write_to_postgres(pool: &PgPool, facts: &[StoredFact]) -> Result<i64, DbError> {
    let statement = format!(
        "WITH counter AS ({TAKE_SERIALS}), saved AS (
             {INSERT} SELECT master, minion, kind, as_of, data, last - $1 + place
             FROM counter, unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::text[])
                  WITH ORDINALITY AS given (master, minion, kind, as_of, data, place)
             {UNLESS_OLDER})
         SELECT last, pg_notify($7, $8) FROM counter"
    );
    let column = |field: fn(&StoredFact) -> &str| Vec::from_iter(facts.iter().map(field));
    let query = sqlx::query_scalar(AssertSqlSafe(statement))
        .bind(facts.len() as i64)
        .bind(column(|fact| &fact.master))
        .bind(column(|fact| &fact.minion))
        .bind(column(|fact| &fact.kind))
        .bind(Vec::from_iter(facts.iter().map(|fact| fact.as_of.micros())))
        .bind(column(|fact| &fact.data))
        .bind(TOPICS_CHANNEL)
        .bind(Topic::Fleet.name());
    in_time(async { query.fetch_one(&mut *acquire(pool).await?).await }).await
}

/// SQLite has no other replica to notify.
async fn write_to_sqlite(db: &Db, facts: &[StoredFact]) -> Result<i64, DbError> {
    let mut transaction = db.begin().await?;
    let last: i64 = sql(TAKE_SERIALS).bind(facts.len()).one(&mut transaction).await?;
    let first = last + 1 - facts.len() as i64;
    let insert = format!("{INSERT} VALUES ($1, $2, $3, $4, $5, $6) {UNLESS_OLDER}");
    for (fact, serial) in facts.iter().zip(first..) {
        sql(AssertSqlSafe(insert.as_str()))
            .bind(&fact.master)
            .bind(&fact.minion)
            .bind(&fact.kind)
            .bind(fact.as_of)
            .bind(&fact.data)
            .bind(serial)
            .execute(&mut transaction)
            .await?;
    }
    transaction.commit().await?;
    Ok(last)
}

/// The next facts that were written after `serial`.
pub async fn read(db: &Db, serial: i64, limit: usize) -> Result<Vec<NumberedFact>, DbError> {
    sql("SELECT serial, master, minion, kind, as_of, data FROM minion_facts WHERE serial > $1 ORDER BY serial LIMIT $2")
        .bind(serial)
        .bind(limit)
        .all(db)
        .await
}

pub async fn of_minions(db: &Db, master: &str, minions: &[&str], kind: &str) -> Result<Vec<StoredFact>, DbError> {
    let select = format!("SELECT * FROM minion_facts WHERE master = $2 AND minion {} AND kind = $3", db.in_texts("$1"));
    let select = sql(AssertSqlSafe(select)).bind(to_json(&minions)?).bind(master).bind(kind).keep_plan(false);
    Ok(select.all::<NumberedFact>(db).await?.into_iter().map(|row| row.fact).collect())
}

pub async fn remove(db: &Db, master: &str, minion: &str, before: Timestamp) -> Result<(), DbError> {
    let delete = sql("DELETE FROM minion_facts WHERE master = $1 AND minion = $2 AND as_of < $3");
    delete.bind(master).bind(minion).bind(before).execute(db).await.map(drop)
}
