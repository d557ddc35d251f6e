//! Stacks in the SQL database. A stack's row has its head, and its resources are rebuilt from its log of changes.

mod history;
mod patience;
mod read;
mod rows;
mod write;

pub use self::{
    history::{History, history, naming, rewrite},
    patience::until_answered,
    read::{authority, definition, list, load, lock, log, named, summary},
    rows::Authority,
    write::{Commander, append, forget_deleted, insert, mark_announced, revise, save, set_commander, set_owner},
};
