//! How much of the job history the index has.

use crate::model::Timestamp;

pub struct Progress {
    /// Returns from this time on may be missing from it.
    unread_from: Option<Timestamp>,
    last_checkpoint: Timestamp,
    /// The time of the last import whose jobs the index has.
    included_import: Timestamp,
    imported_at: Timestamp,
}

impl Default for Progress {
    fn default() -> Self {
        let never = Timestamp::default();
        Self { unread_from: Some(never), last_checkpoint: never, included_import: never, imported_at: never }
    }
}

impl Progress {
    pub fn note_import(&mut self, at: Timestamp) {
        self.imported_at = self.imported_at.max(at);
    }

    pub fn resume(&mut self, checkpoint: Timestamp, data: &str) {
        self.unread_from = Some(checkpoint);
        self.last_checkpoint = checkpoint;
        self.included_import = serde_json::from_str(data).unwrap_or_default();
    }

    /// The time and the data of the checkpoint to store, unless some history is still to be read.
    pub fn checkpoint(&mut self, now: Timestamp) -> Option<(Timestamp, String)> {
        self.unread().is_none().then(|| {
            self.last_checkpoint = now;
            (now, serde_json::json!(self.included_import).to_string())
        })
    }

    /// Sightings have been dropped, so their returns must be read from the history.
    pub fn note_gap(&mut self) {
        self.unread_from = self.unread_from.or(Some(self.last_checkpoint));
    }

    pub fn imported_at(&self) -> Timestamp {
        self.imported_at
    }

    /// The unread history has been read. `imported_at` is from before the reading began.
    pub fn note_read(&mut self, imported_at: Timestamp) {
        self.unread_from = None;
        self.included_import = self.included_import.max(imported_at);
    }

    /// From when the history must be read, if it must.
    pub fn unread(&self) -> Option<Timestamp> {
        if self.imported_at > self.included_import { Some(Timestamp::default()) } else { self.unread_from }
    }
}
