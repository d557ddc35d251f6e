//! The functions that minions run. To add one, add an entry to its module's table.

mod cmd;
mod event;
mod file;
mod grains;
mod saltutil;
mod sys;
mod test;

pub use sys::not_available;

use super::{function::Function, minion::Minion};

type Table = &'static [Function<Minion>];

fn all() -> impl Iterator<Item = &'static Function<Minion>> {
    [test::TABLE, cmd::TABLE, saltutil::TABLE, file::TABLE, grains::TABLE, event::TABLE, sys::TABLE]
        .into_iter()
        .flatten()
}

pub fn find(name: &str) -> Option<&'static Function<Minion>> {
    all().find(|function| function.name == name)
}
