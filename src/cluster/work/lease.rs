use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::fence::Fence;
use crate::model::Timestamp;

pub type WorkError = Box<dyn std::error::Error + Send + Sync>;

/// Does the work of one kind.
#[async_trait]
pub trait Worker: Send + Sync + 'static {
    /// One turn at an item. It must go by what is stored: a turn may come early, twice, or for work that is over.
    ///
    /// The future is dropped when the lease is lost, and a few seconds after its tasks were told to stop. After an
    /// error or a panic the item gets another turn, each time later.
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError>;
}

/// What becomes of an item after a turn. One that was woken during the turn is due again at once, whatever this says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Done,
    At(Timestamp),
    WhenWoken,
}

pub struct Lease {
    pub fence: Fence,
    pub(super) wakes: watch::Receiver<i64>,
}

impl Lease {
    pub fn id(&self) -> &str {
        &self.fence.item.id
    }

    /// Ends when someone has scheduled or woken the item since the last call.
    pub async fn woken(&mut self) {
        if self.wakes.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
