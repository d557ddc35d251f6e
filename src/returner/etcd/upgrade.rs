//! Converts the keys of an earlier release, once. The key `format` says that this is done.

use std::sync::atomic::Ordering;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    EtcdStore,
    layout::{JobDir, rest_of},
    pieces::{Item, Items},
    store::JOBS_AT_ONCE,
    wire::{Compare, Entry, Op, Range, Txn, UNLEASED},
};
use crate::{
    model::{Event, MasterName, Note},
    returner::{
        StoreError,
        large_reads::Budget,
        upgrade::{self, Fields},
    },
};

const FORMAT: &str = "3";
const PAGE: usize = 100;

impl EtcdStore {
    /// Each request comes through here first, since etcd need not be up when saltgate starts.
    pub(super) async fn upgraded(&self) -> Result<&Self, StoreError> {
        if !self.upgrade.is_done.load(Ordering::Acquire) {
            Box::pin(self.convert_all()).await?;
            self.upgrade.is_done.store(true, Ordering::Release);
        }
        Ok(self)
    }

    async fn convert_all(&self) -> Result<(), StoreError> {
        let mut progress = self.upgrade.progress.lock().await;
        let marker = self.layout.format();
        match self.client.values(vec![marker.clone()], &Budget::unlimited()).await?.pop().flatten().as_deref() {
            Some(FORMAT) => return Ok(()),
            Some(other) => return Err(StoreError::Unavailable(format!("a newer saltgate has made it format {other}"))),
            None => {}
        }
        // In the order of their keys.
        for prefix in [self.layout.event(""), self.layout.jobs()] {
            while *progress < format!("{prefix}\u{7f}") {
                let all = Range::under(&prefix).limit(PAGE);
                let page = self.client.page(&if *progress > prefix { all.after_key(&progress) } else { all }).await?;
                let conversions = Vec::from_iter(page.entries.iter().map(|entry| self.convert(entry)));
                stream::iter(conversions).buffer_unordered(JOBS_AT_ONCE).try_collect::<()>().await?;
                match page.entries.last().filter(|_| page.more) {
                    Some(last) => progress.clone_from(&last.key),
                    None => *progress = format!("{prefix}\u{7f}"),
                }
            }
        }
        self.client.txn(Txn::of(vec![Op::put(marker, FORMAT.into(), UNLEASED)])).await.map(drop)
    }

    async fn convert(&self, entry: &Entry) -> Result<(), StoreError> {
        let unnamed = &self.upgrade.unnamed;
        let read = async || self.document::<Fields>(Some(entry.value.clone()), &Budget::unlimited()).await;
        if let Some(id) = entry.key.strip_prefix(&self.layout.event("")) {
            let Some(mut fields) = read().await? else { return Ok(()) };
            let is_changed = upgrade::event(&mut fields, unnamed)?;
            let event: Event = serde_json::from_str(&serde_json::to_string(&fields)?)?;
            let dir = self.layout.dir(event.jid.as_ref());
            let mut items = Items::new(&self.layout, &dir);
            Note::of(&event).map(|note| items.add_note(id, &note)).transpose()?;
            let document = is_changed.then(|| items.document(&fields, id)).transpose()?;
            return self.rewrite(entry, items, document).await;
        }
        let jobs = self.layout.jobs();
        let Some((jid, rest)) = rest_of(entry, &jobs).split_once('/') else { return Ok(()) };
        let convert: fn(&mut Fields, &MasterName) -> _ = match rest.split('/').next() {
            Some("load") => upgrade::load,
            Some("returns") => |fields, _| upgrade::answer(fields),
            Some("minions") => |fields, _| Ok(upgrade::rename(fields, "standing", "state")),
            _ => return Ok(()),
        };
        let Some(mut fields) = read().await? else { return Ok(()) };
        let dir = JobDir { prefix: format!("{jobs}{jid}/") };
        let mut items = Items::new(&self.layout, &dir);
        let document = convert(&mut fields, unnamed)?.then(|| items.document(&fields, "")).transpose()?;
        self.rewrite(entry, items, document).await
    }

    /// Everything keeps the entry's lease. An entry that has expired meanwhile, or that another replica has converted, is left.
    async fn rewrite(&self, entry: &Entry, items: Items<'_>, document: Option<String>) -> Result<(), StoreError> {
        let beside = items.pieces().flatten().filter_map(|item| match item {
            Item::Immutable { key, value } => Some((key.clone(), value.clone())),
            _ => None,
        });
        for (key, value) in Vec::from_iter(beside.chain(document.map(|document| (entry.key.clone(), document)))) {
            let unchanged = Compare::unchanged(entry.key.clone(), entry.mod_revision);
            self.client.txn(Txn::when(unchanged, vec![Op::put(key, value, entry.lease)])).await?;
        }
        Ok(())
    }
}
