//! Turns events into deliveries as they are stored. It sits behind the spool, so an event that is kept is delivered.

use std::{cell::LazyCell, collections::HashSet, sync::Arc};

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    message::{Console, Format},
    store::{Queued, Saved, Store},
};
use crate::{
    db::{Db, DbError},
    model::{Event, Map, Timestamp, rollout::is_as_expected},
    returner::{Record, StoreError, Tap},
    salt::Glob,
    tasks::Offload,
};

static COMPILING: Offload = Offload::new(1);

/// Which events a webhook carries, and how. Its JSON form is stored, so a new field needs a default.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub tags: Vec<String>,
    pub matching: Map,
    pub format: Format,
}

pub struct Subscriber {
    pub saved: Saved,
    tags: Vec<TagPattern>,
    matching: Option<Value>,
}

/// Most tags fail on the literal start or end, which is far quicker to try than the glob.
struct TagPattern {
    start: String,
    end: String,
    glob: Glob,
}

impl TagPattern {
    fn new(pattern: &str) -> Self {
        let mut literals = pattern.split(['*', '?', '[', ']']).map(str::to_owned);
        let start = literals.next().unwrap_or_default();
        let end = literals.next_back().unwrap_or_default();
        Self { start, end, glob: Glob::new(pattern) }
    }

    fn matches(&self, tag: &str) -> bool {
        // Byte by byte, since the first one mostly differs, and a call of memcmp would cost more than that.
        self.start.bytes().zip(tag.bytes()).all(|(own, other)| own == other)
            && self.end.bytes().rev().zip(tag.bytes().rev()).all(|(own, other)| own == other)
            && self.glob.matches(tag)
    }
}

impl Subscriber {
    fn new(saved: Saved) -> Self {
        let Selection { tags, matching, .. } = &saved.selection;
        let tags = tags.iter().map(|tag| TagPattern::new(tag)).collect();
        let matching = (!matching.is_empty()).then(|| json!(matching));
        Self { saved, tags, matching }
    }

    fn takes(&self, tag: &str) -> bool {
        self.saved.disabled.is_none() && self.tags.iter().any(|pattern| pattern.matches(tag))
    }
}

/// Rules a tag out for all webhooks in one pass. `None` where their globs are too many for one expression.
fn prefilter<'a>(patterns: impl Iterator<Item = &'a TagPattern>) -> Option<Regex> {
    let each = patterns.map(|own| format!("{}.*{}", regex::escape(&own.start), regex::escape(&own.end)));
    Regex::new(&format!("(?s)^(?:{})$", Vec::from_iter(each).join("|"))).ok()
}

#[derive(Default)]
struct Subscribers {
    all: Arc<[Arc<Subscriber>]>,
    prefilter: Option<Regex>,
}

impl Subscribers {
    fn new(saved: Vec<Saved>) -> Self {
        let all: Arc<[Arc<Subscriber>]> = saved.into_iter().map(|saved| Subscriber::new(saved).into()).collect();
        Self { prefilter: prefilter(all.iter().flat_map(|own| &own.tags)), all }
    }

    fn take(&self, tag: &str) -> bool {
        self.prefilter.as_ref().is_none_or(|any| any.is_match(tag)) && self.all.iter().any(|own| own.takes(tag))
    }
}

pub struct Outbox {
    pub(super) store: Store,
    pub(super) console: Console,
    subscribers: RwLock<Subscribers>,
    /// So that an older reading of the webhooks cannot replace a newer one.
    reading: tokio::sync::Mutex<()>,
    pub(super) queued: Notify,
    /// The webhooks whose backlog has grown since it was last measured.
    pub(super) grown: Mutex<HashSet<i64>>,
}

impl Outbox {
    /// `console` is the gateway's address, as people reach it.
    pub async fn open(db: Db, console: url::Url) -> Result<Arc<Self>, DbError> {
        let (subscribers, reading, queued, grown) = Default::default();
        let outbox = Self { store: Store(db), console: Console(console), subscribers, reading, queued, grown };
        outbox.refresh().await?;
        Ok(Arc::new(outbox))
    }

    pub(super) async fn refresh(&self) -> Result<(), DbError> {
        let _turn = self.reading.lock().await;
        let saved = self.store.all().await?;
        let known = self.subscribers();
        if !saved.iter().eq(known.iter().map(|subscriber| &subscriber.saved)) {
            let subscribers = COMPILING.run(|| Subscribers::new(saved)).await;
            *self.subscribers.write() = subscribers;
        }
        Ok(())
    }

    pub(super) fn subscribers(&self) -> Arc<[Arc<Subscriber>]> {
        self.subscribers.read().all.clone()
    }
}

fn deliveries(console: &Console, subscribers: &[Arc<Subscriber>], events: &[Arc<Event>]) -> Vec<Queued> {
    let mut queued = Vec::new();
    let now = Timestamp::now();
    for event in events {
        let data = LazyCell::new(|| event.data.parse());
        // A rollout's checks and test runs fail as a matter of course. The rollout's own end tells how it went.
        let is_side_job = || event.tag.starts_with("saltgate/job/") && !data["purpose"].is_null();
        for Subscriber { saved, matching, .. } in
            subscribers.iter().map(Arc::as_ref).filter(|own| own.takes(&event.tag))
        {
            let is_wanted = matching.as_ref().is_none_or(|wanted| is_as_expected(&data, wanted));
            if is_wanted && event.id.time.micros() >= saved.id && !is_side_job() {
                let (message, bundle) = console.message(event, saved.selection.format, || data.clone());
                let tag = json!(event.tag).to_string();
                let message = json!(message).to_string();
                queued.push(Queued { webhook: saved.id, event: event.id, tag, bundle, message, at: now });
            }
        }
    }
    // Replicas that write the same rows then lock them in the same order.
    queued.sort_unstable_by_key(|row| (row.webhook, row.event));
    queued
}

#[async_trait]
impl Tap for Outbox {
    fn wants(&self, tag: &str) -> bool {
        self.subscribers.read().take(tag)
    }

    async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        let subscribers = self.subscribers();
        let console = self.console.clone();
        let events =
            records.iter().filter_map(|record| if let Record::Event(event) = record { Some(event) } else { None });
        let events = Vec::from_iter(events.filter(|event| self.wants(&event.tag)).cloned());
        if events.is_empty() {
            return Ok(());
        }
        let unavailable =
            |error: &dyn std::fmt::Display| StoreError::Unavailable(format!("the webhooks' outbox: {error}"));
        let queued = tokio::task::spawn_blocking(move || deliveries(&console, &subscribers, &events)).await;
        let queued = queued.map_err(|error| unavailable(&error))?;
        self.store.queue(&queued).await.map_err(|error| unavailable(&error))?;
        if !queued.is_empty() {
            self.grown.lock().extend(queued.iter().map(|row| row.webhook));
            self.queued.notify_one();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_quick_checks_rule_out_no_tag_that_the_glob_takes(glob in r"[a.*?\[\]!é]{0,5}", tag in r"[a.\[\]\né]{0,3}") {
            let pattern = TagPattern::new(&glob);
            let is_taken = pattern.glob.matches(&tag);
            prop_assert_eq!(pattern.matches(&tag), is_taken);
            prop_assert!(!is_taken || prefilter([&pattern].into_iter()).unwrap().is_match(&tag));
        }
    }
}
