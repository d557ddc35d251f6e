//! Each minion's packages: stored in the SQL database, and searched in each replica's memory.

mod index;
mod report;
mod sync;
mod table;

pub use self::{
    index::PackageFilter,
    report::{PackageCount, PackageListing},
};
pub(super) use self::{
    index::{Matches, PackageIndex},
    table::{PackageTable, Update},
};
