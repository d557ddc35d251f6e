//! What is written to a store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{AuditRecord, End, Event, Findings, Jid, Load, Note, Return, rollout::StepKind};

/// One fact to store. Its JSON form is the spool's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Load(Arc<Load>),
    /// Adds to the minions that the job waits for.
    Minions {
        jid: Jid,
        minions: Vec<String>,
    },
    Return(Arc<Return>),
    End {
        jid: Jid,
        end: End,
    },
    /// An id is stored once. The [note](crate::model::Note::of) that it tells of is stored with its job.
    Event(Arc<Event>),
    /// This and the next are for a [`Tap`](super::Tap). A store leaves them out.
    Audit(Arc<AuditRecord>),
    Findings(Arc<Findings>),
}

impl Record {
    /// The job that it is of.
    pub fn jid(&self) -> Option<&Jid> {
        match self {
            Self::Load(load) => Some(&load.jid),
            Self::Minions { jid, .. } | Self::End { jid, .. } => Some(jid),
            Self::Return(answer) => Some(&answer.jid),
            Self::Event(event) => event.jid.as_ref(),
            Self::Audit(record) => record.jid.as_ref(),
            Self::Findings(findings) => Some(&findings.jid),
        }
    }

    pub fn starts_rollout(&self) -> bool {
        let Self::Event(event) = self else { return false };
        Note::of(event).and_then(|note| note.step).is_some_and(|step| step.step == StepKind::Started)
    }

    pub fn is_for_a_tap(&self) -> bool {
        matches!(self, Self::Audit(_) | Self::Findings(_))
    }

    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Load(load) => 512 + serde_json::to_vec(&(&load.arg, &load.kwarg)).map_or(0, |json| json.len()),
            Self::Minions { minions, .. } => minions.iter().map(|minion| 64 + minion.len()).sum(),
            Self::Return(answer) => 256 + answer.value.text().len(),
            Self::End { .. } => 64,
            Self::Event(event) => event.weight(),
            Self::Findings(findings) => findings.weight(),
            Self::Audit(record) => 512 + record.minions.iter().map(|minion| 32 + minion.len()).sum::<usize>(),
        }
    }
}
