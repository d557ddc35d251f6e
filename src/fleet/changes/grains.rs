//! Finds the grains that have changed, by comparing those that are about to be stored with the stored ones.

use std::collections::BTreeSet;

use super::{
    change::Change,
    table::{Changes, NewChange},
};
use crate::{
    db::{Db, DbError},
    events::Redactor,
    fleet::{
        facts::{self, StoredFact},
        minion::Kind,
    },
    model::Map,
    salt::Grains,
    tasks::Offload,
};

/// These describe the process that read the grains, so each `salt-call` would change them.
const IGNORED: [&str; 6] = ["pid", "cwd", "path", "systempath", "pythonpath", "shell"];

/// Call it before `new` is written, so that a crash in between loses no change. All facts are of one master.
pub async fn note_changed_grains(db: &Db, redactor: &Redactor, new: &[StoredFact]) -> Result<(), DbError> {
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
    let redactor = redactor.clone();
    let changes =
        COMPARING.run(move || pairs.iter().flat_map(|(old, new)| between(old, new, &redactor)).collect()).await;
    Changes { db }.insert(changes).await
}

/// A minion's first grains are no change, and neither is a cache that has lost them.
fn between(old_fact: &StoredFact, new_fact: &StoredFact, redactor: &Redactor) -> Vec<NewChange> {
    let read = |fact: &StoredFact| serde_json::from_str::<Grains>(&fact.data).ok();
    let Some((old, new)) = read(old_fact).zip(read(new_fact)) else { return Vec::new() };
    let is_known = |grains: &Grains, name: &String| !grains.is_cut || grains.values.contains_key(name);
    let value = |grains: &Grains, name: &String| {
        let mut grain = Map::from_iter(grains.values.get(name).map(|value| (name.clone(), value.parse_exactly())));
        redactor.arguments(&mut [], &mut grain);
        grain.into_values().next().unwrap_or_default()
    };
    let names = BTreeSet::from_iter(old.values.keys().chain(new.values.keys())).into_iter();
    let changed = names.filter(|name| {
        !IGNORED.contains(&name.as_str())
            && is_known(&old, name)
            && is_known(&new, name)
            && old.values.get(*name) != new.values.get(*name)
    });
    let change = |name: &String| Change::Grain {
        at: new_fact.as_of,
        minion: new_fact.minion.clone(),
        master: new_fact.master.clone().into(),
        name: name.clone(),
        old: value(&old, name),
        new: value(&new, name),
    };
    changed.map(|name| NewChange::of_grain(&change(name), old_fact.as_of)).collect()
}
