//! Writes: each piece of a job's change is one transaction, which holds only if the job's head is as it was read.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    EtcdStore, JOBS_AT_ONCE,
    layout::{Head, Home, Mark, marks_in},
    pieces::{Item, Items},
    wire::{Compare, Entry, Op, Range, Txn, UNLEASED},
};
use crate::{
    model::{Event, Jid, MASTER},
    returner::{
        StoreError,
        batch::{Batch, Change, merge_ends},
    },
};

/// A job's head, and the marks that a piece touches.
#[derive(Clone, Default)]
struct Known {
    head: Head,
    marks: BTreeMap<String, Mark>,
}

impl Known {
    /// From what [`ranges_for`] found.
    fn read(home: &Home, found: Vec<Vec<Entry>>) -> Result<Self, StoreError> {
        let mut found = found.into_iter();
        let head = Head::read(found.next().unwrap_or_default().first())?;
        Ok(Self { head, marks: marks_in(home, found.flatten())? })
    }

    /// Takes the piece in, and gives the items that were news.
    fn merge<'a>(&mut self, piece: &'a [Item], claim: bool) -> Vec<&'a Item> {
        let Self { head, marks } = self;
        let is_news = |item: &&Item| match item {
            Item::Load { facets, .. } => {
                let stands = head.load.as_ref().is_none_or(|stored| !claim && facets.authority > stored.authority);
                stands.then(|| head.load = Some(facets.clone())).is_some()
            }
            Item::Result { minion, mark, .. } => {
                let stands =
                    mark.standing.count_over(marks.get(minion).map(|stored| stored.standing), &mut head.counts);
                stands.then(|| marks.insert(minion.clone(), mark.clone())).is_some()
            }
            Item::End(end) => {
                let merged = merge_ends(head.end, Some(*end));
                std::mem::replace(&mut head.end, merged) != merged
            }
            Item::Fixed { .. } | Item::Event { .. } => true,
        };
        piece.iter().filter(is_news).collect()
    }
}

fn ranges_for(home: &Home, piece: &[Item]) -> Vec<Range> {
    let minions = piece.iter().filter_map(|item| match item {
        Item::Result { minion, .. } => Some(minion.as_str()),
        // A load settles whether that is a minion.
        Item::Load { .. } => Some(MASTER),
        _ => None,
    });
    let marks = minions.collect::<BTreeSet<_>>().into_iter().map(|minion| home.mark(minion));
    [home.head()].into_iter().chain(marks).map(Range::key).collect()
}

impl EtcdStore {
    /// Tells whether a load was stored.
    pub(super) async fn save(&self, batch: &Batch<'_>) -> Result<bool, StoreError> {
        let mut events: BTreeMap<Option<&Jid>, Vec<&Event>> =
            batch.jobs.keys().map(|jid| (Some(*jid), vec![])).collect();
        for event in batch.events.values() {
            events.entry(event.jid.as_ref()).or_default().push(event);
        }
        let saves: Vec<_> = events.iter().map(|(jid, events)| self.save_home(batch, *jid, events)).collect();
        let saves = stream::iter(saves).buffer_unordered(JOBS_AT_ONCE);
        let loaded = saves.try_collect::<Vec<bool>>().await.inspect_err(|_| self.leases.forget())?;
        Ok(loaded.contains(&true))
    }

    async fn save_home(&self, batch: &Batch<'_>, jid: Option<&Jid>, events: &[&Event]) -> Result<bool, StoreError> {
        let (home, nothing) = (self.layout.home(jid), Change::default());
        let items =
            Items::of(&self.layout, &home, jid.and_then(|jid| batch.jobs.get(jid)).unwrap_or(&nothing), events)?;
        let pieces: Vec<_> = items.pieces().collect();
        let Some(jid) = jid else {
            let lease = self.leases.current(&self.client).await?;
            for piece in pieces {
                self.client.txn(Txn::of(piece.iter().flat_map(|item| self.puts(&home, item, lease)).collect())).await?;
            }
            return Ok(false);
        };
        let (mut loaded, mut head) = (false, Head::default());
        for piece in &pieces {
            let stored_load;
            (head, stored_load) = self.save_piece(jid, &home, piece, batch.claim, pieces.len() == 1).await?;
            loaded |= stored_load;
        }
        if head.is_due_a_lease() {
            self.put_on_lease(jid, head).await?;
        }
        Ok(loaded)
    }

