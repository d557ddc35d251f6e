//! Each minion's packages: stored in the SQL database, and searched in each replica's memory.

mod index;
mod matches;
mod report;
mod sync;
mod table;
#[cfg(test)]
mod tests;

pub(super) use self::{
    index::PackageIndex,
    matches::{Holder, Matches},
    table::{PackageTable, Update},
};
pub use self::{
    matches::PackageFilter,
    report::{PackageCount, PackageListing},
};
