//! Tells of saltgate's batches with the events that SUSE's masters fire for theirs.

use std::sync::Arc;

use serde_json::json;

use super::{LiveJob, Tracker, requests::Fire};
use crate::model::RawEvent;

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
        if let Err(error) = self.ask(&job.load.address(), Fire { event }).await {
            tracing::warn!(jid = %live.jid, %error, stage, "cannot fire a batch's event");
        }
    }
}
