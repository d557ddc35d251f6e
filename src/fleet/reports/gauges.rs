//! The fleet's counts as metrics.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{HealthCounts, PresenceCounts};
use crate::{
    fleet::{Fleet, Stage},
    metrics::METRICS,
};

/// The gauges are counted no more often than this: `/metrics` may be public, and a count reads the whole index.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

impl Fleet {
    /// There are no gauges until the stored facts are in, so that a restart does not look like a lost fleet.
    pub async fn update_gauges(self: &Arc<Self>) {
        static UPDATED: tokio::sync::Mutex<Option<Instant>> = tokio::sync::Mutex::const_new(None);
        let mut updated = UPDATED.lock().await;
        if *self.stage.borrow() == Stage::Starting || updated.is_some_and(|at| at.elapsed() < MIN_INTERVAL) {
            return;
        }
        let mut summaries = Vec::new();
        for master in self.jobs.masters().names() {
            summaries.push((master.to_string(), self.view_of(master).summary(None, 0).await));
        }
        METRICS.minions_by_presence.clear();
        METRICS.minions_by_health.clear();
        for (master, summary) in summaries {
            let labels = |name, value: &str| [("master", master.clone()), (name, value.to_owned())];
            let PresenceCounts { up, down, unknown } = summary.presence;
            for (presence, count) in [("up", up), ("down", down), ("unknown", unknown)] {
                METRICS.minions_by_presence.get_or_create(&labels("presence", presence)).set(count as i64);
            }
            let HealthCounts { in_sync, drifted, failed, unknown } = summary.health;
            for (health, count) in
                [("in_sync", in_sync), ("drifted", drifted), ("failed", failed), ("unknown", unknown)]
            {
                METRICS.minions_by_health.get_or_create(&labels("health", health)).set(count as i64);
            }
        }
        *updated = Some(Instant::now());
    }
}
