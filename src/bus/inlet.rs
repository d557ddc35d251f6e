use tokio::sync::mpsc;

use crate::model::RawEvent;

/// When this many events wait, their senders wait too, and so do the sockets that those read.
const CAPACITY: usize = 1024;

/// The way onto the bus, for engines and for the bus's socket.
#[derive(Clone, Debug)]
pub struct Inlet(mpsc::Sender<RawEvent>);

impl Inlet {
    pub fn new() -> (Self, mpsc::Receiver<RawEvent>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    /// Tells whether the event was taken, which it is until saltgate stops.
    pub async fn send(&self, event: RawEvent) -> bool {
        self.send_with(|| event).await
    }

    /// Makes the event only once there is room, so that thousands of waiting senders hold none.
    pub async fn send_with(&self, make: impl FnOnce() -> RawEvent) -> bool {
        self.0.reserve().await.map(|room| room.send(make())).is_ok()
    }
}
