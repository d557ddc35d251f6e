//! Looking up, following and cancelling jobs, and posting their returns.

use std::time::Duration;

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    document::{self, JobDocument, JobOrOutline, JobOutline, SummaryDocument},
    events::{EventDocument, EventPage, STREAM_EXAMPLE},
    fields::{Idempotency, Limit, PageQuery, Seconds},
};
use crate::{
    auth::Principal,
    http::{
        Api,
        body::{Path, Query, Text},
        problem::Problem,
        sse, streamed,
    },
    jobs::{JobError, PostedLoad, Watch},
    model::{Client, Jid, JobStatus, MasterName, Origin, ResultStatus, Timestamp},
    returner::JobFilter,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs))
        .routes(routes!(get_job))
        .routes(routes!(job_events))
        .routes(routes!(cancel_job))
        .routes(routes!(post_return))
}

/// The job of the path's jid, if the caller may see it.
pub(super) struct VisibleJob(pub Watch);

impl FromRequestParts<Api> for VisibleJob {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let viewer = Principal::from_request_parts(parts, api).await?;
        let Path(jid) = Path::<String>::from_request_parts(parts, api).await?;
        let jid = jid.parse().map_err(Problem::not_found)?;
        Ok(Self(match api.jobs.history.watch(&viewer, &jid).await {
            Err(unseen @ JobError::NotFound(_)) => {
                api.jobs.rollouts.watch_as_approver(&viewer, &jid).await?.ok_or(unseen)?
            }
            other => other?,
        }))
    }
}

impl Api {
    /// Waits for a job's end: for `patience` at most, and no longer than saltgate runs.
    pub(in crate::http) async fn wait_for(&self, job: &Watch, patience: Duration) {
        let _ = tokio::time::timeout(patience, self.shutdown.closing.run_until_cancelled(job.ended())).await;
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct JobsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<Jid>,
    status: Option<JobStatus>,
    /// A function's name, or a glob.
    fun: Option<String>,
    /// A minion that was expected, or that answered; or a glob.
    minion: Option<String>,
    /// That minion's own result, where `status` is the whole job's.
    result: Option<ResultStatus>,
    user: Option<String>,
    client: Option<Client>,
    origin: Option<Origin>,
    /// Of this master, alone or among several.
    master: Option<MasterName>,
    /// Started at this time or later.
    since: Option<Timestamp>,
    /// Started before this time.
    until: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
struct JobPage {
    items: Vec<SummaryDocument>,
    /// The cursor of the next page; `null` on the last.
    #[schema(value_type = Option<String>, required)]
    next: Option<Jid>,
}

/// List jobs, newest first
///
/// With a glob or a `result`, a page may be short, or even empty, and still have a `next`.
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(JobsQuery), responses(
    (status = 200, description = "A page of the jobs that you may see.", body = JobPage, example = json!({"items": [document::summary_example()], "next": null}))))]
async fn list_jobs(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<JobsQuery>,
) -> Result<Json<JobPage>, Problem> {
    let JobsQuery { limit, cursor: before, status, fun, minion, result, user, client, origin, master, since, until } =
        query;
    let filter =
        JobFilter { before, status, fun, minion, user, owner: None, scope: None, client, origin, master, since, until };
    let (mut jobs, stopped_at) = api.jobs.history.search(&viewer, filter, result, limit.to_fetch()).await?;
    let next = limit.cut(&mut jobs, |last| last.load.jid.clone()).or(stopped_at);
    let items = jobs.iter().zip(api.jobs.rollouts.counts(&jobs).await).map(|(job, own)| SummaryDocument::new(job, own));
    Ok(Json(JobPage { items: items.collect(), next }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct JobQuery {
    /// Wait this many seconds at most for the job to end.
    wait: Option<Seconds>,
    /// With `false`, the job comes without its `results`.
    results: Option<bool>,
}

/// Look up a job
#[utoipa::path(get, path = "/v1/jobs/{jid}", tag = "jobs", params(("jid" = Jid, Path), JobQuery),
    responses((status = 200, description = "The job, ended or not.", body = inline(JobOrOutline), example = json!(document::example()))))]
async fn get_job(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<JobQuery>,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    if let Some(Seconds(patience)) = query.wait {
        let _permit = api.stream_permit(&viewer)?;
        tokio::select! {
            () = api.wait_for(&job, patience) => {}
            () = viewer.ended() => return Err(Problem::unauthorized("token_ended", "the token ended, or its permissions changed, while this request waited")),
        }
    }
    let job = job.outline().await?;
    if query.results == Some(false) {
        return Ok(Json(JobOutline::from(&*job)).into_response());
    }
    Ok(document::reply(&api, StatusCode::OK, &job).await?)
}

/// A job's events
///
/// With `Accept: text/event-stream`, a stream from the job's first event, or from `Last-Event-ID`, to its end.
#[utoipa::path(get, path = "/v1/jobs/{jid}/events", tag = "jobs", params(("jid" = Jid, Path), PageQuery), responses(
    (status = 200, description = "Oldest first.", content((EventPage = "application/json"), (String = "text/event-stream", example = json!(STREAM_EXAMPLE))))))]
