//! The group commit: whatever gathers while one batch is written is the next batch.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use backon::BackoffBuilder;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    metrics::METRICS,
    model::Authority,
    returner::{Record, Returner, StoreError},
    tasks::backoff,
};

const BATCH_RECORDS: usize = 5_000;
const BATCH_BYTES: usize = 4 << 20;
/// Above this, sources wait for a store that works.
const BACKLOG_BYTES: usize = 16 << 20;
/// Above this, while nothing at all can be written, records are dropped.
const QUEUE_BYTES: usize = 64 << 20;
/// Events and audit records that nobody waits for gather this long, or until they are this many, so that a burst takes few commits.
const LINGER: Duration = Duration::from_millis(50);
/// A job's events wait longer, since its next return takes them along. A commit of their own could hold that one up.
const LINGER_IN_JOB: Duration = Duration::from_millis(250);
const LINGERING_RECORDS: usize = 1_000;

/// A place in the line of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Default)]
struct Queue {
    records: VecDeque<(Record, usize)>,
    bytes: usize,
    last: Ticket,
    /// The last record that must not linger.
    urgent: Ticket,
    /// The last record that is no event of a job.
    outside_jobs: Ticket,
}

#[derive(Default)]
struct Progress {
    stored: Ticket,
    failure: Option<StoreError>,
}

#[derive(Default)]
pub struct Recorder {
    queue: Mutex<Queue>,
    filled: Notify,
    progress: watch::Sender<Progress>,
    dropped: AtomicBool,
}

impl Recorder {
    pub fn push(&self, records: impl IntoIterator<Item = Record>) -> Ticket {
        let failing = self.check().is_err();
        let mut queue = self.queue.lock();
        // An unloaded return is stored already, and has no value to write.
        for record in records.into_iter().filter(|record| !matches!(record, Record::Return(answer) if answer.unloaded))
        {
            // Only saltgate's own load has a job's owner and hidden values. The job cache has the rest.
            let is_irreplaceable = matches!(&record, Record::Load(load) if load.authority == Authority::Submitted);
            if failing && queue.bytes > QUEUE_BYTES && !is_irreplaceable {
                METRICS.records_dropped.inc();
                if !self.dropped.swap(true, Ordering::Relaxed) {
                    tracing::error!(
                        "dropping job records: neither the store nor the spool takes them, and memory is full"
                    );
                }
                continue;
            }
            let weight = record.weight();
            queue.bytes += weight;
            queue.last.0 += 1;
            if !matches!(record, Record::Event(_) | Record::Audit(_) | Record::Findings(_))
                || queue.records.len() >= LINGERING_RECORDS
                || queue.bytes > BATCH_BYTES
            {
                queue.urgent = queue.last;
            }
            if !matches!(&record, Record::Event(event) if event.jid.is_some()) {
                queue.outside_jobs = queue.last;
            }
            queue.records.push_back((record, weight));
        }
        self.filled.notify_one();
        queue.last
    }

    /// Why nothing can be stored now, if so.
    pub fn check(&self) -> Result<(), StoreError> {
        self.progress.borrow().failure.clone().map_or(Ok(()), Err)
    }

    /// Whether records were dropped since the last time that this was asked.
    pub fn take_dropped(&self) -> bool {
        self.dropped.swap(false, Ordering::Relaxed)
    }

    pub fn has_dropped(&self) -> bool {
        self.dropped.load(Ordering::Relaxed)
    }

    pub fn stored(&self) -> Ticket {
        self.progress.borrow().stored
    }

    /// Up to where jobs need not stay in memory for the store's sake: while records are dropped, that is all of them.
    pub fn handled(&self) -> Ticket {
        let is_dropping = self.check().is_err() && self.queue.lock().bytes > QUEUE_BYTES;
        if is_dropping { Ticket(u64::MAX) } else { self.stored() }
    }

    /// As [`Recorder::settled`], for a process that is about to end: a write that fails is tried for `patience`.
    pub async fn flush(&self, patience: Duration) -> Result<(), StoreError> {
        let last = self.queue.lock().last;
        let mut progress = self.progress.subscribe();
        self.hurry(last);
        if tokio::time::timeout(patience, progress.wait_for(|now| now.stored >= last)).await.is_err() {
            return self.check().and(Err(StoreError::Unavailable("it did not take the last records in time".into())));
        }
        Ok(())
    }

    /// Waits while a store that works is too far behind.
    pub async fn room(&self) {
        let mut progress = self.progress.subscribe();
        while self.queue.lock().bytes > BACKLOG_BYTES && progress.borrow_and_update().failure.is_none() {
            let _ = progress.changed().await;
        }
    }

    /// Waits until every record up to the ticket is in the store or the spool.
    pub async fn reached(&self, ticket: Ticket) -> Result<(), StoreError> {
        if self.stored() >= ticket {
            return Ok(());
        }
        self.hurry(ticket);
        let mut progress = self.progress.subscribe();
        let now = progress.wait_for(|now| now.stored >= ticket || now.failure.is_some()).await;
        now.ok().filter(|now| now.stored < ticket).and_then(|now| now.failure.clone()).map_or(Ok(()), Err)
    }

    fn hurry(&self, ticket: Ticket) {
        let mut queue = self.queue.lock();
        queue.urgent = queue.urgent.max(ticket);
        self.filled.notify_one();
    }

    async fn until(&self, holds: impl Fn(&Queue) -> bool) {
        while !holds(&self.queue.lock()) {
            self.filled.notified().await;
        }
    }

    /// Waits for all that has been pushed so far.
    pub async fn settled(&self) -> Result<(), StoreError> {
        let last = self.queue.lock().last;
        self.reached(last).await
    }

    pub async fn write_to(&self, store: &dyn Returner) {
        loop {
            let stored = self.stored();
            self.until(|queue| !queue.records.is_empty()).await;
            let is_urgent = |queue: &Queue| queue.urgent > stored;
            let cannot_wait = |queue: &Queue| is_urgent(queue) || queue.outside_jobs > stored;
            let _ = tokio::time::timeout(LINGER_IN_JOB - LINGER, self.until(cannot_wait)).await;
            let _ = tokio::time::timeout(LINGER, self.until(is_urgent)).await;
            let batch = self.next_batch();
            let began = Instant::now();
            let mut pauses = backoff().build();
            while let Err(error) = store.write(&batch).await {
                if self.check().is_ok() {
                    tracing::error!(%error, "cannot store job records; refusing new calls until that works again");
                }
                self.progress.send_modify(|progress| progress.failure = Some(error));
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            }
            METRICS.store_write_seconds.observe(began.elapsed().as_secs_f64());
            self.progress.send_modify(|progress| {
                *progress = Progress { stored: Ticket(progress.stored.0 + batch.len() as u64), failure: None };
            });
        }
    }

    fn next_batch(&self) -> Vec<Record> {
        let mut queue = self.queue.lock();
        let mut batch = Vec::with_capacity(queue.records.len().min(BATCH_RECORDS));
        let mut bytes = 0;
        while batch.len() < BATCH_RECORDS
            && bytes < BATCH_BYTES
            && let Some((record, weight)) = queue.records.pop_front()
        {
            batch.push(record);
            bytes += weight;
        }
        queue.bytes -= bytes;
        if queue.records.is_empty() {
            queue.records.shrink_to(BATCH_RECORDS);
        }
        batch
    }
}
