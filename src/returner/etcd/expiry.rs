//! Removes old jobs. An ended job expires with its lease, and a sweep removes whatever has no lease.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    EtcdStore,
    layout::{ALL, Head, descending, jid_at_end_of, rest_of, statuses_in},
    store::JOBS_AT_ONCE,
    wire::{Compare, Op, Range, Txn, UNLEASED},
};
use crate::{
    model::{Event, EventId, Jid, Timestamp},
    returner::{StoreError, large_reads::Budget, text::key},
};

/// Keeps a request below etcd's limit: a key may take 1.3 KiB, and attaching it to a lease sends it twice.
const KEYS_PER_STEP: usize = 400;
const JOBS_PER_STEP: usize = 200;

impl EtcdStore {
    /// Attaches all keys of a job to one lease. The head goes last, so a head without a lease shows unfinished work.
    pub(super) async fn put_on_lease(&self, jid: &Jid, head: Head) -> Result<(), StoreError> {
        if self.leases.keep.is_none() {
            return Ok(());
        }
        let dir = self.layout.dir(Some(jid));
        let inside = Range::under(&dir.prefix).keys_only();
        let mut keys = self.keys_outside(jid, &head).await?;
        keys.extend(
            self.client
                .all(inside, &Budget::unlimited())
                .await?
                .into_iter()
                .map(|entry| entry.key)
                .filter(|key| *key != dir.head()),
        );
        let lease = self.leases.current(&self.client).await?;
        let mut revision = head.revision;
        let steps = keys.len().div_ceil(KEYS_PER_STEP);
        for (step, keys) in (1..).zip(keys.chunks(KEYS_PER_STEP)) {
            let own = Op::attach(dir.head(), if step == steps { lease } else { UNLEASED });
            let ops = keys.iter().map(|key| Op::attach(key.clone(), lease)).chain([own]).collect();
            let outcome = self.client.txn(Txn::when(Compare::unchanged(dir.head(), revision), ops)).await?;
            if !outcome.succeeded {
                // Whoever changed the head has seen that it is unleased, and starts over.
                break;
            }
            revision = outcome.revision();
        }
        Ok(())
    }

    /// A job's keys outside its own prefix: its events and its index entries.
    async fn keys_outside(&self, jid: &Jid, head: &Head) -> Result<Vec<String>, StoreError> {
        let dir = self.layout.dir(Some(jid));
        let events = dir.event("");
        let mut found =
            self.client.ranges(vec![Range::under(&dir.status("")), Range::under(&events)]).await?.into_iter();
        let pointers = self.layout.pointers(jid, head, &statuses_in(&dir, found.next().unwrap_or_default())?)?;
        let events =
            found.flatten().flat_map(|entry| self.layout.keys_of_event(rest_of(&entry, &events), &entry.value));
        // The indexes come last, so that a removal that is cut short leaves the job where the sweep finds it.
        Ok(events.chain(pointers.into_keys().rev()).collect())
    }

    /// Tells whether there may be more to remove.
    pub(super) async fn sweep(&self, before: Timestamp) -> Result<bool, StoreError> {
        let index = self.layout.index(ALL);
        let mut range = Range::under(&index).after(&(index + &descending(&Jid::at(before)))).limit(JOBS_PER_STEP);
        loop {
            let page = self.client.page(&range).await?;
            let jids = page.entries.iter().map(|entry| jid_at_end_of(&entry.key)).collect::<Result<Vec<_>, _>>()?;
            let heads = self.heads(&jids).await?;
            let old = jids
                .iter()
                .zip(heads)
                .filter(|(_, head)| head.load.is_none() || head.end.is_some_and(|end| end.at < before));
            let removals: Vec<_> = old.map(|(jid, head)| self.remove_job(jid, head)).collect();
            let removed = stream::iter(removals).buffer_unordered(JOBS_AT_ONCE / 4).try_collect::<Vec<()>>().await?;
            match page.entries.last() {
                Some(_) if page.more && !removed.is_empty() => return Ok(true),
                Some(last) if page.more => range = range.after_key(&last.key),
                _ => return self.sweep_loose_events(before).await,
            }
        }
    }

    /// Removes a job whatever its age, and further events of any job or of none.
    pub(super) async fn remove_now(&self, jid: &Jid, events: &[Arc<Event>]) -> Result<(), StoreError> {
        for event in events {
            let dir = self.layout.dir(event.jid.as_ref());
            let id = event.id.to_string();
            let keys =
                self.layout.keys_of_event(&id, &format!("#{}", key(&event.tag))).into_iter().chain([dir.event(&id)]);
            let ranges = keys.map(Range::key).chain([Range::under(&dir.part(&id))]);
            self.client.txn(Txn::of(ranges.map(Op::Delete).collect())).await?;
        }
        // A late return changes the head, and so cuts a removal short.
        while let Some(head) = self.heads(std::slice::from_ref(jid)).await?.pop().filter(|head| head.revision != 0) {
            self.remove_job(jid, head).await?;
        }
        Ok(())
    }

    /// Pointers go before what they point to. If the job changes meanwhile, the next sweep takes the rest.
    async fn remove_job(&self, jid: &Jid, head: Head) -> Result<(), StoreError> {
        let dir = self.layout.dir(Some(jid));
        let keys = self.keys_outside(jid, &head).await?;
        let steps = keys.len().div_ceil(KEYS_PER_STEP);
        for (step, keys) in (1..).zip(keys.chunks(KEYS_PER_STEP)) {
            let ranges = keys.iter().cloned().map(Range::key).chain((step == steps).then(|| Range::under(&dir.prefix)));
            let unchanged = Compare::unchanged(dir.head(), head.revision);
            if !self.client.txn(Txn::when(unchanged, ranges.map(Op::Delete).collect())).await?.succeeded {
                break;
            }
        }
        Ok(())
    }

    async fn sweep_loose_events(&self, before: Timestamp) -> Result<bool, StoreError> {
        let dir = self.layout.dir(None);
        let first_kept = EventId::before(before).to_string();
        let events = dir.event("");
        let page = self.client.page(&Range::under(&events).below(dir.event(&first_kept)).limit(KEYS_PER_STEP)).await?;
        let keys = page.entries.iter().flat_map(|entry| {
            self.layout.keys_of_event(rest_of(entry, &events), &entry.value).into_iter().chain([entry.key.clone()])
        });
        let parts = Range::under(&dir.part("")).below(dir.part(&first_kept));
        let ranges = keys.map(Range::key).chain((!page.more).then_some(parts));
        self.client.txn(Txn::of(ranges.map(Op::Delete).collect())).await?;
        Ok(page.more)
    }
}
