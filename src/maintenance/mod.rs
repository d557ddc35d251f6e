//! Keeps the database: converts an earlier release's history, purges jobs, and sees to its size, its backups, its
//! restores and its move to Postgres.

mod backup;
mod conversion;
mod copies;
mod database_choice;
mod purge;
mod related;
mod restores;
mod size;
mod transfer;

pub use self::{
    backup::back_up,
    conversion::{Converter, make_shrinkable},
    database_choice::{check_before_opening, check_once_open},
    purge::{Holders, Purge, Purges},
    restores::{HeldWork, Restores},
    size::{Size, watch_size},
    transfer::transfer,
};
