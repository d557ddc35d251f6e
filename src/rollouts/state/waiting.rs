//! The minions that are ready for a wave, in their order.
//!
//! Minions that the same things can hold up are one class. A search for the next minion tries only the first of each
//! class, so it does not grow with the number of those that are held up.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
};

#[derive(Default)]
pub(super) struct Waiting {
    /// By minion.
    class_of: Vec<usize>,
    /// By class.
    members: Vec<BTreeSet<usize>>,
    firsts: BTreeSet<usize>,
}

impl Waiting {
    /// `keys` has one for each of the rollout's minions. Those with equal keys are one class.
    pub fn classify<K: Hash + Eq>(&mut self, keys: impl Iterator<Item = K>) {
        let waiting = Vec::from_iter(self.iter());
        let mut classes = HashMap::new();
        let number = |key| {
            let next = classes.len();
            *classes.entry(key).or_insert(next)
        };
        let class_of = keys.map(number).collect();
        *self = Self { class_of, members: vec![BTreeSet::new(); classes.len()], firsts: BTreeSet::new() };
        waiting.into_iter().for_each(|index| self.set(index, true));
    }

    pub fn set(&mut self, index: usize, is_waiting: bool) {
        let members = &mut self.members[self.class_of[index]];
        members.first().map(|first| self.firsts.remove(first));
        _ = if is_waiting { members.insert(index) } else { members.remove(&index) };
        self.firsts.extend(members.first());
    }

    pub fn contains(&self, index: usize) -> bool {
        self.class(index).contains(&index)
    }

    /// The waiting minions of that one's class.
    pub fn class(&self, index: usize) -> &BTreeSet<usize> {
        &self.members[self.class_of[index]]
    }

    /// The next minion, from that index on, that is the first of its class.
    pub fn next_first(&self, from: usize) -> Option<usize> {
        self.firsts.range(from..).next().copied()
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.members.iter().flatten().copied()
    }
}
