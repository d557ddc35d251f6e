//! Removes old jobs.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::Returner;
use crate::model::Timestamp;

/// Removes what is older than `keep`, in small steps, and never returns. Several replicas may run it at once.
pub async fn retain(store: Arc<dyn Returner>, keep: Duration) {
    let period = (keep / 10).clamp(Duration::from_millis(200), Duration::from_secs(60));
    loop {
        let started = Instant::now();
        let pause = match store.clean_old_jobs(Timestamp::now() - keep).await {
            // Writers get at least as much of the store's time as the clean-up takes.
            Ok(true) => started.elapsed(),
            Ok(false) => period,
            Err(error) => {
                tracing::warn!(%error, "old jobs could not be removed");
                period.max(Duration::from_secs(2))
            }
        };
        sleep(pause).await;
    }
}
