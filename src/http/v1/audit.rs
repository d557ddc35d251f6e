//! Reading the audit trail.

use axum::{
    Json,
    body::Body,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::csv;
use crate::{
    api::{
        audit::{AuditQuery, RecordDocument},
        page::Page,
    },
    audit,
    db::DbError,
    http::{
        extract::{Query, accepts},
        problem::Problem,
        state::Api,
    },
    identity::{Principal, acl::Right},
    policy::check_right,
};

const COLUMNS: [&str; 9] = ["at", "what", "user", "eauth", "from", "subject", "jid", "approved_by", "detail"];
const ROWS_AT_ONCE: usize = 1000;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(read_audit))
}

async fn read_records(api: &Api, filter: &audit::Filter, limit: usize) -> Result<Vec<RecordDocument>, DbError> {
    let records = api.audit.page(filter, limit).await?;
    let calls =
        Vec::from_iter(records.iter().filter(|record| record.what == "call").filter_map(|call| call.jid.as_ref()));
    let approvals = api.audit.approvals(&calls).await?;
    Ok(records.into_iter().map(|record| RecordDocument::new(record, &approvals)).collect())
}

/// Read the audit trail
///
/// It takes the right `audit`. With `Accept: text/csv` it is a table of all records that pass the filters.
#[utoipa::path(get, path = "/v1/audit", tag = "administration", params(AuditQuery), responses(
    (status = 200, description = "Newest first.", content(
        (Page<RecordDocument> = "application/json", example = json!({"next": null, "items": [{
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
        yield csv::written(vec![COLUMNS.map(Value::from).into()]);
        while let Some(last) = records.last() {
            filter.before = Some(last.id);
            yield csv::written(records.iter().map(row).collect());
            records = read_records(&api, &filter, ROWS_AT_ONCE).await?;
        }
    };
    Ok(csv::download("audit", Body::from_stream(futures_util::TryStreamExt::map_err(chunks, |error: DbError| error))))
}

fn row(record: &RecordDocument) -> Vec<Value> {
    let mut fields = json!(record);
    fields["approved_by"] = record.approved_by.join(" ").into();
    COLUMNS.map(|name| fields[name].take()).into()
}
