use tokio::sync::Semaphore;

use crate::{
    auth::{Auth, Keyring},
    db::Db,
    jobs::Jobs,
    tasks::Tasks,
};

/// What the requests, the drivers and the steps of all stacks use.
pub struct Shared {
    pub(super) db: Db,
    pub(super) jobs: Jobs,
    pub(super) auth: Auth,
    pub(super) keyring: Keyring,
    /// Limits the database connections in which waiting resources look for events.
    pub(super) event_reads: Semaphore,
    pub(super) tasks: Tasks,
}
