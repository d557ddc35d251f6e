//! The six call routes. They differ only in what they take, and in whether they wait.

use std::{num::NonZeroUsize, time::Duration};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    document::{self, JobDocument},
    fields::{Idempotency, Seconds},
};
use crate::{
    auth::{Principal, audit},
    http::{Api, body::Text, problem::Problem, sse},
    jobs::Submission,
    model::{Batch, Call, Client, Expression, Functions, LocalOptions, Map, Target, TargetType},
};

const DEFAULT_WAIT: Duration = Duration::from_secs(60);

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(run_local))
        .routes(routes!(start_local))
        .routes(routes!(run_runner))
        .routes(routes!(start_runner))
        .routes(routes!(run_wheel))
        .routes(routes!(start_wheel))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"tgt": "*", "fun": "test.ping"})))]
struct LocalCall {
    tgt: Expression,
    #[serde(default)]
    tgt_type: TargetType,
    fun: Functions,
    /// With several functions, a list for each.
    #[serde(default)]
    arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    kwarg: Map,
    /// Your own labels, kept with the job.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    metadata: Map,
    /// How long a waiting route waits: 60 unless it is given.
    wait: Option<Seconds>,
    /// How long until silent minions are asked whether they still work: the master's `timeout` unless it is given.
    timeout: Option<Seconds>,
    /// How many minions run it at a time.
    #[schema(value_type = Option<BatchSize>)]
    batch: Option<Batch>,
    /// Run it on this many of the minions that are up, picked by chance.
    #[schema(value_type = Option<u32>, minimum = 1)]
    subset: Option<NonZeroUsize>,
}

struct BatchSize;

impl ToSchema for BatchSize {}

impl utoipa::PartialSchema for BatchSize {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Type};
        let count = ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(1));
        let text = ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[0-9.]+%?$")).examples(["25%"]);
        OneOfBuilder::new().description(Some("A count, or a percentage.")).item(count).item(text).into()
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MasterCall {
    fun: String,
    #[serde(default)]
    arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    kwarg: Map,
    /// Your own labels, kept with the job.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    metadata: Map,
    /// How long a waiting route waits: 60 unless it is given.
    wait: Option<Seconds>,
}

trait CallBody: DeserializeOwned + 'static {
    fn into_call(self, client: Client) -> (Call, Option<Seconds>);
}

impl CallBody for LocalCall {
    fn into_call(self, client: Client) -> (Call, Option<Seconds>) {
        let Self { tgt, tgt_type, fun, arg, kwarg, metadata, wait, timeout, batch, subset } = self;
        let options =
            LocalOptions { timeout: timeout.map(|seconds| seconds.0), batch, subset, ..LocalOptions::default() };
        (
            Call {
                client,
                fun,
                arg,
                kwarg,
                metadata,
                target: Some(Target { tgt, tgt_type, delimiter: None }),
                options,
            },
            wait,
        )
    }
}

