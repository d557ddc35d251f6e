//! What all the embedded engine's jobs share.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use super::{fleet::Fleet, running::Running};
use crate::{
    engine::EngineError,
    events::EventSender,
    model::{JidClock, RawEvent, Timestamp},
    returner::Returner,
    tasks::Tasks,
};

/// How long a request waits while the bus is full.
pub const BUS_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Host {
    pub fleet: Arc<Fleet>,
    pub running: Running,
    pub processes: Semaphore,
    pub file_operations: Arc<Semaphore>,
    pub store: Arc<dyn Returner>,
    pub jids: Arc<JidClock>,
    pub sender: EventSender,
    pub tasks: Tasks,
}

impl Host {
    /// Fires an event of a running job. It waits for as long as the bus is full.
    pub async fn emit(&self, make: impl FnOnce() -> RawEvent) {
        self.sender.send_with(|| make().stamped(Timestamp::now())).await;
    }

    /// Fires the event of a request. It gives up after a while, since the caller needs an answer.
    pub async fn announce(&self, event: RawEvent) -> Result<(), EngineError> {
        self.check_alive()?;
        let taken = tokio::time::timeout(BUS_TIMEOUT, self.sender.send(event)).await.map_err(|_| EngineError::Busy)?;
        if taken { Ok(()) } else { Err(stopping()) }
    }

    pub fn check_alive(&self) -> Result<(), EngineError> {
        if self.tasks.stopping().is_cancelled() { Err(stopping()) } else { Ok(()) }
    }
}

fn stopping() -> EngineError {
    EngineError::Unavailable("the embedded engine is stopping".into())
}
