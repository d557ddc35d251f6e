//! Takes the stored packages into the index.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;

use super::table::{MinionRow, PackageTable};
use crate::{
    db::DbError,
    fleet::{index::Index, minion::PackageState, state::Fleet},
    jobs::JobError,
    returner::StoreError,
};

/// Each may bring a list of its own, and the index is locked while they are taken in.
const ROWS_AT_ONCE: usize = 200;
/// How long a reader waits for the packages to be read after a start.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Tells whether a minion's packages are still those that the index has.
fn fingerprint(row: &MinionRow) -> u64 {
    foldhash::quality::FixedState::default().hash_one((&row.list, &row.edits)) | 1
}

impl Fleet {
    /// Waits until the index has all packages that were stored before now.
    pub(in crate::fleet) async fn catch_up_with_packages(self: &Arc<Self>) -> Result<(), JobError> {
        self.jobs.history.store().await?;
        let still_reading =
            |_| StoreError::Unavailable("the minions' packages are still being read from the database".into());
        let fleet = self.clone();
        // It goes on if the reader hangs up, since a page that is dropped half-way would be read again.
        let pull = tokio::spawn(async move { fleet.pull_packages().await });
        let pulled = tokio::time::timeout(PATIENCE, pull).await.map_err(still_reading)?;
        Ok(pulled.map_err(|_| JobError::Stopping)??)
    }

    pub(in crate::fleet) async fn pull_packages(self: &Arc<Self>) -> Result<(), DbError> {
        let table = PackageTable { db: &self.db };
        let mut serial = self.packages_serial.lock().await;
        loop {
            let rows = table.after(*serial, ROWS_AT_ONCE).await?;
            let Some(last) = rows.last().map(|row| row.serial) else { break };
            let has_more = rows.len() == ROWS_AT_ONCE;
            let changed = self.write(move |_, index| index.renew_packages(rows)).await;
            let lists = table.lists(changed.iter().filter_map(|row| row.list.as_ref()).collect()).await?;
            self.write(move |_, index| index.replace_packages(&changed, &lists)).await;
            *serial = last;
            if !has_more {
                break;
            }
        }
        Ok(())
    }
}

impl Index {
    /// Notes the new time of each list that is as it was, and gives the other rows.
    fn renew_packages(&mut self, mut rows: Vec<MinionRow>) -> Vec<MinionRow> {
        rows.retain(|row| {
            let mut has_changed = false;
            self.update(&row.master, &row.minion, |minion, _| {
                has_changed = minion.packages.fingerprint != fingerprint(row);
                if !has_changed {
                    minion.packages.listed_at = row.listed_at.unwrap_or_default();
                }
                false
            });
            has_changed
        });
        rows
    }

    fn replace_packages(&mut self, rows: &[MinionRow], lists: &HashMap<String, String>) {
        let mut groups = BTreeMap::<u64, (&MinionRow, Vec<usize>)>::new();
        // A list that is gone has been replaced, and a later row tells by which.
        for row in rows.iter().filter(|row| row.list.as_ref().is_none_or(|digest| lists.contains_key(digest))) {
            let state = PackageState { listed_at: row.listed_at.unwrap_or_default(), fingerprint: fingerprint(row) };
            self.update(&row.master, &row.minion, |minion, _| {
                minion.packages = state;
                groups.entry(state.fingerprint).or_insert((row, Vec::new())).1.push(minion.number);
                false
            });
        }
        for (row, minions) in groups.into_values() {
            let list = row.list.as_ref().and_then(|digest| lists.get(digest));
            let list: foldhash::HashMap<Text, Text> =
                list.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
            let listed = list.iter().map(|(Text(name), Text(versions))| (&**name, &**versions));
            let unedited = listed.filter(|(name, _)| !row.edits.contains_key(*name));
            let edited = row.edits.iter().map(|(name, edit)| (name.as_str(), edit.versions.as_str()));
            self.packages.set(&minions, unedited.chain(edited));
        }
    }
}
