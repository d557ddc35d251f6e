//! A job's results, a page at a time.

use std::sync::Arc;

use axum::{body::Body, extract::State, http::StatusCode, response::Response};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    document::{self, ResultDocument},
    fields::Limit,
    jobs::VisibleJob,
};
use crate::{
    http::{Api, body::Query, problem::Problem, streamed},
    model::{Functions, Jid, Job, Json, ResultStatus},
    returner::StoreError,
    salt::{Glob, states},
    tasks::Offload,
};

/// It is tried on each of the job's minions.
const MAX_GLOB_BYTES: usize = 1024;

static READING: Offload = Offload::new(2);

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
    /// Gives the return of a state run as `parts`, in the place of `return`.
    #[serde(default)]
    #[param(required = false)]
    states: bool,
}

#[derive(Serialize, ToSchema)]
struct NamedResult<'a> {
    /// As in a job's `results`.
    minion: &'a str,
    #[serde(flatten)]
    result: ResultDocument,
    /// With `states=true`, of a return that has a state run in it: one for each of the job's functions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Vec<Part>, required = false)]
    parts: Option<Json>,
}

impl<'a> NamedResult<'a> {
    fn new(job: &Job, name: &'a str) -> Self {
        Self { minion: job.shown_name(name), result: ResultDocument::new(job, name), parts: None }
    }
}

/// What one function has returned: either `states` or `return`.
#[derive(Serialize, ToSchema)]
#[schema(as = ReturnPart)]
struct Part<'a> {
    /// In a job with several functions.
    #[serde(skip_serializing_if = "Option::is_none")]
    fun: Option<&'a str>,
    /// In the order in which they ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    states: Option<Vec<states::State>>,
    #[serde(rename = "return", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    value: Option<&'a Value>,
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
    let job = job.outline().await?;
    let wanted = query.minion.map(|text| (Glob::new(&text), text));
    let passing = job.results().into_iter().filter(|(name, _)| {
        let shown = job.shown_name(name);
        Some(*name) > query.cursor.as_deref()
            && query.status.is_none_or(|status| job.status_of(name) == status)
            && wanted.as_ref().is_none_or(|(glob, text)| text == shown || glob.matches(shown))
    });
    let mut names: Vec<_> = passing.map(|(name, _)| name.to_owned()).take(query.limit.to_fetch()).collect();
    let next = query.limit.cut(&mut names, String::clone);
    let around = [r#"{"items":["#.to_owned(), format!(r#"],"next":{}}}"#, json!(next))];
    let body = match query.states {
        true => with_states(&api, job, names, around).await?,
        false => {
            let item = |job: &Job, name: &str| serde_json::to_string(&NamedResult::new(job, name));
            document::results(&api, &job, names, around, item).await?
        }
    };
    Ok(document::json_response(StatusCode::OK, body))
}

/// The named results between two texts. One return is read at a time, so a page takes little memory.
async fn with_states(
    api: &Api,
    job: Arc<Job>,
    names: Vec<String>,
    [start, end]: [String; 2],
) -> Result<Body, StoreError> {
    let own = |job: &Job, name: &str| job.returns().get(name).filter(|answer| !answer.is_stand_in()).cloned();
    let mut returns = api.jobs.history.loaded(names.iter().filter_map(|name| own(&job, name)).collect());
    streamed::body(async_stream::try_stream! {
        let mut chunk = start.into_bytes();
        for (at, name) in names.iter().enumerate() {
            let mut item = NamedResult::new(&job, name);
            let answer = if own(&job, name).is_some() { returns.try_next().await? } else { None };
            if let Some(answer) = answer {
                if states::may_be_in(answer.value.text()) {
                    let load = job.load.clone();
                    let value = answer.value.clone();
                    item.parts = READING.run(move || parts_of(&load.fun, &value)).await;
                }
                item.result = item.result.with_value(item.parts.is_none().then(|| answer.value.clone()));
            }
            chunk.extend((at > 0).then_some(b','));
            serde_json::to_writer(&mut chunk, &item)?;
            if chunk.len() >= streamed::CHUNK {
                yield std::mem::take(&mut chunk);
            }
        }
        chunk.extend(end.bytes());
        yield chunk;
    })
    .await
}

/// `None` unless one of them is a state run.
fn parts_of(funs: &Functions, value: &Json) -> Option<Json> {
    let value = value.parse_exactly();
    let part = |(fun, own)| {
        let states = states::read(own);
        Part { fun, value: states.is_none().then_some(own), states }
    };
    let parts = Vec::from_iter(states::parts(funs, &value).into_iter().map(part));
    parts.iter().any(|part| part.states.is_some()).then(|| Json::from(&json!(parts)))
}
