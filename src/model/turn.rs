//! What a rollout knows of a minion's turn, beside the minion's return.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Jid, ResultStatus};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Turn {
    /// What a pending minion waits for. A result shows it as its `reason`.
    #[serde(skip)]
    pub waits_for: Option<String>,
    /// The steps before and after its job that have begun.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<TurnStep>,
    /// Of a check that has not passed: what its last try returned, as text and cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub last_answer: Option<String>,
    /// Its `before` has begun, and neither this job nor a later one has finished its `after`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// Present once a rollback of the job has begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub rolled_back: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TurnStep {
    /// Such as `before[0]`.
    pub name: String,
    pub fun: String,
    /// `pending`, `succeeded` or `failed`.
    pub status: ResultStatus,
    /// The step's own job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    /// Why it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Such as `web1, web2 and 3 more`.
pub fn few_names<T: AsRef<str>>(names: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(most).map(|name| name.as_ref().to_owned())).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
