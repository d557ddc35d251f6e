use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::metrics::METRICS;

/// Whether a task has panicked. Its work then stays undone until saltgate is restarted.
pub fn any_has_panicked() -> bool {
    METRICS.task_panics.get() > 0
}

/// A group of tasks that stop together.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    /// Runs `work` until it ends, or drops it as soon as the group stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Boxed, since each wrapper around a future would otherwise hold and move a copy of it.
        self.spawn_draining(self.stop.clone().run_until_cancelled_owned(Box::pin(work)).map(drop));
    }

    /// Runs `work` so that it goes on if its caller is dropped. `None` if the group has stopped first.
    pub async fn detached<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (reply, outcome) = oneshot::channel();
        self.spawn(async move { drop(reply.send(work.await)) }.in_current_span());
        outcome.await.ok()
    }

    /// Runs `work` to its end. It must watch [`Tasks::stopping`] itself.
    pub fn spawn_draining(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(AssertUnwindSafe(work).catch_unwind().map(|outcome| {
            if outcome.is_err() {
                METRICS.task_panics.inc();
            }
        }));
    }

    pub fn stopping(&self) -> &CancellationToken {
        &self.stop
    }

    /// Stops the group, and tells whether all of it ended in time.
    pub async fn stop(&self, timeout: Duration) -> bool {
        self.stop.cancel();
        self.tracker.close();
        tokio::time::timeout(timeout, self.tracker.wait()).await.is_ok()
    }
}
