//! How a job runs, and so how it is driven, asked about and stopped.

use serde::{Deserialize, Serialize};

use super::jid::Jid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "KindFields", into = "KindFields")]
pub enum JobKind {
    /// Each of its masters publishes it, or runs it as a runner or a wheel function.
    #[default]
    Plain,
    /// `salt-ssh` runs it, on the hosts of a roster.
    Ssh,
    /// Opened by a posted load. No engine can be asked about it, and a post ends it.
    Posted,
    /// A runner whose steps Salt announces under this id.
    Orchestration(Jid),
    /// A wheel function that changes keys, with how many were already as it would have them.
    KeyChange { keys_before: usize },
    /// It has a ledger, and goes out in waves or after a wait.
    Rollout { over_ssh: bool },
}

/// A kind's fields in a stored load, which people also query by hand.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct KindFields {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ssh: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    posted: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_rollout: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    orchestration: Option<Jid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keys_before: Option<usize>,
}

impl From<KindFields> for JobKind {
    fn from(fields: KindFields) -> Self {
        match fields {
            KindFields { is_rollout: true, ssh, .. } => Self::Rollout { over_ssh: ssh },
            KindFields { posted: true, .. } => Self::Posted,
            KindFields { ssh: true, .. } => Self::Ssh,
            KindFields { orchestration: Some(id), .. } => Self::Orchestration(id),
            KindFields { keys_before: Some(keys_before), .. } => Self::KeyChange { keys_before },
            _ => Self::Plain,
        }
    }
}

impl From<JobKind> for KindFields {
    fn from(kind: JobKind) -> Self {
        let none = Self::default();
        match kind {
            JobKind::Plain => none,
            JobKind::Ssh => Self { ssh: true, ..none },
            JobKind::Posted => Self { posted: true, ..none },
            JobKind::Orchestration(id) => Self { orchestration: Some(id), ..none },
            JobKind::KeyChange { keys_before } => Self { keys_before: Some(keys_before), ..none },
            JobKind::Rollout { over_ssh } => Self { is_rollout: true, ssh: over_ssh, ..none },
        }
    }
}

impl JobKind {
    pub fn is_rollout(&self) -> bool {
        matches!(self, Self::Rollout { .. })
    }

    pub fn uses_ssh(&self) -> bool {
        matches!(self, Self::Ssh | Self::Rollout { over_ssh: true })
    }

    pub fn orchestration(&self) -> Option<&Jid> {
        if let Self::Orchestration(id) = self { Some(id) } else { None }
    }

    pub fn keys_before(&self) -> Option<usize> {
        if let Self::KeyChange { keys_before } = self { Some(*keys_before) } else { None }
    }
}
