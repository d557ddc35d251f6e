//! The etcd leases by which ended jobs expire.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{client::Client, wire::UNLEASED};
use crate::returner::StoreError;

/// Jobs that end at about the same time share a lease: etcd grants and revokes leases one by one.
pub struct Leases {
    pub keep: Option<Duration>,
    /// The lease, and until when jobs may join it.
    current: Mutex<Option<(i64, Instant)>>,
    granting: tokio::sync::Mutex<()>,
}

impl Leases {
    pub fn new(keep: Option<Duration>) -> Self {
        Self { keep, current: Mutex::default(), granting: tokio::sync::Mutex::default() }
    }

    /// A lease that lasts at least as long as jobs are kept.
    pub async fn current(&self, client: &Client) -> Result<i64, StoreError> {
        let Some(keep) = self.keep else { return Ok(UNLEASED) };
        let _one_at_a_time = self.granting.lock().await;
        if let Some((lease, _)) = self.current.lock().filter(|(_, until)| Instant::now() < *until) {
            return Ok(lease);
        }
        let window = (keep / 10).clamp(Duration::from_millis(500), Duration::from_secs(60));
        let until = Instant::now() + window;
        let lease = client.grant(keep.saturating_add(window)).await?;
        *self.current.lock() = Some((lease, until));
        Ok(lease)
    }

    /// After a failed write, which the lease may have caused by being revoked.
    pub fn forget(&self) {
        *self.current.lock() = None;
    }
}
