//! The event loop: it reads the engine's events, and holds back those of a job that someone may be about to claim.
//!
//! The master picks a runner's jid, so its events can overtake the reply that names it. Another replica's job is known
//! here only once that replica says so. Until then nobody knows who may see those events, or what to hide in them.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use tokio::{sync::mpsc, time::Instant};

use super::{Source, Tracker, incoming::Incoming};
use crate::{
    model::{Client, Jid, RawEvent},
    salt::{JobTag, is_failed_state},
};

/// How long another replica has to claim a job.
const PEER_GRACE: Duration = Duration::from_secs(2);
/// Beyond this many jobs or events, events are no longer held, and count as unclaimed.
const MAX_HELD_JOBS: usize = 4096;
const MAX_HELD_EVENTS: usize = 16_384;

struct Held {
    events: Vec<Incoming>,
    /// Requests up to this number were sent before the job's first event came, so it may be one of theirs.
    last_request: u64,
    peers_until: Instant,
}

impl Held {
    fn if_claimable(tracker: &Tracker, tag: &JobTag) -> Option<Self> {
        let replica = tracker.replica();
        let on_master = tag.client != Client::Local;
        let peer_may_claim = if on_master { replica.has_peers() } else { replica.is_peer(tag.jid.slot()) };
        let held = Self {
            events: Vec::new(),
            last_request: if on_master { tracker.claims.last_request() } else { 0 },
            peers_until: Instant::now() + if peer_may_claim { PEER_GRACE } else { Duration::ZERO },
        };
        held.is_claimable(tracker, &tag.jid).then_some(held)
    }

    fn is_claimable(&self, tracker: &Tracker, jid: &Jid) -> bool {
        let is_asked = tracker.claims.has_unanswered_up_to(self.last_request);
        (is_asked || Instant::now() < self.peers_until) && tracker.table.get(jid).is_none()
    }
}

pub(super) async fn run(tracker: Arc<Tracker>, mut events: mpsc::Receiver<RawEvent>) {
    let mut held = IndexMap::<Jid, Held>::new();
    let mut arrived = Vec::new();
    loop {
        let now = Instant::now();
        let next_due = held.values().map(|held| held.peers_until).filter(|due| *due > now).min();
        tokio::select! {
            count = events.recv_many(&mut arrived, 256) => if count == 0 { return },
            () = tracker.claims.changed.notified(), if !held.is_empty() => {}
            () = tokio::time::sleep_until(next_due.unwrap_or(now + PEER_GRACE)), if !held.is_empty() => {}
        }
        tracker.journal.recorder.room().await;

        let mut batch = Vec::new();
        let mut excess = held.len().saturating_sub(MAX_HELD_JOBS);
        let mut room = MAX_HELD_EVENTS;
        held.retain(|jid, held| {
            let keep = excess == 0 && held.events.len() <= room && held.is_claimable(&tracker, jid);
            excess = excess.saturating_sub(1);
            if keep {
                room -= held.events.len()
            } else {
                batch.append(&mut held.events)
            }
            keep
        });
        let released = batch.len();
        batch.extend(arrived.drain(..).filter_map(|event| tracker.admit(event, Source::Engine)));

        let _found = tracker.look_up(&mut batch).await;
        for (index, incoming) in batch.into_iter().enumerate() {
            let waiting = match &incoming.tag {
                _ if index < released => None,
                Some(tag) if held.contains_key(&tag.jid) => held.get_mut(&tag.jid),
                Some(tag) => Held::if_claimable(&tracker, tag).map(|new| held.entry(tag.jid.clone()).or_insert(new)),
                // A failed state's event repeats part of a return. That return may be held, and only its job knows what to mask.
                None => held.values_mut().next_back().filter(|_| is_failed_state(&incoming.event.data)),
            };
            match waiting {
                Some(waiting) => waiting.events.push(incoming),
                None => tracker.process(incoming),
            }
        }
    }
}
