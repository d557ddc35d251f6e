//! A job's life, with no I/O. [`JobState::apply`] takes what happened and gives what to store. [`JobState::next`] says
//! what the job's supervisor does now. Live runs, takeovers and backfills all come through here.

mod follower;
mod parts;
mod rollout;
mod supervision;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::supervision::Supervision;
pub use self::{
    rollout::News,
    supervision::{Action, Timing},
};
use crate::{
    model::{
        Authority, Counts, End, Event, Jid, Job, Load, MasterName, Note, Part, Progress, RawEvent, Reason, Return,
        Timestamp, rollout::Steps,
    },
    returner::Record,
    salt::BatchProgress,
};

/// How often the job cache is asked for a trimmed return.
const FETCH_ATTEMPTS: u8 = 8;
const LOST_RETURNS: &str = "saltgate was away while the job ran, and the master's job cache keeps no returns. A minion \
    without one may well have succeeded.";

/// What this replica has to do with a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It has sent the call to the engine, and has no answer yet.
    Opening,
    /// It sees to it that the job ends.
    Driver,
    /// Another replica or a poster ends the job, or has.
    Follower,
}

/// What can happen to a job.
#[derive(Clone, Debug)]
pub enum Input {
    /// The engine has taken the call.
    Published {
        minions: Vec<String>,
        timing: Timing,
    },
    /// The call never reached a minion.
    Refused {
        why: String,
        at: Timestamp,
    },
    /// The job's `new` event names its minions. The master has no key for the `missing` among them.
    Announced {
        load: Option<Arc<Load>>,
        minions: Vec<String>,
        missing: Vec<String>,
    },
    /// More of the job's results are still to be found. It does not end until each of these has its `Released`.
    Held,
    Released,
    /// More results that the job has. One with a reason is not waited for.
    Found(Vec<(String, Option<Reason>)>),
    /// News of one master's part of a call to several. Its results are not waited for until they are `Sending`.
    Part {
        master: MasterName,
        part: Part,
    },
    Sending(Vec<String>),
    /// The master has not taken the call for these results, or has not said so. It is sent nothing more.
    PartFailed {
        master: MasterName,
        part: Part,
        names: Vec<String>,
    },
    /// Salt runs the job as a batch of its own.
    BatchProgress(BatchProgress),
    /// A return, in time or late. If the job cache `has_more` of it, the job's end waits for that.
    Returned {
        answer: Arc<Return>,
        has_more: bool,
    },
    /// A minion has run one more state.
    Progressed(String, Progress),
    /// The job cache was asked for trimmed returns.
    Fetched {
        asked: Vec<String>,
        found: HashSet<String>,
    },
    /// The orchestration or the rollout has started a job.
    StartedChild(Arc<Load>),
    /// The store has this of the job.
    Loaded(Arc<Job>),
    /// Another replica stores this.
    Relayed(Record),
    /// The store may have more of the job than this replica has heard.
    Missed,
    /// This replica drives a job that began elsewhere, or a rollout that has waited.
    Followed(Timing),
    /// The job's driver is gone. An embedded job has not `survived` that. A master without a job cache has `lost_returns`.
    TakenOver {
        timing: Timing,
        survived: bool,
        lost_returns: bool,
    },
    /// Of the minions that were asked, the `gone` do not run the job. The `idle` among them said so.
    Probed {
        gone: Vec<String>,
        idle: Vec<String>,
    },
    /// The master was away, so the minions' silence says nothing.
    ProbeFailed,
    /// A rollout on this replica decides whose turn it is, and when the job is over. It takes the job's [`News`].
    RolloutBegan,
    /// The rollout has taken these steps so far.
    Stepped(Steps),
    /// The rollout no longer waits for these minions.
    Settled(Vec<(String, Reason)>),
    RolloutEnded {
        cancelled: bool,
        reason: Option<String>,
        at: Timestamp,
    },
    /// This replica no longer drives the job: another has taken it over, or its rollout only waits.
    Deposed,
    /// Nobody is left to wait for.
    TimedOut(Timestamp),
    CancelBegan,
    /// What minions answered when they were told to kill the job.
    KillAnswered {
        killed: Vec<String>,
        idle: Vec<String>,
    },
    /// These said that they do not run the job, and may still.
    KillMissed(Vec<(String, Reason)>),
    CancelFailed,
    Cancelled {
        reason: Option<String>,
        at: Timestamp,
    },
}

