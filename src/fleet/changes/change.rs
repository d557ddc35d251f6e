//! One change, as it is stored and shown.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::model::{ChangeOutcome, Jid, MasterName, Timestamp};

/// Its JSON form is stored.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    /// A state that changed something, or that failed.
    #[schema(title = "StateChange")]
    State {
        /// When its run returned.
        at: Timestamp,
        minion: String,
        master: MasterName,
        /// Such as a file's path, or a package's name.
        name: String,
        id: String,
        fun: String,
        sls: String,
        outcome: ChangeOutcome,
        changes: Value,
        comment: String,
        jid: Jid,
        /// `null` for a run that the minion began.
        #[schema(required)]
        user: Option<String>,
        /// Its texts were too long, and are shortened here. Its job has them whole.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        #[schema(required = false)]
        cut: bool,
    },
    /// A grain that has another value in the master's cache.
    #[schema(title = "GrainChange")]
    Grain {
        /// When saltgate saw the new value.
        at: Timestamp,
        minion: String,
        master: MasterName,
        name: String,
        /// `null` where the minion lacked the grain, or lacks it now.
        old: Value,
        new: Value,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    State,
    Grain,
}
