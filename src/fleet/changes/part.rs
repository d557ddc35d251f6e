//! One query of a search for changes, and the index that it takes.

use std::time::Duration;

use super::found::FoundChange;
use crate::{
    db::{Conditions, Db, DbError, to_json},
    model::{EventId, Timestamp},
};

/// A wide glob fills its page from this many of the newest changes, sooner than through the index of its column.
const WINDOW: usize = 2_000;

#[derive(Clone, Default)]
pub struct Part {
    pub conditions: Conditions,
    /// The column whose index is likely to have the fewest rows, with a measure of them. SQLite has no statistics.
    pub index: Option<(usize, &'static str)>,
    /// With a list of values, for which no index gives the rows in the order of their times.
    pub tries_window: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// A JSON list. A change must have written or removed one of these files.
    pub files: Option<String>,
}

impl Part {
    pub fn among(
        &mut self,
        db: &Db,
        column: &'static str,
        values: &[impl AsRef<str>],
        weight: usize,
    ) -> Result<(), DbError> {
        match values {
            [only] => self.conditions.compare(&format!("{column} ="), Some(only.as_ref().to_owned())),
            _ => {
                self.tries_window = true;
                let list = self.conditions.bind(to_json(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?);
                self.conditions.and(&format!("{column} {}", db.in_texts(&list)));
            }
        }
        let own = (weight.saturating_mul(values.len()), column);
        self.index = Some(self.index.map_or(own, |known| known.min(own)));
        Ok(())
    }

    pub async fn fetch(mut self, db: &Db, before: Option<EventId>, limit: usize) -> Result<Vec<FoundChange>, DbError> {
        if let Some(EventId { time, digest }) = before {
            let time = self.conditions.bind(time);
            let place = self.conditions.bind(digest.min(i64::MAX as u64) as i64);
            self.conditions.and(&format!("(changed_at, place) < ({time}, {place})"));
        }
        self.until = self.until.into_iter().chain(before.map(|cursor| cursor.time + Duration::from_micros(1))).min();
        if self.tries_window {
            let since = self.since.max(start_of_window(db, self.until).await?);
            let found = Self { since, index: None, ..self.clone() }.newest(db, limit).await?;
            if found.len() == limit {
                return Ok(found);
            }
        }
        self.newest(db, limit).await
    }

    async fn newest(mut self, db: &Db, limit: usize) -> Result<Vec<FoundChange>, DbError> {
        let mut range = String::from("TRUE");
        for (test, time) in [(">=", self.since), ("<", self.until)] {
            range.extend(time.map(|time| format!(" AND changed_at {test} {}", self.conditions.bind(time))));
        }
        self.conditions.and(&range);
        let mut index = format!("changes_by_{}", self.index.map_or("time", |(_, column)| column));
        if let Some(files) = self.files {
            let files = db.in_texts(&self.conditions.bind(files));
            if index == "changes_by_minion" {
                // The `||` keeps it from looking up each file of the list for each change.
                let has_one =
                    format!("SELECT 1 FROM change_files WHERE change_id = changes.id AND file || '' {files} LIMIT 1");
                self.conditions.and(&format!("({has_one}) IS NOT NULL"));
            } else {
                self.conditions
                    .and(&format!("id IN (SELECT change_id FROM change_files WHERE file {files} AND {range})"));
                index = "sqlite_autoindex_changes_1".into();
            }
        }
        let index = db.dialect(String::new(), format!("INDEXED BY {index}"));
        let select = |all: &str| {
            format!("SELECT * FROM changes {index} WHERE {all} ORDER BY changed_at DESC, place DESC LIMIT {limit}")
        };
        db.search(self.conditions.query(select)).await
    }
}

/// The time of the first of the last [`WINDOW`] changes before `until`. `None` if there are fewer.
async fn start_of_window(db: &Db, until: Option<Timestamp>) -> Result<Option<Timestamp>, DbError> {
    let mut conditions = Conditions::default();
    conditions.compare("changed_at <", until);
    let select = |all: &str| {
        format!("SELECT changed_at FROM changes WHERE {all} ORDER BY changed_at DESC LIMIT 1 OFFSET {WINDOW}")
    };
    Ok(db.search(conditions.query(select)).await?.pop())
}
