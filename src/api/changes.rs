//! What has changed on minions, and its filters. A change itself is `fleet`'s own `Change`.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::Limit;
use crate::{
    fleet::{Change, ChangeFilter, ChangeKind},
    model::{ChangeOutcome, EventId, Json, MasterName, Timestamp},
};

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub cursor: Option<EventId>,
    /// A minion's id, or a glob.
    pub minion: Option<String>,
    /// A state's name, such as a file's path, a file in a state's folder, or a grain's name; or a glob.
    pub name: Option<String>,
    /// A state's SLS, or a glob.
    pub sls: Option<String>,
    pub kind: Option<ChangeKind>,
    /// Of a state.
    pub outcome: Option<ChangeOutcome>,
    /// At this time or later.
    pub since: Option<Timestamp>,
    /// Before this time.
    pub until: Option<Timestamp>,
    /// Only this master's minions.
    pub master: Option<MasterName>,
}

impl From<ChangesQuery> for ChangeFilter {
    fn from(query: ChangesQuery) -> Self {
        let ChangesQuery { cursor: before, minion, name, sls, kind, outcome, since, until, master, limit: _ } = query;
        Self { before, minion, name, sls, kind, outcome, since, until, master }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChangePage {
    #[schema(value_type = Vec<Change>)]
    pub items: Vec<Json>,
    /// The cursor of the next page; `null` on the last.
    #[schema(required)]
    pub next: Option<String>,
    /// After an upgrade: the jobs from before it are still being read, so their changes may be missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub incomplete: bool,
}
