//! Fan-out. Recent events stand in one ring, and a subscriber is only a place in it: it holds no queue, so a slow one
//! costs nothing and delays nobody.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use serde_json::json;
use tokio::sync::{Notify, watch};

use crate::{
    metrics::METRICS,
    model::{Event, EventId, Jid, Json, MasterName, RawEvent, Timestamp},
};

/// The limits of the ring. A subscriber that falls further behind misses events, and is told so.
const MAX_EVENTS: usize = 100_000;
const MAX_BYTES: usize = 40 << 20;
const MAX_AGE: Duration = Duration::from_secs(30);
/// While more than [`BURST`] events come in this time, subscribers are woken only this often.
const PACE: Duration = Duration::from_millis(20);
const BURST: usize = 16;
/// How many events a subscriber remembers having read from the store before they reached the ring. Any more reach it
/// twice.
const MAX_READ_EARLY: usize = 10_000;

/// An event with the parts of its wire forms that are the same for every subscriber.
#[derive(Debug)]
pub struct Published {
    pub event: Arc<Event>,
    id: String,
    quoted_tag: String,
}

impl Published {
    pub fn new(event: Arc<Event>) -> Self {
        Self { id: event.id.to_string(), quoted_tag: json!(event.tag).to_string(), event }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// As [`Published::write_json`], with the `master` where it is of one.
    pub fn write_json_with_master(&self, out: &mut Vec<u8>) {
        self.write_json(out);
        let master = &self.event.master;
        if !master.is_several() {
            out.pop();
            out.extend_from_slice(b", \"master\": ");
            let _ = serde_json::to_writer(&mut *out, master);
            out.push(b'}');
        }
    }

    /// Appends `{"tag": …, "data": …}`, which holds no line break.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        for part in ["{\"tag\": ", &self.quoted_tag, ", \"data\": ", self.event.data.text(), "}"] {
            out.extend_from_slice(part.as_bytes());
        }
    }
}

/// The notice for one subscriber that it has missed events.
pub fn gap(reason: &str) -> Published {
    METRICS.gaps.inc();
    let now = Timestamp::now();
    let RawEvent { tag, data } = RawEvent::new(Event::GAP, json!({ "reason": reason })).stamped(now);
    Published::new(Arc::new(Event::new(now, tag, Json::from(&data), None, None, MasterName::several())))
}

/// How an event got here. One that comes both ways is published once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    ThisReplica,
    AnotherReplica,
}

struct Entry {
    arrived: Instant,
    published: Published,
    /// No subscriber gets it any more.
    is_purged: bool,
}

/// Where an event is in the ring, and how it got there.
struct Place {
    number: u64,
    via: Via,
}

#[derive(Default)]
struct Ring {
    entries: VecDeque<Entry>,
    /// The number of the first entry. Numbers count every event since the start.
    first: u64,
    bytes: usize,
    places: HashMap<EventId, Place>,
    /// Each published event with a later time is still here.
    whole_after: Timestamp,
}

impl Ring {
    fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    fn is_in_a_burst(&self) -> bool {
        self.entries.iter().nth_back(BURST).is_some_and(|entry| entry.arrived.elapsed() < PACE)
    }

    fn drop_oldest(&mut self) {
        let Some(Entry { published: Published { event, .. }, .. }) = self.entries.pop_front() else { return };
        if self.places.get(&event.id).is_some_and(|place| place.number == self.first) {
            self.places.remove(&event.id);
        }
        self.first += 1;
        self.bytes -= event.weight();
        self.whole_after = self.whole_after.max(event.id.time);
    }
}

#[derive(Clone)]
pub struct Bus {
    shared: Arc<Shared>,
}

struct Shared {
    ring: RwLock<Ring>,
    published: Notify,
    grew: watch::Sender<()>,
}

impl Bus {
    pub fn new() -> Self {
        let ring = Ring { whole_after: Timestamp::now(), ..Ring::default() };
        let shared = Shared { ring: RwLock::new(ring), published: Notify::new(), grew: watch::Sender::new(()) };
        Self { shared: Arc::new(shared) }
    }

    /// Runs for as long as there are subscribers to wake. In a burst each then takes many events in one write.
    pub async fn wake_subscribers(self) {
        loop {
            self.shared.published.notified().await;
            self.shared.grew.send_replace(());
            if self.shared.ring.read().is_in_a_burst() {
                tokio::time::sleep(PACE).await;
            }
        }
    }

    /// Tells whether the event was news.
    pub fn publish(&self, event: Arc<Event>, via: Via) -> bool {
        let published = Published::new(event);
        let mut ring = self.shared.ring.write();
        let id = published.event.id;
        if ring.places.get(&id).is_some_and(|earlier| via == Via::AnotherReplica || earlier.via != via) {
            return false;
        }
        let number = ring.end();
        ring.places.insert(id, Place { number, via });
        ring.bytes += published.event.weight();
        ring.entries.push_back(Entry { arrived: Instant::now(), published, is_purged: false });
        while ring.entries.len() > MAX_EVENTS || (ring.bytes > MAX_BYTES && ring.entries.len() > 1) {
            ring.drop_oldest();
        }
        drop(ring);
        METRICS.events.inc();
        self.shared.published.notify_one();
        true
    }

    /// Keeps the events of those jobs from subscribers that have yet to read them.
    pub fn purge(&self, jids: &HashSet<Jid>) {
        for entry in &mut self.shared.ring.write().entries {
            entry.is_purged |= entry.published.event.jid.as_ref().is_some_and(|jid| jids.contains(jid));
        }
    }

