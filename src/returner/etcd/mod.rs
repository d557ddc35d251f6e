//! The store in etcd, through the JSON gateway of its v3 API.

mod address;
mod client;
mod contract;
mod expiry;
mod layout;
mod leases;
mod pieces;
mod read;
mod store;
#[cfg(test)]
mod tests;
mod upgrade;
mod upgrade_state;
mod wire;
mod write;

pub use self::store::EtcdStore;
