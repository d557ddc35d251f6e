//! Saving and running actions, and what became of their schedules.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    calls::DEFAULT_WAIT,
    document::JobDocument,
    fields::{Idempotency, Limit, PageQuery, Seconds, WaitQuery},
};
use crate::{
    actions::{Action, ActionError, Run},
    auth::{Principal, Right},
    http::{
        Api,
        body::{Path, Query, Text},
        problem::Problem,
    },
    model::{
        EventId, Map, MasterName, Timestamp,
        document::{self, Faults},
    },
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_actions))
        .routes(routes!(save_action, get_action, remove_action))
        .routes(routes!(run_action))
        .routes(routes!(list_runs))
}

impl From<ActionError> for Problem {
    fn from(error: ActionError) -> Self {
        match error {
            ActionError::Invalid(faults) => Self::of_faults(&faults),
            ActionError::Job(error) => error.into(),
        }
    }
}

#[derive(ToSchema)]
#[schema(examples(request_example))]
#[expect(dead_code, reason = "it describes what `Actions::save` reads")]
struct ActionRequest {
    description: Option<String>,
    /// By name, as a stack's: `type`, `default`, `allowed_values`, `pattern`, `min`, `max`, `hidden`, `description`.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    parameters: Option<Map>,
    /// As a stack's step, with `get_param`, `list_join` and the fields of a rollout.
    #[schema(value_type = BTreeMap<String, Value>)]
    call: Map,
    schedule: Option<Schedule>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `Actions::save` reads")]
struct Schedule {
    /// Five fields.
    cron: String,
    /// Such as `Europe/Berlin`: UTC unless it is given.
    #[schema(nullable = false)]
    timezone: Option<String>,
    /// `skip`, unless it is `allow`: what to do while the run before has not ended.
    overlap: Option<String>,
    /// How many seconds late a run may start: 60 unless it is given.
    catch_up: Option<f64>,
    paused: Option<bool>,
}

fn request_example() -> Value {
    json!({"description": "Check a web server", "parameters": {"host": {"pattern": "web[0-9]+"}},
        "call": {"tgt": {"get_param": "host"}, "fun": "test.ping"}})
}

#[derive(Serialize, ToSchema)]
#[schema(as = Action, examples(example))]
struct ActionDocument {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    /// With the values of hidden ones masked.
    #[schema(value_type = BTreeMap<String, Value>)]
    parameters: Map,
    #[schema(value_type = BTreeMap<String, Value>)]
    call: Map,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Schedule>)]
    schedule: Option<Map>,
    /// With a schedule: its next five times. Empty while it is paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_runs: Option<Vec<Timestamp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_run: Option<Run>,
    /// Who saved it last. It keeps the rights that they had then.
    user: String,
    eauth: String,
    /// Where it runs, unless its call names a master.
    master: MasterName,
    saved_at: Timestamp,
    /// Whether you have `run.NAME`.
    may_run: bool,
}

fn example() -> Value {
    let mut action = json!({"name": "check-web", "user": "admin", "eauth": "local", "master": "east",
        "saved_at": "2026-12-25T04:08:56.120000Z", "may_run": true});
    ["description", "parameters", "call"].into_iter().for_each(|field| action[field] = request_example()[field].take());
    action
}

impl ActionDocument {
    fn new(action: Action, viewer: &Principal) -> Self {
        let Action { name, document, saved_by, saved_at, master, next_runs, last_run } = action;
        let map = |field: &str| document[field].as_object().cloned();
        Self {
            may_run: viewer.may_run(&name),
            name,
            description: document["description"].as_str().map(str::to_owned),
            parameters: map("parameters").unwrap_or_default(),
            call: map("call").unwrap_or_default(),
            schedule: map("schedule"),
            next_runs,
            last_run,
            user: saved_by.name,
            eauth: saved_by.eauth,
            master,
            saved_at,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ActionsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    limit: Limit,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ActionPage {
    items: Vec<ActionDocument>,
    /// The cursor of the next page; `null` on the last.
    #[schema(required)]
    next: Option<String>,
}

/// List actions
#[utoipa::path(get, path = "/v1/actions", tag = "actions", params(ActionsQuery), responses(
    (status = 200, description = "Those that you may run, by name. An admin gets all.", body = ActionPage,
        example = json!({"items": [example()], "next": null}))))]
async fn list_actions(
    State(api): State<Api>,
    viewer: Principal,
    Query(ActionsQuery { limit, cursor }): Query<ActionsQuery>,
) -> Result<Json<ActionPage>, Problem> {
    let mut actions = api.actions.list(&viewer, &cursor.unwrap_or_default(), limit.to_fetch()).await?;
    let next = limit.cut(&mut actions, |last| last.name.clone());
    Ok(Json(ActionPage {
        items: actions.into_iter().map(|action| ActionDocument::new(action, &viewer)).collect(),
        next,
    }))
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
    api.auth.check_right(&admin, Right::Admin, "save an action")?;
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

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ActionRun {
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    parameters: Map,
    /// How long to wait for the job's end: 60 unless it is given.
    wait: Option<Seconds>,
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
        let run: ActionRun = if body.text.trim().is_empty() { ActionRun::default() } else { body.fields()? };
        body.check_arguments(run.parameters.values()).map(|()| run)
    };
    let ActionRun { parameters, wait } = body.parse_with(read).await?;
    let key = key.of_request(json!(["action", name, parameters]));
    let watch = api.actions.run(&caller, &name, parameters.into(), key).await?;
    api.reply_to_call(&watch, Some(wait.or(query.wait).map_or(DEFAULT_WAIT, |seconds| seconds.0))).await
}

#[derive(Serialize, ToSchema)]
struct RunPage {
    items: Vec<Run>,
    /// The cursor of the next page; `null` on the last.
    #[schema(value_type = Option<String>, required)]
    next: Option<EventId>,
}

/// List what became of a schedule's times
#[utoipa::path(get, path = "/v1/actions/{name}/runs", tag = "actions", params(("name" = String, Path, example = "check-web"), PageQuery),
    responses((status = 200, description = "Newest first.", body = RunPage, example = json!({"next": null, "items": [{
        "due_at": "2026-12-25T02:30:00.000000Z", "outcome": "started", "at": "2026-12-25T02:30:00.012000Z", "jid": "20261225023000004000"}]}))))]
async fn list_runs(
    State(api): State<Api>,
    viewer: Principal,
    Path(name): Path<String>,
    Query(PageQuery { limit, cursor }): Query<PageQuery>,
) -> Result<Json<RunPage>, Problem> {
    let mut items = api.actions.runs(&viewer, &name, cursor.map(|cursor| cursor.time), limit.to_fetch()).await?;
    let next = limit.cut(&mut items, |last| EventId::before(last.due_at));
    Ok(Json(RunPage { items, next }))
}
