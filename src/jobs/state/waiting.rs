//! Whom a job's driver waits for, and when it asks them.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use super::{Action, JobState, News, Role, Timing, supervision::Supervision};
use crate::{
    model::{JobKind, Origin, Reason},
    returner::Record,
    salt::BatchProgress,
};

/// How long a batch that Salt runs may say nothing, beyond its pause, while no minion works on it.
const BATCH_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(500);

impl JobState {
    pub fn next(&mut self, now: Instant) -> Action {
        let Some(probe_at) = self.supervision.probe_at.filter(|_| self.role == Role::Driver && !self.has_ended())
        else {
            return Action::Wait(None);
        };
        let awaited = self.awaited();
        // Where no minion is known, a `new` event may yet name some.
        let is_unnamed = self.job.silent().is_empty() && self.job.returns().is_empty() && !self.job.load.is_fan_out();
        let next_wave_by = self.supervision.next_wave_by.filter(|by| now < *by);
        match awaited {
            0 if self.holds > 0 || next_wave_by.is_some() => Action::Wait(next_wave_by),
            _ if now < probe_at && (awaited > 0 || is_unnamed) => Action::Wait(Some(probe_at)),
            0 if self.trimmed.is_empty() && self.cancels == 0 => Action::GiveUp,
            0 => Action::Wait(None),
            _ => self.probe(now),
        }
    }

    /// A minion that was only just sent the job is not asked, and does not put off the question to the others.
    fn probe(&mut self, now: Instant) -> Action {
        let Supervision { excused, sent_at, timing, probe_at, .. } = &mut self.supervision;
        let grace = (timing.first / 2).max(RETRY_AFTER);
        let is_due = |id: &&String| !excused.contains(*id) && sent_at.get(*id).is_none_or(|at| *at + grace <= now);
        let minions = Vec::from_iter(self.job.silent().iter().filter(is_due).cloned());
        if !minions.is_empty() {
            return Action::Probe(minions);
        }
        *probe_at = Some(now + grace);
        Action::Wait(*probe_at)
    }

    /// How many minions are waited for.
    pub fn awaited(&self) -> usize {
        self.job.silent().len() - self.supervision.excused.len()
    }

    pub(super) fn await_again(&mut self, minions: &[String], now: Instant) {
        for minion in minions.iter().filter(|minion| self.job.silent().contains(*minion)) {
            self.supervision.excused.remove(minion);
            self.supervision.sent_at.insert(minion.clone(), now);
            self.reasons.remove(minion);
        }
    }

    pub(super) fn follow_batch(&mut self, progress: BatchProgress, now: Instant) -> Option<Record> {
        let pause = Duration::try_from_secs_f64(progress.pause.min(1e7)).unwrap_or_default();
        self.supervision.next_wave_by = (!progress.is_over).then(|| now + pause + BATCH_PATIENCE);
        let pending = HashSet::<_>::from_iter(&progress.pending);
        let has_begun =
            |minion: &&String| self.reasons.get(*minion) == Some(&Reason::NotStarted) && !pending.contains(minion);
        self.await_again(&Vec::from_iter(progress.minions.iter().filter(has_begun).cloned()), now);
        let record = Some(self.minions(progress.minions)).filter(|record| self.absorb(record));
        self.excuse(progress.pending.iter().cloned());
        self.explain(Reason::NotStarted, progress.pending);
        record
    }

    /// Stops waiting for minions that were sent the job.
    fn give_up(&mut self, minions: Vec<String>) {
        if let Some(news) = &mut self.news {
            let is_news =
                |name: &&String| self.job.silent().contains(*name) && !self.supervision.excused.contains(*name);
            let why = |name| self.reasons.get(name).copied().unwrap_or(Reason::NoAnswer);
            news.extend(minions.iter().filter(is_news).map(|name| News::Gone(name.clone(), why(name))));
        }
        self.excuse(minions);
    }

    pub(super) fn excuse(&mut self, minions: impl IntoIterator<Item = String>) {
        self.supervision.excused.extend(minions.into_iter().filter(|minion| self.job.silent().contains(minion)));
    }

    pub(super) fn drive(&mut self, timing: Timing, now: Instant) {
        self.role = Role::Driver;
        self.supervision.timing = timing;
        self.supervision.probe_at = Some(now + timing.first);
    }

    /// The driver that is gone may have died just before it sent a wave.
    pub(super) fn take_over(&mut self, survived: bool, lost_returns: bool, now: Instant) {
        self.lost_returns = lost_returns;
        let load = self.job.load.clone();
        let unexplained = Vec::from_iter(self.unanswered().into_iter().filter(|name| !self.reasons.contains_key(name)));
        if !survived && load.kind != JobKind::Posted {
            self.explain(Reason::GatewayStopped, unexplained);
        } else if load.options.batch.is_some() && load.origin != Origin::Api {
            self.supervision.next_wave_by = Some(now + BATCH_PATIENCE);
        } else if load.options.batch.is_some() || load.kind.is_rollout() {
            self.explain(Reason::BatchInterrupted, unexplained);
        }
        if !survived {
            self.give_up(self.unanswered());
            self.supervision.probe_at = Some(now);
        }
    }

    /// `answer` has the minions that are gone, and those of them that are idle.
    pub(super) fn probed(&mut self, answer: Option<(Vec<String>, Vec<String>)>, now: Instant) {
        let timing = &mut self.supervision.timing;
        timing.first = (timing.first * 2).min(timing.longest);
        self.supervision.probe_at = Some(now + timing.first.max(RETRY_AFTER));
        if let Some((gone, idle)) = answer {
            self.supervision.note_master();
            for minion in idle {
                self.reasons.entry(minion).or_insert(Reason::NotRunning);
            }
            self.give_up(gone);
        } else if self.supervision.has_lost_patience(now) {
            self.give_up(self.unanswered());
            self.reason = Some("The master was away for five minutes, so saltgate stopped waiting.".into());
        }
    }
}
