//! The database's size, its growth, and the room that is left.

use std::time::Duration;

use crate::{
    db::{Db, DbError, FromRow, Row, sql},
    metrics::METRICS,
    model::Timestamp,
    tasks::{Periodic, Tasks},
};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Growth over a shorter time says little about a day.
const SHORTEST_SPAN: Duration = Duration::from_secs(1800);

pub struct Size {
    pub bytes: i64,
    /// Since the oldest measure of the last day. `None` until that is half an hour old.
    pub growth_a_day: Option<i64>,
    /// `None` on Postgres, which does not tell.
    pub free_bytes: Option<u64>,
}

struct Measure {
    at: Timestamp,
    bytes: i64,
}

impl FromRow for Measure {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { at: row.get("measured_at")?, bytes: row.get("bytes")? })
    }
}

impl Size {
    pub async fn of(db: &Db) -> Result<Self, DbError> {
        let now = Timestamp::now();
        let bytes = db.bytes().await?;
        let mut oldest = None::<Measure>;
        // `saltgate check` does not migrate.
        if db.has_table("database_sizes").await? {
            let select =
                sql("SELECT * FROM database_sizes WHERE measured_at BETWEEN $1 AND $2 ORDER BY measured_at LIMIT 1");
            oldest = select.bind(now - DAY - HOUR).bind(now - SHORTEST_SPAN).optional(db).await?;
        }
        let growth = |then: Measure| ((bytes - then.bytes) as f64 * DAY.div_duration_f64(now.since(then.at))) as i64;
        Ok(Self { bytes, growth_a_day: oldest.map(growth), free_bytes: db.disk_free_bytes().await })
    }

    /// Until the disk is full, if it grows on as it has.
    pub fn days_left(&self) -> Option<f64> {
        Some(self.free_bytes? as f64 / self.growth_a_day.filter(|growth| *growth > 0)? as f64)
    }

    /// What is not known has no line in `/metrics`.
    pub fn set_gauges(&self) {
        let database = [("store", "database".to_owned())];
        let free = self.free_bytes.and_then(|bytes| i64::try_from(bytes).ok());
        for (gauge, value) in [
            (&METRICS.store_bytes, Some(self.bytes)),
            (&METRICS.store_daily_growth_bytes, self.growth_a_day),
            (&METRICS.store_free_bytes, free),
        ] {
            match value {
                Some(value) => _ = gauge.get_or_create(&database).set(value),
                None => gauge.clear(),
            }
        }
    }
}

/// Measures the database each hour, and gives SQLite's free pages back to the disk every `shrink_every`.
pub fn watch_size(db: &Db, shrink_every: Duration, tasks: &Tasks) {
    Periodic::new("database_size", HOUR).spawn(tasks, db.clone(), async |db| {
        let now = Timestamp::now();
        let insert = sql("INSERT INTO database_sizes (measured_at, bytes) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(now).bind(db.bytes().await?).execute(&db).await?;
        sql("DELETE FROM database_sizes WHERE measured_at < $1").bind(now - 2 * DAY).execute(&db).await.map(drop)
    });
    if db.sqlite_file().is_some() {
        Periodic::new("free_pages", shrink_every).spawn_sweep(tasks, db.clone(), async |db| db.shrink().await);
    }
}
