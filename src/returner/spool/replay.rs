//! Watches the store, and moves the spool's backlog into it.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use super::{
    Spooled,
    segments::{Segments, lines_of},
    within, write_timeout,
};
use crate::{
    db::PATIENCE,
    metrics::METRICS,
    returner::{Record, StoreError},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// Nobody waits for a replay, so a store that is merely slow gets this many times as long for it.
const REPLAY_TIMEOUT_FACTOR: u32 = 5;

impl Spooled {
    /// Gives the pause before the next try, if the store is down.
    pub(super) async fn check_and_replay(self: Arc<Self>) -> Result<Option<Duration>, Infallible> {
        let outcome = self.replay().await;
        self.set_down(outcome.clone().err().map(StoreError::reason));
        if outcome.is_ok() && self.health().full.is_some() {
            // An empty spool may still be on a full disk. Only a write tells.
            let probe = self.with_files(Segments::probe_write).await;
            self.set_full(probe.err().map(|error| error.to_string()));
        }
        Ok(outcome.is_err().then_some(RETRY_INTERVAL))
    }

    async fn replay(&self) -> Result<(), StoreError> {
        within(PATIENCE, self.store.ping()).await?;
        while let Some(mut reader) = self.with_files(Segments::read_oldest).await.map_err(unreadable)? {
            // A job may have been purged while this replica was cut off.
            self.taps.purged.refresh().await?;
            loop {
                let read = tokio::task::spawn_blocking(move || reader.next_chunk().map(|chunk| (reader, chunk)));
                let chunk;
                (reader, chunk) = read.await.map_err(|error| unreadable(error.into()))?.map_err(unreadable)?;
                if !chunk.damaged.is_empty() {
                    self.set_aside(Ok(chunk.damaged), "a spool file is damaged").await;
                }
                self.deliver(&chunk.records, REPLAY_TIMEOUT_FACTOR).await?;
                // Only a write shows that the store is back: one whose disk is full still answers a ping.
                self.set_down(None);
                if chunk.is_last {
                    break;
                }
            }
            self.with_files(Segments::remove_oldest).await.map_err(unreadable)?;
        }
        Ok(())
    }

    /// Writes to the store. A batch that it refuses is halved until each bad record is alone.
    pub(super) async fn deliver(&self, records: &[Record], timeout_factor: u32) -> Result<(), StoreError> {
        let mut parts = vec![records];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match within(write_timeout(part) * timeout_factor, self.taps.write_through(&*self.store, part)).await {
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
        match self.with_files(move |segments| segments.set_aside(&lines?)).await {
            Ok(path) => tracing::error!(reason, count, path = %path.display(), "records were set aside, not stored"),
            Err(error) => tracing::error!(reason, count, %error, "records are lost: they could not be set aside"),
        }
    }
}

fn unreadable(error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("the spool cannot be replayed: {error}"))
}
