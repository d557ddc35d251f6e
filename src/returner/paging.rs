//! Reads that are too large to hold at once, in pages of a bounded size.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use futures_util::Stream;

use super::{Returner, StoreError};
use crate::model::Return;

const PAGE_BYTES: usize = 768 << 10;
const MAX_ITEMS: usize = 256;

/// How many items to ask for. Nobody knows their size beforehand, so it goes by those of the page before.
#[derive(Clone, Copy)]
pub struct PageSize(usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(16)
    }
}

impl PageSize {
    pub fn get(self) -> usize {
        self.0
    }

    pub fn fit(&mut self, items: usize, bytes: usize) {
        self.0 = (PAGE_BYTES * items / bytes.max(1)).clamp(1, MAX_ITEMS.min(8 * self.0));
    }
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
                let minions = next_unloaded(&returns[at..], size.get());
                let page = store.values(&answer.jid, &minions).await?;
                size.fit(page.len(), page.iter().map(|(_, value)| value.text().len()).sum());
                values = page.into_iter().map(|(minion, value)| ((answer.jid.clone(), minion), value)).collect();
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
