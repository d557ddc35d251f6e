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
use crate::{db::DbError, model::Timestamp};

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
        let (mut orphans, mut tidied) = (HashSet::new(), Instant::now());
        loop {
            orphans = self.review(&orphans).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot review the stacks in progress");
                HashSet::new()
            });
            if tidied.elapsed() > TIDY_EVERY && self.store.forget_deleted(Timestamp::now() - KEEP_DELETED).await.is_ok()
            {
                tidied = Instant::now();
            }
            sleep(EVERY).await;
        }
    }

    /// Gives the terms whose replica seems gone. A replica that has only just joined seems so too, but not for long.
    async fn review(&self, orphans: &HashSet<Term>) -> Result<HashSet<Term>, DbError> {
        let replica = self.jobs.replica();
        let (mut ours, mut unattended) = (HashSet::new(), HashSet::new());
        for lead in self.store.leads().await? {
            let mut term = Term { id: lead.id, epoch: lead.epoch };
            if lead.driver != replica.slot() {
                if replica.is_peer(lead.driver) {
                    continue;
                } else if !(orphans.contains(&term) && self.store.take_over(&lead, replica.slot()).await?) {
                    unattended.insert(term);
                    continue;
                }
                tracing::info!(created_at = %lead.id, from = lead.driver, "taking over a stack from a replica that is gone");
                term.epoch += 1;
            }
            self.ensure_driver(term, lead.version, None);
            ours.insert(term);
        }
        // The others have ended, or should look whether their term has.
        self.drivers.0.lock().retain(|term, seen| ours.contains(term) || seen.send(0).is_ok());
        Ok(unattended)
    }
}
