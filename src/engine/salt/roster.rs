//! Finds the minions that a target means, from the master's accepted keys and its minion data cache. It blocks.

use std::{collections::BTreeSet, path::Path};

use serde_json::Value;

use super::{
    MasterConfig,
    disk::{self, FileError},
};
use crate::{
    engine::EngineError,
    model::{
        Target, Timestamp,
        matcher::{Facts, Matcher, TargetError},
    },
};

pub fn resolve(config: &MasterConfig, target: &Target) -> Result<BTreeSet<String>, EngineError> {
    let matcher = Matcher::new(target, &config.nodegroups).map_err(|error| match error {
        TargetError::Invalid(cause) => EngineError::BadTarget(cause),
        TargetError::Unsupported(cause) => EngineError::Unresolvable(cause),
    })?;
    require_driver(config, "keys.cache_driver", "localfs_key")?;
    if matcher.needs_data() {
        if config.get("minion_data_cache").is_some() && !config.has("minion_data_cache") {
            return Err(EngineError::Unresolvable("the master's minion_data_cache is off".into()));
        }
        require_driver(config, "cache", "localfs")?;
        require_driver(config, "pillar.cache_driver", "localfs")?;
    }
    matching(config, &matcher).map_err(|error| EngineError::Unresolvable(error.to_string()))
}

fn require_driver(config: &MasterConfig, setting: &str, readable: &str) -> Result<(), EngineError> {
    match config.get(setting).filter(|driver| !driver.is_null() && *driver != readable) {
        Some(driver) => Err(EngineError::Unresolvable(format!("the master's {setting} is {driver}, not {readable}"))),
        None => Ok(()),
    }
}

fn matching(config: &MasterConfig, matcher: &Matcher) -> Result<BTreeSet<String>, FileError> {
    std::fs::read_dir(&config.pki_dir).map_err(|error| FileError::new(&config.pki_dir, error))?;
    let accepted = config.pki_dir.join("minions");
    let mut minions = BTreeSet::new();
    for id in disk::names(&accepted)? {
        let [grains, pillar] = if matcher.needs_data() { cached_data(config.cache_dir(), &id)? } else { [None, None] };
        let facts = Facts { id: &id, grains: grains.as_ref(), pillar: pillar.as_ref() };
        if matcher.matches(&facts) == Some(true) && accepted.join(&id).is_file() {
            minions.insert(id);
        }
    }
    Ok(minions)
}

/// A minion's grains and pillar. Salt 3006 keeps both in one file, and 3008 has a folder for each. A change of
/// version leaves the other layout behind, stale.
fn cached_data(cache_dir: &Path, id: &str) -> Result<[Option<Value>; 2], FileError> {
    let joint = cache_dir.join("minions").join(id).join("data.p");
    if disk::modified(&joint) > disk::modified(&cache_dir.join("grains")) {
        let mut data = disk::read_msgpack(&joint)?.unwrap_or_default();
        return Ok(["grains", "pillar"].map(|bank| data.get_mut(bank).map(Value::take).filter(Value::is_object)));
    }
    let read = |bank: &str| disk::read_msgpack(&cache_dir.join(bank).join(format!("{id}.p")));
    Ok([read("grains")?, read("pillar")?].map(|entry| entry.and_then(unexpired).filter(Value::is_object)))
}

/// An entry with a lifetime is wrapped as `{data, _expires}`.
fn unexpired(mut entry: Value) -> Option<Value> {
    match entry["_expires"].as_f64().filter(|_| entry.as_object().is_some_and(|fields| fields.len() == 2)) {
        Some(expires) if expires * 1e6 <= Timestamp::now().micros() as f64 => None,
        Some(_) => entry.get_mut("data").map(Value::take),
        None => Some(entry),
    }
}
