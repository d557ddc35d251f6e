//! Finds the minions that a target means, from the master's accepted keys and its minion data cache.

use std::{cell::LazyCell, collections::BTreeSet, path::Path, sync::Arc};

use serde_json::Value;

use super::{
    MasterConfig,
    disk::{self, FileError},
};
use crate::{
    engine::{EngineError, Unnamed, Verdicts},
    model::{Target, TargetType, Timestamp},
    salt::{
        exact_minions,
        matcher::{self, Facts, Matcher, TargetError},
    },
    tasks::Offload,
};

pub async fn resolve(config: Arc<MasterConfig>, target: &Target) -> Result<BTreeSet<String>, EngineError> {
    let target = matcher::expand_nodegroups(target, &config.nodegroups)?;
    let named = exact_minions(&target);
    matcher::evaluate(target, move |matcher| scan(&config, matcher, named.as_ref())).await?
}

/// Sorts the accepted minions by their ids alone: those that a target surely means, and those that it may.
pub async fn by_id(config: Arc<MasterConfig>, target: &Target) -> Result<Unnamed, EngineError> {
    let all = resolve(config.clone(), &Target::new("*", TargetType::Glob)).await?;
    let target = matcher::expand_nodegroups(target, &config.nodegroups)?;
    let verdicts = match matcher::match_ids(target.clone(), all.clone()).await {
        Err(TargetError::Unsupported(_)) => all.into_iter().map(|id| (id, None)).collect(),
        other => other?,
    };
    let those = |wanted| verdicts.iter().filter(|(_, verdict)| **verdict == wanted).map(|(id, _)| id.clone()).collect();
    Ok(Unnamed { minions: those(Some(true)), candidates: Some((target, those(None))), silent_syndics: Vec::new() })
}

/// The rules' targets, each compiled once. `None` for one that does not compile.
#[derive(Default)]
pub struct CompiledTargets(parking_lot::Mutex<std::collections::HashMap<Target, Option<Matcher>>>);

impl CompiledTargets {
    /// More than the rules can have. Past it, most are of rules that have been replaced.
    const MOST: usize = 4096;

    fn get(&self, target: &Target, config: &MasterConfig) -> Option<Matcher> {
        if let Some(known) = self.0.lock().get(target) {
            return known.as_ref().map(Matcher::fresh);
        }
        let compiled = Matcher::new(target, &config.nodegroups).ok();
        let mut all = self.0.lock();
        if all.len() >= Self::MOST {
            all.clear();
        }
        all.entry(target.clone()).or_insert(compiled).as_ref().map(Matcher::fresh)
    }
}

/// Reads a minion's files once for all of the targets, and only if its id does not settle them.
pub async fn verdicts(
    config: Arc<MasterConfig>,
    compiled: Arc<CompiledTargets>,
    minions: BTreeSet<String>,
    targets: Vec<Target>,
) -> Verdicts {
    static THREADS: Offload = Offload::new(8);
    let work = move || {
        let matchers = Vec::from_iter(targets.iter().map(|target| compiled.get(target, &config)));
        let has_cache = require_data_cache(&config).is_ok();
        let accepted = config.pki_dir.join("minions");
        let of_minion = |id: &String| {
            // A minion below a syndic has no key file here, so its data is unknown.
            let is_known = || has_cache && disk::is_name(id) && accepted.join(id).is_file();
            let data = LazyCell::new(|| is_known().then(|| cached_data(config.cache_dir(), id).ok()).flatten());
            let verdict = |matcher: &Matcher| {
                matcher.matches(&Facts { id, grains: None, pillar: None }).or_else(|| {
                    let [grains, pillar] = data.as_ref()?.each_ref().map(Option::as_ref);
                    matcher.matches(&Facts { id, grains, pillar })
                })
            };
            matchers.iter().map(|matcher| verdict(matcher.as_ref()?)).collect()
        };
        minions.iter().map(of_minion).collect()
    };
    THREADS.run(work).await
}

fn require_data_cache(config: &MasterConfig) -> Result<(), EngineError> {
    if config.is_off("minion_data_cache") {
        return Err(EngineError::Unresolvable("the master's minion_data_cache is off".into()));
    }
    require_driver(config, "cache", "localfs")?;
    require_driver(config, "pillar.cache_driver", "localfs")
}

/// `named` are the only ids that the target can mean, where it names them all.
fn scan(
    config: &MasterConfig,
    matcher: &Matcher,
    named: Option<&BTreeSet<String>>,
) -> Result<BTreeSet<String>, EngineError> {
    require_driver(config, "keys.cache_driver", "localfs_key")?;
    if matcher.needs_data() {
        require_data_cache(config)?;
    }
    matching(config, matcher, named).map_err(|error| EngineError::Unresolvable(error.to_string()))
}

pub(super) fn require_driver(config: &MasterConfig, setting: &str, readable: &str) -> Result<(), EngineError> {
    match config.get(setting).filter(|driver| !driver.is_null() && *driver != readable) {
        Some(driver) => Err(EngineError::Unresolvable(format!("the master's {setting} is {driver}, not {readable}"))),
        None => Ok(()),
    }
}

fn matching(
    config: &MasterConfig,
    matcher: &Matcher,
    named: Option<&BTreeSet<String>>,
) -> Result<BTreeSet<String>, FileError> {
    std::fs::read_dir(&config.pki_dir).map_err(|error| FileError::new(&config.pki_dir, error))?;
    let accepted = config.pki_dir.join("minions");
    let mut minions = BTreeSet::new();
    let ids = match named {
        Some(ids) => ids.iter().filter(|id| disk::is_name(id)).cloned().collect(),
        None => disk::names(&accepted)?,
    };
    for id in ids.into_iter().take_while(|_| !matcher.is_out_of_time()) {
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
pub(super) fn unexpired(mut entry: Value) -> Option<Value> {
    match entry["_expires"].as_f64().filter(|_| entry.as_object().is_some_and(|fields| fields.len() == 2)) {
        Some(expires) if expires * 1e6 <= Timestamp::now().micros() as f64 => None,
        Some(_) => entry.get_mut("data").map(Value::take),
        None => Some(entry),
    }
}
