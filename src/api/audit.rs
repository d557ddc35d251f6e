//! The audit trail's records, and its filters.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::page::Limit;
use crate::{
    audit::Filter,
    model::{AuditRecord, EventId, Jid, Map, Timestamp},
};

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub cursor: Option<EventId>,
    /// A name under any eauth, or `EAUTH:NAME`.
    pub user: Option<String>,
    /// Such as `login`, `call`, `refusal`, `approved` or `add key`.
    pub what: Option<String>,
    /// Only the calls that were for this minion.
    pub minion: Option<String>,
    pub jid: Option<Jid>,
    /// At this time or later.
    pub since: Option<Timestamp>,
    /// Before this time.
    pub until: Option<Timestamp>,
}

impl From<AuditQuery> for Filter {
    fn from(AuditQuery { cursor: before, user, what, minion, jid, since, until, limit: _ }: AuditQuery) -> Self {
        Self { before, user, what, minion, jid, since, until }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = AuditRecord)]
pub struct RecordDocument {
    #[schema(value_type = String)]
    pub id: EventId,
    pub at: Timestamp,
    pub what: String,
    /// `null` for a stranger who gave no name. A command on the gateway's host has the eauth `host`.
    #[schema(required)]
    pub user: Option<String>,
    #[schema(required)]
    pub eauth: Option<String>,
    /// The address that the request came from.
    #[schema(required)]
    pub from: Option<String>,
    /// The function that was called, the thing that was changed, or what was refused.
    #[schema(required)]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    /// Of a call that was approved: each approver, as `EAUTH:NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub approved_by: Vec<String>,
    /// Such as a call's `tgt`, a refusal's `reason`, or an account's new `perms`.
    #[schema(value_type = BTreeMap<String, Value>)]
    pub detail: Map,
}

impl RecordDocument {
    /// `approvals` may also hold those of other calls.
    pub fn new(record: AuditRecord, approvals: &[AuditRecord]) -> Self {
        let AuditRecord { id, what, user, from, subject, jid, detail, .. } = record;
        let own = approvals.iter().filter(|approval| what == "call" && approval.jid == jid);
        let approved_by = own.filter_map(|approval| Some(approval.user.as_ref()?.to_string())).collect();
        let (user, eauth) = user.map(|user| (user.name, user.eauth)).unzip();
        let from = from.map(|from| from.to_string());
        let detail = if let Value::Object(detail) = detail { detail } else { Map::new() };
        Self { id, at: id.time, what, user, eauth, from, subject, jid, approved_by, detail }
    }
}
