//! The call routes. They differ only in what they take, and in whether they wait.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{fields::Idempotency, job_reply};
use crate::{
    api::{
        calls::{CallBody, LocalCall, MasterCall, SshCall},
        events::STREAM_EXAMPLE,
        jobs::JobDocument,
        wait::{DEFAULT_WAIT, WaitQuery},
    },
    audit,
    http::{body::Text, problem::Problem, sse, state::Api},
    identity::Principal,
    jobs::Submission,
    model::Client,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(run_local))
        .routes(routes!(start_local))
        .routes(routes!(run_ssh))
        .routes(routes!(start_ssh))
        .routes(routes!(run_runner))
        .routes(routes!(start_runner))
        .routes(routes!(run_wheel))
        .routes(routes!(start_wheel))
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Waiting,
    Async,
}

async fn call<B: CallBody>(
    api: Api,
    caller: Principal,
    headers: HeaderMap,
    (query, key): (WaitQuery, Idempotency),
    body: Text,
    client: Client,
    mode: Mode,
) -> Result<Response, Problem> {
    let read = move |body: &Text| {
        let request: B = body.fields()?;
        let wait = request.wait().or(query.wait);
        let call = request.into_call(client);
        body.check_arguments(call.arg.iter().chain(call.options.rollout.arguments().flat_map(|(arg, _)| arg)))?;
        Ok((call, wait, key.of(B::KIND.unwrap_or(&client.to_string()), body)?))
    };
    let (call, wait, idempotency) = body.parse_with(read).await?;
    if let Err(why) =
        api.policy.reach.check_enabled(&caller, &call, |clients| clients.check_call(&call, mode == Mode::Async)).await
    {
        audit::denial(&caller, &call.fun.to_string(), &why);
        return Err(Problem::new(StatusCode::FORBIDDEN, "client_disabled", why));
    }
    let call = api.policy.calls.authorize(&caller, call).await?;
    let permit = (mode == Mode::Waiting && sse::is_wanted(&headers)).then(|| api.stream_permit(&caller)).transpose()?;
    let watch = api.jobs.calls.submit(call, Submission { idempotency, ..Submission::default() }).await?;
    if let Some(permit) = permit {
        watch.stored().await?;
        let events = api.jobs.events.job_stream(&caller, &watch, None);
        return Ok((
            job_reply::location(watch.jid()),
            permit.stream(sse::GREETING, sse::native_frame, events, Some(watch)),
        )
            .into_response());
    }
    api.reply_to_call(&watch, (mode == Mode::Waiting).then(|| wait.map_or(DEFAULT_WAIT, |seconds| seconds.0))).await
}

macro_rules! call_routes {
    ($client:ident, $body:ident, $example:tt, $what:literal, $run:ident = $waiting:literal, $start:ident = $async:literal) => {
        #[utoipa::path(post, path = $waiting, tag = "calls", params(WaitQuery, Idempotency), summary = concat!("Run ", $what, ", and wait"),
            description = "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes.",
            request_body(content = $body, example = json!($example)),
            responses(
                (status = 200, description = "The finished job, whether it succeeded or not; or its events.", content(
                    (JobDocument = "application/json"),
                    (String = "text/event-stream", example = json!(STREAM_EXAMPLE)))),
                (status = 202, description = "The job so far: it has not ended within `wait`, or it waits for an approval.", body = JobDocument,
                    headers(("Location" = String, description = "Where the job is."))),
                (status = 404), (status = 409), (status = 504), (status = 507)))]
        async fn $run(State(api): State<Api>, caller: Principal, headers: HeaderMap, query: WaitQuery, key: Idempotency, body: Text) -> Result<Response, Problem> {
            call::<$body>(api, caller, headers, (query, key), body, Client::$client, Mode::Waiting).await
        }

        #[utoipa::path(post, path = $async, tag = "calls", params(Idempotency), summary = concat!("Start ", $what),
            request_body(content = $body, example = json!($example)),
            responses(
                (status = 202, description = "The job as it started. It is stored.", body = JobDocument,
                    headers(("Location" = String, description = "Where the job is."))),
                (status = 404), (status = 409), (status = 504), (status = 507)))]
        async fn $start(State(api): State<Api>, caller: Principal, headers: HeaderMap, query: WaitQuery, key: Idempotency, body: Text) -> Result<Response, Problem> {
            call::<$body>(api, caller, headers, (query, key), body, Client::$client, Mode::Async).await
        }
    };
}

call_routes!(Local, LocalCall, {"tgt": "*", "fun": "test.ping"}, "a function on minions", run_local = "/v1/local", start_local = "/v1/local/async");
call_routes!(Local, SshCall, {"tgt": "*", "fun": "test.ping"}, "a function on the hosts of a roster", run_ssh = "/v1/ssh", start_ssh = "/v1/ssh/async");
call_routes!(Runner, MasterCall, {"fun": "manage.up"}, "a runner on the master", run_runner = "/v1/runner", start_runner = "/v1/runner/async");
call_routes!(Wheel, MasterCall, {"fun": "key.list_all"}, "a wheel function on the master", run_wheel = "/v1/wheel", start_wheel = "/v1/wheel/async");