    /// Gives back the memory of old events.
    pub fn expire(&self) {
        let mut ring = self.shared.ring.write();
        while ring.entries.front().is_some_and(|entry| entry.arrived.elapsed() > MAX_AGE) {
            ring.drop_oldest();
        }
        let room = 2 * ring.entries.len() + 64;
        if ring.entries.capacity() > 4 * room {
            ring.entries.shrink_to(room);
            ring.places.shrink_to(room);
        }
    }

    /// From the next event on.
    pub fn subscribe(&self) -> Subscription {
        self.subscribe_at(self.shared.ring.read().end())
    }

    /// From the event after `id` on, if that is still here.
    pub fn subscribe_after(&self, id: EventId) -> Option<Subscription> {
        let number = self.shared.ring.read().places.get(&id)?.number;
        Some(self.subscribe_at(number + 1))
    }

    /// Starts at the first event of `time` or later. The flag tells whether the ring still has all events since then.
    pub fn subscribe_since(&self, time: Timestamp) -> (Subscription, bool) {
        let ring = self.shared.ring.read();
        let whole = ring.whole_after < time;
        // The subscriber will read the store first, so keep it clear of the entries that are about to go.
        let near = |arrived: &Instant| whole || arrived.elapsed() < MAX_AGE / 6;
        let skipped =
            ring.entries.iter().take_while(|entry| entry.published.event.id.time < time || !near(&entry.arrived));
        (self.subscribe_at(ring.first + skipped.count() as u64), whole)
    }

    fn subscribe_at(&self, next: u64) -> Subscription {
        let mut grew = self.shared.grew.subscribe();
        grew.mark_changed();
        Subscription { bus: self.clone(), next, grew, read_early: HashSet::new() }
    }
}

pub struct Subscription {
    bus: Bus,
    next: u64,
    grew: watch::Receiver<()>,
    read_early: HashSet<EventId>,
}

impl Subscription {
    /// Waits until [`Subscription::read`] may have something.
    pub async fn ready(&mut self) {
        // The sender lives as long as `self.bus`.
        let _ = self.grew.changed().await;
    }

    /// Makes the next [`Subscription::ready`] return at once.
    pub fn wake(&mut self) {
        self.grew.mark_changed();
    }

    /// Hands over the waiting events, after a gap event if some are gone, until `take` has had enough.
    /// Tells whether more are waiting.
    pub fn read(&mut self, mut take: impl FnMut(&Published) -> ControlFlow<()>) -> bool {
        /// Bounded, since publishers wait for the lock during the read.
        const AT_ONCE: usize = 1024;
        let ring = self.bus.shared.ring.read();
        if self.next < ring.first {
            self.next = ring.first;
            let _ = take(&gap("this stream fell behind"));
        }
        for Entry { published, is_purged, .. } in ring.entries.range((self.next - ring.first) as usize..).take(AT_ONCE)
        {
            self.next += 1;
            if !is_purged && !self.read_early.contains(&published.event.id) && take(published).is_break() {
                break;
            }
        }
        let more = self.next < ring.end();
        if more {
            self.grew.mark_changed();
        }
        more
    }

    /// Whether the subscriber must take a stored event from the store, because it is not waiting in the ring. If it is
    /// relayed to the ring later, [`Subscription::read`] skips it.
    pub fn take_from_store(&mut self, id: EventId) -> bool {
        let ring = self.bus.shared.ring.read();
        let place = ring.places.get(&id).map(|place| place.number);
        if place.is_none() && id.time > ring.whole_after && self.read_early.len() < MAX_READ_EARLY {
            self.read_early.insert(id);
        }
        place.is_none_or(|place| place < self.next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(number: usize) -> Arc<Event> {
        Arc::new(Event::new(
            Timestamp::from_micros(1),
            format!("e/{number}"),
            Json::from(&json!({})),
            None,
            None,
            MasterName::several(),
        ))
    }

    fn tags(subscription: &mut Subscription) -> Vec<String> {
        let mut tags = Vec::new();
        while subscription.read(|published| {
            tags.push(published.event.tag.clone());
            ControlFlow::Continue(())
        }) {}
        tags
    }

    #[test]
    fn a_subscriber_that_fell_behind_is_told_so_and_goes_on() {
        let bus = Bus::new();
        let mut slow = bus.subscribe();
        for number in 0..MAX_EVENTS + 2 {
            bus.publish(event(number), Via::ThisReplica);
        }
        let seen = tags(&mut slow);
        assert_eq!(seen[..2], [Event::GAP, "e/2"]);
        assert_eq!(seen.len(), MAX_EVENTS + 1);
    }

    #[test]
    fn an_event_that_is_stored_before_it_is_relayed_comes_once() {
        let bus = Bus::new();
        let time = Timestamp::now() + Duration::from_secs(1);
        let [passed, ahead, late, unstored] = ["passed", "ahead", "late", "unstored"].map(|tag| {
            Arc::new(Event::new(time, tag.into(), Json::from(&json!({})), None, None, MasterName::several()))
        });
        bus.publish(passed.clone(), Via::AnotherReplica);
        let mut subscription = bus.subscribe();
        bus.publish(ahead.clone(), Via::AnotherReplica);
        assert_eq!([&passed, &ahead, &late].map(|event| subscription.take_from_store(event.id)), [true, false, true]);
        bus.publish(late, Via::AnotherReplica);
        bus.publish(unstored, Via::AnotherReplica);
        assert_eq!(tags(&mut subscription), ["ahead", "unstored"]);
    }

    #[test]
    fn an_event_from_both_the_master_and_another_replica_is_published_once() {
        let bus = Bus::new();
        let mut subscription = bus.subscribe();
        for (number, via) in
            [(1, Via::ThisReplica), (1, Via::AnotherReplica), (2, Via::AnotherReplica), (2, Via::ThisReplica)]
        {
            bus.publish(event(number), via);
        }
        assert_eq!(tags(&mut subscription), ["e/1", "e/2"]);
    }
}
