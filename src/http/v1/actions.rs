//! Saving and running actions, and what became of their schedules.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use serde_json::json;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::fields::Idempotency;
use crate::{
    actions::Run,
    api::{
        actions::{self, ActionDocument, ActionRequest, ActionRun, ActionsQuery},
        jobs::JobDocument,
        page::{Page, PageQuery},
        wait::{DEFAULT_WAIT, WaitQuery},
    },
    http::{
        body::Text,
        extract::{Path, Query},
        problem::Problem,
        state::Api,
    },
    identity::{Principal, acl::Right},
    model::{
        EventId,
        document::{self, Faults},
    },
    policy::check_right,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_actions))
        .routes(routes!(save_action, get_action, remove_action))
        .routes(routes!(run_action))
        .routes(routes!(list_runs))
}

/// List actions
#[utoipa::path(get, path = "/v1/actions", tag = "actions", params(ActionsQuery), responses(
    (status = 200, description = "Those that you may run, by name. An admin gets all.", body = Page<ActionDocument>,
        example = json!({"items": [actions::example()], "next": null}))))]
async fn list_actions(
    State(api): State<Api>,
    viewer: Principal,
    Query(ActionsQuery { limit, cursor }): Query<ActionsQuery>,
) -> Result<Json<Page<ActionDocument>>, Problem> {
    let found = api.actions.list(&viewer, &cursor.unwrap_or_default(), limit.to_fetch()).await?;
    Ok(Json(Page::cut(found, limit, |last| last.name.clone()).map(|action| ActionDocument::new(action, &viewer))))
}

/// Save an action
///
/// It takes the right `admin`, and the right to make the call. A 422 lists every problem in `errors`.
#[utoipa::path(put, path = "/v1/actions/{name}", tag = "actions", params(("name" = String, Path, example = "check-web")),
    request_body(content((ActionRequest = "application/json"), (ActionRequest = "application/yaml"))),
    responses((status = 200, description = "It was replaced.", body = ActionDocument), (status = 201, description = "It is new.", body = ActionDocument)))]
async fn save_action(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
    body: Text,
) -> Result<(StatusCode, Json<ActionDocument>), Problem> {
    check_right(&admin, Right::Admin, "save an action")?;
    let read = |body: &Text| {
        let mut faults = Faults::default();
        Ok((document::read(&body.text, body.is_json(), &mut faults).map_err(Problem::malformed)?, faults))
    };
    let (document, faults) = body.parse_off_runtime(read).await?;
    let status =
        if api.actions.save(&admin, &name, document, faults).await? { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(ActionDocument::new(api.actions.read(&admin, &name).await?, &admin))))
}

/// Look up an action
#[utoipa::path(get, path = "/v1/actions/{name}", tag = "actions", params(("name" = String, Path, example = "check-web")),
    responses((status = 200, description = "The action.", body = ActionDocument)))]
async fn get_action(
    State(api): State<Api>,
    viewer: Principal,
    Path(name): Path<String>,
) -> Result<Json<ActionDocument>, Problem> {
    Ok(Json(ActionDocument::new(api.actions.read(&viewer, &name).await?, &viewer)))
}

/// Remove an action
///
/// It takes the right `admin`.
#[utoipa::path(delete, path = "/v1/actions/{name}", tag = "actions", params(("name" = String, Path, example = "check-web")),
    responses((status = 204, description = "It is gone. Its jobs stay.")))]
async fn remove_action(
    State(api): State<Api>,
    admin: Principal,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    api.actions.remove(&admin, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Run an action
///
/// It takes the right `run.NAME`. The call goes by the rights that it was saved with and through the rules, and the job is yours.
#[utoipa::path(post, path = "/v1/actions/{name}/run", tag = "actions", params(("name" = String, Path, example = "check-web"), WaitQuery, Idempotency),
    request_body(content = Option<ActionRun>, example = json!({"parameters": {"host": "web1"}})), responses(
        (status = 200, description = "The finished job, whether it succeeded or not.", body = JobDocument),
        (status = 202, description = "The job so far: it has not ended within `wait`, or it waits for an approval.", body = JobDocument,
            headers(("Location" = String, description = "Where the job is."))),
        (status = 409), (status = 504), (status = 507)))]
async fn run_action(
    State(api): State<Api>,
    caller: Principal,
    Path(name): Path<String>,
    query: WaitQuery,
    key: Idempotency,
    body: Text,
) -> Result<Response, Problem> {
    let read = |body: &Text| {
        let run: ActionRun = body.optional_fields()?;
        body.check_arguments(run.parameters.values()).map(|()| run)
    };
    let ActionRun { parameters, wait } = body.parse_with(read).await?;
    let key = key.of_request(json!(["action", name, parameters]));
    let watch = api.actions.run(&caller, &name, parameters.into(), key).await?;
    api.reply_to_call(&watch, Some(wait.or(query.wait).map_or(DEFAULT_WAIT, |seconds| seconds.0))).await
}

/// List what became of a schedule's times
#[utoipa::path(get, path = "/v1/actions/{name}/runs", tag = "actions", params(("name" = String, Path, example = "check-web"), PageQuery),
    responses((status = 200, description = "Newest first.", body = Page<Run>, example = json!({"next": null, "items": [{
        "due_at": "2026-12-25T02:30:00.000000Z", "outcome": "started", "at": "2026-12-25T02:30:00.012000Z", "jid": "20261225023000004000"}]}))))]
async fn list_runs(
    State(api): State<Api>,
    viewer: Principal,
    Path(name): Path<String>,
    Query(PageQuery { limit, cursor }): Query<PageQuery>,
) -> Result<Json<Page<Run>>, Problem> {
    let runs = api.actions.runs(&viewer, &name, cursor.map(|cursor| cursor.time), limit.to_fetch()).await?;
    Ok(Json(Page::cut(runs, limit, |last| EventId::before(last.due_at))))
}
