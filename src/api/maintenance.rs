//! A purge's reply, and how things stand after a restore.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    maintenance::HeldWork,
    model::{Jid, Timestamp},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Purge, examples(json!({"purged": ["20261225040856123456"]})))]
pub struct PurgeDocument {
    /// The job, those that it started, and those that looked any of them up.
    pub purged: Vec<Jid>,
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
