//! Which minions come next, and what becomes of a wave before its minions are at work.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::{
    Action, Group, Readiness, Rollout, Setback, Stage,
    minion::Work,
    places::Wants,
    queues::MasterQueue,
    rollout::{MASTER_PATIENCE, RETRY_AFTER},
};
use crate::model::{Jid, Reason, Timestamp, rollout::Phase};

/// The shortest and the longest pause between two pings of the minions that are away.
const PING_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// A larger wave goes out in several publishes, so that each one's write is quick.
const MINIONS_IN_A_PUBLISH: usize = 2_000;

impl Rollout {
    /// Gives what the minions that no place is left for want of the rules' limits, and when to look again.
    pub(super) fn fill_places(&mut self, now: Timestamp) -> (Wants, Option<Timestamp>) {
        self.limits.awaits_other_deploy = false;
        let is_preview = self.phase() == Phase::Previewing;
        let free = if is_preview {
            self.waves.cap.saturating_sub(self.active.len())
        } else if self.may_start(now) {
            self.free_places(now)
        } else {
            return Default::default();
        };
        if let Some(due) = self.waves.rest_until.filter(|due| *due > now) {
            return (Wants::new(), Some(due));
        }
        self.waves.rest_until = None;
        let mut wants = Wants::new();
        if is_preview {
            self.start_previews(free, now);
        } else if free > 0 && !self.limits.awaits_count {
            wants = self.start_turns(free, now);
        }
        (wants, self.masters.iter().map(|master| master.retry_at).filter(|at| *at > now).min())
    }

    fn start_previews(&mut self, free: usize, now: Timestamp) {
        let first = |master: &MasterQueue| master.unplanned.first().copied().filter(|_| master.retry_at <= now);
        let mut picked = Vec::new();
        while picked.len() < free
            && let Some(index) = self.masters.iter().filter_map(first).min()
        {
            self.masters[self.minions[index].master].unplanned.remove(&index);
            self.minions[index].work = Work::Previewing;
            self.active.insert(index);
            picked.push(index);
        }
        let groups = self.groups(picked);
        self.actions.extend(groups.into_iter().map(Action::Preview));
    }

    /// Picks the first minions that nothing holds up: neither their master, their rank, `one_per` nor a rule.
    fn start_turns(&mut self, free: usize, now: Timestamp) -> Wants {
        let Some(rank) = self.next_rank() else { return Wants::new() };
        if self.active.first().is_some_and(|index| self.entry(*index).rank != rank)
            || self.awaits_earlier_rank(rank, now)
        {
            return Wants::new();
        }
        let has_groups = self.entry(0).group > 0;
        let mut groups =
            HashSet::<_>::from_iter(self.active.iter().take_while(|_| has_groups).map(|at| self.entry(*at).group));
        let mut places = self.search_places();
        let mut picked = Vec::new();
        let mut from = 0;
        while picked.len() < free {
            let unavailable = places.as_ref().and_then(|places| places.unavailable.range(from..).next().copied());
            let next = self.waiting.next_first(from).into_iter().chain(unavailable).min();
            let Some(index) = next.filter(|index| self.entry(*index).rank == rank) else { break };
            from = index + 1;
            let group = self.entry(index).group;
            let alike = if has_groups { 1 } else { self.waiting.class(index).len().min(free - picked.len()) };
            if self.masters[self.minions[index].master].retry_at <= now
                && !groups.contains(&group)
                && places.as_mut().is_none_or(|places| places.take(index, alike))
            {
                groups.extend(has_groups.then_some(group));
                self.add_to_wave(index);
                picked.push(index);
            }
        }
        self.limits.awaits_other_deploy = places.as_ref().is_some_and(|places| places.awaits_other_deploy);
        let is_full = picked.len() == free;
        let prepared = self.groups(picked);
        self.actions.extend(prepared.into_iter().map(Action::Prepare));
        match places {
            Some(places) if self.active.is_empty() && !places.hopeless.is_empty() => {
                self.give_up(places.hopeless, now);
                Wants::new()
            }
            Some(places) if !is_full => places.wants,
            _ => Wants::new(),
        }
    }

