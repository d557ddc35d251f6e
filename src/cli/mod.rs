//! The command line.

// First, so that the other modules have its macros.
#[macro_use]
mod stdio;

mod backup;
mod check;
mod client;
mod database;
mod events;
mod failure;
mod import;
mod key;
mod program;
mod secret;
mod serve;
mod user;

use self::failure::Failure;
pub use self::program::run;
