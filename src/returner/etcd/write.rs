//! Writes: each piece of a job's change is one transaction, which holds only if the job's head is as it was read.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    EtcdStore,
    layout::{Head, JobDir, MinionStatus, statuses_in},
    pieces::{Item, Items},
    store::JOBS_AT_ONCE,
    wire::{Compare, Entry, Op, Range, Txn, UNLEASED},
};
use crate::{
    model::{Event, Jid, MASTER},
    returner::{
        StoreError,
        batch::{Batch, Change, merge_ends},
    },
};

/// A job's head, and the statuses of the minions that a piece touches.
#[derive(Clone, Default)]
struct Stored {
    head: Head,
    statuses: BTreeMap<String, MinionStatus>,
}

impl Stored {
    /// From what [`ranges_for`] found.
    fn read(dir: &JobDir, found: Vec<Vec<Entry>>) -> Result<Self, StoreError> {
        let mut found = found.into_iter();
        let head = Head::read(found.next().unwrap_or_default().first())?;
        Ok(Self { head, statuses: statuses_in(dir, found.flatten())? })
    }

    /// Applies the piece, and gives the items that changed something.
    fn merge<'a>(&mut self, piece: &'a [Item], claim: bool) -> Vec<&'a Item> {
        let Self { head, statuses } = self;
        let is_news = |item: &&Item| match item {
            Item::Load { summary, .. } => {
                let is_kept = head.load.as_ref().is_none_or(|stored| !claim && summary.authority > stored.authority);
                is_kept.then(|| head.load = Some(summary.clone())).is_some()
            }
            Item::Result { minion, status, .. } => {
                let is_kept =
                    status.state.merge_over(statuses.get(minion).map(|stored| stored.state), &mut head.counts);
                is_kept.then(|| statuses.insert(minion.clone(), status.clone())).is_some()
            }
            Item::End(end) => {
                let merged = merge_ends(head.end, Some(*end));
                std::mem::replace(&mut head.end, merged) != merged
            }
            Item::Immutable { .. } | Item::Event { .. } => true,
        };
        piece.iter().filter(is_news).collect()
    }
}

fn ranges_for(dir: &JobDir, piece: &[Item]) -> Vec<Range> {
    let minions = piece.iter().filter_map(|item| match item {
        Item::Result { minion, .. } => Some(minion.as_str()),
        // A load settles whether that is a minion.
        Item::Load { .. } => Some(MASTER),
        _ => None,
    });
    let statuses = minions.collect::<BTreeSet<_>>().into_iter().map(|minion| dir.status(minion));
    [dir.head()].into_iter().chain(statuses).map(Range::key).collect()
}

impl EtcdStore {
    /// Tells whether a load was stored.
    pub(super) async fn save(&self, batch: &Batch<'_>) -> Result<bool, StoreError> {
        let mut events: BTreeMap<Option<&Jid>, Vec<&Event>> =
            batch.jobs.keys().map(|jid| (Some(*jid), vec![])).collect();
        for event in batch.events.values() {
            events.entry(event.jid.as_ref()).or_default().push(event);
        }
        let saves: Vec<_> = events.iter().map(|(jid, events)| self.save_job(batch, *jid, events)).collect();
        let saves = stream::iter(saves).buffer_unordered(JOBS_AT_ONCE);
        let loaded = saves.try_collect::<Vec<bool>>().await.inspect_err(|_| self.leases.forget())?;
        Ok(loaded.contains(&true))
    }

    async fn save_job(&self, batch: &Batch<'_>, jid: Option<&Jid>, events: &[&Event]) -> Result<bool, StoreError> {
        let dir = self.layout.dir(jid);
        let nothing = Change::default();
        let items = Items::of(&self.layout, &dir, jid.and_then(|jid| batch.jobs.get(jid)).unwrap_or(&nothing), events)?;
        let pieces: Vec<_> = items.pieces().collect();
        let Some(jid) = jid else {
            let lease = self.leases.current(&self.client).await?;
            for piece in pieces {
                self.client.txn(Txn::of(piece.iter().flat_map(|item| self.puts(&dir, item, lease)).collect())).await?;
            }
            return Ok(false);
        };
        let mut loaded = false;
        let mut head = Head::default();
        for piece in &pieces {
            let stored_load;
            (head, stored_load) = self.save_piece(jid, &dir, piece, batch.claim, pieces.len() == 1).await?;
            loaded |= stored_load;
        }
        if head.needs_lease() {
            self.put_on_lease(jid, head).await?;
        }
        Ok(loaded)
    }

