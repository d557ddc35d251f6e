//! A purge's reply, and how things stand after a restore.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    maintenance::{HeldWork, Purge},
    model::{Jid, Timestamp},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Purge, examples(json!({"purged": ["20261225040856123456"], "stacks": []})))]
pub struct PurgeDocument {
    /// The job, those that it started, and the look-ups and listings that have any of them.
    pub purged: Vec<Jid>,
    /// The stacks that had one of them as a step. `get_attr` no longer finds what that step returned.
    pub stacks: Vec<String>,
}

impl From<Purge> for PurgeDocument {
    fn from(Purge { jobs, stacks }: Purge) -> Self {
        Self { purged: jobs, stacks }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Restore)]
pub struct RestoreDocument {
    /// The time that the database has gone back to. `null` unless that has happened, and no admin has resumed the work.
    #[schema(required)]
    pub went_back_to: Option<Timestamp>,
    /// What waits for that. Only an admin is shown any.
    pub held: Vec<HeldWork>,
}
