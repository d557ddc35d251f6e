//! The functions that minions run. To add one, add an entry to its module's table.

mod cmd;
mod event;
mod file;
mod grains;
mod saltutil;
mod sys;
mod test;

pub use sys::{find, not_available};
