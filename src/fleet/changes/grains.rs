//! Finds the grains that have changed, by comparing those that are about to be stored with the stored ones.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{
    change::Change,
    table::{Changes, NewChange},
};
use crate::{
    db::{Db, DbError},
    fleet::{
        facts::{self, StoredFact},
        minion::Kind,
    },
    jobs::Jobs,
    model::{MASK, Map, Timestamp, has_text},
    salt::Grains,
    tasks::Offload,
};

/// These describe the process that read the grains, so each `salt-call` would change them.
const IGNORED: [&str; 6] = ["pid", "cwd", "path", "systempath", "pythonpath", "shell"];

/// Call it before `new` is written, so that a crash in between loses no change. All facts are of one master.
pub async fn note_changed_grains(db: &Db, jobs: &Jobs, new: &[StoredFact]) -> Result<(), DbError> {
    static COMPARING: Offload = Offload::new(1);
    let new = Vec::from_iter(new.iter().filter(|fact| fact.kind == Kind::Grains.name()));
    let Some(first) = new.first() else { return Ok(()) };
    let minions = Vec::from_iter(new.iter().map(|fact| fact.minion.as_str()));
    let pairs = Vec::from_iter(
        facts::of_minions(db, &first.master, &minions, &first.kind).await?.into_iter().filter_map(|old| {
            let new = new.iter().find(|new| new.minion == old.minion && new.as_of > old.as_of)?;
            Some((old, StoredFact::clone(new)))
        }),
    );
    let jobs = jobs.clone();
    let mut found: Vec<_> =
        COMPARING.run(move || pairs.iter().flat_map(|(old, new)| between(old, new, &jobs)).collect()).await;
    if found.is_empty() {
        return Ok(());
    }
    let table = Changes { db };
    let grains = Vec::from_iter(found.iter().map(|own| [own.minion.as_str(), own.name.as_str()]));
    keep_masks(table.latest_of_grains(&first.master, &grains).await?, &mut found);
    let row = |Difference { minion, name, old, new, was_stored_at, at }| {
        let master = first.master.clone().into();
        NewChange::of_grain(&Change::Grain { at, minion, master, name, old, new }, was_stored_at)
    };
    table.insert(found.into_iter().map(row).collect()).await
}

struct Difference {
    minion: String,
    name: String,
    old: Value,
    new: Value,
    was_stored_at: Timestamp,
    at: Timestamp,
}

/// A value that was hidden when it came stays hidden when it goes, although its job is long past.
fn keep_masks(earlier: Vec<Change>, found: &mut [Difference]) {
    let masked = |change| match change {
        Change::Grain { minion, name, new, .. } if has_text(&new, &|text| text.contains(MASK)) => {
            Some(((minion, name), new))
        }
        _ => None,
    };
    let mut masked = HashMap::<_, _>::from_iter(earlier.into_iter().filter_map(masked));
    for difference in found {
        if let Some(value) = masked.remove(&(difference.minion.clone(), difference.name.clone())) {
            difference.old = value;
        }
    }
}

/// A minion's first grains are no change, and neither is a cache that has lost them.
fn between(old_fact: &StoredFact, new_fact: &StoredFact, jobs: &Jobs) -> Vec<Difference> {
    let read = |fact: &StoredFact| serde_json::from_str::<Grains>(&fact.data).ok();
    let Some((old, new)) = read(old_fact).zip(read(new_fact)) else { return Vec::new() };
    let is_known = |grains: &Grains, name: &String| !grains.is_cut || grains.values.contains_key(name);
    let value = |grains: &Grains, name: &String| {
        let mut grain = Map::from_iter(grains.values.get(name).map(|value| (name.clone(), value.parse_exactly())));
        jobs.redactor().arguments(&mut [], &mut grain);
        jobs.mask_hidden(&new_fact.minion, grain.into_values().next().unwrap_or_default())
    };
    let names = BTreeSet::from_iter(old.values.keys().chain(new.values.keys())).into_iter();
    let changed = names.filter(|name| {
        !IGNORED.contains(&name.as_str())
            && is_known(&old, name)
            && is_known(&new, name)
            && old.values.get(*name) != new.values.get(*name)
    });
    let difference = |name: &String| Difference {
        minion: new_fact.minion.clone(),
        name: name.clone(),
        old: value(&old, name),
        new: value(&new, name),
        was_stored_at: old_fact.as_of,
        at: new_fact.as_of,
    };
    changed.map(difference).collect()
}
