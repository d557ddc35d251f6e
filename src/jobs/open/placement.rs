//! Decides, for a call to several masters, through which master each minion gets it, and what its result is called.
//!
//! A minion is its id and its key. One that several masters share goes to the first that it answers through.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::model::MasterName;

/// Where a minion's key is not known, it is taken for one of its own master alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Key {
    Digest(String),
    Unknown(MasterName),
}

#[derive(Default)]
pub struct Placement {
    /// By id: each master that has such a minion, with its key.
    keys: HashMap<String, BTreeMap<MasterName, Key>>,
    taken: HashSet<(String, Key)>,
    /// The minions that did not answer, each with the first master that missed it.
    missed: BTreeMap<(String, Key), MasterName>,
}

impl Placement {
    pub fn add(&mut self, master: &MasterName, keys: impl IntoIterator<Item = (String, Option<String>)>) {
        for (id, digest) in keys {
            let key = digest.map_or_else(|| Key::Unknown(master.clone()), Key::Digest);
            self.keys.entry(id).or_default().entry(master.clone()).or_insert(key);
        }
    }

    pub fn knows(&self, id: &str) -> bool {
        self.keys.contains_key(id)
    }

    /// Whether another master has any of this one's minions too.
    pub fn shares(&self, master: &MasterName) -> bool {
        let is_shared = |holders: &BTreeMap<_, Key>| {
            holders.get(master).is_some_and(|own| holders.values().filter(|key| *key == own).count() > 1)
        };
        self.keys.values().any(is_shared)
    }

    /// Gives those of the minions that no other master has taken: each one's id by the name of its result.
    pub fn take(&mut self, master: &MasterName, ids: Vec<String>) -> BTreeMap<String, String> {
        let mut own = BTreeMap::new();
        for id in ids {
            let key = self.key_of(master, &id);
            if self.taken.insert((id.clone(), key)) {
                own.insert(self.name_of(master, &id), id);
            }
        }
        own
    }

    pub fn miss(&mut self, master: &MasterName, ids: Vec<String>) {
        for id in ids {
            let key = self.key_of(master, &id);
            self.missed.entry((id, key)).or_insert_with(|| master.clone());
        }
    }

    /// The names of the minions that answered through no master, by the master that missed each first.
    pub fn unreached(&self) -> BTreeMap<MasterName, BTreeSet<String>> {
        let mut by_master = BTreeMap::<_, BTreeSet<_>>::new();
        for (minion, master) in self.missed.iter().filter(|(minion, _)| !self.taken.contains(*minion)) {
            by_master.entry(master.clone()).or_default().insert(self.name_of(master, &minion.0));
        }
        by_master
    }

    fn key_of(&mut self, master: &MasterName, id: &str) -> Key {
        let holders = self.keys.entry(id.to_owned()).or_default();
        holders.entry(master.clone()).or_insert_with(|| Key::Unknown(master.clone())).clone()
    }

    fn name_of(&self, master: &MasterName, id: &str) -> String {
        let holders = &self.keys[id];
        // An id with `@` could be mistaken for another minion's qualified name.
        let is_alone = holders.values().all(|key| Some(key) == holders.get(master)) && !id.contains('@');
        if is_alone { id.to_owned() } else { master.qualify(id) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        /// Each master has, for each of three ids, no minion or one of two keys, which answers through it or not.
        #[test]
        fn each_minion_has_one_result_and_gets_the_call_once(
            fleets in prop::collection::vec(prop::collection::vec(prop::option::of((0..2_u8, any::<bool>())), 3), 1..5),
            in_time in 0..5_usize,
        ) {
            let master = |at: usize| MasterName::from(format!("m{at}"));
            let minions = |at: usize| fleets[at].iter().enumerate().filter_map(|(id, own)| Some((id.to_string(), (*own)?)));
            let mut placement = Placement::default();
            let add = |placement: &mut Placement, at| placement.add(&master(at), minions(at).map(|(id, (key, _))| (id, Some(key.to_string()))));
            (0..in_time.min(fleets.len())).for_each(|at| add(&mut placement, at));
            let mut names = Vec::new();
            let mut sent = Vec::new();
            for at in 0..fleets.len() {
                add(&mut placement, at);
                let those = |is_up| Vec::from_iter(minions(at).filter(|(_, own)| own.1 == is_up).map(|(id, _)| id));
                placement.miss(&master(at), those(false));
                for (name, id) in placement.take(&master(at), those(true)) {
                    names.push(name);
                    sent.extend(minions(at).find(|(own, _)| *own == id).map(|(id, (key, _))| (id, key)));
                }
            }
            names.extend(placement.unreached().into_values().flatten());
            let all = || (0..fleets.len()).flat_map(minions);
            sent.sort();
            prop_assert_eq!(sent, Vec::from_iter(BTreeSet::from_iter(all().filter(|(_, own)| own.1).map(|(id, own)| (id, own.0)))));
            prop_assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
            prop_assert_eq!(names.len(), BTreeSet::from_iter(all().map(|(id, own)| (id, own.0))).len());
        }
    }
}
