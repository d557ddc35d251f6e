//! Reads the engine's events, and holds back those of a job that someone may be about to claim. The master picks a
//! runner's jid, and its events can overtake the reply that names it; another replica's job is known here only once
//! that replica says so. Until then nobody knows who may see those events, or what to hide in them.

use std::{collections::BTreeSet, time::Duration};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use super::{
    Jobs,
    intake::{Incoming, Source},
};
use crate::model::{Client, Jid, JobTag, RawEvent};

/// How long another replica has to claim a job.
const PEER_GRACE: Duration = Duration::from_secs(2);
/// Beyond this many jobs, or events of one job, events go on as nobody's.
const MAX_HELD_JOBS: usize = 4096;
const MAX_HELD_EVENTS: usize = 16_384;

/// The runner and wheel requests that the engine has not answered yet.
#[derive(Default)]
pub struct Starts(Mutex<(u64, BTreeSet<u64>)>);

pub struct StartGuard(Jobs, u64);

impl Drop for StartGuard {
    fn drop(&mut self) {
        self.0.starts.0.lock().1.remove(&self.1);
        self.0.claimed.notify_one();
    }
}

struct Held {
    events: Vec<Incoming>,
    /// Requests up to this number were sent before the job's first event came, so it may be one of theirs.
    last_start: u64,
    peers_until: Instant,
}

impl Jobs {
    pub(super) fn begin_start(&self) -> StartGuard {
        let (count, open) = &mut *self.starts.0.lock();
        *count += 1;
        open.insert(*count);
        StartGuard(self.clone(), *count)
    }

    pub(super) async fn take_in(self, mut events: mpsc::Receiver<RawEvent>) {
        let mut held = IndexMap::<Jid, Held>::new();
        let mut arrived = Vec::new();
        loop {
            let now = Instant::now();
            let next_due = held.values().map(|held| held.peers_until).filter(|due| *due > now).min();
            tokio::select! {
                count = events.recv_many(&mut arrived, 256) => if count == 0 { return },
                () = self.claimed.notified(), if !held.is_empty() => {}
                () = tokio::time::sleep_until(next_due.unwrap_or(now + PEER_GRACE)), if !held.is_empty() => {}
            }
            self.recorder.room().await;

            let mut released = Vec::new();
            let mut excess = held.len().saturating_sub(MAX_HELD_JOBS);
            let mut room = MAX_HELD_EVENTS;
            held.retain(|jid, held| {
                let keep = excess == 0 && held.events.len() <= room && self.may_be_claimed(jid, held);
                excess = excess.saturating_sub(1);
                if keep {
                    room -= held.events.len()
                } else {
                    released.append(&mut held.events)
                }
                keep
            });
            let already_held = released.len();
            let mut batch = released;
            batch.extend(arrived.drain(..).filter_map(|event| self.admit(event, Source::Engine)));

            let _found = self.look_up(&mut batch).await;
            for (index, incoming) in batch.into_iter().enumerate() {
                match incoming.tag.clone().filter(|_| index >= already_held) {
                    Some(tag) if let Some(waiting) = held.get_mut(&tag.jid) => waiting.events.push(incoming),
                    Some(tag) if let Some(waiting) = self.hold(&tag) => {
                        held.entry(tag.jid).or_insert(waiting).events.push(incoming);
                    }
                    _ => self.process(incoming),
                }
            }
        }
    }

    fn hold(&self, tag: &JobTag) -> Option<Held> {
        let on_master = tag.client != Client::Local;
        let peer_may_claim = if on_master { self.replica.has_peers() } else { self.replica.is_peer(tag.jid.slot()) };
        let held = Held {
            events: Vec::new(),
            last_start: if on_master { self.starts.0.lock().0 } else { 0 },
            peers_until: Instant::now() + if peer_may_claim { PEER_GRACE } else { Duration::ZERO },
        };
        self.may_be_claimed(&tag.jid, &held).then_some(held)
    }

    fn may_be_claimed(&self, jid: &Jid, held: &Held) -> bool {
        let start_is_open = self.starts.0.lock().1.first().is_some_and(|oldest| *oldest <= held.last_start);
        (start_is_open || Instant::now() < held.peers_until) && self.table.get(jid).is_none()
    }
}
