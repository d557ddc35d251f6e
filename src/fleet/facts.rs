//! The table `minion_facts`, through which the index outlives a restart and reaches the other replicas.

use crate::{
    db::{Db, DbError, Pools, execute, in_time, select},
    model::Timestamp,
};

/// The fact that `saltgate import` has added to the history.
pub const IMPORT: &str = "import";
/// The fact that a master's other facts are stored up to its time. Its data is when all history was last read.
pub const CHECKPOINT: &str = "checkpoint";

const INSERT: &str = "INSERT INTO minion_facts (master, minion, kind, as_of, data, serial)";
const UNLESS_OLDER: &str = "ON CONFLICT (master, minion, kind) DO UPDATE
    SET as_of = excluded.as_of, data = excluded.data, serial = excluded.serial
    WHERE excluded.as_of >= minion_facts.as_of";

pub struct Row {
    pub master: String,
    pub minion: String,
    pub kind: String,
    pub as_of: Timestamp,
    pub data: String,
}

impl Row {
    pub fn new(master: &str, minion: &str, kind: &str, as_of: Timestamp, data: String) -> Self {
        Self { master: master.into(), minion: minion.into(), kind: kind.into(), as_of, data }
    }
}

/// Has each gateway read the history again, now or at its next start.
pub async fn note_import(db: &Db) -> Result<(), DbError> {
    write(db, &[Row::new("", "", IMPORT, Timestamp::now(), "null".into())]).await.map(drop)
}

/// Gives the serial of the last row. The others have those just below it.
pub async fn write(db: &Db, rows: &[Row]) -> Result<i64, DbError> {
    let count = rows.len() as i64;
    let take = "UPDATE minion_facts_serial SET last = last + $1 RETURNING last";
    in_time(async {
        match db.pools() {
            // One statement, so that a replica that freezes cannot hold the lock.
            Pools::Postgres(pool) => {
                let sql = format!(
                    "WITH counter AS ({take}), saved AS (
                         {INSERT} SELECT master, minion, kind, as_of, data, last - $1 + place
                         FROM counter, unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::text[])
                              WITH ORDINALITY AS given (master, minion, kind, as_of, data, place)
                         {UNLESS_OLDER})
                     SELECT last FROM counter"
                );
                let column = |field: fn(&Row) -> &str| Vec::from_iter(rows.iter().map(field));
                let query = sqlx::query_scalar(sqlx::AssertSqlSafe(sql)).bind(count);
                let query =
                    query.bind(column(|row| &row.master)).bind(column(|row| &row.minion)).bind(column(|row| &row.kind));
                let times = Vec::from_iter(rows.iter().map(|row| row.as_of.micros()));
                query.bind(times).bind(column(|row| &row.data)).fetch_one(pool).await
            }
            Pools::Sqlite { writer, .. } => {
                let mut transaction = writer.begin().await?;
                let last: i64 = sqlx::query_scalar(take).bind(count).fetch_one(&mut *transaction).await?;
                let sql = format!("{INSERT} VALUES ($1, $2, $3, $4, $5, $6) {UNLESS_OLDER}");
                for (row, serial) in rows.iter().zip(last - count + 1..) {
                    let query = sqlx::query(sqlx::AssertSqlSafe(sql.as_str()))
                        .bind(&row.master)
                        .bind(&row.minion)
                        .bind(&row.kind);
                    query.bind(row.as_of.micros()).bind(&row.data).bind(serial).execute(&mut *transaction).await?;
                }
                transaction.commit().await.map(|()| last)
            }
        }
    })
    .await
}

/// The next rows that were written after `serial`, each with its own.
pub async fn read(db: &Db, serial: i64, limit: usize) -> Result<Vec<(i64, Row)>, DbError> {
    let sql =
        "SELECT serial, master, minion, kind, as_of, data FROM minion_facts WHERE serial > $1 ORDER BY serial LIMIT $2";
    let rows: Vec<(i64, String, String, String, i64, String)> = select!(db, sql, serial, limit as i64)?;
    let rows = rows.into_iter().map(|(serial, master, minion, kind, as_of, data)| {
        (serial, Row { master, minion, kind, as_of: Timestamp::from_micros(as_of), data })
    });
    Ok(rows.collect())
}

pub async fn remove(db: &Db, master: &str, minion: &str, before: Timestamp) -> Result<(), DbError> {
    let sql = "DELETE FROM minion_facts WHERE master = $1 AND minion = $2 AND as_of < $3";
    execute!(db, sql, master, minion, before.micros()).map(drop)
}
