//! Reading the audit trail.

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::csv::{self, Table};
use crate::{
    api::{
        audit::{AuditQuery, RecordDocument},
        page::Page,
    },
    audit::{self, Entry},
    http::{
        extract::{Query, accepts},
        problem::Problem,
        state::Api,
    },
    identity::{Principal, acl::Right},
    jobs::JobError,
    model::AuditRecord,
    policy::check_right,
};

const COLUMNS: [&str; 17] = [
    "at",
    "what",
    "user",
    "eauth",
    "from",
    "subject",
    "jid",
    "approved_by",
    "detail",
    "arg",
    "kwarg",
    "asked_at",
    "started_at",
    "ended_at",
    "status",
    "phase",
    "result",
];
const ROWS_AT_ONCE: usize = 500;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(read_audit))
}

/// The trail has no outcome of a call that still runs or waits, so its job is asked.
async fn read_records(api: &Api, filter: &audit::Filter, limit: usize) -> Result<Vec<RecordDocument>, JobError> {
    let mut entries = api.audit.page(filter, limit).await?;
    let is_open = |entry: &Entry| entry.record.what == AuditRecord::CALL && entry.outcome.is_none();
    let open =
        Vec::from_iter(entries.iter().filter(|entry| is_open(entry)).filter_map(|entry| entry.record.jid.clone()));
    let mut outcomes = api.jobs.history.outcomes(&open).await?;
    for entry in entries.iter_mut().filter(|entry| is_open(entry)) {
        entry.outcome = entry.record.jid.as_ref().and_then(|jid| outcomes.remove(jid));
        entry.result = entry
            .outcome
            .as_ref()
            .zip(filter.minion.as_ref())
            .and_then(|(own, minion)| own.result_of(minion, |_| false));
    }
    Ok(entries.into_iter().map(Into::into).collect())
}

/// Read the audit trail
///
/// It takes the right `audit`. With `Accept: text/csv` it is a table of all records that pass the filters.
#[utoipa::path(get, path = "/v1/audit", tag = "administration", params(AuditQuery), responses(
    (status = 200, description = "Newest first.", content(
        (Page<RecordDocument> = "application/json", example = json!({"next": null, "items": [{
            "id": "00065b6f2a1c9d40c1d2e3f405162738", "at": "2026-12-25T04:08:56.123456Z", "what": "call", "user": "ann", "eauth": "oidc",
            "from": "192.0.2.7", "subject": "state.apply", "jid": "20261225040856123456", "approved_by": ["oidc:bob"],
            "arg": ["web"], "kwarg": {}, "asked_at": "2026-12-24T16:20:00.123456Z", "started_at": "2026-12-25T04:08:56.123456Z",
            "ended_at": "2026-12-25T04:09:11.204800Z", "status": "succeeded",
            "detail": {"client": "local", "tgt": "web*", "tgt_type": "glob", "master": "east"}}]})),
        (String = "text/csv", example = json!(COLUMNS.join(",")))))))]
async fn read_audit(
    State(api): State<Api>,
    reader: Principal,
    headers: HeaderMap,
    Query(query): Query<AuditQuery>,
) -> Result<Response, Problem> {
    check_right(&reader, Right::Audit, "read the audit trail")?;
    let limit = query.limit;
    let mut filter = audit::Filter::from(query);
    // Store what is still queued, so that the reply has all that happened before this request, or fails.
    audit::count_strangers();
    api.identity.accounts.record_changes().await?;
    api.jobs.history.store().await?;
    if !accepts(&headers, csv::MEDIA_TYPE) {
        let records = read_records(&api, &filter, limit.to_fetch()).await?;
        return Ok(Json(Page::cut(records, limit, |last| last.id)).into_response());
    }
    let mut records = read_records(&api, &filter, ROWS_AT_ONCE).await?;
    let chunks = async_stream::try_stream! {
        let mut table = Table::new(COLUMNS);
        while let Some(last) = records.last() {
            filter.before = Some(last.id);
            for record in records {
                if let Some(chunk) = table.add(&row(&record)).await {
                    yield chunk;
                }
            }
            records = read_records(&api, &filter, ROWS_AT_ONCE).await?;
        }
        yield table.finish();
    };
    Ok(csv::download("audit", chunks))
}

fn row(record: &RecordDocument) -> [Value; COLUMNS.len()] {
    let mut fields = json!(record);
    fields["approved_by"] = record.approved_by.join(" ").into();
    COLUMNS.map(|name| fields[name].take())
}
