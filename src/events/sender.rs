use tokio::sync::mpsc;

use crate::model::RawEvent;

/// When this many events wait, their senders wait too, and so do the sockets that those read.
const CAPACITY: usize = 1024;
/// Large events wait sooner. Parsed, they take several times this.
const CAPACITY_BYTES: usize = 1 << 20;

/// The way onto the bus, for engines and for the bus's socket.
#[derive(Clone, Debug)]
pub struct EventSender {
    queue: mpsc::Sender<RawEvent>,
}

impl EventSender {
    pub fn new() -> (Self, mpsc::Receiver<RawEvent>) {
        let (queue, receiver) = mpsc::channel(CAPACITY);
        (Self { queue }, receiver)
    }

    /// Tells whether the event was taken, which it is until saltgate stops.
    pub async fn send(&self, event: RawEvent) -> bool {
        self.send_with(|| event).await
    }

    /// For an event that took `bytes` on the wire: the larger it is, the fewer may wait before it.
    pub async fn send_sized(&self, event: RawEvent, bytes: usize) -> bool {
        let free = CAPACITY.saturating_sub(CAPACITY_BYTES / bytes.max(1)).max(1);
        self.queue.reserve_many(free).await.ok().and_then(|mut room| room.next()).map(|room| room.send(event)).is_some()
    }

    /// Makes the event only once there is room, so that thousands of waiting senders hold none.
    pub async fn send_with(&self, make: impl FnOnce() -> RawEvent) -> bool {
        self.queue.reserve().await.map(|room| room.send(make())).is_ok()
    }
}