    /// Gives the job's head as it then is, and tells whether a load was stored.
    async fn save_piece(
        &self,
        jid: &Jid,
        dir: &JobDir,
        piece: &[Item],
        claim: bool,
        is_only: bool,
    ) -> Result<(Head, bool), StoreError> {
        let ranges = ranges_for(dir, piece);
        let mut stored = match piece.first() {
            // A load usually starts a new job, so assume that and save a read.
            Some(Item::Load { .. }) => Stored::default(),
            _ => Stored::read(dir, self.client.ranges(ranges.clone()).await?)?,
        };
        loop {
            let mut next = stored.clone();
            let is_new = stored.head.revision == 0;
            let news = next.merge(piece, claim);
            if news.is_empty() {
                return Ok((stored.head, false));
            }
            if is_new && is_only && next.head.needs_lease() {
                next.head.lease = self.leases.current(&self.client).await?;
            }
            let lease = next.head.lease;
            let mut ops: Vec<_> = news.iter().flat_map(|item| self.puts(dir, item, lease)).collect();
            ops.push(Op::put(dir.head(), serde_json::to_string(&next.head)?, lease));

            let mut before =
                if is_new { BTreeMap::new() } else { self.layout.pointers(jid, &stored.head, &stored.statuses)? };
            for (key, value) in self.layout.pointers(jid, &next.head, &next.statuses)? {
                if before.remove(&key).as_ref() != Some(&value) {
                    ops.push(Op::put(key, value, lease));
                }
            }
            ops.extend(before.into_keys().map(|key| Op::Delete(Range::key(key))));

            let unchanged = Compare::unchanged(dir.head(), stored.head.revision);
            let read_again = ranges.iter().cloned().map(Op::Get).collect();
            let outcome = self.client.txn(Txn::when(unchanged, ops).otherwise(read_again)).await?;
            if outcome.succeeded {
                let loaded = news.iter().any(|item| matches!(item, Item::Load { .. }));
                return Ok((Head { revision: outcome.revision(), ..next.head }, loaded));
            }
            stored = Stored::read(dir, outcome.found())?;
        }
    }

    fn puts(&self, dir: &JobDir, item: &Item, lease: i64) -> Vec<Op> {
        let put = |key: String, value: &str| Op::put(key, value.to_owned(), lease);
        match item {
            Item::Immutable { key, value } => vec![put(key.clone(), value)],
            Item::Load { document, .. } => vec![put(dir.load(), document)],
            Item::Result { minion, status, document } => {
                let status = put(dir.status(minion), &serde_json::json!(status).to_string());
                document.iter().map(|document| put(dir.answer(minion), document)).chain([status]).collect()
            }
            Item::Event { id, tag, document } => {
                let outside = self.layout.keys_of_event(id, tag).into_iter().zip([document, ""]);
                let puts = outside.map(|(key, value)| put(key, value)).chain([put(dir.event(id), tag)]);
                vec![Op::Txn(Txn::when(Compare::absent(self.layout.event(id)), puts.collect()))]
            }
            Item::End(_) => Vec::new(),
        }
    }

    /// A transaction whose write never happens. etcd still refuses it if it is out of space, or the user may not write.
    pub async fn probe_write(&self) -> Result<(), StoreError> {
        let key = format!("{}ping", self.layout.prefix);
        let never = Compare::unchanged(key.clone(), i64::MAX);
        self.client.txn(Txn::when(never, vec![Op::put(key, String::new(), UNLEASED)])).await.map(drop)
    }
}
