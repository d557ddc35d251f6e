//! Reading the audit trail.

use axum::{
    Json,
    body::Body,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{csv, fields::Limit};
use crate::{
    auth::{Principal, Right, audit},
    db::DbError,
    http::{
        Api,
        body::{Query, accepts},
        problem::Problem,
    },
    model::{AuditRecord, EventId, Jid, Map, Timestamp},
};

const COLUMNS: [&str; 9] = ["at", "what", "user", "eauth", "from", "subject", "jid", "approved_by", "detail"];
const ROWS_AT_ONCE: usize = 1000;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(read_audit))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct AuditQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<EventId>,
    /// A name under any eauth, or `EAUTH:NAME`.
    user: Option<String>,
    /// Such as `login`, `call`, `refusal`, `approved` or `add key`.
    what: Option<String>,
    /// Only the calls that were for this minion.
    minion: Option<String>,
    jid: Option<Jid>,
    /// At this time or later.
    since: Option<Timestamp>,
    /// Before this time.
    until: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = AuditRecord)]
struct RecordDocument {
    #[schema(value_type = String)]
    id: EventId,
    at: Timestamp,
    what: String,
    /// `null` for a stranger who gave no name. A command on the gateway's host has the eauth `host`.
    #[schema(required)]
    user: Option<String>,
    #[schema(required)]
    eauth: Option<String>,
    /// The address that the request came from.
    #[schema(required)]
    from: Option<String>,
    /// The function that was called, the thing that was changed, or what was refused.
    #[schema(required)]
    subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jid: Option<Jid>,
    /// Of a call that was approved: each approver, as `EAUTH:NAME`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    approved_by: Vec<String>,
    /// Such as a call's `tgt`, a refusal's `reason`, or an account's new `perms`.
    #[schema(value_type = BTreeMap<String, Value>)]
    detail: Map,
}

#[derive(Serialize, ToSchema)]
struct AuditPage {
    items: Vec<RecordDocument>,
    /// The cursor of the next page; `null` on the last.
    #[schema(value_type = Option<String>, required)]
    next: Option<EventId>,
}

async fn page(api: &Api, filter: &audit::Filter, limit: usize) -> Result<Vec<RecordDocument>, DbError> {
    let records = api.audit.page(filter, limit).await?;
    let calls =
        Vec::from_iter(records.iter().filter(|record| record.what == "call").filter_map(|call| call.jid.as_ref()));
    let approvals = api.audit.approvals(&calls).await?;
    let document = |AuditRecord { id, what, user, from, subject, jid, detail, .. }| {
        let own = approvals.iter().filter(|approval| what == "call" && approval.jid == jid);
        let approved_by = own.filter_map(|approval| Some(approval.user.as_ref()?.to_string())).collect();
        let (user, eauth) = user.map(|user| (user.name, user.eauth)).unzip();
        let from = from.map(|from| from.to_string());
        let detail = if let Value::Object(detail) = detail { detail } else { Map::new() };
        RecordDocument { id, at: id.time, what, user, eauth, from, subject, jid, approved_by, detail }
    };
    Ok(records.into_iter().map(document).collect())
}

/// Read the audit trail
///
/// It takes the right `audit`. With `Accept: text/csv` it is a table of all records that pass the filters.
#[utoipa::path(get, path = "/v1/audit", tag = "administration", params(AuditQuery), responses(
    (status = 200, description = "Newest first.", content(
        (AuditPage = "application/json", example = json!({"next": null, "items": [{
            "id": "00065b6f2a1c9d40c1d2e3f405162738", "at": "2026-12-25T04:08:56.123456Z", "what": "call", "user": "ann", "eauth": "oidc",
            "from": "192.0.2.7", "subject": "state.apply", "jid": "20261225040856123456", "approved_by": ["oidc:bob"],
            "detail": {"client": "local", "tgt": "web*", "tgt_type": "glob", "master": "east"}}]})),
        (String = "text/csv", example = json!(COLUMNS.join(",")))))))]
async fn read_audit(
    State(api): State<Api>,
    reader: Principal,
    headers: HeaderMap,
    Query(query): Query<AuditQuery>,
) -> Result<Response, Problem> {
    api.auth.check_right(&reader, Right::Audit, "read the audit trail")?;
    let AuditQuery { limit, cursor: before, user, what, minion, jid, since, until } = query;
    let mut filter = audit::Filter { before, user, what, minion, jid, since, until };
    // So that it shows all that was done before this request, and not a part of it in silence.
    audit::count_strangers();
    api.auth.record_account_changes().await?;
    api.jobs.history.store().await?;
    if !accepts(&headers, csv::MEDIA_TYPE) {
        let mut items = page(&api, &filter, limit.to_fetch()).await?;
        let next = limit.cut(&mut items, |last| last.id);
        return Ok(Json(AuditPage { items, next }).into_response());
    }
    let mut records = page(&api, &filter, ROWS_AT_ONCE).await?;
    let chunks = async_stream::try_stream! {
        yield csv::written(vec![COLUMNS.map(Value::from).into()]);
        while let Some(last) = records.last() {
            filter.before = Some(last.id);
            yield csv::written(records.iter().map(row).collect());
            records = page(&api, &filter, ROWS_AT_ONCE).await?;
        }
    };
    Ok(csv::download("audit", Body::from_stream(futures_util::TryStreamExt::map_err(chunks, |error: DbError| error))))
}

fn row(record: &RecordDocument) -> Vec<Value> {
    let mut fields = json!(record);
    fields["approved_by"] = record.approved_by.join(" ").into();
    COLUMNS.map(|name| fields[name].take()).into()
}
