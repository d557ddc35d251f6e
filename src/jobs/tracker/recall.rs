//! Reads jobs and returns from the engine's job cache.

use std::{collections::HashSet, sync::Arc};

use tokio::time::{Instant, sleep};

use super::{LiveJob, Source, Tracker};
use crate::{
    engine::EngineError,
    jobs::state::Input,
    model::Jid,
    salt::{JobTag, Stage},
};

/// A job with more returns than this is read from the job cache in parts.
const RECALLED_AT_ONCE: usize = 16;

impl Tracker {
    /// Takes in what the engine's job cache has of a job. Tells whether it has the job at all.
    pub async fn recall(self: &Arc<Self>, jid: &Jid) -> Result<bool, EngineError> {
        let mut minions = self.engine.returned(jid).await?;
        let is_large = minions.len() > RECALLED_AT_ONCE;
        let events = self.engine.recall(jid, is_large.then(Vec::new)).await?;
        let is_known = !events.is_empty();
        self.take(events, Source::Recalled).await;
        if is_large && is_known {
            if let Some(job) = self.table.get(jid).map(|live| live.job()) {
                let answer = |id: &str| job.returns().get(&job.name_of(id, self.masters.own()));
                minions.retain(|id| answer(id).is_none_or(|answer| answer.provisional));
            }
            self.recall_returns(jid, &minions).await?;
        }
        Ok(is_known)
    }

    pub(super) async fn recall_returns(self: &Arc<Self>, jid: &Jid, minions: &[String]) -> Result<(), EngineError> {
        for some in minions.chunks(RECALLED_AT_ONCE) {
            self.take(self.engine.recall(jid, Some(some.to_vec())).await?, Source::Recalled).await;
        }
        Ok(())
    }

    /// Replaces the returns that the master trimmed on its bus with the whole ones from its job cache.
    pub(super) async fn fetch_trimmed(self: Arc<Self>, live: Arc<LiveJob>) {
        let mut trimmed = live.lock().state.trimmed();
        while let Some((asked, pause)) = trimmed {
            sleep(pause).await;
            let own = self.by_master(&live, asked.clone()).remove(self.masters.own()).unwrap_or_default();
            // The replica beside any other master fetches them there, and relays them.
            let is_whole = |name: &&String| live.job().returns().get(*name).is_some_and(|answer| !answer.provisional);
            let mut found = HashSet::from_iter(asked.iter().filter(is_whole).cloned());
            for some in Vec::from_iter(own.keys().cloned()).chunks(RECALLED_AT_ONCE) {
                let events = self.engine.recall(&live.jid, Some(some.to_vec())).await.unwrap_or_default();
                for tag in events.iter().filter_map(|event| JobTag::parse(&event.tag)) {
                    if let Stage::Return(minion) = tag.stage {
                        found.extend(own.get(&minion).cloned());
                    }
                }
                self.take(events, Source::Recalled).await;
            }
            // Under one lock, since a return that finds none being fetched starts another of these tasks.
            trimmed = live.update(|entry| {
                let effects = entry.state.apply(Input::Fetched { asked, found }, Instant::now());
                self.carry_out(&live, entry, effects, true);
                entry.state.trimmed()
            });
        }
    }
}
