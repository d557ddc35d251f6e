//! Which minions have each version of each package, in memory. It does no I/O.

use roaring::RoaringBitmap;

use crate::salt::{
    Pattern,
    packages::{Order, without_epoch},
};

/// Minions are known here by their numbers. A version that most of them have takes one bit for each.
#[derive(Default)]
pub struct PackageIndex {
    by_name: foldhash::HashMap<Box<str>, Vec<Release>>,
}

struct Release {
    version: Box<str>,
    minions: RoaringBitmap,
}

#[derive(Clone)]
pub struct PackageFilter {
    /// A glob.
    pub name: String,
    below: Option<String>,
}

/// A release whose name passes a filter.
#[derive(Clone, Copy)]
pub struct Match<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub minions: &'a RoaringBitmap,
}

/// The releases that pass a filter, for deciding on one minion after another.
pub struct Matches<'a> {
    /// These are indexed by [`Order`].
    releases: [Vec<Match<'a>>; 2],
    minions: [RoaringBitmap; 2],
    above_by_epoch: [RoaringBitmap; 2],
}

impl PackageIndex {
    pub fn remove(&mut self, minions: &RoaringBitmap) {
        if minions.is_empty() {
            return;
        }
        self.by_name.retain(|_, releases| {
            releases.retain_mut(|release| {
                if !release.minions.is_disjoint(minions) {
                    minions.iter().for_each(|minion| _ = release.minions.remove(minion));
                }
                !release.minions.is_empty()
            });
            !releases.is_empty()
        });
    }

    /// `versions` are joined by commas.
    pub fn add(&mut self, name: &str, versions: &str, minions: &[u32]) {
        for version in versions.split(',').filter(|version| !version.is_empty()) {
            let releases = match self.by_name.get_mut(name) {
                Some(releases) => releases,
                None => self.by_name.entry(name.into()).or_default(),
            };
            let at = releases.iter().position(|release| *release.version == *version).unwrap_or_else(|| {
                releases.push(Release { version: version.into(), minions: RoaringBitmap::new() });
                releases.len() - 1
            });
            minions.iter().for_each(|minion| _ = releases[at].minions.insert(*minion));
        }
    }

    /// A bitmap grows by doubling, and its copy has no spare room.
    pub fn shrink_to_fit(&mut self) {
        self.by_name.values_mut().flatten().for_each(|release| release.minions = release.minions.clone());
    }

    /// Whatever their version, in any order.
    pub fn named(&self, glob: &str) -> Vec<Match<'_>> {
        let packages = match Pattern::of(glob) {
            Some(pattern) => Vec::from_iter(self.by_name.iter().filter(|(name, _)| pattern.matches(name))),
            None => Vec::from_iter(self.by_name.get_key_value(glob)),
        };
        let each =
            packages.into_iter().flat_map(|(name, releases)| releases.iter().map(move |release| (name, release)));
        each.map(|(name, release)| Match { name, version: &release.version, minions: &release.minions }).collect()
    }

    pub fn matches(&self, filter: &PackageFilter) -> Matches<'_> {
        let named = self.named(&filter.name);
        let releases = Order::ALL
            .map(|order| Vec::from_iter(named.iter().filter(|own| filter.passes(own.version, order)).copied()));
        let minions =
            releases.each_ref().map(|releases| roaring::MultiOps::union(releases.iter().map(|own| own.minions)));
        let above_by_epoch = Order::ALL.map(|order| filter.above_by_epoch(&named, order));
        Matches { releases, minions, above_by_epoch }
    }
}

impl PackageFilter {
    pub fn new(name: &str, below: Option<String>) -> Result<Self, &'static str> {
        let is_version = |text: &String| {
            text.len() <= 256
                && text.starts_with(char::is_alphanumeric)
                && text.contains(|c: char| c.is_ascii_digit())
                && !text.contains(char::is_whitespace)
        };
        match below.as_ref().is_none_or(is_version) {
            true => Ok(Self { name: name.to_owned(), below }),
            false => Err("below: write a version, such as 3.0.14 or 1:3.0.7-27"),
        }
    }

    pub fn passes(&self, version: &str, order: Order) -> bool {
        self.below.as_ref().is_none_or(|below| order.compare(version, below).is_lt())
    }

    /// The minions that have one of those releases which only its epoch keeps from passing.
    pub fn above_by_epoch(&self, releases: &[Match], order: Order) -> RoaringBitmap {
        let above = releases.iter().filter(|own| self.is_above_by_epoch(own.version, order));
        roaring::MultiOps::union(above.map(|own| own.minions))
    }

    /// A filter that names an epoch is taken at its word.
    fn is_above_by_epoch(&self, version: &str, order: Order) -> bool {
        self.below.as_deref().is_some_and(|below| without_epoch(below).is_none())
            && without_epoch(version).is_some_and(|rest| self.passes(rest, order) && !self.passes(version, order))
    }
}

impl<'a> Matches<'a> {
    pub fn has(&self, minion: u32, order: Order) -> bool {
        self.minions[order as usize].contains(minion)
    }

    pub fn is_above_by_epoch(&self, minion: u32, order: Order) -> bool {
        self.above_by_epoch[order as usize].contains(minion)
    }

    pub fn of(&self, minion: u32, order: Order) -> impl Iterator<Item = &Match<'a>> {
        self.releases[order as usize].iter().filter(move |own| own.minions.contains(minion))
    }
}
