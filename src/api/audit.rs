//! The audit trail's records, and its filters.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::page::Limit;
use crate::{
    audit::{Entry, Filter},
    model::{AuditRecord, EventId, Jid, JobStatus, Map, ResultStatus, Timestamp, rollout::Phase},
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
    /// Of a call that had to wait: its start, once it has one.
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
    #[serde(flatten)]
    #[schema(value_type = CallDocument)]
    pub call: Option<CallDocument>,
    /// Such as a call's `tgt`, a refusal's `reason`, or an account's new `perms`.
    #[schema(value_type = BTreeMap<String, Value>)]
    pub detail: Map,
}

/// What the record of a call adds.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = AuditCall)]
pub struct CallDocument {
    /// As its job shows them, without secrets. Both are absent once the job has been purged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub arg: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = BTreeMap<String, Value>, required = false)]
    pub kwarg: Option<Map>,
    /// Those were over 16 KiB, and are shortened.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub arguments_cut: bool,
    /// When it was asked for, if it has started after a wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub asked_at: Option<Timestamp>,
    /// `null` if it still waits, or has never run.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// `null` where that is not known: its job had expired before saltgate kept this.
    pub status: Option<JobStatus>,
    /// Of a rollout, while it runs or waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub phase: Option<Phase>,
    /// In words, where `status` alone would mislead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
    /// With the filter `minion`: that minion's own result.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub result: Option<ResultStatus>,
}

impl From<Entry> for RecordDocument {
    fn from(Entry { record, approved_by, asked_at, outcome, result }: Entry) -> Self {
        let AuditRecord { id, what, user, from, subject, jid, detail, arguments, .. } = record;
        let arguments_cut = arguments.as_ref().is_some_and(|own| own.is_cut);
        let (arg, kwarg) = arguments.map(|own| (own.arg, own.kwarg)).unzip();
        let call = (what == AuditRecord::CALL).then(|| CallDocument {
            arg,
            kwarg,
            arguments_cut,
            asked_at,
            started_at: outcome.as_ref().and_then(|own| own.started_at),
            ended_at: outcome.as_ref().and_then(|own| own.ended_at),
            status: outcome.as_ref().map(|own| own.status),
            phase: outcome.as_ref().and_then(|own| own.phase),
            reason: outcome.and_then(|own| own.reason),
            result,
        });
        let approved_by = approved_by.iter().map(ToString::to_string).collect();
        let (user, eauth) = user.map(|user| (user.name, user.eauth)).unzip();
        let from = from.map(|from| from.to_string());
        let detail = if let Value::Object(detail) = detail { detail } else { Map::new() };
        Self { id, at: id.time, what, user, eauth, from, subject, jid, approved_by, call, detail }
    }
}
