//! Sees to it that each webhook has one sender among the replicas, and that its backlog stays within its limit.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{Webhooks, store::Saved};
use crate::{
    cluster::{Lease, Leases},
    db::DbError,
    metrics::METRICS,
    model::Timestamp,
    tasks::Tasks,
};

const EVERY: Duration = Duration::from_millis(500);
const TRIM_EVERY: Duration = Duration::from_secs(2);
const TIDY_EVERY: Duration = Duration::from_secs(60);
/// Of deliveries that are over: how many of a webhook's are kept, and for how long.
const HISTORY: i64 = 100_000;
const HISTORY_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

impl Webhooks {
    pub(super) async fn supervise(self: Arc<Self>, tasks: Tasks) {
        let mut leases = Leases::new("webhook", self.jobs.replica().clone());
        let mut next_review = Instant::now();
        loop {
            if Instant::now() >= next_review {
                next_review = Instant::now() + EVERY;
                if let Err(error) = self.review(&mut leases).await {
                    tracing::debug!(%error, "cannot review the webhooks");
                }
            }
            if !self.leased.lock().is_empty() {
                for id in self.outbox.store.with_due(Timestamp::now()).await.unwrap_or_default() {
                    if self.leased.lock().contains(&id) && self.sending.lock().insert(id) {
                        tasks.spawn(self.clone().send_all(id));
                    }
                }
            }
            let _ = tokio::time::timeout_at(next_review, self.outbox.queued.notified()).await;
        }
    }

    async fn review(&self, leases: &mut Leases) -> Result<(), DbError> {
        self.outbox.refresh().await?;
        let lease = |hook: &Saved| (Lease::held_by(hook.holder, hook.id.to_string()), hook.id);
        let all = Vec::from_iter(self.outbox.subscribers().iter().map(|own| lease(&own.saved)));
        let mut leased = HashSet::new();
        if !all.is_empty() || !self.leased.lock().is_empty() {
            for (lease, id) in leases.review(all).await? {
                leased.extend(leases.acquire(lease).await?.map(|_| id));
            }
        }
        *self.leased.lock() = leased;
        Ok(())
    }

    /// The webhook, if it is on and this replica is to send it.
    fn to_send(&self, id: i64) -> Option<Saved> {
        let hook = self.outbox.subscribers().iter().find(|own| own.saved.id == id)?.saved.clone();
        (hook.disabled.is_none() && self.leased.lock().contains(&id)).then_some(hook)
    }

    pub(super) fn is_current(&self, hook: &Saved) -> bool {
        self.to_send(hook.id).is_some_and(|now| now.saved_at == hook.saved_at)
    }

    async fn send_all(self: Arc<Self>, id: i64) {
        while let Some(hook) = self.to_send(id) {
            let pause = match self.send_round(&hook).await {
                Ok(Some(pause)) => pause,
                Ok(None) => break,
                Err(_) => EVERY,
            };
            let until = Instant::now() + pause;
            while Instant::now() < until && self.is_current(&hook) {
                sleep(EVERY.min(pause)).await;
            }
        }
        self.sending.lock().remove(&id);
        // A row that came a moment ago has woken the supervisor in vain.
        self.outbox.queued.notify_one();
    }

    pub(super) async fn keep_within_limits(self: Arc<Self>) {
        let store = &self.outbox.store;
        let mut tidied = Instant::now();
        loop {
            sleep(TRIM_EVERY).await;
            let grown = std::mem::take(&mut *self.outbox.grown.lock());
            for hook in self.outbox.subscribers().iter().map(|own| &own.saved).filter(|hook| grown.contains(&hook.id)) {
                match store.trim(hook.id, self.backlog).await {
                    Ok(0) => continue,
                    Ok(dropped) => self.tell_of_overflow(hook, dropped),
                    Err(_) => {}
                }
                self.outbox.grown.lock().insert(hook.id);
            }
            if tidied.elapsed() > TIDY_EVERY {
                tidied = Instant::now();
                let leased = self.leased.lock().clone();
                let tidy = async {
                    for id in leased {
                        while store.forget(id, HISTORY, Timestamp::now() - HISTORY_FOR).await? {}
                    }
                    while store.forget_orphans().await? {}
                    Ok::<_, DbError>(())
                };
                let _ = timeout(TIDY_EVERY / 4, tidy).await;
            }
        }
    }

    /// The event comes once a minute at most, since it may itself join the backlog that is full.
    fn tell_of_overflow(&self, hook: &Saved, dropped: i64) {
        METRICS.webhook_deliveries_dropped.inc_by(dropped as u64);
        let mut told = self.overflows.lock();
        told.retain(|_, at| at.elapsed() < TIDY_EVERY);
        told.entry(hook.id).or_insert_with(|| {
            self.announce(hook, "overflow", json!({"reason": "its backlog is full, so its oldest deliveries are dropped", "dropped": hook.dropped + dropped}));
            Instant::now()
        });
    }
}
