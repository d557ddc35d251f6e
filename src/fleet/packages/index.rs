//! Which packages each minion has, in memory. It does no I/O.
//!
//! Few minions have exactly the same list, but most have nearly the list of many others. So one such list is kept whole,
//! as a *baseline*, and each minion keeps only how it differs from its baseline.

use std::{cmp::Reverse, sync::Arc};

use slab::Slab;

use crate::salt::Pattern;

/// A list becomes a baseline if it differs from the nearest one in more than this share of its releases, and these few.
const DIFFERING_SHARE: usize = 16;
const FEW_DIFFERENCES: usize = 8;
/// The rarest releases of a list vote for the baselines that have them. The best few are then compared in full.
const VOTERS: usize = 128;
const MAX_VOTES: usize = 10_000;
const CANDIDATES: usize = 4;

/// A key of [`PackageIndex::releases`].
pub type ReleaseId = u32;

/// Minions are known here by their numbers.
#[derive(Default)]
pub struct PackageIndex {
    by_name: foldhash::HashMap<Arc<str>, Vec<ReleaseId>>,
    pub(super) releases: Slab<Release>,
    pub(super) baselines: Slab<Baseline>,
    lists: Vec<Option<List>>,
}

/// One version of one package.
pub struct Release {
    pub name: Arc<str>,
    pub version: Box<str>,
    /// Those that have it.
    pub(super) baselines: Vec<u32>,
    /// How many minions have it beyond their baseline.
    additions: usize,
}

pub(super) struct Baseline {
    /// Sorted.
    pub releases: Box<[ReleaseId]>,
    minions: usize,
}

/// One minion's packages.
#[derive(Clone)]
pub(super) struct List {
    pub baseline: usize,
    /// Both are sorted.
    pub added: Box<[ReleaseId]>,
    pub lacking: Box<[ReleaseId]>,
}

impl List {
    fn differences(&self) -> usize {
        self.added.len() + self.lacking.len()
    }
}

impl PackageIndex {
    /// Gives each of those minions that list. Each package is a name, and its versions joined by commas.
    pub fn set<'a>(&mut self, minions: &[usize], packages: impl Iterator<Item = (&'a str, &'a str)>) {
        if minions.is_empty() {
            return;
        }
        let mut releases = Vec::new();
        for (name, versions) in packages {
            let versions = versions.split(',').filter(|version| !version.is_empty());
            releases.extend(versions.map(|version| self.id_of(name, version)));
        }
        releases.sort_unstable();
        releases.dedup();
        let list = self.near_a_baseline(&releases).unwrap_or_else(|| self.as_a_baseline(releases));
        // The new list counts as used first, so that dropping an old one frees nothing of it.
        self.baselines[list.baseline].minions += minions.len();
        list.added.iter().for_each(|id| self.releases[*id as usize].additions += minions.len());
        for &minion in minions {
            self.remove(minion);
            self.lists.resize(self.lists.len().max(minion + 1), None);
            self.lists[minion] = Some(list.clone());
        }
    }

    pub fn remove(&mut self, minion: usize) {
        let Some(list) = self.lists.get_mut(minion).and_then(Option::take) else { return };
        for id in list.added {
            self.releases[id as usize].additions -= 1;
            self.free_if_unused(id);
        }
        self.baselines[list.baseline].minions -= 1;
        if self.baselines[list.baseline].minions == 0 {
            for id in self.baselines.remove(list.baseline).releases {
                self.releases[id as usize].baselines.retain(|own| *own as usize != list.baseline);
                self.free_if_unused(id);
            }
        }
    }

    pub(super) fn list_of(&self, minion: usize) -> Option<&List> {
        self.lists.get(minion)?.as_ref()
    }

    /// The releases of the packages that a glob matches, in any order.
    pub(super) fn named(&self, glob: &str) -> Vec<ReleaseId> {
        match Pattern::of(glob) {
            Some(pattern) => {
                let matching = self.by_name.iter().filter(|(name, _)| pattern.matches(name));
                matching.flat_map(|(_, ids)| ids).copied().collect()
            }
            None => self.by_name.get(glob).cloned().unwrap_or_default(),
        }
    }

    pub fn release(&self, id: ReleaseId) -> &Release {
        &self.releases[id as usize]
    }

    fn id_of(&mut self, name: &str, version: &str) -> ReleaseId {
        let known = self.by_name.get_key_value(name);
        if let Some(id) = known.and_then(|(_, ids)| ids.iter().find(|id| *self.release(**id).version == *version)) {
            return *id;
        }
        let name = known.map_or_else(|| name.into(), |(name, _)| Arc::clone(name));
        let release = Release { name: name.clone(), version: version.into(), baselines: Vec::new(), additions: 0 };
        let id = self.releases.insert(release) as ReleaseId;
        self.by_name.entry(name).or_default().push(id);
        id
    }

    fn free_if_unused(&mut self, id: ReleaseId) {
        if self.release(id).additions == 0 && self.release(id).baselines.is_empty() {
            let name = self.releases.remove(id as usize).name;
            let ids = self.by_name.entry(name.clone()).or_default();
            ids.retain(|own| *own != id);
            if ids.is_empty() {
                self.by_name.remove(&name);
            }
        }
    }

    /// `None` if no baseline is found that is near enough.
    fn near_a_baseline(&self, releases: &[ReleaseId]) -> Option<List> {
        let mut voters = Vec::from_iter(releases.iter().map(|id| &self.release(*id).baselines));
        voters.retain(|baselines| !baselines.is_empty());
        if voters.len() > VOTERS {
            voters.select_nth_unstable_by_key(VOTERS, |baselines| baselines.len());
            voters.truncate(VOTERS);
        }
        voters.sort_unstable_by_key(|baselines| baselines.len());
        let mut votes = foldhash::HashMap::<u32, usize>::default();
        voters.into_iter().flatten().take(MAX_VOTES).for_each(|baseline| *votes.entry(*baseline).or_default() += 1);
        let mut ranking =
            Vec::from_iter(votes.into_iter().map(|(baseline, votes)| (Reverse(votes), baseline as usize)));
        ranking.sort_unstable();

        let lists = ranking.into_iter().take(CANDIDATES).map(|(_, baseline)| {
            let theirs = &self.baselines[baseline].releases;
            List { baseline, added: only_in(releases, theirs), lacking: only_in(theirs, releases) }
        });
        let most = releases.len() / DIFFERING_SHARE + FEW_DIFFERENCES;
        lists.min_by_key(List::differences).filter(|list| list.differences() <= most)
    }

    fn as_a_baseline(&mut self, releases: Vec<ReleaseId>) -> List {
        let baseline = self.baselines.vacant_key();
        releases.iter().for_each(|id| self.releases[*id as usize].baselines.push(baseline as u32));
        self.baselines.insert(Baseline { releases: releases.into(), minions: 0 });
        List { baseline, added: Box::default(), lacking: Box::default() }
    }
}

/// Those of the first sorted list that the second lacks.
fn only_in(own: &[ReleaseId], others: &[ReleaseId]) -> Box<[ReleaseId]> {
    let mut others = others.iter().peekable();
    let is_missing = |id: &&ReleaseId| {
        while others.next_if(|other| other < id).is_some() {}
        others.peek() != Some(id)
    };
    own.iter().filter(is_missing).copied().collect()
}
