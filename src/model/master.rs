//! Which master a call is for, and how each of several masters took it.

use std::{collections::BTreeSet, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Jid;

/// Which Salt master something is of. Replicas with one name serve the same minions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, example = "east")]
pub struct MasterName(Arc<str>);

impl MasterName {
    /// In a call, every master. On a job or an event, that it is of a call to several.
    const ALL: &str = "*";

    pub fn several() -> Self {
        Self(Self::ALL.into())
    }

    /// Stands for a master that was not stored, where it could be any of several.
    pub fn unknown() -> Self {
        Self("unknown".into())
    }

    pub fn is_several(&self) -> bool {
        *self.0 == *Self::ALL
    }

    /// The name of a result that must say which master it is of.
    pub fn qualify(&self, id: &str) -> String {
        format!("{id}@{self}")
    }
}

impl From<String> for MasterName {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl FromStr for MasterName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let is_name = is_plain && (1..=255).contains(&text.len());
        is_name.then(|| Self(text.into())).ok_or("a master's name is 1 to 255 ASCII letters, digits and ._-")
    }
}

impl Deref for MasterName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MasterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A master's name, a list of names, or `*` for all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a master's name, a list of names, or \"*\"")]
pub enum MasterChoice {
    One(MasterName),
    List(Vec<MasterName>),
}

impl MasterChoice {
    /// A list of one counts too, so that a reply's shape does not depend on how many masters there are.
    pub fn is_fan_out(&self) -> bool {
        !matches!(self, Self::One(name) if !name.is_several())
    }
}

/// A master, and in a Salt cluster the peer that has a token or a runner's process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterAddress {
    pub name: MasterName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
}

impl From<MasterName> for MasterAddress {
    fn from(name: MasterName) -> Self {
        Self { name, peer: None }
    }
}

/// How a master took its part of a call to several. Of two statuses the later one stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartStatus {
    #[default]
    Pending,
    NoMinions,
    Accepted,
    Failed,
    Unknown,
}

/// One master's part of a call to several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub status: PartStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The names of the results that come through this master.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub results: Arc<BTreeSet<String>>,
    /// Only this master has syndics, so a minion that no part lists is below it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_the_rest: bool,
    /// The job that runs the runner or the wheel function on this master.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Jid>,
}

impl Part {
    /// Idempotent, and the order does not matter.
    pub fn merge(&mut self, other: &Self) {
        self.status = self.status.max(other.status);
        self.reason = self.reason.take().max(other.reason.clone());
        self.job = self.job.take().max(other.job.clone());
        self.has_the_rest |= other.has_the_rest;
        if !other.results.is_subset(&self.results) {
            Arc::make_mut(&mut self.results).extend(other.results.iter().cloned());
        }
    }
}
