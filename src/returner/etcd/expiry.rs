//! How jobs go away: on a lease, which a job gets when it ends, and by a sweep, for what no lease covers.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    EtcdStore, JOBS_AT_ONCE,
    client::Client,
    layout::{ALL, Head, countdown, jid_at_end_of, marks_in, rest_of},
    wire::{Compare, Op, Range, Txn, UNLEASED},
};
use crate::{
    model::{EventId, Jid, Timestamp},
    returner::StoreError,
};

/// A key may take 1.3 KiB, and hanging it on a lease names it twice.
const KEYS_A_STEP: usize = 400;
const JOBS_A_STEP: usize = 200;

/// Jobs that end at about the same time share a lease: etcd grants and revokes leases one by one.
pub struct Leases {
    keep: Option<Duration>,
    /// The lease, and until when jobs may join it.
    current: Mutex<Option<(i64, Instant)>>,
    granting: tokio::sync::Mutex<()>,
}

impl Leases {
    pub fn new(keep: Option<Duration>) -> Self {
        Self { keep, current: Mutex::default(), granting: tokio::sync::Mutex::default() }
    }

    /// A lease that lasts at least as long as jobs are kept.
    pub async fn current(&self, client: &Client) -> Result<i64, StoreError> {
        let Some(keep) = self.keep else { return Ok(UNLEASED) };
        let _one_at_a_time = self.granting.lock().await;
        if let Some((lease, _)) = self.current.lock().filter(|(_, until)| Instant::now() < *until) {
            return Ok(lease);
        }
        let window = (keep / 10).clamp(Duration::from_millis(500), Duration::from_secs(60));
        let until = Instant::now() + window;
        let lease = client.grant(keep.saturating_add(window)).await?;
        *self.current.lock() = Some((lease, until));
        Ok(lease)
    }

    /// After a failed write, which the lease may have caused by being revoked.
    pub fn forget(&self) {
        *self.current.lock() = None;
    }
}

impl EtcdStore {
    /// Hangs each key of a job on one lease, its head last: an unleased head tells that this is still to be done.
    pub(super) async fn put_on_lease(&self, jid: &Jid, head: Head) -> Result<(), StoreError> {
        if self.leases.keep.is_none() {
            return Ok(());
        }
        let home = self.layout.home(Some(jid));
        let (inside, mut keys) = (Range::under(&home.0).keys_only(), self.keys_outside(jid, &head).await?);
        keys.extend(
            self.client.all(inside).await?.into_iter().map(|entry| entry.key).filter(|key| *key != home.head()),
        );
        let (lease, mut revision) = (self.leases.current(&self.client).await?, head.revision);
        let steps = keys.len().div_ceil(KEYS_A_STEP);
        for (step, keys) in (1..).zip(keys.chunks(KEYS_A_STEP)) {
            let own = Op::attach(home.head(), if step == steps { lease } else { UNLEASED });
            let ops = keys.iter().map(|key| Op::attach(key.clone(), lease)).chain([own]).collect();
            let outcome = self.client.txn(Txn::when(Compare::unchanged(home.head(), revision), ops)).await?;
            if !outcome.succeeded {
                // Whoever changed the head has seen that it is unleased, and starts over.
                break;
            }
            revision = outcome.revision();
        }
        Ok(())
    }

    /// Those of a job's keys that are not in its home.
    async fn keys_outside(&self, jid: &Jid, head: &Head) -> Result<Vec<String>, StoreError> {
        let home = self.layout.home(Some(jid));
        let events = home.event("");
        let mut found =
            self.client.ranges(vec![Range::under(&home.mark("")), Range::under(&events)]).await?.into_iter();
        let pointers = self.layout.pointers(jid, head, &marks_in(&home, found.next().unwrap_or_default())?)?;
        let events =
            found.flatten().flat_map(|entry| self.layout.keys_of_event(rest_of(&entry, &events), &entry.value));
        // The indexes come last, so that a removal that is cut short leaves the job where the sweep finds it.
        Ok(events.chain(pointers.into_keys().rev()).collect())
    }

    /// Tells whether there may be more to remove.
    pub(super) async fn sweep(&self, before: Timestamp) -> Result<bool, StoreError> {
        let index = self.layout.index(ALL);
        let mut range = Range::under(&index).after(&(index + &countdown(&Jid::at(before)))).limit(JOBS_A_STEP);
        loop {
            let page = self.client.page(&range).await?;
            let jids = page.entries.iter().map(|entry| jid_at_end_of(&entry.key)).collect::<Result<Vec<_>, _>>()?;
            let heads = self.heads(&jids).await?;
            let old = jids
                .iter()
                .zip(heads)
                .filter(|(_, head)| head.load.is_none() || head.end.is_some_and(|end| end.at < before));
            let removals: Vec<_> = old.map(|(jid, head)| self.remove(jid, head)).collect();
            let removed = stream::iter(removals).buffer_unordered(JOBS_AT_ONCE / 4).try_collect::<Vec<()>>().await?;
            match page.entries.last() {
                Some(_) if page.more && !removed.is_empty() => return Ok(true),
                Some(last) if page.more => range = range.after_key(&last.key),
                _ => return self.sweep_loose_events(before).await,
            }
        }
    }

    /// Pointers go before what they point to. If the job changes meanwhile, the next sweep takes the rest.
    async fn remove(&self, jid: &Jid, head: Head) -> Result<(), StoreError> {
        let home = self.layout.home(Some(jid));
        let keys = self.keys_outside(jid, &head).await?;
        let steps = keys.len().div_ceil(KEYS_A_STEP);
        for (step, keys) in (1..).zip(keys.chunks(KEYS_A_STEP)) {
            let ranges = keys.iter().cloned().map(Range::key).chain((step == steps).then(|| Range::under(&home.0)));
            let unchanged = Compare::unchanged(home.head(), head.revision);
            if !self.client.txn(Txn::when(unchanged, ranges.map(Op::Delete).collect())).await?.succeeded {
                break;
            }
        }
        Ok(())
    }

    async fn sweep_loose_events(&self, before: Timestamp) -> Result<bool, StoreError> {
        let (home, first_kept) = (self.layout.home(None), EventId::before(before).to_string());
        let events = home.event("");
        let page = self.client.page(&Range::under(&events).below(home.event(&first_kept)).limit(KEYS_A_STEP)).await?;
        let keys = page.entries.iter().flat_map(|entry| {
            self.layout.keys_of_event(rest_of(entry, &events), &entry.value).into_iter().chain([entry.key.clone()])
        });
        let parts = Range::under(&home.part("")).below(home.part(&first_kept));
        let ranges = keys.map(Range::key).chain((!page.more).then_some(parts));
        self.client.txn(Txn::of(ranges.map(Op::Delete).collect())).await?;
        Ok(page.more)
    }
}
