//! Counts the minions of a view by package and version.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::matches::{Holder, Matches, PackageFilter};
use crate::{
    fleet::{
        index::Index,
        view::{Pass, View},
    },
    model::Timestamp,
};

/// How many of a version's minions are named.
const NAMED_MINIONS: usize = 100;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Package)]
pub struct PackageCount {
    pub name: String,
    pub version: String,
    pub count: u64,
    /// The first 100, by id. `/v1/minions` lists them all.
    pub minions: Vec<String>,
}

#[derive(Default)]
pub struct PackageListing {
    pub items: Vec<PackageCount>,
    pub has_more: bool,
    pub unknown: usize,
    pub oldest_list: Option<Timestamp>,
    pub higher_epoch: u64,
}

impl View {
    /// By name, and then from the lowest version. `after` is the name and the version before the first.
    pub async fn packages(
        self: &Arc<Self>,
        filter: PackageFilter,
        after: Option<(String, String)>,
        limit: usize,
    ) -> PackageListing {
        let view = self.clone();
        let listing = self.fleet.read(move |index| {
            let mut listing = PackageListing::default();
            let (ids, holders) = view.holders(index, &mut listing);
            let matches = Matches::new(&index.packages, &filter);
            listing.higher_epoch = holders.iter().filter(|own| matches.is_above_by_epoch(**own)).count() as u64;

            let after = after.map(|(name, version)| sort_key(&name, &version));
            let mut found = Vec::from_iter(matches.counts(&holders).into_iter().map(|(id, count)| {
                let release = index.packages.release(id);
                (sort_key(&release.name, &release.version), id, count)
            }));
            found.retain(|(key, ..)| Some(key) > after.as_ref());
            found.sort_unstable();
            listing.has_more = found.len() > limit;
            found.truncate(limit);

            let releases = Vec::from_iter(found.iter().map(|(_, id, _)| *id));
            let firsts = matches.first_holders(&releases, &holders, NAMED_MINIONS);
            for (((name, _, version), _, count), places) in found.into_iter().zip(firsts) {
                let minions = places.into_iter().map(|place| ids[place].to_owned()).collect();
                listing.items.push(PackageCount { name, version, count, minions });
            }
            listing
        });
        listing.await
    }

    /// The minions whose packages the viewer may see, by id, and their ids. It also counts those without a list, and
    /// finds the oldest list.
    fn holders<'a>(&'a self, index: &'a Index, listing: &mut PackageListing) -> (Vec<&'a str>, Vec<Holder>) {
        let mut ids = Vec::new();
        let mut holders = Vec::new();
        let mut pass = Pass::new(self, index);
        let families = pass.families;
        for (id, minions) in index.after(None) {
            pass.each(id, minions, |entry| {
                match entry.packages_listed_at() {
                    Some(at) => listing.oldest_list = Some(listing.oldest_list.map_or(at, |oldest| oldest.min(at))),
                    None => listing.unknown += 1,
                }
                if entry.has_packages() {
                    ids.push(id);
                    holders.push(families.holder(entry.minion));
                }
            });
        }
        listing.unknown += pass.undecided;
        (ids, holders)
    }
}

fn sort_key(name: &str, version: &str) -> (String, Vec<u8>, String) {
    (name.to_owned(), rpm_version::Evr::parse(version).sortkey().as_bytes().to_vec(), version.to_owned())
}
