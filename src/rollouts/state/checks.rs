//! When each minion's check is tried, and when its time is up.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Action, Rollout, Stage, Trial, TurnCall,
    check_queue::{Check, on_grid},
    rollout::LINGER,
};
use crate::model::{Jid, Reason, Timestamp, rollout::After};

/// The shortest and the longest pause between two tries.
const TRY_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];

impl Rollout {
    pub(super) fn begin_check(&mut self, index: usize, has_return: bool, now: Timestamp) {
        match self.checks.by_minion.get_mut(&index) {
            None => {
                // With no other job under way, there is nobody to share the try with.
                let is_last = self.checks.by_minion.len() + 1 == self.active.len();
                let due = if is_last && has_return { now } else { on_grid(now) };
                self.checks.insert(index, Check { since: now, has_return, has_been_run: false, due: None }, due);
            }
            Some(check) => self.checks.with_return += usize::from(!std::mem::replace(&mut check.has_return, true)),
        }
        // For the count in the job's row.
        self.store_at.get_or_insert(now + LINGER);
    }

    pub(super) fn run_checks(&mut self, now: Timestamp) -> Option<Timestamp> {
        let (after, timeout) = self.terms.check.filter(|_| self.cancel.is_none())?;
        while let Some((_, index)) = self.checks.by_start.first().copied().filter(|(since, _)| *since + timeout <= now)
        {
            let Check { has_return, has_been_run, .. } = self.checks.by_minion[&index];
            let reason = match (has_been_run, has_return, after) {
                (true, ..) | (_, true, After::Job) => Reason::CheckFailed,
                (_, true, _) => Reason::NoRestart,
                (_, false, _) => Reason::NeverChecked,
            };
            self.actions.push(Action::Tell(index, TurnCall::Check, false));
            self.finish(index, Stage::Failed, Some(reason), now);
        }
        let mut by_master = BTreeMap::<_, Vec<_>>::new();
        while let Some((due, index)) = self.checks.by_due.first().copied().filter(|(due, _)| *due <= now) {
            self.checks.by_due.remove(&(due, index));
            let Some(check) = self.checks.by_minion.get_mut(&index) else { continue };
            check.due = None;
            // Without its return, only a restart shows that the job is over and not just slow to answer.
            let needed = if check.has_return { after } else { after.max(After::Restart) };
            by_master.entry(self.minions[index].master).or_default().push((index, needed));
        }
        self.actions.extend(by_master.into_iter().map(|(master, each)| Action::Check(master, each)));
        let deadline = self.checks.by_start.first().map(|(since, _)| *since + timeout);
        deadline.into_iter().chain(self.checks.by_due.first().map(|(due, _)| *due)).min()
    }

    pub(super) fn tried(&mut self, index: usize, trial: Trial, job: Option<Jid>, now: Timestamp) {
        let Some(&Check { since, has_return, has_been_run, due: None }) = self.checks.by_minion.get(&index) else {
            return;
        };
        let entry = &mut self.minions[index].entry;
        entry.job = job.or(entry.job.take());
        if trial == Trial::Passed {
            entry.last_answer = None;
            self.actions.push(Action::Tell(index, TurnCall::Check, true));
            return self.pass(index, (!has_return).then_some(Reason::ReturnLost), now);
        } else if let Trial::NotPassed(answer) = &trial
            && entry.last_answer.as_ref() != Some(answer)
        {
            self.change(index, now, |entry| entry.last_answer = Some(answer.clone()));
        }
        let pause = (now.since(since) / 10).clamp(TRY_EVERY[0], TRY_EVERY[1]);
        // The timeout counts from the job's end.
        let since = if trial == Trial::StillRunning { now } else { since };
        let has_been_run = has_been_run || matches!(trial, Trial::NotPassed(_));
        self.checks.insert(index, Check { since, has_return, has_been_run, due: None }, on_grid(now + pause));
    }
}
