//! A job's results, a page at a time.

use axum::{extract::State, http::StatusCode, response::Response};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    document::{self, ResultDocument},
    fields::Limit,
    jobs::VisibleJob,
};
use crate::{
    http::{Api, body::Query, problem::Problem},
    model::{Jid, Job, ResultStatus},
    salt::Glob,
};

/// It is tried on each of the job's minions.
const MAX_GLOB_BYTES: usize = 1024;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_results))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ResultsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    limit: Limit,
    /// The `next` of the page before.
    cursor: Option<String>,
    status: Option<ResultStatus>,
    /// A result's name, or a glob.
    #[param(max_length = 1024)]
    minion: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct NamedResult<'a> {
    /// As in a job's `results`.
    minion: &'a str,
    #[serde(flatten)]
    result: ResultDocument,
}

#[derive(Serialize, ToSchema)]
struct ResultPage<'a> {
    items: Vec<NamedResult<'a>>,
    /// The cursor of the next page; `null` on the last.
    #[schema(required)]
    next: Option<String>,
}

/// List a job's results
#[utoipa::path(get, path = "/v1/jobs/{jid}/results", tag = "jobs", params(("jid" = Jid, Path), ResultsQuery), responses(
    (status = 200, description = "A page of them, by minion.", body = ResultPage, example = json!({"next": null, "items": [
        {"minion": "web1", "status": "succeeded", "return": true, "retcode": 0, "ended_at": "2026-12-25T04:08:56.204800Z"}]}))))]
async fn list_results(
    State(api): State<Api>,
    Query(query): Query<ResultsQuery>,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    if query.minion.as_ref().is_some_and(|glob| glob.len() > MAX_GLOB_BYTES) {
        return Err(Problem::invalid(format!("minion: it may have {MAX_GLOB_BYTES} bytes")));
    }
    let (job, wanted) = (job.outline().await?, query.minion.map(|text| (Glob::new(&text), text)));
    let passing = job.results().into_iter().filter(|(name, _)| {
        let shown = job.shown_name(name);
        Some(*name) > query.cursor.as_deref()
            && query.status.is_none_or(|status| job.status_of(name) == status)
            && wanted.as_ref().is_none_or(|(glob, text)| text == shown || glob.matches(shown))
    });
    let mut names: Vec<_> = passing.map(|(name, _)| name.to_owned()).take(query.limit.to_fetch()).collect();
    let next = query.limit.cut(&mut names, String::clone);
    let around = [r#"{"items":["#.to_owned(), format!(r#"],"next":{}}}"#, json!(next))];
    let item = |job: &Job, name: &str| {
        serde_json::to_string(&NamedResult { minion: job.shown_name(name), result: ResultDocument::new(job, name) })
    };
    Ok(document::json_response(StatusCode::OK, document::results(&api, &job, names, around, item).await?))
}
