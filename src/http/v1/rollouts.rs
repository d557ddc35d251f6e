//! Following and steering a rollout, approvals, and retries.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use serde_json::json;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{fields::Idempotency, job_reply, jobs::VisibleJob};
use crate::{
    api::{
        jobs::{JobDocument, JobOutline},
        page::Page,
        rollouts::{ApprovalsQuery, Decision, PlanQuery},
    },
    http::{body::Text, extract::Query, problem::Problem, state::Api},
    identity::Principal,
    jobs::Watch,
    model::Jid,
    rollouts::{PlanGroup, Progress},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(get_rollout))
        .routes(routes!(get_plan))
        .routes(routes!(pause_job))
        .routes(routes!(resume_job))
        .routes(routes!(approve_job))
        .routes(routes!(reject_job))
        .routes(routes!(retry_job))
        .routes(routes!(roll_back_job))
        .routes(routes!(take_over_job))
        .routes(routes!(list_approvals))
}

/// A rollout's waves and budget
#[utoipa::path(get, path = "/v1/jobs/{jid}/rollout", tag = "rollouts", params(("jid" = Jid, Path)), responses(
    (status = 200, description = "Where each minion is.", body = Progress, example = json!({
        "total": 3, "failures": 0, "max_failures": 0, "may_approve": false, "groups": [
            {"wave": 1, "stage": "checking", "count": 1, "minions": ["web1"]},
            {"wave": null, "stage": "waiting", "count": 2, "minions": ["web2", "web3"]}]}))))]
async fn get_rollout(
    State(api): State<Api>,
    viewer: Principal,
    VisibleJob(job): VisibleJob,
) -> Result<Json<Progress>, Problem> {
    Ok(Json(api.rollouts.progress(&viewer, &job).await?))
}

/// What a preview would change
///
/// Minions with equal plans are one item, and the largest comes first.
#[utoipa::path(get, path = "/v1/jobs/{jid}/plan", tag = "rollouts", params(("jid" = Jid, Path), PlanQuery), responses(
    (status = 200, description = "A page of the plans.", body = Page<PlanGroup>, example = json!({"next": null, "items": [{
        "count": 2, "minions": ["web1", "web2"], "jid": "20261225040856123456", "states": [{
            "id": "motd", "fun": "file.managed", "name": "/etc/motd", "sls": "base", "outcome": "would_change",
            "comment": "The file /etc/motd is set to be changed", "warnings": [], "changes": {"diff": "-old\n+new\n"},
            "milliseconds": 12.5, "runs": {}}]}]}))))]
async fn get_plan(
    State(api): State<Api>,
    viewer: Principal,
    Query(PlanQuery { limit, cursor }): Query<PlanQuery>,
    VisibleJob(job): VisibleJob,
) -> Result<Json<Page<PlanGroup>>, Problem> {
    let skip = cursor.unwrap_or_default() as usize;
    let plans = api.rollouts.plans(&viewer, &job, skip, limit.to_fetch()).await?;
    Ok(Json(Page::cut(plans, limit, |_| skip + limit.get())))
}

async fn job_now(api: &Api, job: &Watch) -> Result<Response, Problem> {
    Ok(job_reply::reply(api, StatusCode::OK, &api.rollouts.with_turns(job).await?).await?)
}

/// Pause a rollout
///
/// No further minion starts, and those at work finish. It takes what a cancel takes.
#[utoipa::path(post, path = "/v1/jobs/{jid}/pause", tag = "rollouts", params(("jid" = Jid, Path)),
    responses((status = 200, description = "The job, paused.", body = JobDocument), (status = 409)))]
async fn pause_job(
    State(api): State<Api>,
    caller: Principal,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    api.rollouts.pause(&caller, &job).await?;
    job_now(&api, &job).await
}

/// Resume a rollout
///
/// For someone else's you need the right to make its call.
#[utoipa::path(post, path = "/v1/jobs/{jid}/resume", tag = "rollouts", params(("jid" = Jid, Path)),
    responses((status = 200, description = "The job, going on.", body = JobDocument), (status = 409)))]
async fn resume_job(
    State(api): State<Api>,
    caller: Principal,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    api.rollouts.resume_paused(&caller, &job).await?;
    job_now(&api, &job).await
}

async fn comment_in(body: Text) -> Result<Option<String>, Problem> {
    Ok(body.parse_with(Text::optional_fields::<Decision>).await?.comment)
}

