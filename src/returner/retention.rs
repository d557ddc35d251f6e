//! Removes old jobs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::Returner;
use crate::{
    model::Timestamp,
    tasks::{Periodic, Tasks},
};

/// Freeing reads all layouts, so the pause after it is this many times as long as it took.
const FREEING_PAUSE_FACTOR: u32 = 50;

/// Removes what is older than `keep`, in small steps. Several replicas may do so at once.
pub fn retain(store: Arc<dyn Returner>, keep: Duration, tasks: &Tasks) {
    Periodic::new("unused_pieces", sweep_period(keep)).spawn_paced(tasks, store.clone(), move |store| async move {
        let began = Instant::now();
        store.free_unused().await.map(|()| Some(sweep_period(keep).max(began.elapsed() * FREEING_PAUSE_FACTOR)))
    });
    let step = move |store: Arc<dyn Returner>| async move { store.clean_old_jobs(Timestamp::now() - keep).await };
    Periodic::new("old_jobs", sweep_period(keep)).spawn_sweep(tasks, store, step);
}

/// How often to look for what is older than `keep`.
pub fn sweep_period(keep: Duration) -> Duration {
    (keep / 10).clamp(Duration::from_millis(200), Duration::from_secs(60))
}
