//! Stores what requests have left in memory. These tasks ask nothing of the database while there is nothing to store.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{cache::Cache, store::Store};
use crate::{
    db::DbError,
    tasks::{Periodic, Tasks},
};

/// For a write that has failed, and a use that was not due yet.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

struct ChangeLog {
    cache: Arc<Cache>,
    store: Store,
    /// The count of changes up to which all are logged.
    logged: AtomicI64,
}

pub fn start(cache: Arc<Cache>, store: Store, tasks: &Tasks) {
    Periodic::new("logins_and_uses", LOOK_AGAIN).woken_by(cache.backlog()).spawn(tasks, cache.clone(), async |cache| {
        let logins = cache.store_logins().await;
        cache.store_uses().await.and(logins)
    });
    let task = Periodic::new("account_changes", LOOK_AGAIN).woken_by(cache.backlog());
    task.spawn(tasks, Arc::new(ChangeLog { cache, store, logged: AtomicI64::new(0) }), ChangeLog::catch_up);
}

impl ChangeLog {
    async fn catch_up(self: Arc<Self>) -> Result<(), DbError> {
        let changes = self.cache.snapshot().changes;
        if self.logged.load(Relaxed) != changes {
            self.store.log_changes().await?;
            self.logged.store(changes, Relaxed);
        }
        Ok(())
    }
}
