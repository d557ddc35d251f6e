//! Takes in the records of other replicas. The replica that sent a record stores it.

use std::sync::{Arc, atomic::Ordering};

use tokio::time::Instant;

use super::{Entry, Tracker};
use crate::{
    events::Via,
    jobs::state::{Input, Role},
    model::{Event, Jid, Job, Timestamp},
    returner::Record,
    salt::{JobTag, Stage, progress_in},
};

/// A job that is older than this when its load arrives has had records before.
const FRESH_FOR: std::time::Duration = std::time::Duration::from_secs(2);

impl Tracker {
    pub(super) fn take_relayed(self: &Arc<Self>, record: Record) {
        if record.jid().is_some_and(|jid| self.is_purged(jid)) {
            return;
        }
        let jid = match &record {
            Record::Event(event) => {
                self.journal.bus.publish(event.clone(), Via::AnotherReplica);
                if event.tag == Event::GAP {
                    return self.note_missed_records();
                }
                let tag = &event.tag;
                let changes_job = tag.starts_with("saltgate/") || tag.ends_with("/new") || tag.contains("/prog/");
                event.jid.as_ref().filter(|_| changes_job)
            }
            Record::Load(load) => {
                let is_late =
                    self.table.get(&load.jid).is_none() && Timestamp::now().since(load.started_at) > FRESH_FOR;
                let live = self.follow(Job::new(load.clone()));
                if is_late {
                    self.apply(&live, Input::Missed);
                }
                return self.claims.changed.notify_one();
            }
            Record::Return(answer) => Some(&answer.jid),
            Record::Audit(_) | Record::Findings(_) => None,
            Record::Minions { jid, .. } | Record::End { jid, .. } => Some(jid),
        };
        let Some(jid) = jid.cloned() else { return };
        if !self.apply_relayed(&jid, &record) && record.starts_rollout() {
            // It was not in memory while it waited, and may have to be while it runs.
            let tracker = self.clone();
            self.tasks.spawn(async move {
                if tracker.find(&jid).await.is_ok() {
                    tracker.apply_relayed(&jid, &record);
                }
            });
        }
    }

    /// Tells whether the job is in memory.
    fn apply_relayed(self: &Arc<Self>, jid: &Jid, record: &Record) -> bool {
        let Some(live) = self.table.get(jid) else { return false };
        live.update(|entry| {
            entry.weight += record.weight();
            let Some(input) = self.input_of(entry, record) else { return };
            let is_kept_as_it_came = matches!(input, Input::Relayed(_)) && !matches!(record, Record::Event(_));
            let effects = entry.state.apply(input, Instant::now());
            let is_end = matches!(record, Record::End { .. });
            // Whoever gives the verdict stores what it rests on, since the sender's write may be stuck in its spool.
            let must_store = entry.stores_relayed || (entry.state.role() == Role::Driver && !is_end);
            if is_kept_as_it_came && (!is_end || entry.state.has_ended()) {
                if must_store {
                    entry.ticket = self.journal.recorder.push([record.clone()]);
                } else if is_end {
                    entry.relayed_end.get_or_insert_default();
                }
            }
            self.carry_out(&live, entry, effects, false);
        });
        true
    }

    fn input_of(&self, entry: &mut Entry, record: &Record) -> Option<Input> {
        let job = entry.state.job();
        match record {
            Record::Event(event) if event.tag.contains("/prog/") => {
                let data = event.data.parse();
                let (id, progress) = progress_in(&event.tag, &data)?;
                Some(Input::Progressed(job.name_of(id, &event.master), progress))
            }
            Record::Event(event) if !event.tag.starts_with("saltgate/") => {
                let is_new = JobTag::parse(&event.tag).is_some_and(|tag| tag.stage == Stage::New);
                (entry.stores_relayed && is_new && !job.load.is_fan_out()).then(|| {
                    let missing = serde_json::from_value(event.data.parse()["missing"].take()).unwrap_or_default();
                    Input::Announced { load: None, minions: Vec::new(), missing }
                })
            }
            Record::Return(answer) if entry.stores_relayed => {
                let keeps_returns = |(master, _)| self.masters.capabilities(master).keeps_returns;
                let has_more = answer.is_trimmed() && job.place_of(&answer.minion).is_some_and(keeps_returns);
                Some(Input::Returned { answer: answer.clone(), has_more })
            }
            Record::Return(answer) => {
                if job.returns().get(&answer.minion).is_none_or(|known| answer.replaces(known)) {
                    self.sightings.note_return(job, answer);
                }
                Some(Input::Relayed(record.clone()))
            }
            Record::Event(_) => {
                let input = Input::Relayed(record.clone());
                if entry.stores_relayed {
                    entry.ticket = self.journal.recorder.push([record.clone()]);
                }
                Some(input)
            }
            _ => Some(Input::Relayed(record.clone())),
        }
    }

    /// Any job that another replica drives may have changed unheard.
    fn note_missed_records(self: &Arc<Self>) {
        self.has_missed_records.store(true, Ordering::Relaxed);
        for live in self.table.all() {
            if live.lock().state.role() == Role::Follower {
                self.apply(&live, Input::Missed);
            }
        }
        self.replica().missed().send_replace(());
    }

    /// Whether records of other replicas were lost since the last call.
    pub fn take_missed_records(&self) -> bool {
        self.has_missed_records.swap(false, Ordering::Relaxed)
    }
}
