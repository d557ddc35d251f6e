//! Watches the store, and moves the spool's backlog into it.

use std::{io, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{Spooled, patience_for, reason_of, segments::lines_of, within};
use crate::{
    db::PATIENCE,
    metrics::METRICS,
    returner::{Record, StoreError},
};

const RETRY: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Nobody waits for a replay, so a store that is merely slow gets this many times as long for it.
const REPLAY_LENIENCY: u32 = 5;

impl Spooled {
    pub(super) async fn watch_and_replay(self: Arc<Self>) {
        loop {
            match self.replay().await {
                Ok(()) => {
                    self.set_down(None);
                    if self.health().full.is_some() {
                        // An empty spool may still be on a full disk. Only a write tells.
                        self.set_full(
                            self.on_disk(|segments| segments.try_a_write()).await.err().map(|error| error.to_string()),
                        );
                    }
                    // Either way it is time to look again.
                    let _ = timeout(HEARTBEAT, self.shared.look.notified()).await;
                }
                Err(error) => {
                    self.set_down(Some(reason_of(error)));
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn replay(&self) -> Result<(), StoreError> {
        within(PATIENCE, self.store.ping()).await?;
        while let Some(mut reader) = self.on_disk(|segments| segments.read_oldest()).await.map_err(unreadable)? {
            loop {
                let read = tokio::task::spawn_blocking(move || reader.next_stretch().map(|stretch| (reader, stretch)));
                let stretch;
                (reader, stretch) = read.await.map_err(|error| unreadable(error.into()))?.map_err(unreadable)?;
                if !stretch.damaged.is_empty() {
                    self.set_aside(Ok(stretch.damaged), "a spool file is damaged").await;
                }
                self.deliver(&stretch.records, REPLAY_LENIENCY).await?;
                // Only a write shows that the store is back: one whose disk is full still answers a ping.
                self.set_down(None);
                if stretch.is_last {
                    break;
                }
            }
            self.on_disk(|segments| segments.remove_oldest()).await.map_err(unreadable)?;
        }
        Ok(())
    }

    /// Writes to the store. A batch that it refuses is halved until the records at fault stand alone.
    pub(super) async fn deliver(&self, records: &[Record], leniency: u32) -> Result<(), StoreError> {
        let mut parts = vec![records];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match within(patience_for(part) * leniency, self.store.write(part)).await {
                Err(refusal @ StoreError::Refused(_)) if part.len() == 1 => {
                    self.set_aside(lines_of(part), &refusal.to_string()).await;
                }
                Err(StoreError::Refused(_)) => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn set_aside(&self, lines: io::Result<Vec<u8>>, reason: &str) {
        let count = lines.as_ref().map_or(1, |lines| lines.split_inclusive(|byte| *byte == b'\n').count());
        METRICS.records_dropped.inc_by(count as u64);
        match self.on_disk(move |segments| segments.set_aside(&lines?)).await {
            Ok(path) => tracing::error!(reason, count, path = %path.display(), "records were set aside, not stored"),
            Err(error) => tracing::error!(reason, count, %error, "records are lost: they could not be set aside"),
        }
    }
}

fn unreadable(error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("the spool cannot be replayed: {error}"))
}
