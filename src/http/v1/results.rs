//! A job's results, a page at a time.

use std::sync::Arc;

use axum::{body::Body, extract::State, http::StatusCode, response::Response};
use futures_util::{StreamExt, TryStreamExt};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{job_reply, jobs::VisibleJob};
use crate::{
    api::{
        page::{self, Page},
        results::{NamedResult, ResultsQuery, Unchanged, parts_of},
    },
    http::{extract::Query, problem::Problem, state::Api, streamed},
    model::{Abridged, Jid, Job},
    returner::StoreError,
    salt::{Glob, states},
    tasks::Offload,
};

/// The glob is tried on each of the job's minions, so its size is limited.
const MAX_GLOB_BYTES: usize = 1024;

static READING: Offload = Offload::new(2);

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_results))
}

/// List a job's results
#[utoipa::path(get, path = "/v1/jobs/{jid}/results", tag = "jobs", params(("jid" = Jid, Path), ResultsQuery), responses(
    (status = 200, description = "A page of them, by minion.", body = Page<NamedResult>, example = json!({"next": null, "items": [
        {"minion": "web1", "status": "succeeded", "return": true, "retcode": 0, "ended_at": "2026-12-25T04:08:56.204800Z"}]}))))]
async fn list_results(
    State(api): State<Api>,
    Query(query): Query<ResultsQuery>,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    if query.minion.as_ref().is_some_and(|glob| glob.len() > MAX_GLOB_BYTES) {
        return Err(Problem::invalid(format!("minion: it may have {MAX_GLOB_BYTES} bytes")));
    }
    let job = api.rollouts.with_turns(&job).await?;
    let Page { items: names, next } = page_of_names(&job, &query);
    let around = [page::JSON_START.to_owned(), page::json_end(next.as_deref())];
    let body = match query.states || query.unchanged == Some(false) {
        true => with_states(&api, job, names, around, &query).await?,
        false => {
            let item = |job: &Job, name: &str| serde_json::to_string(&NamedResult::new(job, name));
            job_reply::results(&api, &job, names, around, item).await?
        }
    };
    Ok(job_reply::json_response(StatusCode::OK, body))
}

/// The names of the results that the query asks for.
fn page_of_names(job: &Job, query: &ResultsQuery) -> Page<String> {
    let wanted = query.minion.as_ref().map(|text| (Glob::new(text), text));
    let passing = job.results().into_iter().map(|(name, _)| name).filter(|name| {
        let shown = job.shown_name(name);
        Some(*name) > query.cursor.as_deref()
            && query.status.is_none_or(|status| job.status_of(name) == status)
            && wanted.as_ref().is_none_or(|(glob, text)| *text == shown || glob.matches(shown))
    });
    Page::cut(passing.map(str::to_owned).take(query.limit.to_fetch()).collect(), query.limit, String::clone)
}

/// As [`job_reply::results`], with each state run as the query asks for it. Few returns are in memory at a time.
async fn with_states(
    api: &Api,
    job: Arc<Job>,
    names: Vec<String>,
    [start, end]: [String; 2],
    query: &ResultsQuery,
) -> Result<Body, StoreError> {
    let has_parts = query.states;
    let own = |job: &Job, name: &str| job.returns().get(name).filter(|answer| !answer.is_stand_in()).cloned();
    let returns = names.iter().filter_map(|name| own(&job, name)).collect();
    let mut values = match query.unchanged {
        Some(false) => api.jobs.history.clone().abridged(returns),
        _ => api.jobs.history.loaded(returns).map_ok(|answer| Abridged::whole(answer.value.clone())).boxed(),
    };
    streamed::body(async_stream::try_stream! {
        let mut chunk = start.into_bytes();
        for (at, name) in names.iter().enumerate() {
            let mut item = NamedResult::new(&job, name);
            let read = if own(&job, name).is_some() { values.try_next().await? } else { None };
            if let Some(Abridged { value, left_out, microseconds }) = read {
                if has_parts && states::may_be_in(value.text()) {
                    let load = job.load.clone();
                    let value = value.clone();
                    item.parts = READING.run(move || parts_of(&load.fun, &value)).await;
                }
                item.result = item.result.with_value(item.parts.is_none().then_some(value));
                item.unchanged = (left_out > 0).then(|| Unchanged { count: left_out, milliseconds: microseconds as f64 / 1000.0 });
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
