//! The releases that pass a filter, and the minions that have them.

use super::index::{List, PackageIndex, Release, ReleaseId};
use crate::salt::packages::{Order, without_epoch};

#[derive(Clone)]
pub struct PackageFilter {
    /// A glob.
    name: String,
    below: Option<String>,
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

    fn passes(&self, version: &str, order: Order) -> bool {
        self.below.as_ref().is_none_or(|below| order.compare(version, below).is_lt())
    }

    /// Whether only its epoch keeps a version from passing a filter that names none.
    fn is_above_by_epoch(&self, version: &str, order: Order) -> bool {
        self.below.as_deref().is_some_and(|below| without_epoch(below).is_none())
            && without_epoch(version).is_some_and(|rest| self.passes(rest, order) && !self.passes(version, order))
    }
}

/// A minion's number, and whose rules order its versions.
#[derive(Clone, Copy)]
pub struct Holder {
    pub number: usize,
    pub order: Order,
}

/// Some releases.
struct Selection {
    is_empty: bool,
    /// By a release's id.
    has: Vec<bool>,
    /// By baseline: those of them that it has.
    in_baseline: Vec<Vec<ReleaseId>>,
}

impl Selection {
    fn new(index: &PackageIndex, releases: impl Iterator<Item = ReleaseId>) -> Self {
        let mut has = vec![false; index.releases.capacity()];
        let mut in_baseline = vec![Vec::new(); index.baselines.capacity()];
        for id in releases {
            has[id as usize] = true;
            index.release(id).baselines.iter().for_each(|baseline| in_baseline[*baseline as usize].push(id));
        }
        Self { is_empty: !has.contains(&true), has, in_baseline }
    }

    fn among<'a>(&'a self, ids: &'a [ReleaseId]) -> impl Iterator<Item = ReleaseId> {
        ids.iter().copied().filter(|id| self.has[*id as usize])
    }

    /// Those that a minion has.
    fn in_list<'a>(&'a self, list: &'a List) -> impl Iterator<Item = ReleaseId> {
        let shared = self.in_baseline[list.baseline].iter().filter(|id| list.lacking.binary_search(id).is_err());
        shared.copied().chain(self.among(&list.added))
    }
}

pub struct Matches<'a> {
    index: &'a PackageIndex,
    /// Both are indexed by [`Order`].
    passing: [Selection; 2],
    above_by_epoch: [Selection; 2],
}

impl<'a> Matches<'a> {
    pub fn new(index: &'a PackageIndex, filter: &PackageFilter) -> Self {
        let named = index.named(&filter.name);
        let select = |holds: fn(&PackageFilter, &str, Order) -> bool| {
            Order::ALL.map(|order| {
                Selection::new(
                    index,
                    named.iter().copied().filter(|id| holds(filter, &index.release(*id).version, order)),
                )
            })
        };
        Self { index, passing: select(PackageFilter::passes), above_by_epoch: select(PackageFilter::is_above_by_epoch) }
    }

    pub fn has(&self, minion: Holder) -> bool {
        self.of(minion).next().is_some()
    }

    /// The minion's releases that pass.
    pub fn of(&self, minion: Holder) -> impl Iterator<Item = &'a Release> {
        self.held(&self.passing, minion).map(|id| self.index.release(id))
    }

    /// Whether no release of its passes, and one fails only for its epoch.
    pub fn is_above_by_epoch(&self, minion: Holder) -> bool {
        self.held(&self.above_by_epoch, minion).next().is_some() && !self.has(minion)
    }

    fn held<'b>(&'b self, selections: &'b [Selection; 2], minion: Holder) -> impl Iterator<Item = ReleaseId> {
        let selection = &selections[minion.order as usize];
        let list = (!selection.is_empty).then(|| self.index.list_of(minion.number)).flatten();
        list.into_iter().flat_map(|list| selection.in_list(list))
    }

    /// Each release that passes on any of those minions, with the number of them. It goes through no baseline twice.
    pub fn counts(&self, minions: &[Holder]) -> Vec<(ReleaseId, u64)> {
        let mut counts = vec![0i64; self.index.releases.capacity()];
        let mut on_baseline = vec![[0; 2]; self.index.baselines.capacity()];
        for &Holder { number, order } in minions {
            let Some(list) = self.index.list_of(number) else { continue };
            let passing = &self.passing[order as usize];
            on_baseline[list.baseline][order as usize] += 1;
            passing.among(&list.added).for_each(|id| counts[id as usize] += 1);
            passing.among(&list.lacking).for_each(|id| counts[id as usize] -= 1);
        }
        for (order, passing) in self.passing.iter().enumerate() {
            for (ids, minions) in passing.in_baseline.iter().zip(&on_baseline) {
                ids.iter().for_each(|id| counts[*id as usize] += minions[order]);
            }
        }
        (0..).zip(counts).filter(|(_, count)| *count > 0).map(|(id, count)| (id, count as u64)).collect()
    }

    /// For each of those releases: the places of the first minions that have it, up to `most`.
    pub fn first_holders(&self, releases: &[ReleaseId], minions: &[Holder], most: usize) -> Vec<Vec<usize>> {
        let mut found = vec![Vec::new(); self.index.releases.capacity()];
        let mut wanted = self.passing.each_ref().map(|passing| Selection::new(self.index, passing.among(releases)));
        for (place, &Holder { number, order }) in minions.iter().enumerate() {
            let Some(list) = self.index.list_of(number) else { continue };
            let wanted = &mut wanted[order as usize];
            wanted.in_baseline[list.baseline].retain(|id| found[*id as usize].len() < most);
            for id in wanted.in_list(list) {
                let holders = &mut found[id as usize];
                holders.extend((holders.len() < most).then_some(place));
            }
        }
        releases.iter().map(|id| std::mem::take(&mut found[*id as usize])).collect()
    }
}