/// What follows from an [`Input`].
#[derive(Debug, Default)]
pub struct Effects {
    /// To be stored.
    pub records: Vec<Record>,
    /// The job has just ended. These are its end event and its end, to be stored after `records`.
    pub end: Vec<Record>,
    /// Start to fetch [`JobState::trimmed`] returns, until there are none.
    pub fetch: bool,
    /// Read the job from the store.
    pub fell_behind: bool,
    /// Results that the job did not have before, for the audit trail. A follower leaves them to the job's driver.
    pub new_results: Vec<String>,
}

pub struct JobState {
    /// Copied on write, so that a reader's snapshot costs nothing.
    job: Arc<Job>,
    role: Role,
    /// Whether its `new` event has come.
    announced: bool,
    /// How many cancels are under way. If the job ends meanwhile, it ends as cancelled.
    cancels: usize,
    holds: usize,
    /// For a while nobody heard its returns, and its master keeps none.
    lost_returns: bool,
    /// The minions whose return is being fetched whole, and how often it was not there yet.
    trimmed: IndexMap<String, u8>,
    supervision: Supervision,
    /// Why minions have no return, and what to say of the job. Its end makes these public.
    reasons: HashMap<String, Reason>,
    reason: Option<String>,
    /// For the rollout that drives the job, while there is one.
    news: Option<Vec<News>>,
    /// What the driver's end event has said.
    told_counts: Option<Counts>,
    is_behind: bool,
    /// Gathered for [`Effects::new_results`] during one input.
    new_results: Vec<String>,
}