/// Approve a job
///
/// It takes the right `approve` and the right to make the call, and you may not be its requester. Where no rule asks
/// for an approval, the requester confirms their own preview in this way.
#[utoipa::path(post, path = "/v1/jobs/{jid}/approve", tag = "rollouts", params(("jid" = Jid, Path)), request_body(content = Option<Decision>, example = json!({"comment": "as agreed"})),
    responses((status = 200, description = "The job, which starts once it has all of its approvals.", body = JobDocument), (status = 409)))]
async fn approve_job(
    State(api): State<Api>,
    caller: Principal,
    VisibleJob(job): VisibleJob,
    body: Text,
) -> Result<Response, Problem> {
    api.rollouts.approve(&caller, &job, comment_in(body).await?).await?;
    job_now(&api, &job).await
}

/// Reject a job
///
/// Whoever could approve it may, and so may its requester.
#[utoipa::path(post, path = "/v1/jobs/{jid}/reject", tag = "rollouts", params(("jid" = Jid, Path)), request_body(content = Option<Decision>, example = json!({"comment": "as agreed"})),
    responses((status = 200, description = "The job, cancelled.", body = JobDocument), (status = 409), (status = 504)))]
async fn reject_job(
    State(api): State<Api>,
    caller: Principal,
    VisibleJob(job): VisibleJob,
    body: Text,
) -> Result<Response, Problem> {
    api.rollouts.reject(&caller, &job, comment_in(body).await?).await?;
    job_now(&api, &job).await
}

/// Have a rollout go on by your rights
///
/// For one whose requester is gone. It takes the right `admin`, and the right to make its call.
#[utoipa::path(post, path = "/v1/jobs/{jid}/take-over", tag = "rollouts", params(("jid" = Jid, Path)),
    responses((status = 200, description = "The job, which stays its requester's.", body = JobDocument), (status = 409)))]
async fn take_over_job(
    State(api): State<Api>,
    admin: Principal,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    api.rollouts.take_over(&admin, &job).await?;
    job_now(&api, &job).await
}

/// Retry a job where it did not succeed
///
/// It leaves out the minions where an earlier retry has succeeded. The new job is your own, and goes by your rights and
/// the present rules.
#[utoipa::path(post, path = "/v1/jobs/{jid}/retry", tag = "rollouts", params(("jid" = Jid, Path), Idempotency), responses(
    (status = 202, description = "The new job as it started.", body = JobDocument,
        headers(("Location" = String, description = "Where the job is."))),
    (status = 409), (status = 422), (status = 504), (status = 507)))]
async fn retry_job(
    State(api): State<Api>,
    caller: Principal,
    key: Idempotency,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    let key = key.of_request(json!(["retry", job.jid()]));
    api.reply_to_call(&api.jobs.calls.retry(&caller, job, key).await?, None).await
}

/// Roll a job back
///
/// It runs the job's `rollback` on each minion that it or a retry was sent to, latest first, with the same steps and
/// check. The new job is your own, and goes by your rights and the present rules.
#[utoipa::path(post, path = "/v1/jobs/{jid}/rollback", tag = "rollouts", params(("jid" = Jid, Path), Idempotency), responses(
    (status = 202, description = "The new job as it started.", body = JobDocument,
        headers(("Location" = String, description = "Where the job is."))),
    (status = 409), (status = 422), (status = 504), (status = 507)))]
async fn roll_back_job(
    State(api): State<Api>,
    caller: Principal,
    key: Idempotency,
    VisibleJob(job): VisibleJob,
) -> Result<Response, Problem> {
    let key = key.of_request(json!(["rollback", job.jid()]));
    api.reply_to_call(&api.rollouts.roll_back(&caller, job, key).await?, None).await
}

/// List what waits for you
#[utoipa::path(get, path = "/v1/approvals", tag = "rollouts", params(ApprovalsQuery), responses(
    (status = 200, description = "The jobs that you could approve or confirm now, newest first.", body = Page<JobOutline>,
        example = json!({"items": [], "next": null}))))]
async fn list_approvals(
    State(api): State<Api>,
    viewer: Principal,
    Query(ApprovalsQuery { limit, cursor }): Query<ApprovalsQuery>,
) -> Result<Json<Page<JobOutline>>, Problem> {
    let jobs = api.rollouts.awaiting(&viewer, cursor.as_ref(), limit.to_fetch()).await?;
    Ok(Json(Page::cut(jobs, limit, |last| last.jid().clone()).map(|job| JobOutline::from(&*job.peek()))))
}
