//! Folds records into one change for each job, which is what every store writes.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Record;
use crate::{
    model::{Client, Counts, End, Event, EventId, Jid, Load, MASTER, Note, Return},
    salt::JobTag,
};

/// Sorted, so that all writers lock in one order.
#[derive(Default)]
pub struct Batch<'a> {
    pub jobs: BTreeMap<&'a Jid, Change<'a>>,
    pub events: BTreeMap<EventId, &'a Event>,
    /// A load is stored only if its job has none.
    pub claim: bool,
}

#[derive(Default)]
pub struct Change<'a> {
    pub load: Option<&'a Load>,
    pub end: Option<End>,
    /// Each minion's return, or `None` for one that is only expected.
    pub results: BTreeMap<&'a str, Option<&'a Return>>,
    /// By the event that told of each.
    pub notes: BTreeMap<EventId, Note>,
}

impl<'a> Batch<'a> {
    pub fn of(records: &'a [Record]) -> Self {
        let mut batch = Self::default();
        for record in records {
            match record {
                Record::Load(load) => {
                    let change = batch.jobs.entry(&load.jid).or_default();
                    if change.load.is_none_or(|first| load.authority > first.authority) {
                        change.load = Some(load);
                    }
                }
                Record::Minions { jid, minions } => {
                    let change = batch.jobs.entry(jid).or_default();
                    for minion in minions {
                        change.results.entry(minion).or_default();
                    }
                }
                Record::Return(answer) => {
                    let result = batch.jobs.entry(&answer.jid).or_default().results.entry(&answer.minion).or_default();
                    if result.is_none_or(|first| answer.replaces(first)) {
                        *result = Some(answer);
                    }
                }
                Record::End { jid, end } => {
                    let change = batch.jobs.entry(jid).or_default();
                    change.end = merge_ends(change.end, Some(*end));
                }
                Record::Audit(_) | Record::Findings(_) => {}
                Record::Event(event) => {
                    if let Some((jid, note)) = event.jid.as_ref().zip(Note::of(event)) {
                        batch.jobs.entry(jid).or_default().notes.insert(event.id, note);
                    }
                    batch.events.entry(event.id).or_insert(event);
                }
            }
        }
        batch
    }

    pub fn claiming(load: &'a Arc<Load>) -> Self {
        let change = Change { load: Some(load), ..Change::default() };
        Self { jobs: [(&load.jid, change)].into(), events: BTreeMap::new(), claim: true }
    }
}

pub fn merge_ends(one: Option<End>, other: Option<End>) -> Option<End> {
    one.into_iter().chain(other).reduce(End::merge)
}

/// As much of a minion's result as it takes to count it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResultState {
    Silent,
    Answered { success: bool, provisional: bool },
}

impl ResultState {
    pub fn of(answer: Option<&Return>) -> Self {
        answer
            .map_or(Self::Silent, |answer| Self::Answered { success: answer.success, provisional: answer.provisional })
    }

    /// Whether this replaces what is stored. If so, it also updates `counts`.
    pub fn merge_over(self, stored: Option<Self>, counts: &mut Counts) -> bool {
        match (stored, self) {
            (None, _) => counts.total += 1,
            (Some(Self::Silent), Self::Answered { .. }) => {}
            (Some(Self::Answered { success, provisional: true }), Self::Answered { provisional: false, .. }) => {
                let count = if success { &mut counts.succeeded } else { &mut counts.failed };
                *count = count.saturating_sub(1);
            }
            _ => return false,
        }
        match self {
            Self::Answered { success: true, .. } => counts.succeeded += 1,
            Self::Answered { success: false, .. } => counts.failed += 1,
            Self::Silent => {}
        }
        true
    }
}

/// A minion may well be named `master`: only the job's client tells it from the master itself.
pub fn is_minion(name: &str, client: Option<Client>) -> bool {
    // In a call to several masters, each one's result is `master@NAME`.
    let is_masters = name.strip_prefix(MASTER).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'));
    !is_masters || (name == MASTER && client == Some(Client::Local))
}

/// The job under which events with this tag are usually found. Those need no entry in the index of tags.
pub fn job_in_tag(tag: &str) -> Option<Jid> {
    JobTag::parse(tag).map(|tag| tag.jid)
}

pub fn needs_tag_index(event: &Event) -> bool {
    event.jid.is_none() || event.jid != job_in_tag(&event.tag)
}
