//! The table `replicas`.

use crate::{
    db::{DbError, Executor, FromRow, Row, sql},
    model::{MasterName, Timestamp},
};

pub struct Slot {
    pub slot: u8,
    /// Of the process that holds it.
    pub id: String,
    pub beat: Timestamp,
    /// How often this slot has been written, by any process.
    pub beats: i64,
    /// No jid of this slot is later.
    pub jid_floor: Timestamp,
    /// `None` once the master has been forgotten.
    pub master: Option<MasterName>,
    /// As JSON.
    pub profile: Option<String>,
}

impl FromRow for Slot {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            slot: row.get("slot")?,
            id: row.get("id")?,
            beat: row.get("seen_at")?,
            beats: row.get("beats")?,
            jid_floor: row.get("jid_floor")?,
            master: row.get("master")?,
            profile: row.get("profile")?,
        })
    }
}

impl Slot {
    /// Writes the row if its slot is free or `holder`'s, and tells whether it was.
    pub async fn store_over(&self, holder: &str, on: Executor<'_>) -> Result<bool, DbError> {
        let upsert = sql("INSERT INTO replicas (slot, id, seen_at, jid_floor, master, profile, beats)
                          VALUES ($1, $2, $3, $4, $5, $6, $8)
                          ON CONFLICT (slot) DO UPDATE
                          SET id = $2, seen_at = $3, jid_floor = $4, master = $5, profile = $6, beats = $8
                          WHERE replicas.id = $7")
        .bind(self.slot)
        .bind(&self.id)
        .bind(self.beat)
        .bind(self.jid_floor)
        .bind(self.master.as_ref())
        .bind(self.profile.as_ref())
        .bind(holder)
        .bind(self.beats);
        Ok(upsert.execute(on).await? > 0)
    }
}

pub async fn all(on: Executor<'_>) -> Result<Vec<Slot>, DbError> {
    sql("SELECT slot, id, seen_at, jid_floor, master, profile, beats FROM replicas").all(on).await
}
