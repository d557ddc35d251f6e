//! Stores a message for each event that a webhook wants. It sits behind the spool, so an event that is kept is delivered.
//!
//! Every call's records wait for this write, so it costs a row for each event, and not for each delivery.

use std::{cell::LazyCell, sync::Arc, time::Duration};

use async_trait::async_trait;
use indexmap::IndexMap;
use parking_lot::RwLock;
use tokio::sync::{Mutex, watch};
use url::Url;

use super::{
    batch::{self, Batch, MessageRow, ROWS_AT_ONCE},
    message::{Console, Format},
    store::Store,
    subscribers::{Subscriber, Subscribers},
};
use crate::{
    db::{Db, DbError, Insert, Topic},
    model::Event,
    returner::{Record, StoreError, Tap},
    tasks::{Offload, Periodic, Tasks},
};

/// The poll behind the notifications.
const POLL: Duration = Duration::from_secs(10);

static COMPUTING: Offload = Offload::new(2);

pub struct Outbox {
    pub(super) db: Db,
    pub(super) console: Console,
    subscribers: RwLock<Arc<Subscribers>>,
    /// The notifications since `subscribers` were read. It is locked during a reading, so that none replaces a newer one.
    changes: Mutex<watch::Receiver<()>>,
}

impl Outbox {
    /// `console` is the gateway's address, as people reach it.
    pub async fn open(db: Db, console: Url) -> Result<Arc<Self>, DbError> {
        let changes = Mutex::new(db.subscribe(Topic::Webhooks));
        let outbox = Self { db, console: Console { url: console }, subscribers: RwLock::default(), changes };
        outbox.refresh().await?;
        Ok(Arc::new(outbox))
    }

    pub(super) fn follow_changes(self: &Arc<Self>, tasks: &Tasks) {
        let periodic = Periodic::new("webhooks", POLL).woken_by(self.db.subscribe(Topic::Webhooks));
        periodic.spawn(tasks, self.clone(), async |outbox| outbox.refresh().await);
    }

    async fn refresh(&self) -> Result<(), DbError> {
        self.read_webhooks(&mut *self.changes.lock().await).await
    }

    /// Reads the webhooks again if this replica has been told of a change that it has not read yet.
    pub(super) async fn catch_up(&self) -> Result<(), DbError> {
        let mut changes = self.changes.lock().await;
        if changes.has_changed().unwrap_or(false) { self.read_webhooks(&mut changes).await } else { Ok(()) }
    }

    async fn read_webhooks(&self, changes: &mut watch::Receiver<()>) -> Result<(), DbError> {
        let from_now_on = self.db.subscribe(Topic::Webhooks);
        let saved = Store::new(self.db.clone()).all().await?;
        if !self.subscribers.read().are(&saved) {
            let subscribers = COMPUTING.run(|| Subscribers::new(saved)).await;
            *self.subscribers.write() = Arc::new(subscribers);
        }
        *changes = from_now_on;
        Ok(())
    }

    async fn queue(&self, records: &[Record]) -> Result<(), DbError> {
        let events = records.iter().filter_map(|record| match record {
            Record::Event(event) => Some(event),
            _ => None,
        });
        self.catch_up().await?;
        let subscribers = self.subscribers.read().clone();
        let events = Vec::from_iter(events.filter(|event| subscribers.of_tag(&event.tag).next().is_some()).cloned());
        if events.is_empty() {
            return Ok(());
        }
        let console = self.console.clone();
        let batches = COMPUTING.run(move || batches(&console, &subscribers, &events)).await;
        if batches.is_empty() { Ok(()) } else { batch::queue(&self.db, &batches).await }
    }
}

fn batches(console: &Console, subscribers: &Subscribers, events: &[Arc<Event>]) -> Vec<Batch> {
    let mut by_webhooks = IndexMap::<Vec<i64>, Vec<MessageRow>>::new();
    let mut full = Vec::new();
    for event in events {
        let data = LazyCell::new(|| event.data.parse());
        // A rollout's checks and test runs fail as a matter of course. The rollout's own end tells how it went.
        if event.tag.starts_with("saltgate/job/") && !data["purpose"].is_null() {
            continue;
        }
        let wants = |hook: &&Subscriber| event.id.time.micros() >= hook.saved.id && hook.takes_data(|| &*data);
        let takers = Vec::from_iter(subscribers.of_tag(&event.tag).filter(wants).map(|hook| &hook.saved));
        for format in [Format::Event, Format::Text] {
            let webhooks = takers.iter().filter(|hook| hook.selection.format == format).map(|hook| hook.id);
            let webhooks = Vec::from_iter(webhooks);
            if webhooks.is_empty() {
                continue;
            }
            let (message, bundle) = console.message(event, format, || data.clone());
            let messages = by_webhooks.entry(webhooks.clone()).or_default();
            messages.push(MessageRow::new(event.id, &event.tag, &message, bundle));
            if messages.len() == ROWS_AT_ONCE {
                full.push(Batch { webhooks, messages: std::mem::take(messages) });
            }
        }
    }
    let rest = by_webhooks.into_iter().map(|(webhooks, messages)| Batch { webhooks, messages });
    full.into_iter().chain(rest.filter(|batch| !batch.messages.is_empty())).collect()
}

#[async_trait]
impl Tap for Outbox {
    fn wants(&self, tag: &str) -> bool {
        self.subscribers.read().of_tag(tag).next().is_some()
    }

    async fn write(&self, records: &[Record]) -> Result<Vec<Insert>, StoreError> {
        self.queue(records).await.map_err(|error| StoreError::Unavailable(format!("the webhooks' outbox: {error}")))?;
        Ok(Vec::new())
    }
}