    /// Gives the job's head as it then is, and tells whether a load was stored.
    async fn save_piece(
        &self,
        jid: &Jid,
        home: &Home,
        piece: &[Item],
        claim: bool,
        is_only: bool,
    ) -> Result<(Head, bool), StoreError> {
        let ranges = ranges_for(home, piece);
        let mut known = match piece.first() {
            // Most loads open their job, so there is no need to look first.
            Some(Item::Load { .. }) => Known::default(),
            _ => Known::read(home, self.client.ranges(ranges.clone()).await?)?,
        };
        loop {
            let (mut next, is_new) = (known.clone(), known.head.revision == 0);
            let news = next.merge(piece, claim);
            if news.is_empty() {
                return Ok((known.head, false));
            }
            if is_new && is_only && next.head.is_due_a_lease() {
                next.head.lease = self.leases.current(&self.client).await?;
            }
            let lease = next.head.lease;
            let mut ops: Vec<_> = news.iter().flat_map(|item| self.puts(home, item, lease)).collect();
            ops.push(Op::put(home.head(), serde_json::to_string(&next.head)?, lease));

            let mut before =
                if is_new { BTreeMap::new() } else { self.layout.pointers(jid, &known.head, &known.marks)? };
            for (key, value) in self.layout.pointers(jid, &next.head, &next.marks)? {
                if before.remove(&key).as_ref() != Some(&value) {
                    ops.push(Op::put(key, value, lease));
                }
            }
            ops.extend(before.into_keys().map(|key| Op::Delete(Range::key(key))));

            let unchanged = Compare::unchanged(home.head(), known.head.revision);
            let look_again = ranges.iter().cloned().map(Op::Get).collect();
            let outcome = self.client.txn(Txn::when(unchanged, ops).otherwise(look_again)).await?;
            if outcome.succeeded {
                let loaded = news.iter().any(|item| matches!(item, Item::Load { .. }));
                return Ok((Head { revision: outcome.revision(), ..next.head }, loaded));
            }
            known = Known::read(home, outcome.found())?;
        }
    }

    fn puts(&self, home: &Home, item: &Item, lease: i64) -> Vec<Op> {
        let put = |key: String, value: &str| Op::put(key, value.to_owned(), lease);
        match item {
            Item::Fixed { key, value } => vec![put(key.clone(), value)],
            Item::Load { document, .. } => vec![put(home.load(), document)],
            Item::Result { minion, mark, document } => {
                let mark = put(home.mark(minion), &serde_json::json!(mark).to_string());
                document.iter().map(|document| put(home.answer(minion), document)).chain([mark]).collect()
            }
            Item::Event { id, tag, document } => {
                let outside = self.layout.keys_of_event(id, tag).into_iter().zip([document, ""]);
                let puts = outside.map(|(key, value)| put(key, value)).chain([put(home.event(id), tag)]);
                vec![Op::Txn(Txn::when(Compare::absent(self.layout.event(id)), puts.collect()))]
            }
            Item::End(_) => Vec::new(),
        }
    }

    /// A transaction whose write never happens. etcd still refuses it if it is out of space, or the user may not write.
    pub(super) async fn try_a_write(&self) -> Result<(), StoreError> {
        let key = format!("{}ping", self.layout.0);
        let never = Compare::unchanged(key.clone(), i64::MAX);
        self.client.txn(Txn::when(never, vec![Op::put(key, String::new(), UNLEASED)])).await.map(drop)
    }
}
