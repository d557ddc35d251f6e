use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::{
    db::Db,
    identity::{Identity, Keyring},
    jobs::Jobs,
    policy::Policy,
    tasks::Tasks,
};

/// What the requests, the drivers and the steps of all stacks use.
pub struct Shared {
    pub(super) db: Db,
    pub(super) jobs: Jobs,
    pub(super) identity: Arc<Identity>,
    pub(super) policy: Arc<Policy>,
    pub(super) keyring: Keyring,
    /// Limits the database connections in which waiting resources look for events.
    pub(super) event_reads: Semaphore,
    pub(super) tasks: Tasks,
}
