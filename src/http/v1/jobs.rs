//! Looking up, following and cancelling jobs, and posting their returns.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, State},
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, TryStreamExt};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{fields::Idempotency, job_reply};
use crate::{
    api::{
        events::{self, EventDocument},
        jobs::{self, JobDocument, JobOrOutline, JobOutline, JobQuery, JobsQuery, Posted, SummaryDocument},
        maintenance::PurgeDocument,
        page::{self, Limit, Page, PageQuery},
        wait::Seconds,
    },
    http::{
        body::Text,
        extract::{Path, Query},
        problem::Problem,
        sse,
        state::Api,
        streamed,
    },
    identity::Principal,
    jobs::{JobError, PostedLoad, Wanted, Watch},
    model::{Event, Jid},
    returner::StoreError,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs))
        .routes(routes!(get_job, purge_job))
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
                api.rollouts.watch_as_approver(&viewer, &jid).await?.ok_or(unseen)?
            }
            other => other?,
        }))
    }
}

/// List jobs, newest first
///
/// It has those that you have approved or rejected too. With a glob, a `result`, `metadata`, `search` or `parent`, a page
/// may be short, or even empty, and still have a `next`.
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(JobsQuery), responses(
    (status = 200, description = "A page of the jobs that you may see.", body = Page<SummaryDocument>, example = json!({"items": [jobs::summary_example()], "next": null}))))]
async fn list_jobs(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<JobsQuery>,
) -> Result<Json<Page<SummaryDocument>>, Problem> {
    let limit = query.limit;
    let result = query.result;
    let wanted = Wanted { metadata: query.metadata.clone(), text: query.search.clone(), parent: query.parent.clone() };
    let (found, stopped_at) = api.rollouts.search(&viewer, query.into(), result, &wanted, limit.to_fetch()).await?;
    let page = Page::cut(found, limit, |last| last.load.jid.clone());
    let counts = api.rollouts.counts(&page.items).await;
    let items = page.items.iter().zip(counts).map(|(job, counts)| SummaryDocument::new(job, counts)).collect();
    Ok(Json(Page { items, next: page.next.or(stopped_at.map(|jid| jid.to_string())) }))
}

/// Look up a job
#[utoipa::path(get, path = "/v1/jobs/{jid}", tag = "jobs", params(("jid" = Jid, Path), JobQuery),
    responses((status = 200, description = "The job, ended or not.", body = inline(JobOrOutline), example = json!(jobs::example()))))]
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
    if query.results == Some(false) {
        return Ok(Json(JobOutline::from(&*job.outline().await?)).into_response());
    }
    Ok(job_reply::reply(&api, StatusCode::OK, &api.rollouts.with_turns(&job).await?).await?)
}

/// Remove a job for good
///
/// It takes the right `admin`, and the job must have ended. Its arguments, returns, events and changes go, with the jobs
/// that it started, the look-ups and listings that have it, and what a stack took from it. The audit trail keeps who ran
/// which function where, and how that ended.
#[utoipa::path(delete, path = "/v1/jobs/{jid}", tag = "jobs", params(("jid" = Jid, Path)),
    responses((status = 200, description = "It is gone.", body = PurgeDocument), (status = 409)))]
async fn purge_job(
    State(api): State<Api>,
    admin: Principal,
    Path(jid): Path<String>,
) -> Result<Json<PurgeDocument>, Problem> {
    let jid = jid.parse().map_err(Problem::not_found)?;
    Ok(Json(api.purges.purge(&admin, &jid).await?.into()))
}

/// A job's events
///
/// With `Accept: text/event-stream`, a stream from the job's first event, or from `Last-Event-ID`, to its end.
#[utoipa::path(get, path = "/v1/jobs/{jid}/events", tag = "jobs", params(("jid" = Jid, Path), PageQuery), responses(
    (status = 200, description = "Oldest first.", content((Page<EventDocument> = "application/json", example = json!(events::page_example())), (String = "text/event-stream", example = json!(events::STREAM_EXAMPLE))))))]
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
    let events = api.jobs.history.job_events(&job, query.cursor, query.limit.to_fetch());
    Ok(job_reply::json_response(StatusCode::OK, event_page(events, query.limit).await?))
}

/// Writes a page one event at a time, since each may hold a large return.
async fn event_page(
    mut events: impl Stream<Item = Result<Arc<Event>, StoreError>> + Send + Unpin + 'static,
    limit: Limit,
) -> Result<Body, StoreError> {
    streamed::body(async_stream::try_stream! {
        let mut chunk = Vec::from(page::JSON_START);
        let mut count = 0;
        let mut last = None;
        let mut next = None;
        while let Some(event) = events.try_next().await? {
            if count == limit.get() {
                next = last;
                break;
            }
            chunk.extend((count > 0).then_some(b','));
            serde_json::to_writer(&mut chunk, &EventDocument::from(&*event))?;
            count += 1;
            last = Some(event.id.to_string());
            if chunk.len() >= streamed::CHUNK {
                yield std::mem::take(&mut chunk);
            }
        }
        chunk.extend(page::json_end(next.as_deref()).bytes());
        yield chunk;
    })
    .await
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
    Ok(job_reply::reply(&api, StatusCode::OK, &api.rollouts.with_turns(&job).await?).await?)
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
    Ok((StatusCode::CREATED, job_reply::location(&jid), Json(Posted { jid })).into_response())
}
