//! When each minion's check is tried, and when its time is up.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use super::{Action, Rollout, Stage};
use crate::model::{Jid, Reason, Timestamp, rollout::After};

/// The shortest and the longest pause between two tries.
const TRY_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];
/// Tries fall on multiples of this, so that the minions of a wave share a job.
const GRID_MICROS: i64 = 250_000;

/// What one try has shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trial {
    Passed,
    NotPassed,
    /// The minion is not known to have restarted, so its check was not run.
    NotRestarted,
    /// Its job was given up too soon.
    StillRunning,
}

struct Check {
    since: Timestamp,
    has_return: bool,
    has_been_run: bool,
    /// `None` while a try is under way.
    due: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Checks {
    by_place: HashMap<usize, Check>,
    by_start: BTreeSet<(Timestamp, usize)>,
    by_due: BTreeSet<(Timestamp, usize)>,
    with_return: usize,
}

impl Checks {
    pub fn has(&self, place: usize) -> bool {
        self.by_place.contains_key(&place)
    }

    pub fn has_return(&self, place: usize) -> bool {
        self.by_place.get(&place).is_some_and(|check| check.has_return)
    }

    pub fn with_return(&self) -> usize {
        self.with_return
    }

    pub fn remove(&mut self, place: usize) {
        let Some(check) = self.by_place.remove(&place) else { return };
        self.by_start.remove(&(check.since, place));
        check.due.map(|due| self.by_due.remove(&(due, place)));
        self.with_return -= usize::from(check.has_return);
    }

    fn insert(&mut self, place: usize, mut check: Check, due: Timestamp) {
        let due = Timestamp::from_micros((due.micros() / GRID_MICROS + 1) * GRID_MICROS);
        check.due = Some(due);
        self.remove(place);
        self.by_start.insert((check.since, place));
        self.by_due.insert((due, place));
        self.with_return += usize::from(check.has_return);
        self.by_place.insert(place, check);
    }
}

impl Rollout {
    pub(super) fn begin_check(&mut self, place: usize, has_return: bool, now: Timestamp) {
        match self.checks.by_place.get_mut(&place) {
            None => self.checks.insert(place, Check { since: now, has_return, has_been_run: false, due: None }, now),
            Some(check) => self.checks.with_return += usize::from(!std::mem::replace(&mut check.has_return, true)),
        }
        // For the count in the job's row.
        self.store_at.get_or_insert(now + super::LINGER);
    }

    pub(super) fn run_checks(&mut self, now: Timestamp) -> Option<Timestamp> {
        let (after, timeout) = self.terms.check.filter(|_| self.cancel.is_none())?;
        while let Some((_, place)) = self.checks.by_start.first().copied().filter(|(since, _)| *since + timeout <= now)
        {
            let Check { has_return, has_been_run, .. } = self.checks.by_place[&place];
            let reason = match (has_been_run, has_return, after) {
                (true, ..) | (_, true, After::Job) => Reason::CheckFailed,
                (_, true, _) => Reason::NoRestart,
                (_, false, _) => Reason::NeverChecked,
            };
            self.finish(place, Stage::Failed, Some(reason), now);
        }
        let mut by_lane = BTreeMap::<_, Vec<_>>::new();
        while let Some((due, place)) = self.checks.by_due.first().copied().filter(|(due, _)| *due <= now) {
            self.checks.by_due.remove(&(due, place));
            let Some(check) = self.checks.by_place.get_mut(&place) else { continue };
            check.due = None;
            // Without its return, only a restart shows that the job is over and not just slow to answer.
            let needed = if check.has_return { after } else { after.max(After::Restart) };
            by_lane.entry(self.minions[place].lane).or_default().push((place, needed));
        }
        self.actions.extend(by_lane.into_iter().map(|(lane, each)| Action::Check(lane, each)));
        let deadline = self.checks.by_start.first().map(|(since, _)| *since + timeout);
        deadline.into_iter().chain(self.checks.by_due.first().map(|(due, _)| *due)).min()
    }

    pub(super) fn tried(&mut self, place: usize, trial: Trial, job: Option<Jid>, now: Timestamp) {
        let Some(&Check { since, has_return, has_been_run, due: None }) = self.checks.by_place.get(&place) else {
            return;
        };
        let entry = &mut self.minions[place].entry;
        entry.job = job.or(entry.job.take());
        if trial == Trial::Passed {
            return self.finish(place, Stage::Succeeded, (!has_return).then_some(Reason::ReturnLost), now);
        }
        let pause = (now.since(since) / 10).clamp(TRY_EVERY[0], TRY_EVERY[1]);
        // The timeout counts from the job's end.
        let since = if trial == Trial::StillRunning { now } else { since };
        let has_been_run = has_been_run || trial == Trial::NotPassed;
        self.checks.insert(place, Check { since, has_return, has_been_run, due: None }, now + pause);
    }
}
