//! Digests of the minions' accepted keys, by which a minion is known across masters. It blocks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    time::SystemTime,
};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::disk;

#[derive(Default)]
pub struct KeyDigests {
    by_minion: Mutex<HashMap<String, KeyFile>>,
}

struct KeyFile {
    written: SystemTime,
    digest: String,
}

impl KeyDigests {
    pub fn of(&self, folder: &Path, minions: BTreeSet<String>) -> BTreeMap<String, String> {
        let mut known = self.by_minion.lock();
        let with_digest = |id: String| {
            let path = folder.join(&id);
            let written = disk::modified(&path)?;
            if known.get(&id).is_none_or(|file| file.written != written) {
                known.insert(id.clone(), KeyFile { written, digest: format!("{:032x}", digest(&path)?) });
            }
            Some((id.clone(), known.get(&id)?.digest.clone()))
        };
        minions.into_iter().filter_map(with_digest).collect()
    }
}

pub fn digest(path: &Path) -> Option<u128> {
    // Versions of Salt differ in a key's line ends.
    let mut key = std::fs::read(path).ok()?;
    key.retain(|byte| !byte.is_ascii_whitespace());
    Some(xxh3_128(&key))
}
