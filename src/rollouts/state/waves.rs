//! Whose turn it is, and what becomes of a wave before its minions are at work.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Group, Minion, RETRY_AFTER, Readiness, Rollout, Setback, Stage, Terms, Work};
use crate::model::{Jid, Reason, Timestamp, rollout::Phase};

/// How long a master may be away before its minions are given up.
const MASTER_PATIENCE: Duration = Duration::from_secs(300);
/// The shortest and the longest pause between two pings of the minions that are away.
const PING_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// A larger wave goes out in several publishes, so that each one's write is quick.
const MINIONS_IN_A_PUBLISH: usize = 2_000;

/// One master's minions that have not had their turn. A master that is away holds up no other.
#[derive(Default)]
pub(super) struct Lane {
    pub unplanned: BTreeSet<usize>,
    pub waiting: BTreeSet<usize>,
    pub away: BTreeSet<usize>,
    retry_at: Timestamp,
    away_since: Option<Timestamp>,
    ping_at: Timestamp,
    is_pinging: bool,
}

pub(super) struct Waves {
    number: usize,
    /// How many minions have been given a place in it.
    filled: usize,
    /// What a rule has limited the window to since the call was accepted.
    cap: usize,
    rest_until: Option<Timestamp>,
}

impl Waves {
    pub fn resume(terms: &Terms, minions: &[Minion], now: Timestamp) -> Self {
        let number = minions.iter().map(|minion| minion.entry.wave).max().unwrap_or_default();
        Self {
            number: number.max(1),
            filled: minions.iter().filter(|minion| number > 0 && minion.entry.wave == number).count(),
            cap: usize::MAX,
            rest_until: (number > 0).then(|| now + terms.batch_wait),
        }
    }

    pub fn rest_until(&mut self, time: Timestamp) {
        self.rest_until = self.rest_until.max(Some(time));
    }

    /// In a window, `batch_wait` is how long a free place stays empty.
    pub fn note_end(&mut self, terms: &Terms, now: Timestamp) {
        if terms.waves.is_empty() {
            self.rest_until.get_or_insert(now + terms.batch_wait);
        }
    }

    fn window(&self, terms: &Terms) -> usize {
        terms.window.map_or(usize::MAX, |window| window.size(terms.total)).min(self.cap)
    }

    /// A window's waves are only numbers to show.
    fn size(&self, terms: &Terms) -> usize {
        let own = terms.waves.get(self.number - 1).or(terms.waves.last());
        own.map_or(self.window(terms), |size| size.size(terms.total))
    }
}

impl Rollout {
    pub(super) fn fill_places(&mut self, now: Timestamp) -> Option<Timestamp> {
        let is_preview = self.phase() == Phase::Previewing;
        let free = if is_preview {
            self.waves.cap.saturating_sub(self.busy.len())
        } else if self.may_start(now) {
            self.free_places(now)
        } else {
            return None;
        };
        let queue =
            |lane: &Lane| if is_preview { lane.unplanned.first().copied() } else { lane.waiting.first().copied() };
        if let Some(due) = self.waves.rest_until.filter(|due| *due > now) {
            return Some(due);
        }
        self.waves.rest_until = None;
        let mut picked = Vec::new();
        while picked.len() < free
            && let Some(place) = self.lanes.iter().filter(|lane| lane.retry_at <= now).filter_map(queue).min()
        {
            let Minion { entry, lane, work } = &mut self.minions[place];
            if is_preview {
                self.lanes[*lane].unplanned.remove(&place);
                *work = Work::Previewing;
            } else {
                if self.waves.filled >= self.waves.size(&self.terms) {
                    self.waves.number += 1;
                    self.waves.filled = 0;
                }
                self.lanes[*lane].waiting.remove(&place);
                *work = Work::Preparing;
                entry.wave = self.waves.number;
                self.waves.filled += 1;
            }
            self.busy.insert(place);
            picked.push(place);
        }
        let groups = self.groups(picked);
        self.actions.extend(groups.into_iter().map(if is_preview { Action::Preview } else { Action::Prepare }));
        self.lanes.iter().filter(|lane| queue(lane).is_some()).map(|lane| lane.retry_at).filter(|at| *at > now).min()
    }

    /// A listed wave ends when it is full and all of it is done, so a minion that is away leaves its place to another.
    fn free_places(&mut self, now: Timestamp) -> usize {
        let waves = &mut self.waves;
        let terms = &self.terms;
        let in_window = waves.window(terms).saturating_sub(self.busy.len());
        if terms.waves.is_empty() {
            return in_window;
        }
        if waves.filled >= waves.size(terms) && self.busy.is_empty() {
            waves.number += 1;
            waves.filled = 0;
            waves.rest_until(now + terms.batch_wait);
        }
        in_window.min(waves.size(terms).saturating_sub(waves.filled))
    }

    pub(super) fn groups(&self, places: impl IntoIterator<Item = usize>) -> Vec<Group> {
        let mut by_lane = BTreeMap::<_, Vec<_>>::new();
        places.into_iter().for_each(|place| by_lane.entry(self.minions[place].lane).or_default().push(place));
        let each = by_lane.iter().flat_map(|(lane, all)| all.chunks(MINIONS_IN_A_PUBLISH).map(|some| (*lane, some)));
        each.map(|(lane, places)| Group { lane, places: places.to_vec() }).collect()
    }

