//! The contract at its plainest: a list of records, read anew for each question.

use std::{collections::BTreeMap, sync::Arc};

use super::records::runner_load;
use crate::{
    model::{Client, Event, Jid, Job, JobSummary, MASTER, Note, Timestamp},
    returner::{EventFilter, JobFilter, LastJob, Record},
};

#[derive(Default)]
pub struct Model {
    pub records: Vec<Record>,
}

fn jid_of(record: &Record) -> Option<&Jid> {
    match record {
        Record::Load(load) => Some(&load.jid),
        Record::Return(answer) => Some(&answer.jid),
        Record::Minions { jid, .. } | Record::End { jid, .. } => Some(jid),
        Record::Event(event) => event.jid.as_ref(),
        Record::Audit(_) | Record::Findings(_) => None,
    }
}

fn apply(job: &mut Job, record: &Record) {
    match record {
        Record::Load(load) => job.save_load(load.clone()),
        Record::Minions { minions, .. } => job.expect(minions.clone()),
        Record::Return(answer) => drop(job.record(answer.clone())),
        Record::End { end, .. } => job.finish(*end),
        Record::Event(event) => Note::of(event).into_iter().for_each(|note| job.notes.add(note)),
        Record::Audit(_) | Record::Findings(_) => {}
    }
}

impl Model {
    fn records_of(&self, jid: &Jid) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| jid_of(record) == Some(jid))
    }

    pub fn job(&self, jid: &Jid) -> Option<Job> {
        let first = |record: &Record| if let Record::Load(load) = record { Some(load.clone()) } else { None };
        let mut job = Job::new(self.records_of(jid).find_map(first)?);
        self.records_of(jid).for_each(|record| apply(&mut job, record));
        Some(job)
    }

    fn jids(&self) -> Vec<&Jid> {
        let mut jids: Vec<_> = self.records.iter().filter_map(jid_of).collect();
        jids.sort();
        jids.dedup();
        jids
    }

    pub fn jobs(&self, filter: &JobFilter, limit: usize) -> Vec<JobSummary> {
        let passes = |job: &Job| {
            let load = &job.load;
            let time = job.jid().time();
            filter.before.as_ref().is_none_or(|before| load.jid < *before)
                && filter.status.is_none_or(|status| job.summary().status() == status)
                && filter.fun.as_ref().is_none_or(|fun| load.fun.to_string() == *fun)
                && filter.minion.as_ref().is_none_or(|id| job.results().iter().any(|(minion, _)| minion == id))
                && (filter.user.is_none() || load.user == filter.user)
                && (filter.owner.is_none() || load.requester() == filter.owner)
                && filter.client.is_none_or(|client| load.client == client)
                && filter.origin.is_none_or(|origin| load.origin == origin)
                && filter.passes_unindexed(load)
                && filter.since.is_none_or(|since| time >= since)
                && filter.until.is_none_or(|until| time < until)
        };
        let jobs = self.jids().into_iter().rev().filter_map(|jid| self.job(jid));
        jobs.filter(passes).take(limit).map(|job| job.summary()).collect()
    }

    pub fn last_jobs(&self) -> Vec<LastJob> {
        let mut last = BTreeMap::new();
        for jid in self.jids() {
            // A return counts even before its load has come.
            let mut job = self.job(jid).unwrap_or_else(|| Job::new(Arc::new(runner_load(jid))));
            self.records_of(jid).for_each(|record| apply(&mut job, record));
            for answer in job.returns().values() {
                if answer.minion != MASTER || job.load.client == Client::Local {
                    let minion = answer.minion.clone();
                    let fun = answer.fun.clone();
                    let jid = jid.clone();
                    let success = answer.success;
                    let ended_at = answer.ended_at;
                    last.insert((minion.clone(), fun.clone()), LastJob { minion, fun, jid, success, ended_at });
                }
            }
        }
        last.into_values().collect()
    }

    pub fn events(&self, filter: &EventFilter, limit: usize) -> Vec<Arc<Event>> {
        let mut events = BTreeMap::new();
        for record in &self.records {
            if let Record::Event(event) = record {
                events.entry(event.id).or_insert_with(|| event.clone());
            }
        }
        let passes = |event: &Arc<Event>| {
            filter.after.is_none_or(|after| event.id > after)
                && (filter.jid.is_none() || event.jid == filter.jid)
                && filter.tag.as_ref().is_none_or(|tag| event.tag == *tag)
        };
        events.into_values().filter(passes).take(limit).collect()
    }

    pub fn clean(&mut self, before: Timestamp) {
        // Only the first event with an id was stored, so a later one does not take its place.
        let mut ids = std::collections::BTreeSet::new();
        self.records.retain(|record| !matches!(record, Record::Event(event) if !ids.insert(event.id)));
        let stays = |record: &&Record| match (jid_of(record).and_then(|jid| self.job(jid)), record) {
            (Some(job), _) => job.jid().time() >= before || job.end().is_none_or(|end| end.at >= before),
            (None, Record::Event(event)) => event.id.time >= before,
            (None, other) => jid_of(other).is_some_and(|jid| jid.time() >= before),
        };
        self.records = self.records.iter().filter(stays).cloned().collect();
    }
}
