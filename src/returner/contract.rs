//! What every store must do, and the reads that are built on that alone.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use async_trait::async_trait;
use futures_util::{Stream, TryStreamExt, future::try_join_all};

use super::{EventFilter, JobFilter, LastJob, Minion, PageSize, Record, StoreError, large_reads::parse};
use crate::{
    db::Insert,
    model::{Abridged, Event, Jid, Job, JobSummary, Json, Load, Return, Timestamp},
};

/// A store of job history. One conformance suite holds each store to this text.
///
/// Writes are idempotent and order-free: a return may come before its load, or twice. What they add up to is what
/// [`Job`] makes of them. A job can be read once it has a load.
#[async_trait]
pub trait Returner: Send + Sync {
    /// Opens the job of a jid that someone passed in, and tells whether it was free. Of many who try at once, one wins.
    async fn prep_jid(&self, load: &Arc<Load>) -> Result<bool, StoreError>;

    /// Stores the records durably. After an error some may be stored: write them all again.
    async fn write(&self, records: &[Record]) -> Result<(), StoreError>;

    /// As [`Returner::write`], and runs the inserts. A store in the SQL database gives them the records' commit.
    async fn write_with(&self, records: &[Record], inserts: &[Insert]) -> Result<(), StoreError> {
        let (stored, inserted) = tokio::join!(self.write(records), try_join_all(inserts.iter().map(Insert::execute)));
        inserted?;
        stored
    }

    /// A job with its notes and every result. Where their values are large together, the returns are [unloaded](Return::unloaded).
    /// The store sets its own time limits here.
    async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError>;

    /// The values of those of the minions' returns that are stored, in any order.
    async fn values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError>;

    /// As [`Returner::values`], without the states that did nothing.
    async fn abridged(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Abridged)>, StoreError> {
        let mut abridged = Vec::new();
        let mut size = PageSize::default();
        let mut rest = minions;
        while !rest.is_empty() {
            let some;
            (some, rest) = rest.split_at(size.get().min(rest.len()));
            let page = self.values(jid, some).await?;
            let bytes = page.iter().map(|(_, value)| value.text().len()).sum();
            size.fit(page.len(), bytes);
            let abridge = |(minion, value): (String, Json)| (minion, Abridged::of(&value));
            abridged.extend(parse(bytes, move || Ok(Vec::from_iter(page.into_iter().map(abridge)))).await?);
        }
        Ok(abridged)
    }

    /// Those of the minions whose stored return is not provisional, in any order.
    async fn answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError>;

    /// A job with every value, however large.
    async fn job(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        let Some(mut job) = self.outline(jid).await? else { return Ok(None) };
        let loaded: Vec<_> = loaded(self, job.unloaded()).try_collect().await?;
        loaded.into_iter().for_each(|answer| job.replace(answer));
        Ok(Some(job))
    }

    /// Those of the jobs that are stored, in any order.
    async fn summaries(&self, jids: &[Jid]) -> Result<Vec<JobSummary>, StoreError>;

    /// Up to `limit` jobs that pass the filter, highest jid first.
    async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError>;

    /// The jobs that have not ended, in any order. It reads no load.
    async fn running(&self) -> Result<Vec<Jid>, StoreError>;

    /// Up to `limit` minions that have a stored return and whose id is above `after`, in the byte order of their ids.
    /// The `master` of a runner or wheel job is no minion.
    async fn minions(&self, after: Option<&str>, limit: usize) -> Result<Vec<Minion>, StoreError>;

    /// The minion's highest jid of each function, ordered by function. Each is of a stored return.
    async fn last_jobs(&self, minion: &str) -> Result<Vec<LastJob>, StoreError>;

    /// Up to `limit` events that pass the filter, in the order of their ids. A large page waits, as a large job does.
    async fn events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError>;

    /// Removes a little of what is older than `before`: ended jobs with their returns and events, records whose load
    /// never came, and events of no job. Tells whether there may be more to remove.
    async fn clean_old_jobs(&self, before: Timestamp) -> Result<bool, StoreError>;

    /// Removes a job with its returns and events, whatever its age, and the further events that are `copies` of parts of it.
    async fn remove(&self, jid: &Jid, copies: &[Arc<Event>]) -> Result<(), StoreError>;

    /// Frees what only removed jobs have used, in a store that shares data between jobs.
    async fn free_unused(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether the store takes writes now, and if not, why.
    async fn ping(&self) -> Result<(), StoreError>;
}

/// Gives each return with its value, in the same order. Only those that are unloaded cost a read.
pub fn loaded<S: Returner + ?Sized>(
    store: impl Deref<Target = S> + Send + Sync,
    returns: Vec<Arc<Return>>,
) -> impl Stream<Item = Result<Arc<Return>, StoreError>> + Send {
    async_stream::try_stream! {
        let mut values = HashMap::new();
        let mut size = PageSize::default();
        for (at, answer) in returns.iter().enumerate() {
            if !answer.unloaded {
                yield answer.clone();
                continue;
            }
            let key = (answer.jid.clone(), answer.minion.clone());
            if !values.contains_key(&key) {
                // Two pages at once, so that one is unpacked while the database reads the other.
                let minions = next_unloaded(&returns[at..], 2 * size.get());
                let pages = try_join_all(minions.chunks(size.get()).map(|some| store.values(&answer.jid, some))).await?;
                let both = Vec::from_iter(pages.into_iter().flatten());
                size.fit(both.len(), both.iter().map(|(_, value)| value.text().len()).sum());
                values = both.into_iter().map(|(minion, value)| ((answer.jid.clone(), minion), value)).collect();
            }
            let gone = || StoreError::Refused(format!("job {} was removed while it was being read", answer.jid));
            let value = values.get(&key).ok_or_else(gone)?.clone();
            yield Arc::new(Return { value, unloaded: false, ..Return::clone(answer) });
        }
    }
}

/// The minions of the first unloaded returns, as far as they are of one job.
fn next_unloaded(returns: &[Arc<Return>], count: usize) -> Vec<String> {
    let of_job = returns.iter().take_while(|answer| answer.jid == returns[0].jid);
    of_job.filter(|answer| answer.unloaded).take(count).map(|answer| answer.minion.clone()).collect()
}
