//! Counts the minions of a view by package and version.

use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::index::{Match, PackageFilter};
use crate::{
    fleet::{
        index::Index,
        view::{Pass, View},
    },
    model::Timestamp,
    salt::packages::Order,
};

/// How many of a version's minions are named.
const NAMED_MINIONS: usize = 100;
/// Of more minions than this, the first are found sooner by going through the fleet in the order of its ids.
const MANY_MINIONS: u64 = 5_000;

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

/// The minions of a view whose packages the viewer may see.
#[derive(Default)]
struct Members<'a> {
    /// Each one's id and number, by id.
    in_order: Vec<(&'a str, u32)>,
    /// By number: its place in that list.
    places: Vec<u32>,
    /// Indexed by [`Order`].
    by_order: [RoaringBitmap; 2],
}

impl Members<'_> {
    fn having(&self, release: &Match, holds: impl Fn(Order) -> bool) -> RoaringBitmap {
        let orders = Order::ALL.into_iter().filter(|order| !self.by_order[*order as usize].is_empty() && holds(*order));
        roaring::MultiOps::union(orders.map(|order| release.minions & &self.by_order[order as usize]))
    }

    fn first_of(&self, minions: &RoaringBitmap) -> Vec<String> {
        if minions.len() > MANY_MINIONS {
            let own = self.in_order.iter().filter(|(_, number)| minions.contains(*number));
            return own.take(NAMED_MINIONS).map(|(id, _)| (*id).to_owned()).collect();
        }
        let mut places = Vec::from_iter(minions.iter().map(|number| self.places[number as usize]));
        places.sort_unstable();
        places.into_iter().take(NAMED_MINIONS).map(|place| self.in_order[place as usize].0.to_owned()).collect()
    }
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
            let members = view.members(index, &mut listing);
            let sort_key = |name: &str, version: &str| {
                (name.to_owned(), rpm_version::Evr::parse(version).sortkey().as_bytes().to_vec(), version.to_owned())
            };
            let named = index.packages.named(&filter.name);
            let above = |order| filter.above_by_epoch(&named, order) & &members.by_order[order as usize];
            listing.higher_epoch = Order::ALL.map(above).iter().map(RoaringBitmap::len).sum();

            let mut releases = Vec::from_iter(named.into_iter().map(|own| (sort_key(own.name, own.version), own)));
            releases.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
            let after = after.map(|(name, version)| sort_key(&name, &version));
            for (_, release) in releases.iter().filter(|(key, _)| Some(key) > after.as_ref()) {
                let minions = members.having(release, |order| filter.passes(release.version, order));
                if minions.is_empty() {
                    continue;
                } else if listing.items.len() == limit {
                    listing.has_more = true;
                    break;
                }
                listing.items.push(PackageCount {
                    name: release.name.to_owned(),
                    version: release.version.to_owned(),
                    count: minions.len(),
                    minions: members.first_of(&minions),
                });
            }
            listing
        });
        listing.await
    }

    /// Also counts those without a list, and finds the oldest list.
    fn members<'a>(&'a self, index: &'a Index, listing: &mut PackageListing) -> Members<'a> {
        let mut members = Members { places: vec![0; index.numbers], ..Members::default() };
        let mut numbers = [Vec::new(), Vec::new()];
        let mut pass = Pass::new(self, index);
        let families = pass.families;
        for (id, minions) in index.after(None) {
            pass.each(id, minions, |entry| {
                match entry.packages_listed_at() {
                    Some(at) => listing.oldest_list = Some(listing.oldest_list.map_or(at, |oldest| oldest.min(at))),
                    None => listing.unknown += 1,
                }
                if entry.has_packages() {
                    let number = entry.minion.number;
                    members.places[number] = members.in_order.len() as u32;
                    members.in_order.push((id, number as u32));
                    numbers[families.order_of(entry.minion) as usize].push(number as u32);
                }
            });
        }
        listing.unknown += pass.undecided;
        members.by_order = numbers.map(|mut numbers| {
            numbers.sort_unstable();
            RoaringBitmap::from_iter(numbers)
        });
        members
    }
}