impl CallBody for MasterCall {
    fn into_call(self, client: Client) -> (Call, Option<Seconds>) {
        (Call { kwarg: self.kwarg, metadata: self.metadata, ..Call::new(client, self.fun, self.arg) }, self.wait)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Waiting,
    Async,
}

impl Api {
    /// The master's `netapi_enable_clients` holds here too, where it is set, under the names that salt-api has.
    fn check_client_is_enabled(&self, call: &Call, is_async: bool) -> Result<(), Problem> {
        let Some(enabled) = &self.options.enabled_clients else { return Ok(()) };
        let name = match &call.options {
            LocalOptions { batch: Some(_), .. } => "local_batch".to_owned(),
            LocalOptions { subset: Some(_), .. } => "local_subset".to_owned(),
            _ => format!("{}{}", call.client, if is_async { "_async" } else { "" }),
        };
        let refusal = || {
            Problem::new(
                StatusCode::FORBIDDEN,
                "client_disabled",
                format!("the master's netapi_enable_clients does not have {name}"),
            )
        };
        enabled.contains(&name).then_some(()).ok_or_else(refusal)
    }
}

async fn call<B: CallBody>(
    api: Api,
    caller: Principal,
    headers: HeaderMap,
    key: Idempotency,
    body: Text,
    client: Client,
    mode: Mode,
) -> Result<Response, Problem> {
    let ((call, wait), idempotency) = body
        .parse_with(move |body| Ok((body.fields::<B>()?.into_call(client), key.of(&client.to_string(), body)?)))
        .await?;
    api.check_client_is_enabled(&call, mode == Mode::Async)
        .inspect_err(|problem| audit::denial(&caller, &call.fun.to_string(), &problem.detail))?;
    let call = api.auth.authorize(&caller, call).await?;
    let seat = (mode == Mode::Waiting && sse::is_wanted(&headers)).then(|| api.take_seat(&caller)).transpose()?;
    let watch = api.jobs.submit(call, Submission { idempotency, ..Submission::default() }).await?;
    let location = document::location(watch.jid());

    if let Some(seat) = seat {
        watch.stored().await?;
        let feed = api.jobs.job_feed(&caller, &watch, None);
        return Ok((location, seat.stream(sse::GREETING, sse::native_frame, feed, Some(watch))).into_response());
    }
    if mode == Mode::Waiting {
        api.wait_for(&watch, wait.map_or(DEFAULT_WAIT, |seconds| seconds.0)).await;
    }
    let job = watch.job().await?;
    let status = if mode == Mode::Waiting && job.end().is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((location, document::reply(status, &job)).into_response())
}

macro_rules! call_routes {
    ($client:ident, $body:ident, $example:tt, $what:literal, $run:ident = $waiting:literal, $start:ident = $async:literal) => {
        #[utoipa::path(post, path = $waiting, tag = "calls", params(Idempotency), summary = concat!("Run ", $what, ", and wait"),
            description = "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes.",
            request_body(content = $body, example = json!($example)),
            responses(
                (status = 200, description = "The finished job, whether it succeeded or not; or its events.", content(
                    (JobDocument = "application/json"),
                    (String = "text/event-stream", example = json!(super::events::STREAM_EXAMPLE)))),
                (status = 202, description = "The job so far: it has not ended within `wait`.", body = JobDocument,
                    headers(("Location" = String, description = "Where the job is."))),
                (status = 404), (status = 409), (status = 504), (status = 507)))]
        async fn $run(State(api): State<Api>, caller: Principal, headers: HeaderMap, key: Idempotency, body: Text) -> Result<Response, Problem> {
            call::<$body>(api, caller, headers, key, body, Client::$client, Mode::Waiting).await
        }

        #[utoipa::path(post, path = $async, tag = "calls", params(Idempotency), summary = concat!("Start ", $what),
            request_body(content = $body, example = json!($example)),
            responses(
                (status = 202, description = "The job as it started. It is stored.", body = JobDocument,
                    headers(("Location" = String, description = "Where the job is."))),
                (status = 404), (status = 409), (status = 504), (status = 507)))]
        async fn $start(State(api): State<Api>, caller: Principal, headers: HeaderMap, key: Idempotency, body: Text) -> Result<Response, Problem> {
            call::<$body>(api, caller, headers, key, body, Client::$client, Mode::Async).await
        }
    };
}

call_routes!(Local, LocalCall, {"tgt": "*", "fun": "test.ping"}, "a function on minions", run_local = "/v1/local", start_local = "/v1/local/async");
call_routes!(Runner, MasterCall, {"fun": "manage.up"}, "a runner on the master", run_runner = "/v1/runner", start_runner = "/v1/runner/async");
call_routes!(Wheel, MasterCall, {"fun": "key.list_all"}, "a wheel function on the master", run_wheel = "/v1/wheel", start_wheel = "/v1/wheel/async");
