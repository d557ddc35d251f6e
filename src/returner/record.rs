//! What is written to a store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{AuditRecord, End, Event, Jid, Load, Return};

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
    /// For a [`Tap`](super::Tap). A store leaves it out.
    Audit(Arc<AuditRecord>),
}

impl Record {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Load(load) => 512 + serde_json::to_vec(&(&load.arg, &load.kwarg)).map_or(0, |json| json.len()),
            Self::Minions { minions, .. } => minions.iter().map(|minion| 64 + minion.len()).sum(),
            Self::Return(answer) => 256 + answer.value.text().len(),
            Self::End { .. } => 64,
            Self::Event(event) => event.weight(),
            Self::Audit(record) => 512 + record.minions.iter().map(|minion| 32 + minion.len()).sum::<usize>(),
        }
    }
}
