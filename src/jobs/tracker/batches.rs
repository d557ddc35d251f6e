//! Salt's own events of batches. Those of `salt -b` tell of their minions before their first wave makes a job, and
//! saltgate tells of its batches as SUSE's masters do.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use serde_json::json;

use super::{LiveJob, Tracker, requests::Fire};
use crate::{
    model::{Jid, RawEvent},
    salt::BatchProgress,
};

const MAX_WAITING: usize = 256;

/// The latest word of each batch whose job has yet to show.
#[derive(Default)]
pub struct Batches(Mutex<IndexMap<Jid, BatchProgress>>);

impl Batches {
    pub fn expect(&self, jid: Jid, progress: BatchProgress) {
        let mut waiting = self.0.lock();
        waiting.insert(jid, progress);
        if waiting.len() > MAX_WAITING {
            waiting.shift_remove_index(0);
        }
    }

    pub fn take(&self, jid: &Jid) -> Option<BatchProgress> {
        self.0.lock().shift_remove(jid)
    }
}

impl Tracker {
    /// Fires `salt/batch/JID/STAGE` on the master's own bus, where Uyuni's engine listens.
    pub async fn tell_of_batch(self: &Arc<Self>, live: &LiveJob, stage: &str) {
        let (job, down) = {
            let entry = live.lock();
            (entry.state.job().clone(), entry.state.missed_ping())
        };
        let available = Vec::from_iter(job.results().into_iter().map(|(id, _)| id).filter(|id| !down.contains(*id)));
        let mut data = json!({"available_minions": available, "down_minions": down, "metadata": job.load.metadata});
        if stage == "done" {
            let (done, silent): (Vec<_>, Vec<_>) =
                available.into_iter().partition(|id| job.returns().contains_key(*id));
            data["done_minions"] = json!(done);
            data["timedout_minions"] = json!(silent);
        }
        let event =
            RawEvent::new(format!("salt/batch/{}/{stage}", live.jid), data).stamped(self.replica().clock().now());
        if let Err(error) = self.ask(&job.load.address(), Fire(event)).await {
            tracing::warn!(jid = %live.jid, %error, stage, "cannot fire a batch's event");
        }
    }
}
