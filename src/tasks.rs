//! The owner of every background task.

use std::time::Duration;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A group of tasks that stop together.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    /// Runs `work` until it ends, or drops it where it stands when the group stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Boxed, since each wrapper around a future would otherwise hold and move a copy of it.
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(Box::pin(work)));
    }

    /// Runs `work` to its end. It must watch [`Tasks::stopping`] itself.
    pub fn spawn_draining(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(work);
    }

    pub fn stopping(&self) -> &CancellationToken {
        &self.stop
    }

    /// Stops the group, and tells whether all of it ended in time.
    pub async fn stop(&self, patience: Duration) -> bool {
        self.stop.cancel();
        self.tracker.close();
        tokio::time::timeout(patience, self.tracker.wait()).await.is_ok()
    }
}
