//! What is known of every master's minions, without asking one: their grains, presence and health.
//!
//! Each replica has all of it in an [`index`]. That is fed by the jobs' sightings, by the `census` of the own master's
//! keys and cache, and by the `history`. `sync` stores it, and brings in the other replicas' part. `start`
//! lists the tasks that do all this.

mod census;
mod changes;
mod contact;
mod facts;
mod findings;
mod history;
mod index;
mod limits;
mod matching;
mod minion;
mod packages;
mod progress;
mod purge;
mod reports;
mod sightings;
mod start;
mod state;
mod sync;
mod texts;
mod view;

pub use self::state::Fleet;
use self::state::Stage;
pub use self::{
    changes::{Change, ChangeFilter, ChangeKind, FoundChange},
    contact::Presence,
    facts::note_import,
    findings::FindingsTap,
    packages::{PackageCount, PackageFilter, PackageListing},
    reports::{MinionReport, StateCount, Summary},
    view::{Filter, View},
};
