//! Adds records to a job, and makes those that tell of its notes and its end.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{JobState, News, Role, rollout};
use crate::{
    model::{End, Event, Jid, Job, Load, Note, RawEvent, Reason, Timestamp},
    returner::Record,
};

const LOST_RETURNS: &str = "saltgate was away while the job ran, and the master's job cache keeps no returns. A minion \
    without one may well have succeeded.";

impl JobState {
    /// Adds a record to the job, and tells whether it was news.
    pub(super) fn absorb(&mut self, record: &Record) -> bool {
        let names = match record {
            _ if self.is_followed() => &[],
            Record::Minions { minions, .. } => &minions[..],
            Record::Return(answer) => std::slice::from_ref(&answer.minion),
            _ => &[],
        };
        let job = &mut self.job;
        self.new_results.extend(names.iter().filter(|name| !job.knows(name)).cloned());
        let earlier = match record {
            Record::Return(answer) => job.returns().get(&answer.minion).cloned(),
            _ => None,
        };
        match record {
            Record::Load(load) if load.authority > job.load.authority => Arc::make_mut(job).save_load(load.clone()),
            Record::Minions { minions, .. } if !minions.iter().all(|minion| job.knows(minion)) => {
                Arc::make_mut(job).expect(minions.iter().cloned());
            }
            Record::Return(answer) if Arc::make_mut(job).record(answer.clone()) => {
                self.sizes.replace(earlier.as_ref(), answer);
                self.supervision.note_return(&answer.minion);
                self.news.iter_mut().for_each(|news| news.push(News::Returned(answer.minion.clone())));
            }
            Record::Return(answer) if rollout::completes(job, answer) => {
                self.sizes.replace(earlier.as_ref(), answer);
                Arc::make_mut(job).replace(answer.clone());
            }
            Record::End { end, .. } => Arc::make_mut(job).finish(*end),
            Record::Event(event) if let Some(note) = Note::of(event) => Arc::make_mut(job).notes.add(note),
            _ => return false,
        }
        true
    }

    pub(super) fn minions(&self, minions: Vec<String>) -> Record {
        Record::Minions { jid: self.job.jid().clone(), minions }
    }

    /// The load and the silent minions. A minion that has answered already is stored by its return.
    pub(super) fn opening_records(&self) -> Vec<Record> {
        records_of(&self.job).take(2).collect()
    }

    pub(super) fn explain(&mut self, reason: Reason, minions: impl IntoIterator<Item = String>) {
        self.reasons.extend(minions.into_iter().map(|minion| (minion, reason)));
    }

    /// The end of a job whose minions have all answered. Its time comes from the returns, so that two replicas that
    /// both end the job make the same event.
    pub(super) fn natural_end(&self) -> Option<End> {
        let is_due = self.role == Role::Driver && !self.has_ended() && self.holds == 0 && self.is_complete();
        Some(End { at: is_due.then(|| self.last_return())?? + Duration::from_micros(1), cancelled: false })
    }

    pub(super) fn last_return(&self) -> Option<Timestamp> {
        self.job.returns().values().map(|answer| answer.ended_at).max()
    }

    pub(super) fn end(&mut self, end: End) -> Vec<Record> {
        let end = End { at: end.at.max(self.job.load.started_at), cancelled: end.cancelled || self.cancels > 0 };
        Arc::make_mut(&mut self.job).finish(end);
        let lost = (self.lost_returns && !self.job.silent().is_empty()).then(|| LOST_RETURNS.to_owned());
        let drained = std::mem::take(&mut self.drained);
        let mut note = Note { reason: self.reason.take().or(lost), drained, ..Note::default() };
        for (minion, reason) in std::mem::take(&mut self.reasons) {
            if self.job.silent().contains(&minion) {
                note.reasons.entry(reason).or_default().insert(minion);
            }
        }
        // The event first: on another replica, a job's stream closes when it hears of the end.
        vec![self.end_event(note, end.at), Record::End { jid: self.job.jid().clone(), end }]
    }

    pub(super) fn end_event(&mut self, note: Note, at: Timestamp) -> Record {
        let summary = self.job.summary();
        let status = summary.status();
        let counts = summary.counts;
        let mut data = json!({"status": status, "succeeded": counts.succeeded, "failed": counts.failed, "silent": counts.silent()});
        if let Some(purpose) = self.job.load.cause.purpose {
            data["purpose"] = json!(purpose);
        }
        self.note(Note::END, data, note, at)
    }

    pub(super) fn note_follow_up(&mut self, later: &Load) -> Option<Record> {
        let jid = Some(later.jid.clone());
        let notes = &self.job.notes;
        let (kind, note) = match later.cause.rollback_of {
            _ if notes.retries.contains(&later.jid) || notes.rollbacks.contains(&later.jid) => return None,
            Some(_) => (Note::ROLLBACK, Note { rolled_back_by: jid, ..Note::default() }),
            None => (Note::RETRY, Note { retried_by: jid, ..Note::default() }),
        };
        Some(self.note(kind, json!({}), note, later.started_at))
    }

    /// Adds a note to the job, and gives the event that tells of it.
    pub(super) fn note(&mut self, kind: &str, data: Value, note: Note, at: Timestamp) -> Record {
        let jid: Jid = self.job.jid().clone();
        let parts = [json!({"jid": jid}), data, json!(note)];
        let fields = parts.iter().filter_map(Value::as_object).flatten();
        let data = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
        Arc::make_mut(&mut self.job).notes.add(note);
        let event = RawEvent::new(Note::tag(&jid, kind), Value::Object(data)).stamped(at);
        Record::Event(Arc::new(Event::of_job(event, at, &self.job.load)))
    }
}

/// The records that add up to a job: its load, its silent minions, its returns and its end.
pub fn records_of(job: &Job) -> impl Iterator<Item = Record> {
    let minions = Record::Minions { jid: job.jid().clone(), minions: job.silent().iter().cloned().collect() };
    let returns = job.returns().values().cloned().map(Record::Return);
    let end = job.end().map(|end| Record::End { jid: job.jid().clone(), end });
    [Record::Load(job.load.clone()), minions].into_iter().chain(returns).chain(end)
}
