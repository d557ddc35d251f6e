//! Every change of a job's state.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use super::{Effects, Input, JobState, Role, records_of};
use crate::{
    model::{End, NEVER_SENT, Note, Reason},
    returner::Record,
};

/// How often the job cache is asked for a trimmed return.
const FETCH_ATTEMPTS: u8 = 8;

impl JobState {
    pub fn apply(&mut self, input: Input, now: Instant) -> Effects {
        let mut effects = Effects::default();
        let mut end = None;
        let was_behind = self.is_behind;
        match input {
            Input::Published { minions, timing } => {
                let is_news = self.absorb(&self.minions(minions));
                if is_news || !(self.role == Role::Opening && self.announced) {
                    effects.records = self.opening_records();
                }
                self.drive(timing, now);
            }
            Input::Refused { why, at } => {
                self.role = Role::Driver;
                self.reason = Some(format!("{NEVER_SENT}: {why}."));
                effects.records = self.opening_records();
                end = Some(End { at, cancelled: false });
            }
            Input::Announced { load, minions, missing } => {
                let opens = !self.is_a_job();
                self.announced = true;
                self.explain(Reason::UnknownMinion, missing);
                effects.records.extend(load.map(Record::Load).into_iter().chain([self.minions(minions)]));
                effects.records.retain(|record| self.absorb(record));
                // The master announces a job well before it answers the publish, so storing need not wait for that.
                if opens {
                    effects.records = self.opening_records();
                }
            }
            Input::Completed(load) => {
                effects.records.extend(Some(Record::Load(load)).filter(|record| self.absorb(record)));
            }
            Input::Held => self.holds += 1,
            Input::Released => self.holds = self.holds.saturating_sub(1),
            Input::Found(results) => effects.records.extend(self.find(results)),
            Input::Part { master, part } => effects.records = self.note_part(master, part),
            Input::Sending(names) => self.await_again(&names, now),
            Input::PartFailed { master, part, names } => effects.records = self.fail_part(master, part, names),
            Input::BatchProgress(progress) => effects.records.extend(self.follow_batch(progress, now)),
            Input::Returned { answer, has_more } => {
                let answer = self.before_check(answer);
                let is_first = !self.job.returns().contains_key(&answer.minion);
                if has_more && is_first {
                    effects.fetch = self.trimmed.is_empty();
                    self.trimmed.insert(answer.minion.clone(), 0);
                }
                effects.records.extend(Some(Record::Return(answer)).filter(|record| self.absorb(record)));
                // The last return has come after the job's end, so a new end event corrects the first.
                if let Some(end) =
                    self.job.end().filter(|end| is_first && !end.cancelled && self.job.silent().is_empty())
                {
                    let at = self.last_return().unwrap_or(end.at).max(end.at) + Duration::from_micros(1);
                    effects.records.push(self.end_event(Note::default(), at));
                }
            }
            Input::Progressed(minion, progress) if self.job.silent().contains(&minion) => {
                let known = Arc::make_mut(&mut self.job).progress.entry(minion).or_default();
                *known = progress.max(*known);
            }
            Input::Progressed(..) => {}
            Input::Fetched { asked, found } => {
                let asked: HashSet<_> = asked.into_iter().collect();
                self.trimmed.retain(|minion, misses| {
                    *misses += u8::from(asked.contains(minion));
                    !(asked.contains(minion) && found.contains(minion)) && *misses < FETCH_ATTEMPTS
                });
            }
            Input::StartedChild(child) => {
                let note = Note { child: Some(child.jid.clone()), ..Note::default() };
                effects.records.push(self.note(Note::CHILD, json!({}), note, child.started_at));
            }
            Input::Loaded(stored) => {
                records_of(&stored).for_each(|record| _ = self.absorb(&record));
                Arc::make_mut(&mut self.job).notes.merge(&stored.notes);
                // An end that was relayed may not be stored yet.
                self.is_behind = !self.has_ended() && self.told_counts.is_some();
            }
            Input::Relayed(record) => self.take_relayed(&record),
            // Also after the end, since a late return corrects the status.
            Input::Missed => self.is_behind = true,
            Input::Followed(timing) => self.drive(timing, now),
            Input::TakenOver { timing, survived, lost_returns } if self.role == Role::Follower => {
                self.announced = true;
                if self.news.is_none() {
                    effects.records = self.abandon_pending_parts();
                }
                // Some may have come since the driver was lost.
                self.new_results = self.job.results().into_iter().map(|(name, _)| name.to_owned()).collect();
                self.drive(timing, now);
                self.take_over(survived, lost_returns, now);
            }
            Input::TakenOver { .. } => {}
            Input::Probed { gone, idle } => self.probed(Some((gone, idle)), now),
            Input::ProbeFailed => self.probed(None, now),
            Input::RolloutBegan => {
                self.holds += 1;
                self.news = Some(Vec::new());
            }
            Input::Stepped(steps) => effects.records = self.note_steps(steps),
            Input::Settled(minions) => self.settle(minions),
            Input::TurnAdvanced(data, at) => effects.records.push(self.note(Note::STEP, data, Note::default(), at)),
            Input::Drained(minions) => self.drained = minions,
            Input::FollowedUp(later) => effects.records.extend(self.note_follow_up(&later)),
            Input::RolloutEnded { cancelled, reason, at } => {
                self.holds = self.holds.saturating_sub(1);
                self.news = None;
                self.reason = reason.or(self.reason.take());
                end = cancelled.then_some(End { at, cancelled });
            }
            Input::Deposed => self.depose(),
            Input::TimedOut(at) => end = Some(End { at, cancelled: false }),
            Input::CancelBegan => self.cancels += 1,
            Input::KillAnswered { killed, idle } => {
                self.explain(Reason::NotRunning, idle);
                self.explain(Reason::Killed, killed);
            }
            Input::KillMissed(minions) => self.reasons.extend(minions),
            Input::CancelFailed => self.cancels = self.cancels.saturating_sub(1),
            Input::Cancelled { reason, at } => {
                self.cancels = self.cancels.saturating_sub(1);
                self.reason = reason.or(self.reason.take());
                end = Some(End { at, cancelled: true });
            }
        }
        if let Some(end) = end.or_else(|| self.natural_end()).filter(|_| !self.has_ended()) {
            effects.end = self.end(end);
        }
        effects.fell_behind = self.is_behind && !was_behind;
        effects.new_results = std::mem::take(&mut self.new_results);
        effects
    }
}
