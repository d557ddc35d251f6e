//! The gateways that share one database: who is alive, who does which work, and how records get from one to another.

mod masters;
mod profile;
mod relay;
mod replica;
mod replica_file;
mod restores;
mod rpc;
mod slots;
pub mod work;

pub use self::{
    masters::{Masters, Route},
    profile::Profile,
    relay::{Relay, Relayed},
    replica::{JoinError, Replica},
    restores::Restore,
    rpc::{Cipher, REQUEST_PATIENCE, Request},
};
