//! Takes what the jobs have seen of minions into the index.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::state::{Fleet, Stage};
use crate::{
    jobs::{JobError, Seen},
    returner::StoreError,
    salt::Sign,
};

/// Sightings gather this long, so that a burst takes few turns at the lock.
const PACE: Duration = Duration::from_millis(50);
/// How long a reader waits for a start to be complete.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(10);

impl Fleet {
    /// Waits until the index shows all that this replica has heard, so that a caller finds the effect of their own job.
    pub(super) async fn catch_up(self: &Arc<Self>) -> Result<(), JobError> {
        let mut stage = self.stage.subscribe();
        let _ = tokio::time::timeout(START_PATIENCE, stage.wait_for(|stage| *stage == Stage::Current)).await.map(drop);
        if *stage.borrow() == Stage::Starting {
            return Err(StoreError::Unavailable("the fleet is still being read from the database".into()).into());
        }
        self.take_sightings().await;
        self.read_changed().await;
        Ok(())
    }

    pub(super) async fn follow_sightings(self: Arc<Self>) {
        loop {
            self.take_sightings().await;
            while self.read_changed().await {
                self.take_sightings().await;
            }
            sleep(PACE).await;
            self.jobs.sightings().arrived().await;
        }
    }

    /// Sightings leave their queue only under the index's write lock. So once the queue is empty and the lock is free,
    /// the index has them all.
    pub(super) async fn take_sightings(self: &Arc<Self>) {
        if self.jobs.sightings().is_empty() && !self.index.is_locked_exclusive() {
            return;
        }
        self.write(|fleet, index| {
            for sighting in fleet.jobs.sightings().take() {
                if matches!(sighting.seen, Seen::Sign(Sign::Changed)) {
                    fleet.note_changed(sighting.id);
                    continue;
                }
                for (event, time) in index.see(sighting) {
                    fleet.jobs.events.announce(event, time, None, fleet.own().clone());
                }
            }
        })
        .await;
    }
}
