//! Removes old jobs.

use std::{sync::Arc, time::Duration};

use super::Returner;
use crate::{
    model::Timestamp,
    tasks::{Periodic, Tasks},
};

/// Removes what is older than `keep`, in small steps. Several replicas may do so at once.
pub fn retain(store: Arc<dyn Returner>, keep: Duration, tasks: &Tasks) {
    let step = move |store: Arc<dyn Returner>| async move { store.clean_old_jobs(Timestamp::now() - keep).await };
    Periodic::new("old_jobs", sweep_period(keep)).spawn_sweep(tasks, store, step);
}

/// How often to look for what is older than `keep`.
pub fn sweep_period(keep: Duration) -> Duration {
    (keep / 10).clamp(Duration::from_millis(200), Duration::from_secs(60))
}