    /// The ledger is in the order of the ranks.
    pub(super) fn next_rank(&self) -> Option<usize> {
        self.waiting.next_first(0).map(|index| self.entry(index).rank)
    }

    fn add_to_wave(&mut self, index: usize) {
        let rank = self.entry(index).rank;
        if self.waves.filled >= self.waves.size(&self.terms) || (self.waves.filled > 0 && self.waves.rank != rank) {
            self.waves.begin_next();
        }
        self.waves.filled += 1;
        self.waves.rank = rank;
        self.waiting.set(index, false);
        self.active.insert(index);
        self.minions[index].work = Work::Preparing;
        self.minions[index].entry.wave = self.waves.number;
    }

    /// A listed wave ends when it is full or has the last of its rank, and all of it is done. So a minion that is away
    /// leaves its place to another.
    fn free_places(&mut self, now: Timestamp) -> usize {
        let is_rank_done = self.waves.filled > 0 && self.next_rank().is_some_and(|rank| rank != self.waves.rank);
        let waves = &mut self.waves;
        let terms = &self.terms;
        let in_window = waves.window(terms).saturating_sub(self.active.len());
        if terms.waves.is_empty() {
            return in_window;
        }
        if (waves.filled >= waves.size(terms) || is_rank_done) && self.active.is_empty() {
            waves.begin_next();
            waves.rest_until(now + terms.batch_wait);
        }
        in_window.min(waves.size(terms).saturating_sub(waves.filled))
    }

    pub(super) fn groups(&self, indexes: impl IntoIterator<Item = usize>) -> Vec<Group> {
        let mut by_master = BTreeMap::<_, Vec<_>>::new();
        indexes.into_iter().for_each(|index| by_master.entry(self.minions[index].master).or_default().push(index));
        let each =
            by_master.iter().flat_map(|(master, all)| all.chunks(MINIONS_IN_A_PUBLISH).map(|some| (*master, some)));
        each.map(|(master, indexes)| Group { master, indexes: indexes.to_vec() }).collect()
    }

    pub(super) fn prepared(&mut self, index: usize, found: Readiness, now: Timestamp) {
        if self.minions[index].work != Work::Preparing {
            return;
        }
        match found {
            Readiness::Ready(pid) if self.may_start(now) && self.active.len() <= self.waves.cap => {
                self.minions[index].entry.pid = pid;
                self.intend_next(index, now);
            }
            Readiness::Ready(_) => self.put_back(index, now),
            Readiness::Away => {
                self.release(index);
                match self.terms.deliver_within {
                    Some(_) => self.change(index, now, |entry| entry.stage = Stage::Away),
                    None => self.finish(index, Stage::Skipped, Some(Reason::MissedPing), now),
                }
            }
            Readiness::PlanChanged(job) => {
                self.release(index);
                self.minions[index].entry.job = Some(job);
                self.finish(index, Stage::Failed, Some(Reason::PlanChanged), now);
            }
        }
    }

    /// Takes a minion that was surely sent nothing out of its wave.
    pub(super) fn release(&mut self, index: usize) {
        let entry = &mut self.minions[index].entry;
        self.waves.filled -= usize::from(entry.wave == self.waves.number);
        entry.wave = 0;
        entry.sent_at = None;
        entry.steps.clear();
    }

    /// Releases a minion, which then waits for a later wave.
    pub(super) fn put_back(&mut self, index: usize, now: Timestamp) {
        self.release(index);
        match self.halted {
            Some((reason, _)) => self.finish(index, Stage::Skipped, Some(reason), now),
            None => self.change(index, now, |entry| entry.stage = entry.stage.min(Stage::Waiting)),
        }
    }

    pub(super) fn put_back_unpublished(&mut self, now: Timestamp) {
        let is_unpublished =
            |index: &usize| self.minions[*index].work == Work::Unpublished && self.is_unstarted(*index);
        for index in Vec::from_iter(self.active.iter().copied().filter(is_unpublished)) {
            self.put_back(index, now);
        }
    }

    pub(super) fn publish(&mut self, indexes: Vec<usize>) {
        indexes.iter().for_each(|index| self.minions[*index].work = Work::Publishing);
        self.publishes += indexes.len();
        let mut jobs = Vec::new();
        for index in indexes {
            match self.entry(index).open_step() {
                Some(position) => self.actions.push(Action::SendStep(index, position)),
                None => jobs.push(index),
            }
        }
        let groups = self.groups(jobs);
        self.actions.extend(groups.into_iter().map(Action::Publish));
    }