    pub(super) fn prepared(&mut self, place: usize, found: Readiness, now: Timestamp) {
        if self.minions[place].work != Work::Preparing {
            return;
        }
        match found {
            Readiness::Ready(pid) if self.may_start(now) && self.busy.len() <= self.waves.cap => {
                self.change(place, now, |entry| {
                    (entry.stage, entry.sent_at, entry.pid) = (Stage::Sending, Some(now), pid)
                });
                self.minions[place].work = Work::Unpublished;
                self.store_at = Some(now);
            }
            Readiness::Ready(_) => self.put_back(place, now),
            Readiness::Away => {
                self.release(place);
                match self.terms.deliver_within {
                    Some(_) => self.change(place, now, |entry| entry.stage = Stage::Away),
                    None => self.finish(place, Stage::Skipped, Some(Reason::MissedPing), now),
                }
            }
            Readiness::PlanChanged(job) => {
                self.release(place);
                self.minions[place].entry.job = Some(job);
                self.finish(place, Stage::Failed, Some(Reason::PlanChanged), now);
            }
        }
    }

    /// Takes a minion that was surely not sent the job out of its wave.
    pub(super) fn release(&mut self, place: usize) {
        let entry = &mut self.minions[place].entry;
        self.waves.filled -= usize::from(entry.wave == self.waves.number);
        entry.wave = 0;
        entry.sent_at = None;
    }

    /// The same, and it waits for its turn again.
    pub(super) fn put_back(&mut self, place: usize, now: Timestamp) {
        self.release(place);
        match self.halted {
            Some((reason, _)) => self.finish(place, Stage::Skipped, Some(reason), now),
            None => self.change(place, now, |entry| entry.stage = entry.stage.min(Stage::Waiting)),
        }
    }

    pub(super) fn put_back_unpublished(&mut self, now: Timestamp) {
        let is_unpublished = |place: &usize| self.minions[*place].work == Work::Unpublished;
        for place in Vec::from_iter(self.busy.iter().copied().filter(is_unpublished)) {
            self.put_back(place, now);
        }
    }

    pub(super) fn publish(&mut self, places: Vec<usize>) {
        places.iter().for_each(|place| self.minions[*place].work = Work::Publishing);
        self.publishes += places.len();
        let groups = self.groups(places);
        self.actions.extend(groups.into_iter().map(Action::Publish));
    }

    pub(super) fn published(&mut self, places: Vec<usize>, is_certain: bool, job: Option<Jid>, now: Timestamp) {
        self.publishes -= places.len();
        for place in places {
            self.lanes[self.minions[place].lane].away_since = None;
            // Its return may have come first.
            if self.entry(place).stage == Stage::Sending && is_certain {
                self.change(place, now, |entry| (entry.stage, entry.job) = (Stage::Sent, job.clone()));
            }
            self.minions[place].work = Work::Nothing;
        }
    }

    pub(super) fn set_back(&mut self, Group { lane, places }: Group, setback: Setback, now: Timestamp) {
        let places = Vec::from_iter(places.into_iter().filter(|place| self.minions[*place].work != Work::Nothing));
        for place in &places {
            self.put_back(*place, now);
        }
        match setback {
            Setback::Capped(most) => self.waves.cap = most.clamp(1, self.waves.cap),
            Setback::KeysGone => self.skip(places, Reason::UnknownMinion, now),
            Setback::Refused(why) => self.halt(Reason::Refused, format!("The rollout stopped: {why}."), now),
            Setback::Later(why) => {
                let own = &mut self.lanes[lane];
                let patience = self.terms.deliver_within.unwrap_or_default();
                own.retry_at = now + RETRY_AFTER;
                if now.since(*own.away_since.get_or_insert(now)) <= patience.max(MASTER_PATIENCE) {
                    return;
                }
                let left = Vec::from_iter(own.unplanned.iter().chain(&own.waiting).chain(&own.away).copied());
                if self.lanes.len() == 1 {
                    self.halt(Reason::MasterFailed, format!("The rollout stopped: {why}."), now);
                }
                self.skip(left, Reason::MasterFailed, now);
            }
        }
    }

    fn skip(&mut self, places: Vec<usize>, reason: Reason, now: Timestamp) {
        for place in places {
            if !self.entry(place).stage.is_final() {
                self.finish(place, Stage::Skipped, Some(reason), now);
            }
        }
    }

    /// Pings the minions that are away, ever less often, until `deliver_within` has passed.
    pub(super) fn look_for_absent(&mut self, now: Timestamp) -> Option<Timestamp> {
        let deadline = self.started_at()? + self.terms.deliver_within?;
        let mut due = None;
        for at in 0..self.lanes.len() {
            let lane = &mut self.lanes[at];
            if lane.away.is_empty() {
                continue;
            } else if deadline <= now {
                let away = lane.away.iter().copied().collect();
                self.skip(away, Reason::NeverBack, now);
                continue;
            } else if !lane.is_pinging && lane.ping_at <= now {
                lane.is_pinging = true;
                self.actions.push(Action::Ping(Group { lane: at, places: lane.away.iter().copied().collect() }));
            }
            let own = if lane.is_pinging { deadline } else { lane.ping_at.min(deadline) };
            due = Some(due.map_or(own, |due: Timestamp| due.min(own)));
        }
        due
    }

    pub(super) fn pinged(&mut self, lane: usize, up: Vec<usize>, now: Timestamp) {
        let waited = now.since(self.started_at().unwrap_or(now));
        self.lanes[lane].is_pinging = false;
        self.lanes[lane].ping_at = now + (waited / 10).clamp(PING_EVERY[0], PING_EVERY[1]);
        for place in up {
            if self.entry(place).stage == Stage::Away {
                self.change(place, now, |entry| entry.stage = Stage::Waiting);
            }
        }
    }
}
