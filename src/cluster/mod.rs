//! The gateways that share one database: who is alive, who does which work, and how records get from one to another.

mod lease;
mod masters;
mod relay;
mod replica;
pub mod rpc;

pub use self::{
    lease::{Lease, Leases},
    masters::{Masters, Profile, Route},
    relay::{Relay, Relayed},
    replica::{JoinError, Replica},
    rpc::{Cipher, Rpc, Service},
};
