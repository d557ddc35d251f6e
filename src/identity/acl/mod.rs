//! What a list of permissions allows. Nothing here does I/O: the caller says which minions a target means.

mod directory;
mod list;
mod options;
mod pattern;
mod rule;
#[cfg(test)]
mod tests;

pub use self::{
    directory::{Directory, sort_perms},
    list::{Acl, Denial, Refusal, Resolved, typed_entries},
    options::unchecked_by_master,
    pattern::Matching,
    rule::Right,
};
