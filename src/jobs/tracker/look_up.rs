//! Finds the jobs that events belong to or quote, since only a job knows what to hide in its events.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{LiveJob, Source, Tracker, incoming::Incoming, masking};
use crate::{
    model::{Client, Jid},
    returner::{Returner, StoreError},
    salt::{JobTag, Stage, secrets},
};

/// The bus must not stand still for a slow store.
const LOOK_UP_WITHIN: Duration = Duration::from_secs(1);

impl Tracker {
    /// Brings the stored jobs that these events are about into memory, where they stay while the result is held.
    pub(super) async fn look_up(self: &Arc<Self>, batch: &mut [Incoming]) -> Vec<Arc<LiveJob>> {
        let quotes: Vec<_> = batch.iter().map(|incoming| masking::quoted_jids(&incoming.event)).collect();
        let own: HashSet<_> = batch.iter().filter_map(|incoming| Some(&incoming.tag.as_ref()?.jid)).collect();
        let mut held = Vec::new();
        let mut missing = Vec::new();
        for jid in own.iter().copied().chain(quotes.iter().flatten()).collect::<HashSet<_>>() {
            match self.table.get(jid) {
                Some(live) => held.push(live),
                None => missing.push(jid.clone()),
            }
        }
        let fetch = async {
            for jids in missing.chunks(1000) {
                for found in self.journal.store.summaries(jids).await? {
                    if own.contains(&found.load.jid) || found.load.hidden.is_some() {
                        held.extend(self.refresh(&found.load.jid).await?);
                    }
                }
            }
            Ok::<_, StoreError>(())
        };
        let verified = matches!(tokio::time::timeout(LOOK_UP_WITHIN, fetch).await, Ok(Ok(())));
        let _ = tokio::time::timeout(LOOK_UP_WITHIN, self.open_ssh_jobs(batch)).await;
        for (incoming, jids) in batch.iter_mut().zip(quotes) {
            incoming.unverified = !verified;
            incoming.quoted = jids.iter().filter_map(|jid| Some(self.table.get(jid)?.sent_secrets().0)).collect();
            incoming.quoted_secrets = self.quoted_secrets(incoming).await;
        }
        held
    }

    /// Of the jobs that a return looks up, those that may have secret returns.
    async fn quoted_secrets(self: &Arc<Self>, Incoming { event, tag, .. }: &Incoming) -> Vec<Jid> {
        let (Some(tag), Some(answer)) = (tag, event.data.get("return")) else { return Vec::new() };
        let load = self
            .table
            .get(&tag.jid)
            .map_or_else(|| tag.load(&event.data, self.masters.own()).into(), |live| live.load());
        let mut jids = Vec::new();
        let deadline = Instant::now() + LOOK_UP_WITHIN;
        for jid in masking::looked_up_jids(&load, answer) {
            if tokio::time::timeout_at(deadline, Box::pin(self.has_secret_returns(&jid))).await.ok().flatten()
                != Some(false)
            {
                jids.push(jid);
            }
        }
        jids
    }

    /// `None` if that cannot be known.
    async fn has_secret_returns(self: &Arc<Self>, jid: &Jid) -> Option<bool> {
        if let Some(job) = self.find(jid).await.ok().flatten().map(|live| live.job()) {
            return Some(secrets::are_in(&job));
        }
        let events = self.engine.recall(jid, Some(Vec::new())).await.ok()?;
        let load =
            events.iter().find_map(|event| Some(JobTag::parse(&event.tag)?.load(&event.data, self.masters.own())));
        // A master that keeps its jobs elsewhere may know one that is not in its files.
        let unknown = || {
            (self.engine.capabilities().keeps_returns || !self.engine.capabilities().outlives_gateway).then_some(false)
        };
        load.map(|load| secrets::are_returned_by(&load) || secrets::may_be_quoted_by(&load)).or_else(unknown)
    }

    /// `salt-ssh` fires only returns, which unlike a minion's have no `cmd`. Its hosts are in the job cache.
    async fn open_ssh_jobs(self: &Arc<Self>, batch: &[Incoming]) {
        let mut seen = HashSet::new();
        for Incoming { event, tag, source, peer, .. } in batch {
            let Some(tag) = tag.as_ref().filter(|tag| seen.insert(&tag.jid) && *source == Source::Engine) else {
                continue;
            };
            let is_return = tag.client == Client::Local && matches!(tag.stage, Stage::Return(_));
            if is_return && event.data.get("cmd").is_none() && self.table.get(&tag.jid).is_none() {
                let first = self.engine.recall(&tag.jid, None).await.unwrap_or_default().into_iter().next();
                let new = first.filter(|new| new.data["ssh"] == true).and_then(|new| self.admit(new, Source::Recalled));
                new.into_iter().for_each(|new| self.process(Incoming { peer: peer.clone(), ..new }));
            }
        }
    }
}
