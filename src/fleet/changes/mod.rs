//! What has changed on each minion: states from every run, and grains. They are in the SQL database whichever store has
//! the jobs.

mod change;
mod found;
mod grains;
mod part;
mod search;
mod table;

pub use self::{
    change::{Change, ChangeKind},
    found::FoundChange,
    search::ChangeFilter,
};
pub(super) use self::{
    grains::note_changed_grains,
    table::{Changes, NewChange},
};
