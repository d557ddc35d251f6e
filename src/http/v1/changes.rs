//! What has changed on minions.

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde_json::Value;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::csv::{self, Table};
use crate::{
    api::{
        changes::{ChangePage, ChangesQuery},
        page::Limit,
    },
    db::DbError,
    fleet::FoundChange,
    http::{
        extract::{Query, accepts},
        problem::Problem,
        state::Api,
    },
    identity::Principal,
};

const COLUMNS: [&str; 15] = [
    "at", "minion", "master", "kind", "name", "id", "fun", "sls", "outcome", "changes", "comment", "jid", "user",
    "old", "new",
];

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_changes))
}

/// List what has changed, newest first
///
/// Each state that changed or failed in a job that you may see, and each grain that changed where you may run
/// `grains.items`. With `Accept: text/csv` it is a table of all that pass the filters.
#[utoipa::path(get, path = "/v1/changes", tag = "minions", params(ChangesQuery), responses(
    (status = 200, description = "A page of large changes may be short, and still have a `next`.", content(
        (ChangePage = "application/json", example = json!({"next": null, "items": [{
            "kind": "state", "at": "2026-12-25T04:08:56.204800Z", "minion": "web1", "master": "east", "name": "/etc/motd",
            "id": "motd", "fun": "file.managed", "sls": "base", "outcome": "changed", "changes": {"diff": "New file"},
            "comment": "File /etc/motd updated", "jid": "20261225040856123456", "user": "ann"}]})),
        (String = "text/csv", example = json!(COLUMNS.join(",")))))))]
async fn list_changes(
    State(api): State<Api>,
    viewer: Principal,
    headers: HeaderMap,
    Query(query): Query<ChangesQuery>,
) -> Result<Response, Problem> {
    let is_table = accepts(&headers, csv::MEDIA_TYPE);
    let limit = if is_table { Limit::MAX } else { query.limit }.get();
    let mut search = api.fleet.search_changes(&viewer, query.into()).await?;
    let mut page = search.next_page(limit).await?;
    if !is_table {
        let items = page.into_iter().map(|found| found.change).collect();
        let next = search.before.map(|cursor| cursor.to_string());
        return Ok(Json(ChangePage { items, next, incomplete: search.is_incomplete }).into_response());
    }
    // A table has no place to say that it lacks rows.
    if search.is_incomplete {
        return Err(DbError::Converting("the changes of earlier jobs are still being read").into());
    }
    let chunks = async_stream::try_stream! {
        let mut table = Table::new(COLUMNS);
        loop {
            for found in page {
                if let Some(chunk) = table.add(&row(&found)).await {
                    yield chunk;
                }
            }
            if search.before.is_none() {
                break;
            }
            page = search.next_page(limit).await?;
        }
        yield table.finish();
    };
    Ok(csv::download("changes", chunks))
}

fn row(found: &FoundChange) -> [Value; COLUMNS.len()] {
    let mut fields = found.change.parse();
    COLUMNS.map(|name| fields.get_mut(name).map(Value::take).unwrap_or_default())
}
