use std::time::Duration;

use parking_lot::Mutex;

use super::{Jid, Timestamp};

/// Two jids that are closer than this belong to one span, so that a small step back of the clock keeps jids in order.
const SHORTEST_GAP: Duration = Duration::from_secs(60);
const MAX_SPANS: usize = 16;
/// How far a jid may be ahead of the clock while nothing is wrong, as it is just after a restart.
const USUAL_LEAD: Duration = Duration::from_secs(2);

/// The first and the last moment of a time in which jids were given out.
pub type Span = (Timestamp, Timestamp);

/// The one source of new jids. Each replica draws from its own slot of the microseconds, so replicas need not ask each
/// other. No jid comes twice, whatever the wall clock does: the time that was used is remembered, and skipped.
#[derive(Debug)]
pub struct JidClock {
    slot: u8,
    /// Sorted, and with no overlap.
    used: Mutex<Vec<Span>>,
}

impl JidClock {
    /// The most replicas that can share a database.
    pub const SLOTS: u8 = Jid::SLOTS;

    pub fn new(slot: u8, used: Vec<Span>) -> Self {
        Self { slot, used: Mutex::new(used) }
    }

    pub fn next(&self) -> Jid {
        Jid::at(self.tick(Timestamp::now()))
    }

    pub fn used(&self) -> Vec<Span> {
        self.used.lock().clone()
    }

    /// The time for an event: a tick, unless the clock has gone back and ticks are ahead of it.
    pub fn now(&self) -> Timestamp {
        Self::or_now(self.tick(Timestamp::now()))
    }

    /// The time in a new jid, unless that is well ahead of the clock.
    pub fn or_now(time: Timestamp) -> Timestamp {
        let now = Timestamp::now();
        if time.since(now) > USUAL_LEAD { now } else { time }
    }

    /// The first unused moment from `now` on. No other call, here or on another replica, is given it.
    pub fn tick(&self, now: Timestamp) -> Timestamp {
        let in_slot = |time: i64| time + (i64::from(self.slot) - time).rem_euclid(i64::from(Self::SLOTS));
        let mut used = self.used.lock();
        let mut time = Timestamp::from_micros(in_slot(now.micros()));
        let mut place = 0;
        while let Some((first, last)) = used.get(place).copied()
            && first <= time + SHORTEST_GAP
        {
            time = time.max(Timestamp::from_micros(in_slot(last.micros() + 1)));
            place += 1;
        }
        match place.checked_sub(1).map(|before| &mut used[before].1) {
            Some(last) if time.since(*last) < SHORTEST_GAP => *last = time,
            _ => used.insert(place, (time, time)),
        }
        if used.len() > MAX_SPANS {
            used[1].0 = used[0].0;
            used.remove(0);
        }
        time
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const NOON: i64 = 1_798_178_009_000_000;
    const DAY: i64 = 86_400_000_000;

    #[test]
    fn jids_never_repeat_across_replicas_and_keep_their_order_when_the_clock_steps_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut clocks = [0, 1, 31].map(|slot| (JidClock::new(slot, Vec::new()), Timestamp::default()));
        let mut seen = HashSet::new();
        for _ in 0..10_000 {
            let (clock, before) = &mut clocks[random.usize(..3)];
            let jid = Jid::at(clock.tick(Timestamp::from_micros(NOON + random.i64(-500..500))));
            assert!(jid.time() > std::mem::replace(before, jid.time()));
            assert_eq!(jid.slot(), clock.slot);
            assert!(seen.insert(jid));
        }
    }

    #[test]
    fn jids_never_repeat_however_the_clock_jumps() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut seen = HashSet::new();
        let mut clock = JidClock::new(3, Vec::new());
        for _ in 0..20_000 {
            let now = NOON + random.i64(0..40) * DAY + random.i64(0..6) * 30_000_000 + random.i64(0..200);
            assert!(seen.insert(clock.tick(Timestamp::from_micros(now))));
            clock = JidClock::new(3, clock.used());
        }
    }

    #[test]
    fn jids_follow_a_clock_that_jumped_ahead_and_came_back() {
        let clock = JidClock::new(0, Vec::new());
        let ticks = [NOON, NOON + 10 * DAY, NOON + 64, NOON + 10 * DAY];
        let ticks = ticks.map(|now| clock.tick(Timestamp::from_micros(now)).micros());
        assert_eq!(ticks, [NOON, NOON + 10 * DAY, NOON + 64, NOON + 10 * DAY + 32]);
    }
}