async fn job_events(
    State(api): State<Api>,
    viewer: Principal,
    headers: HeaderMap,
    Query(query): Query<PageQuery>,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    if sse::is_wanted(&headers) {
        let events = api.jobs.events.job_stream(&viewer, &job, sse::last_event_id(&headers));
        return Ok(api.stream_permit(&viewer)?.stream(sse::GREETING, sse::native_frame, events, Some(job)));
    }
    let mut events = api.jobs.history.job_events(&job, query.cursor, query.limit.to_fetch());
    let limit = query.limit.get();
    let page = streamed::body(async_stream::try_stream! {
        let mut chunk = Vec::from(r#"{"items":["#);
        let mut count = 0;
        let mut last = None;
        let mut next = None;
        while let Some(event) = events.try_next().await? {
            if count == limit {
                next = last;
                break;
            }
            chunk.extend((count > 0).then_some(b','));
            serde_json::to_writer(&mut chunk, &EventDocument::from(&*event))?;
            count = count + 1;
            last = Some(event.id);
            if chunk.len() >= streamed::CHUNK {
                yield std::mem::take(&mut chunk);
            }
        }
        chunk.extend(format!(r#"],"next":{}}}"#, serde_json::json!(next)).bytes());
        yield chunk;
    });
    Ok(document::json_response(StatusCode::OK, page.await?))
}

/// Stop a job where it runs
///
/// A job that has ended stays as it is. For someone else's job you need `saltutil.kill_job` on its minions, or the
/// right to run its runner.
#[utoipa::path(post, path = "/v1/jobs/{jid}/cancel", tag = "jobs", params(("jid" = Jid, Path)),
    responses((status = 200, description = "The job, which has ended.", body = JobDocument), (status = 422), (status = 504)))]
async fn cancel_job(
    State(api): State<Api>,
    caller: Principal,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    api.jobs.calls.cancel(&caller, &job).await?;
    Ok(document::reply(&api, StatusCode::OK, &job.outline().await?).await?)
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"jid": "20261225040856123456"})))]
struct Posted {
    jid: Jid,
}

/// Post a return from outside
///
/// It takes the permission `@returns`.
#[utoipa::path(post, path = "/v1/returns", tag = "jobs", params(Idempotency), request_body = PostedLoad, responses(
    (status = 201, description = "It is stored, unless it said `nocache`.", body = Posted), (status = 404), (status = 409), (status = 507)))]
async fn post_return(
    State(api): State<Api>,
    poster: Principal,
    key: Idempotency,
    body: Text,
) -> Result<Response, Problem> {
    let (load, key) =
        body.parse_with(|body| Ok((body.fields_with_data::<PostedLoad>("return")?, key.of("return", body)?))).await?;
    let jid = api.jobs.calls.post_return(&poster, load, key).await?;
    Ok((StatusCode::CREATED, document::location(&jid), Json(Posted { jid })).into_response())
}
