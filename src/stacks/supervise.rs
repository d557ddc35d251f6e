//! Sees to it that each stack in progress has one driver among the replicas.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Stacks,
    driver::{Term, drive},
    template::Template,
};
use crate::{cluster::Leases, db::DbError, model::Timestamp};

const EVERY: Duration = Duration::from_millis(500);
/// How long a stop waits for calls that are being sent, so that the next driver knows what became of them.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(4);
const KEEP_DELETED: Duration = Duration::from_secs(30 * 24 * 3600);
const TIDY_EVERY: Duration = Duration::from_secs(60);

/// This replica's drivers, each with the way to tell it of a version that was seen.
#[derive(Default)]
pub struct Drivers(Mutex<HashMap<Term, watch::Sender<i64>>>);

impl Drivers {
    pub fn has(&self, term: Term) -> bool {
        self.0.lock().contains_key(&term)
    }
}

impl Stacks {
    /// Starts the term's driver, unless it runs. `template` saves it from reading the request again.
    pub(super) fn ensure_driver(&self, term: Term, version: i64, template: Option<Template>) {
        let seen = match self.drivers.0.lock().entry(term) {
            Entry::Occupied(running) if !running.get().is_closed() => {
                running.get().send_replace(version);
                return;
            }
            other => other.insert_entry(watch::Sender::new(version)).get().subscribe(),
        };
        let stacks = self.clone();
        self.tasks.spawn_draining(async move {
            let time_is_up = async {
                stacks.tasks.stopping().cancelled().await;
                sleep(HAND_OVER_WITHIN).await;
            };
            tokio::select! {
                _ = Box::pin(drive(stacks.clone(), term, template, seen)) => {}
                () = time_is_up => {}
            }
        });
    }

    pub(super) async fn supervise(self) {
        let mut leases = Leases::new("stack", self.jobs.replica().clone());
        let mut tidied = Instant::now();
        loop {
            if let Err(error) = self.review(&mut leases).await {
                tracing::debug!(%error, "cannot review the stacks in progress");
            }
            if tidied.elapsed() > TIDY_EVERY && self.store.forget_deleted(Timestamp::now() - KEEP_DELETED).await.is_ok()
            {
                tidied = Instant::now();
            }
            sleep(EVERY).await;
        }
    }

    async fn review(&self, leases: &mut Leases) -> Result<(), DbError> {
        let mut ours = HashSet::new();
        for (lease, (recorded, version)) in leases.review(self.store.in_progress().await?).await? {
            // A stack waits for a replica beside its own master: any other would run its steps on the wrong fleet.
            if lease.master.as_ref().is_some_and(|master| master != self.jobs.masters().own()) {
                continue;
            }
            let Some(lease) = leases.acquire(lease).await? else { continue };
            let term = Term { epoch: lease.epoch, ..recorded };
            if term != recorded {
                if !self.store.fence(term, self.jobs.replica().slot()).await? {
                    continue;
                }
                tracing::info!(created_at = %term.id, "taking over a stack from a replica that is gone");
            }
            self.ensure_driver(term, version, None);
            ours.insert(term);
        }
        // The others have ended, or should look whether their term has.
        self.drivers.0.lock().retain(|term, seen| ours.contains(term) || seen.send(0).is_ok());
        Ok(())
    }
}
