//! Answers each request of the [`Returner`] contract, once the keys are in today's format.

use std::sync::Arc;

use async_trait::async_trait;

use super::{EtcdStore, wire::Range};
use crate::{
    model::{Event, Jid, Job, JobSummary, Json, Load, Timestamp},
    returner::{
        EventFilter, JobFilter, LastJob, Minion, Record, Returner, StoreError, assemble::minions_of, batch::Batch,
        text::key,
    },
};

#[async_trait]
impl Returner for EtcdStore {
    async fn prep_jid(&self, load: &Arc<Load>) -> Result<bool, StoreError> {
        self.upgraded().await?.save(&Batch::claiming(load)).await
    }

    async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        self.upgraded().await?.save(&Batch::of(records)).await.map(drop)
    }

    async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        self.upgraded().await?;
        self.large_reads.run_for_job(jid, |budget| self.read_job(jid, budget)).await
    }

    async fn values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError> {
        self.upgraded().await?.read_values(jid, minions).await
    }

    async fn answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError> {
        self.upgraded().await?.read_answered(jid, minions).await
    }

    async fn summaries(&self, jids: &[Jid]) -> Result<Vec<JobSummary>, StoreError> {
        self.upgraded().await?.read_summaries(jids, &[], jids.len()).await
    }

    async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
        self.upgraded().await?.read_jobs(filter, limit).await
    }

    async fn running(&self) -> Result<Vec<Jid>, StoreError> {
        self.upgraded().await?.read_running().await
    }

    async fn minions(&self, after: Option<&str>, limit: usize) -> Result<Vec<Minion>, StoreError> {
        let prefix = self.layout.last_jobs();
        let all = Range::under(&prefix);
        let range = after.into_iter().fold(all, |range, id| range.after(&format!("{prefix}{}\0", key(id))));
        Ok(minions_of(&self.upgraded().await?.read_last_jobs(range, limit).await?, limit))
    }

    async fn last_jobs(&self, minion: &str) -> Result<Vec<LastJob>, StoreError> {
        self.upgraded()
            .await?
            .read_last_jobs(Range::under(&format!("{}{}\0", self.layout.last_jobs(), key(minion))), 1)
            .await
    }

    async fn events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        self.upgraded().await?;
        self.large_reads.run(|budget| self.read_events(filter, limit, budget)).await
    }

    async fn clean_old_jobs(&self, before: Timestamp) -> Result<bool, StoreError> {
        self.upgraded().await?.sweep(before).await
    }

    async fn remove(&self, jid: &Jid, copies: &[Arc<Event>]) -> Result<(), StoreError> {
        self.upgraded().await?.remove_now(jid, copies).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.upgraded().await?.probe_write().await
    }
}
