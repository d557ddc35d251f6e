//! `replica.json` in the data folder. It can be written while the database is down.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::slots::Slot;
use crate::{
    atomic_file,
    model::{MasterName, Span, Timestamp},
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Saved {
    /// New at each start, so that of two copies of a data folder only one keeps the slot.
    pub id: String,
    pub jid_floor: Timestamp,
    /// The times up to `jid_floor` that jids were drawn from.
    #[serde(default)]
    pub used: Vec<Span>,
    pub first_started_at: Timestamp,
    pub heard_until: Option<Timestamp>,
    /// Kept, since a container's host name changes whenever it is made anew.
    #[serde(default)]
    pub master: Option<MasterName>,
    #[serde(default)]
    pub last_beat: Option<LastBeat>,
}

/// A beat that the database is known to have had.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LastBeat {
    pub slot: u8,
    pub count: i64,
    pub at: Timestamp,
    pub is_on_postgres: bool,
}

impl LastBeat {
    /// Whether those rows are from before it. A new database has none.
    pub fn is_missing_from(&self, rows: &[Slot]) -> bool {
        !rows.is_empty() && !rows.iter().any(|row| row.slot == self.slot && row.beats >= self.count)
    }
}

impl Saved {
    pub fn path(data_dir: &Path) -> PathBuf {
        data_dir.join("replica.json")
    }

    pub async fn read(data_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&tokio::fs::read(Self::path(data_dir)).await.ok()?).ok()
    }

    /// It blocks.
    pub fn write(&self, file: &Path) -> std::io::Result<()> {
        atomic_file::write(file, &serde_json::to_vec(self)?)
    }
}
