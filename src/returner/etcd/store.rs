//! What the store's reads and writes share.

use std::time::Duration;

use super::{address::Address, client::Client, layout::Layout, leases::Leases, upgrade_state::UpgradeState};
use crate::{config::ConfigError, model::MasterName, returner::large_reads::LargeReads};

/// etcd commits the requests that wait together.
pub(super) const JOBS_AT_ONCE: usize = 32;

pub struct EtcdStore {
    pub(super) client: Client,
    pub(super) layout: Layout,
    pub(super) leases: Leases,
    pub(super) large_reads: LargeReads,
    pub(super) upgrade: UpgradeState,
}

impl EtcdStore {
    pub async fn open(url: &str, keep_jobs: Option<Duration>, unnamed: MasterName) -> Result<Self, ConfigError> {
        let address = Address::parse(url)?;
        let layout = Layout { prefix: address.prefix.clone() };
        Ok(Self {
            client: Client::new(address).await?,
            layout,
            leases: Leases::new(keep_jobs),
            large_reads: LargeReads::new(),
            upgrade: UpgradeState::new(unnamed),
        })
    }
}
