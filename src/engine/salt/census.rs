//! Reads the master's accepted keys and cached grains, one minion at a time. Pillar is never kept. It blocks.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    MasterConfig, disk, keys,
    targeting::{require_driver, unexpired},
};
use crate::engine::{EngineError, MinionRecord};

pub struct Cache<'a> {
    keys: PathBuf,
    /// `None` if the master keeps no grains in files.
    data: Option<&'a Path>,
    /// When Salt 3008 last wrote grains. Salt 3006 has another layout, and a change of version leaves one stale.
    grains_written: Option<SystemTime>,
    has_joint_files: bool,
}

/// The file with a minion's grains.
struct GrainsFile {
    path: PathBuf,
    /// It has the pillar too, as in Salt 3006.
    is_joint: bool,
    metadata: fs::Metadata,
}

impl<'a> Cache<'a> {
    pub fn open(config: &'a MasterConfig) -> Result<Self, EngineError> {
        require_driver(config, "keys.cache_driver", "localfs_key")?;
        // An unreadable folder of keys is an error. Otherwise every minion would look deleted.
        let keys = config.pki_dir.join("minions");
        fs::read_dir(&keys).map_err(|error| unreadable(disk::FileError::new(&keys, error)))?;
        let has_data = !config.is_off("minion_data_cache") && require_driver(config, "cache", "localfs").is_ok();
        let cache = config.cache_dir();
        let grains_written = disk::modified(&cache.join("grains"));
        let has_joint_files = cache.join("minions").is_dir();
        Ok(Self { keys, data: has_data.then_some(cache), grains_written, has_joint_files })
    }

    pub fn stamps(&self) -> Result<BTreeMap<String, u64>, EngineError> {
        let ids = disk::names(&self.keys).map_err(unreadable)?.into_iter();
        Ok(ids.filter_map(|id| self.stamp(&id, self.grains_file(&id).as_ref()).map(|stamp| (id, stamp))).collect())
    }

    pub fn record(&self, id: &str) -> Option<MinionRecord> {
        if !disk::is_name(id) {
            return None;
        }
        let file = self.grains_file(id);
        let stamp = self.stamp(id, file.as_ref())?;
        let grains = file.and_then(|file| {
            let read = disk::read_msgpack(&file.path);
            let mut entry =
                read.inspect_err(|error| tracing::warn!(%error, "cannot read a minion's grains")).ok()??;
            if file.is_joint { entry.get_mut("grains").map(Value::take) } else { unexpired(entry) }
        });
        let key = keys::digest(&self.keys.join(id)).map(|digest| digest as u64);
        Some(MinionRecord { stamp, key, grains: grains.as_ref().and_then(Value::as_object).map(Into::into) })
    }

    fn grains_file(&self, id: &str) -> Option<GrainsFile> {
        let found = |path: PathBuf, is_joint| Some(GrainsFile { metadata: fs::metadata(&path).ok()?, path, is_joint });
        let cache = self.data?;
        let joint = self.has_joint_files.then(|| found(cache.join("minions").join(id).join("data.p"), true)).flatten();
        joint
            .filter(|file| file.metadata.modified().ok() > self.grains_written)
            .or_else(|| found(cache.join("grains").join(format!("{id}.p")), false))
    }

    /// `None` without an accepted key.
    fn stamp(&self, id: &str, grains: Option<&GrainsFile>) -> Option<u64> {
        let key = fs::metadata(self.keys.join(id)).ok().filter(fs::Metadata::is_file)?;
        let files = [Some(&key), grains.map(|file| &file.metadata)].into_iter().flatten();
        let numbers = files.flat_map(|file| [file.mtime(), file.mtime_nsec(), file.size() as i64, file.ino() as i64]);
        Some(xxh3_64(&Vec::from_iter(numbers.flat_map(i64::to_le_bytes))))
    }
}

fn unreadable(error: disk::FileError) -> EngineError {
    EngineError::Unresolvable(error.to_string())
}
