use serde::{Deserialize, Serialize};

use crate::model::{Jid, Timestamp};

/// What became of a due time.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = ScheduledRun)]
pub struct Run {
    pub due_at: Timestamp,
    /// Of several that were missed: the last. `due_at` is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    pub outcome: Outcome,
    /// When that was known.
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// While it is queued: the job of the run before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Jid>,
    /// Of one that was queued and has not started yet: when its wait ended. `catch_up` counts from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Timestamp>,
}

impl Run {
    /// One that has not been sent.
    pub fn waiting(due_at: Timestamp) -> Self {
        Self {
            due_at,
            until: None,
            outcome: Outcome::Starting,
            at: Timestamp::now(),
            jid: None,
            reason: None,
            waits_for: None,
            released_at: None,
        }
    }

    pub fn queued(&self, earlier: Timestamp, job: Jid) -> Self {
        let reason = format!("it waits for the run of {earlier} to end, which is job {job}");
        Self { reason: Some(reason), waits_for: Some(job), ..Self::waiting(self.due_at) }
    }

    pub fn released(&self) -> Self {
        Self { released_at: Some(Timestamp::now()), ..Self::waiting(self.due_at) }
    }

    pub fn started(&self, jid: Jid) -> Self {
        Self { outcome: Outcome::Started, jid: Some(jid), ..Self::waiting(self.due_at) }
    }

    pub fn ended(&self, outcome: Outcome, why: impl ToString) -> Self {
        Self { outcome, reason: Some(why.to_string()), ..Self::waiting(self.due_at) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RunOutcome)]
pub enum Outcome {
    /// With a `jid` it is being sent. Without, it waits for its next try, or for the run before it.
    Starting,
    /// Its job tells how it went.
    Started,
    Skipped,
    Missed,
    Refused,
    Unknown,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