impl JobState {
    pub fn new(job: Job, role: Role) -> Self {
        Self {
            job: Arc::new(job),
            role,
            announced: false,
            cancels: 0,
            holds: 0,
            lost_returns: false,
            trimmed: IndexMap::new(),
            supervision: Supervision::default(),
            reasons: HashMap::new(),
            reason: None,
            news: None,
            told_counts: None,
            is_behind: false,
            new_results: Vec::new(),
        }
    }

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
                self.reason = Some(format!("The job was never sent: {why}."));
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
                // What the job's end event said no longer holds.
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
            Input::Missed => self.is_behind = !self.has_ended(),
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

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    /// Lets go of the values of returns that the store has.
    pub fn unload(&mut self, minions: &[String]) {
        let job = Arc::make_mut(&mut self.job);
        for minion in minions {
            if let Some(answer) = job.returns().get(minion).map(|answer| answer.without_value()) {
                job.replace(Arc::new(answer));
            }
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn is_announced(&self) -> bool {
        self.announced
    }

    /// Whether the engine has taken the call. From then on it is stored.
    pub fn is_a_job(&self) -> bool {
        self.role != Role::Opening || self.announced
    }

    pub fn has_ended(&self) -> bool {
        self.job.end().is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancels > 0 || self.job.end().is_some_and(|end| end.cancelled)
    }

    /// Whether the last expected minion has answered.
    pub fn is_complete(&self) -> bool {
        self.job.silent().is_empty() && !self.job.returns().is_empty() && self.trimmed.is_empty()
    }

    /// Whether the job's load is as good as its `new` event could make it.
    pub fn has_load(&self) -> bool {
        self.job.load.authority >= Authority::Announced
    }

    /// The minions that were sent the job, and have no return.
    pub fn unanswered(&self) -> Vec<String> {
        let was_sent = |minion: &&String| !self.reasons.get(*minion).is_some_and(|reason| reason.is_unsent());
        self.job.silent().iter().filter(was_sent).cloned().collect()
    }

    /// The minions that a batch left out, since they did not answer its ping.
    pub fn missed_ping(&self) -> BTreeSet<String> {
        let all = self.reasons.iter().chain(&self.job.notes.reasons);
        all.filter(|(_, reason)| **reason == Reason::MissedPing).map(|(minion, _)| minion.clone()).collect()
    }

    pub fn silent_with_reasons(&self) -> Vec<(String, Reason)> {
        let reason = |name| self.reasons.get(name).copied().unwrap_or(Reason::NotStarted);
        self.job.silent().iter().map(|name| (name.clone(), reason(name))).collect()
    }

    /// The returns to fetch whole, and how long to wait first: the master caches a return after it fires it.
    pub fn trimmed(&self) -> Option<(Vec<String>, Duration)> {
        let misses = self.trimmed.values().min()?;
        Some((self.trimmed.keys().cloned().collect(), Duration::from_millis(20 << misses)))
    }

    /// Tells whether the record was news.
    fn absorb(&mut self, record: &Record) -> bool {
        let names = match record {
            _ if self.role == Role::Follower && !self.has_ended() => &[],
            Record::Minions { minions, .. } => &minions[..],
            Record::Return(answer) => std::slice::from_ref(&answer.minion),
            _ => &[],
        };
        let job = &mut self.job;
        self.new_results.extend(names.iter().filter(|name| !job.knows(name)).cloned());
        match record {
            Record::Load(load) if load.authority > job.load.authority => Arc::make_mut(job).save_load(load.clone()),
            Record::Minions { minions, .. } if !minions.iter().all(|minion| job.knows(minion)) => {
                Arc::make_mut(job).expect(minions.iter().cloned());
            }
            Record::Return(answer) if Arc::make_mut(job).record(answer.clone()) => {
                self.supervision.note_return(&answer.minion);
                self.news.iter_mut().for_each(|news| news.push(News::Returned(answer.minion.clone())));
            }
            Record::Return(answer) if rollout::completes(job, answer) => Arc::make_mut(job).replace(answer.clone()),
            Record::End { end, .. } => Arc::make_mut(job).finish(*end),
            Record::Event(event) if let Some(note) = Note::of(event) => Arc::make_mut(job).notes.add(note),
            _ => return false,
        }
        true
    }

    fn minions(&self, minions: Vec<String>) -> Record {
        Record::Minions { jid: self.job.jid().clone(), minions }
    }

    /// A minion that has answered already is stored by its return.
    fn opening_records(&self) -> Vec<Record> {
        records_of(&self.job).take(2).collect()
    }

    fn explain(&mut self, reason: Reason, minions: impl IntoIterator<Item = String>) {
        self.reasons.extend(minions.into_iter().map(|minion| (minion, reason)));
    }

    /// Its time comes from the returns, so that two replicas that both end the job make the same event.
    fn natural_end(&self) -> Option<End> {
        let is_due = self.role == Role::Driver && !self.has_ended() && self.holds == 0 && self.is_complete();
        Some(End { at: is_due.then(|| self.last_return())?? + Duration::from_micros(1), cancelled: false })
    }

    fn last_return(&self) -> Option<Timestamp> {
        self.job.returns().values().map(|answer| answer.ended_at).max()
    }

    fn end(&mut self, end: End) -> Vec<Record> {
        let end = End { at: end.at.max(self.job.load.started_at), cancelled: end.cancelled || self.cancels > 0 };
        Arc::make_mut(&mut self.job).finish(end);
        let lost = (self.lost_returns && !self.job.silent().is_empty()).then(|| LOST_RETURNS.to_owned());
        let mut note = Note { reason: self.reason.take().or(lost), ..Note::default() };
        for (minion, reason) in std::mem::take(&mut self.reasons) {
            if self.job.silent().contains(&minion) {
                note.reasons.entry(reason).or_default().insert(minion);
            }
        }
        // The event first: on another replica, a job's stream closes when it hears of the end.
        vec![self.end_event(note, end.at), Record::End { jid: self.job.jid().clone(), end }]
    }

    fn end_event(&mut self, note: Note, at: Timestamp) -> Record {
        let summary = self.job.summary();
        let status = summary.status();
        let counts = summary.counts;
        let mut data = json!({"status": status, "succeeded": counts.succeeded, "failed": counts.failed, "silent": counts.silent()});
        if let Some(purpose) = self.job.load.cause.purpose {
            data["purpose"] = json!(purpose);
        }
        self.note(Note::END, data, note, at)
    }

    /// Adds a note to the job, and gives the event that tells of it.
    fn note(&mut self, kind: &str, data: Value, note: Note, at: Timestamp) -> Record {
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
