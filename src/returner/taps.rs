//! What follows from records, apart from the job history: deliveries, the audit trail, changes and searches.

use std::{borrow::Cow, sync::Arc};

use async_trait::async_trait;

use super::{Purged, Record, Returner, StoreError};
use crate::db::Insert;

/// It gets each record that goes to the store, and gets it again until both have taken it.
#[async_trait]
pub trait Tap: Send + Sync {
    /// The store waits for this, so after a crash it has nothing that the tap has not seen. The inserts that it gives
    /// back are run with the store's write.
    async fn write(&self, records: &[Record]) -> Result<Vec<Insert>, StoreError>;

    /// Whether anything may follow from an event with this tag.
    fn wants(&self, _tag: &str) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Taps {
    pub all: Vec<Arc<dyn Tap>>,
    pub purged: Arc<Purged>,
}

impl Taps {
    pub fn want(&self, tag: &str) -> bool {
        self.all.iter().any(|tap| tap.wants(tag))
    }

    /// Writes to each tap, and then to the store. Nothing of a purged job gets to either.
    pub async fn write_through(&self, store: &dyn Returner, records: &[Record]) -> Result<(), StoreError> {
        let records = self.without_purged(records);
        let inserts = self.inserts_for(&records).await?;
        if !records.iter().all(Record::is_for_a_tap) {
            return store.write_with(&records, &inserts).await;
        }
        execute(inserts).await
    }

    /// Writes to the taps alone, for records that the store has already.
    pub async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        execute(self.inserts_for(&self.without_purged(records)).await?).await
    }

    async fn inserts_for(&self, records: &[Record]) -> Result<Vec<Insert>, StoreError> {
        let mut inserts = Vec::new();
        for tap in &self.all {
            inserts.extend(tap.write(records).await?);
        }
        Ok(inserts)
    }

    /// The audit trail still gets its records, without the job's arguments.
    fn without_purged<'a>(&self, records: &'a [Record]) -> Cow<'a, [Record]> {
        let is_purged = |record: &Record| record.jid().is_some_and(|jid| self.purged.has(jid));
        if !records.iter().any(is_purged) {
            return records.into();
        }
        let kept = |record: &Record| match record {
            _ if !is_purged(record) => Some(record.clone()),
            Record::Audit(own) => Some(Record::Audit(own.without_arguments().into())),
            _ => None,
        };
        records.iter().filter_map(kept).collect()
    }
}

async fn execute(inserts: Vec<Insert>) -> Result<(), StoreError> {
    for insert in inserts {
        insert.execute().await?;
    }
    Ok(())
}
