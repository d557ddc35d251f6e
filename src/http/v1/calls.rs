//! The call routes. They differ only in what they take, and in whether they wait.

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
    fields::{Idempotency, Seconds, WaitQuery},
};
use crate::{
    auth::{Principal, audit},
    http::{Api, body::Text, problem::Problem, sse},
    jobs::{Submission, Watch},
    model::{
        Call, Client, Expression, Functions, LocalOptions, Map, MasterChoice, MasterName, SshOptions, Target,
        TargetType, Timestamp,
        rollout::{self, Batches, Budget, Check, Period, RolloutOptions},
    },
};

pub const DEFAULT_WAIT: Duration = Duration::from_secs(60);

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

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"tgt": "*", "fun": "test.ping"})))]
struct LocalCall {
    /// Your own master, or else that of the replica which takes the request, unless it is given.
    master: Option<MasterChoice>,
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
    /// How many minions run it at a time; or a list of waves, of which the last repeats.
    #[schema(value_type = Option<BatchSize>)]
    batch: Option<Batches>,
    /// How long to wait between waves.
    batch_wait: Option<Period>,
    /// With one failure more, no further minion starts.
    max_failures: Option<Budget>,
    check: Option<Box<Check>>,
    /// A minion that is away gets the job if it is back within this time.
    deliver_within: Option<Period>,
    /// No minion starts before this time.
    not_before: Option<Timestamp>,
    /// No minion starts after this time.
    not_after: Option<Timestamp>,
    /// For a state run: test it first, and wait for an approval of that plan.
    #[serde(default)]
    preview: bool,
    /// Run it on this many of the minions that are up, picked by chance.
    #[schema(value_type = Option<u32>, minimum = 1)]
    subset: Option<NonZeroUsize>,
}

struct BatchSize;

impl ToSchema for BatchSize {}

impl utoipa::PartialSchema for BatchSize {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        let waves = utoipa::openapi::ArrayBuilder::new().items(rollout::count_or_percentage(1));
        rollout::count_or_percentage(1).item(waves.min_items(Some(1)).max_items(Some(100))).into()
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SshCall {
    /// Your own master, or else that of the replica which takes the request, unless it is given.
    master: Option<MasterName>,
    /// Hosts of the roster.
    tgt: Expression,
    /// `glob`, `pcre` or `list`.
    #[serde(default)]
    tgt_type: TargetType,
    fun: String,
    #[serde(default)]
    arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    kwarg: Map,
    /// A file in one of the master's `rosters` folders: the master's own roster unless it is given.
    roster: Option<String>,
    /// Your own labels, kept with the job.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    metadata: Map,
    /// How long a waiting route waits: 60 unless it is given.
    wait: Option<Seconds>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MasterCall {
    /// Your own master, or else that of the replica which takes the request, unless it is given.
    master: Option<MasterChoice>,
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
    /// What tells its requests from those of another route, where the client does not.
    const KIND: Option<&str> = None;

    fn into_call(self, client: Client) -> (Call, Option<Seconds>);
}

impl CallBody for LocalCall {
    fn into_call(self, client: Client) -> (Call, Option<Seconds>) {
        let Self { master, tgt, tgt_type, fun, arg, kwarg, metadata, wait, timeout, batch, subset, .. } = self;
        let Self { batch_wait, max_failures, check, deliver_within, not_before, not_after, preview, .. } = self;
        let rollout = RolloutOptions {
            max_failures,
            check,
            deliver_within,
            not_before,
            not_after,
            preview,
            ..Default::default()
        };
        let timeout = timeout.map(|seconds| seconds.0);
        let batch_wait = batch_wait.map(|pause| pause.0).unwrap_or_default();
        let mut options = LocalOptions { timeout, batch_wait, subset, rollout, ..LocalOptions::default() };
        options.set_batch(batch);
        (
            Call {
                master,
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

impl CallBody for SshCall {
    const KIND: Option<&str> = Some("ssh");

    fn into_call(self, _: Client) -> (Call, Option<Seconds>) {
        let mut call =
            Call::local(Target { tgt: self.tgt, tgt_type: self.tgt_type, delimiter: None }, self.fun, self.arg);
        call.options.ssh = Some(SshOptions { roster_file: self.roster, ..SshOptions::default() });
        (
            Call { master: self.master.map(MasterChoice::One), kwarg: self.kwarg, metadata: self.metadata, ..call },
            self.wait,
        )
    }
}

impl CallBody for MasterCall {
    fn into_call(self, client: Client) -> (Call, Option<Seconds>) {
        (
            Call {
                master: self.master,
                kwarg: self.kwarg,
                metadata: self.metadata,
                ..Call::new(client, self.fun, self.arg)
            },
            self.wait,
        )
    }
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
    let ((call, wait), idempotency) = body
        .parse_with(move |body| {
            let (call, wait) = body.fields::<B>()?.into_call(client);
            body.check_arguments(
                call.arg.iter().chain(call.options.rollout.check.iter().flat_map(|check| &check.arg)),
            )?;
            Ok(((call, wait.or(query.wait)), key.of(B::KIND.unwrap_or(&client.to_string()), body)?))
        })
        .await?;
    if let Err(why) =
        api.auth.check_enabled(&caller, &call, |clients| clients.check_call(&call, mode == Mode::Async)).await
    {
        audit::denial(&caller, &call.fun.to_string(), &why);
        return Err(Problem::new(StatusCode::FORBIDDEN, "client_disabled", why));
    }
    let call = api.auth.authorize(&caller, call).await?;
    let permit = (mode == Mode::Waiting && sse::is_wanted(&headers)).then(|| api.stream_permit(&caller)).transpose()?;
    let watch = api.jobs.calls.submit(call, Submission { idempotency, ..Submission::default() }).await?;
    if let Some(permit) = permit {
        watch.stored().await?;
        let events = api.jobs.events.job_stream(&caller, &watch, None);
        return Ok((
            document::location(watch.jid()),
            permit.stream(sse::GREETING, sse::native_frame, events, Some(watch)),
        )
            .into_response());
    }
    api.reply_to_call(&watch, (mode == Mode::Waiting).then(|| wait.map_or(DEFAULT_WAIT, |seconds| seconds.0))).await
}

impl Api {
    /// The job once it has ended, or else as it is after `wait`. Nobody waits for an approval.
    pub(super) async fn reply_to_call(&self, watch: &Watch, wait: Option<Duration>) -> Result<Response, Problem> {
        if let Some(wait) = wait {
            let _ =
                tokio::time::timeout(wait, self.shutdown.closing.run_until_cancelled(watch.ended_or_awaiting())).await;
        }
        let job = watch.outline().await?;
        let status = if wait.is_some() && job.end().is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        let unread = |cause| Problem::unread(cause).with_jid(job.jid());
        Ok((document::location(job.jid()), document::reply(self, status, &job).await.map_err(unread)?).into_response())
    }
}

macro_rules! call_routes {
    ($client:ident, $body:ident, $example:tt, $what:literal, $run:ident = $waiting:literal, $start:ident = $async:literal) => {
        #[utoipa::path(post, path = $waiting, tag = "calls", params(WaitQuery, Idempotency), summary = concat!("Run ", $what, ", and wait"),
            description = "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes.",
            request_body(content = $body, example = json!($example)),
            responses(
                (status = 200, description = "The finished job, whether it succeeded or not; or its events.", content(
                    (JobDocument = "application/json"),
                    (String = "text/event-stream", example = json!(super::events::STREAM_EXAMPLE)))),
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