    pub(super) fn published(&mut self, indexes: Vec<usize>, is_certain: bool, job: Option<Jid>, now: Timestamp) {
        self.publishes -= indexes.len();
        for index in indexes {
            self.masters[self.minions[index].master].away_since = None;
            // Its return may have come first.
            if self.entry(index).stage == Stage::Sending && is_certain {
                self.change(index, now, |entry| {
                    entry.stage = Stage::Sent;
                    entry.job = job.clone();
                });
            }
            if self.entry(index).stage != Stage::After {
                self.minions[index].work = Work::Nothing;
            }
        }
    }

    pub(super) fn not_published(&mut self, group: Group, setback: Setback, now: Timestamp) {
        self.publishes -= group.indexes.len();
        if self.terms.before == 0 {
            return self.set_back(group, setback, now);
        }
        for index in group.indexes {
            if self.entry(index).stage == Stage::Sending {
                self.job_not_sent(index, &setback, now);
            }
        }
    }

    pub(super) fn set_back(&mut self, Group { master, indexes }: Group, setback: Setback, now: Timestamp) {
        let indexes = Vec::from_iter(indexes.into_iter().filter(|index| self.minions[*index].work != Work::Nothing));
        for index in &indexes {
            self.put_back(*index, now);
        }
        match setback {
            Setback::Capped(most) => self.waves.cap = most.clamp(1, self.waves.cap),
            Setback::KeysGone => self.skip(indexes, Reason::UnknownMinion, now),
            Setback::Refused(why) => self.halt(Reason::Refused, format!("The rollout stopped: {why}."), now),
            Setback::Later(why) => {
                let own = &mut self.masters[master];
                let patience = self.terms.deliver_within.unwrap_or_default();
                own.retry_at = now + RETRY_AFTER;
                if now.since(*own.away_since.get_or_insert(now)) <= patience.max(MASTER_PATIENCE) {
                    return;
                }
                let waiting = self.waiting.iter().filter(|index| self.minions[*index].master == master);
                let left = Vec::from_iter(own.unplanned.iter().chain(&own.away).copied().chain(waiting));
                if self.masters.len() == 1 {
                    self.halt(Reason::MasterFailed, format!("The rollout stopped: {why}."), now);
                }
                self.skip(left, Reason::MasterFailed, now);
            }
        }
    }

    fn skip(&mut self, indexes: Vec<usize>, reason: Reason, now: Timestamp) {
        for index in indexes {
            if !self.entry(index).stage.is_final() {
                self.finish(index, Stage::Skipped, Some(reason), now);
            }
        }
    }

    /// Pings the minions that are away, ever less often, until `deliver_within` has passed.
    pub(super) fn look_for_absent(&mut self, now: Timestamp) -> Option<Timestamp> {
        let deadline = self.started_at()? + self.terms.deliver_within?;
        let mut due = None;
        for at in 0..self.masters.len() {
            let master = &mut self.masters[at];
            if master.away.is_empty() {
                continue;
            } else if deadline <= now {
                let away = master.away.iter().copied().collect();
                self.skip(away, Reason::NeverBack, now);
                continue;
            } else if !master.is_pinging && master.ping_at <= now {
                master.is_pinging = true;
                self.actions.push(Action::Ping(Group { master: at, indexes: master.away.iter().copied().collect() }));
            }
            let own = if master.is_pinging { deadline } else { master.ping_at.min(deadline) };
            due = Some(due.map_or(own, |due: Timestamp| due.min(own)));
        }
        due
    }

    pub(super) fn pinged(&mut self, master: usize, up: Vec<usize>, now: Timestamp) {
        let waited = now.since(self.started_at().unwrap_or(now));
        self.masters[master].is_pinging = false;
        self.masters[master].ping_at = now + (waited / 10).clamp(PING_EVERY[0], PING_EVERY[1]);
        for index in up {
            if self.entry(index).stage == Stage::Away {
                self.change(index, now, |entry| entry.stage = Stage::Waiting);
            }
        }
    }
}
