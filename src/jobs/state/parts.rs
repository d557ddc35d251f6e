//! Results that a job learns of after its publish, and each master's part of a call to several.

use super::{JobState, Role};
use crate::{
    model::{MasterName, Note, Part, PartStatus, Reason, UNKNOWN_MINIONS},
    returner::Record,
};

impl JobState {
    pub(super) fn find(&mut self, results: Vec<(String, Option<Reason>)>) -> Option<Record> {
        let names = results.iter().map(|(name, _)| name.clone()).collect();
        let record = Some(self.minions(names)).filter(|record| self.absorb(record));
        for (name, reason) in results {
            match reason {
                Some(reason) => {
                    self.excuse([name.clone()]);
                    self.explain(reason, [name]);
                }
                // The master has no key for a minion below a syndic.
                None if self.reasons.get(&name) == Some(&Reason::UnknownMinion) => _ = self.reasons.remove(&name),
                None => {}
            }
        }
        // Until the engine has taken the call nothing is stored, and then all that is known is.
        record.filter(|_| self.role != Role::Opening || self.announced)
    }

    pub(super) fn note_part(&mut self, master: MasterName, part: Part) -> Vec<Record> {
        let unsent = part
            .results
            .iter()
            .filter(|name| !self.job.knows(name))
            .map(|name| (name.clone(), Some(Reason::NotStarted)));
        let minions = self.find(unsent.collect());
        // With the same time and content, an event is stored once.
        let at = self.last_return().unwrap_or_default().max(self.job.load.started_at);
        let note = Note { masters: [(master, part)].into(), ..Note::default() };
        [self.note(Note::MASTER, serde_json::json!({}), note, at)].into_iter().chain(minions).collect()
    }

    pub(super) fn fail_part(&mut self, master: MasterName, part: Part, mut names: Vec<String>) -> Vec<Record> {
        let reason = if part.status == PartStatus::Unknown { Reason::MasterUnanswered } else { Reason::MasterFailed };
        let planned = self.job.notes.parts.get(&master).map(|known| known.results.clone()).unwrap_or_default();

        // Its failure must show in the job's counts, also where none of its minions is known.
        if names.is_empty() {
            names = if planned.is_empty() {
                vec![master.qualify(UNKNOWN_MINIONS)]
            } else {
                planned.iter().cloned().collect()
            };
        }
        let minions = self.find(names.into_iter().map(|name| (name, Some(reason))).collect());
        minions.into_iter().chain(self.note_part(master, part)).collect()
    }

    /// The driver that is gone may have sent these parts or not, and had more results to add.
    pub(super) fn abandon_pending_parts(&mut self) -> Vec<Record> {
        let is_pending = |master: &&MasterName| {
            self.job.notes.parts.get(*master).is_none_or(|part| part.status == PartStatus::Pending)
        };
        let mut records = Vec::new();
        for master in Vec::from_iter(self.job.load.masters.iter().filter(is_pending).cloned()) {
            let was_planned = self.job.notes.parts.contains_key(&master);
            let (status, reason) = if was_planned {
                (PartStatus::Unknown, Reason::MinionsUnknown)
            } else {
                (PartStatus::Failed, Reason::MasterFailed)
            };
            records.extend(self.find(vec![(master.qualify(UNKNOWN_MINIONS), Some(reason))]));
            let why = Some("the saltgate that took the call stopped while it was sending it".to_owned());
            records.extend(self.note_part(master, Part { status, reason: why, ..Part::default() }));
        }
        records
    }
}
