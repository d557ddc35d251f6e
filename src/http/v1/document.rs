//! A job as `/v1` shows it.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{Ref, RefOr, Schema, schema::AnyOfBuilder},
};

use crate::{
    http::{Api, streamed::Piece},
    model::{
        Client, Expression, Functions, Jid, Job, JobStatus, JobSummary, Json, LoadOptions, Map, MasterChoice,
        MasterName, Origin, PartStatus, Progress, Purpose, Reason, ResultStatus, RolloutCounts, TargetType, Timestamp,
        rollout::{Phase, Step},
    },
    returner::StoreError,
};

/// A job as a list has it.
#[derive(Serialize, ToSchema)]
#[schema(as = JobSummary)]
pub struct SummaryDocument {
    jid: Jid,
    client: Client,
    /// `salt-ssh` ran it, on the hosts of a roster.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    ssh: bool,
    origin: Origin,
    /// Where it ran: a list for a call to several masters, and `null` where that was not recorded.
    #[schema(required)]
    master: Option<MasterChoice>,
    /// `null` for a job that a minion began.
    #[schema(required)]
    user: Option<String>,
    /// `null` for a job that did not come through saltgate.
    #[schema(required)]
    eauth: Option<String>,
    fun: Functions,
    arg: Vec<Value>,
    #[schema(value_type = BTreeMap<String, Value>)]
    kwarg: Map,
    /// `null` for a runner or a wheel job.
    #[schema(required)]
    tgt: Option<Expression>,
    #[schema(required)]
    tgt_type: Option<TargetType>,
    #[schema(value_type = BTreeMap<String, Value>)]
    metadata: Map,
    #[serde(flatten)]
    options: LoadOptions,
    /// The orchestration, the rollout or the call to several masters that started this job.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Jid>,
    /// What it is to its parent, where that is a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    purpose: Option<Purpose>,
    /// The job whose minions it tries again.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_of: Option<Jid>,
    /// The action that it is a run of. `user` is then whoever asked, or the saver for a scheduled run.
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<String>,
    /// It is a rollout, and `/rollout` has its waves.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    rollout: bool,
    status: JobStatus,
    /// Of a rollout, while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<Phase>,
    started_at: Timestamp,
    #[schema(required)]
    ended_at: Option<Timestamp>,
    counts: Counts,
}

/// How many results have each status.
#[derive(Serialize, ToSchema)]
struct Counts {
    total: usize,
    pending: usize,
    succeeded: usize,
    failed: usize,
    no_response: usize,
    cancelled: usize,
}

impl SummaryDocument {
    pub fn new(job: &JobSummary, rollout: RolloutCounts) -> Self {
        let load = &job.load;
        let counts = job.counts;
        let (checking, withheld) = match job.end {
            None => (rollout.checking.min(counts.failed), 0),
            Some(_) => (0, rollout.withheld.min(counts.silent())),
        };
        let silent_as =
            |status| if ResultStatus::of_silent(job.end) == status { counts.silent() - withheld } else { 0 };
        Self {
            jid: load.jid.clone(),
            client: load.client,
            ssh: load.ssh,
            origin: load.origin,
            master: if load.is_fan_out() {
                Some(MasterChoice::List(load.masters.clone()))
            } else {
                load.master.clone().map(MasterChoice::One)
            },
            user: load.user.clone(),
            eauth: load.eauth.clone(),
            fun: load.fun.clone(),
            arg: load.arg.clone(),
            kwarg: load.kwarg.clone(),
            tgt: load.target.as_ref().map(|target| target.tgt.clone()),
            tgt_type: load.target.as_ref().map(|target| target.tgt_type),
            metadata: load.metadata.clone(),
            options: load.options.clone(),
            parent: load.parent.clone(),
            purpose: load.purpose,
            retry_of: load.retry_of.clone(),
            action: load.action.clone(),
            rollout: load.is_rollout,
            status: job.status(),
            phase: rollout.phase.filter(|_| job.end.is_none()),
            started_at: load.started_at,
            ended_at: job.end.map(|end| end.at),
            counts: Counts {
                total: counts.total,
                pending: silent_as(ResultStatus::Pending) + checking,
                succeeded: counts.succeeded,
                failed: counts.failed - checking,
                no_response: silent_as(ResultStatus::NoResponse),
                cancelled: silent_as(ResultStatus::Cancelled) + withheld,
            },
        }
    }
}

/// A job without its results.
#[derive(Serialize, ToSchema)]
pub struct JobOutline {
    #[serde(flatten)]
    summary: SummaryDocument,
    /// In words, where `status` alone would mislead.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// The jobs that this orchestration is known to have started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Jid>,
    /// Of a rollout: its approvals, pauses and the like, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    steps: Vec<Step>,
    /// Of a call to several masters: how each took it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false, value_type = BTreeMap<String, PartDocument>)]
    masters: BTreeMap<MasterName, PartDocument>,
}

impl From<&Job> for JobOutline {
    fn from(job: &Job) -> Self {
        Self {
            summary: SummaryDocument::new(&job.summary(), job.rollout_counts()),
            steps: job.notes.steps.0.iter().cloned().collect(),
            reason: job.reason(),
            children: job.notes.children.iter().cloned().collect(),
            masters: job.load.masters.iter().map(|master| (master.clone(), PartDocument::new(job, master))).collect(),
        }
    }
}

/// Every job is an outline too, so `oneOf` would match twice.
pub struct JobOrOutline;

impl PartialSchema for JobOrOutline {
    fn schema() -> RefOr<Schema> {
        let either = [JobDocument::name(), JobOutline::name()].map(Ref::from_schema_name);
        Schema::AnyOf(either.into_iter().fold(AnyOfBuilder::new(), AnyOfBuilder::item).build()).into()
    }
}

impl ToSchema for JobOrOutline {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        JobDocument::schemas(schemas);
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Job, examples(example))]
pub struct JobDocument {
    #[serde(flatten)]
    outline: JobOutline,
    /// By minion. A runner's or a wheel's result stands under `master`.
    ///
    /// In a call to several masters that is each master's name, and different minions with one id are `ID@MASTER`.
    /// `*@NAME` stands for the unknown minions behind a master or a syndic that did not answer.
    results: BTreeMap<String, ResultDocument>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = MasterPart)]
struct PartDocument {
    status: PartStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// The job of the runner or the wheel function on this master.
    #[serde(skip_serializing_if = "Option::is_none")]
    jid: Option<Jid>,
}

impl PartDocument {
    fn new(job: &Job, master: &MasterName) -> Self {
        let part = job.notes.parts.get(master).cloned().unwrap_or_default();
        let is_left_open = part.status == PartStatus::Pending && job.end().is_some();
        Self {
            status: if is_left_open { PartStatus::Unknown } else { part.status },
            reason: part.reason,
            jid: part.job,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = MinionResult)]
pub struct ResultDocument {
    status: ResultStatus,
    /// In words, where `status` alone would mislead. A result without a return has one once the job has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(rename = "return", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    value: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retcode: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<Timestamp>,
    /// While it is pending, if the master has `state_events`: how many of its states have run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    progress: Option<Progress>,
    /// The check or the test run that decided a rollout's result.
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_by: Option<Jid>,
    /// Through which master.
    #[serde(skip_serializing_if = "Option::is_none")]
    master: Option<MasterName>,
}

impl ResultDocument {
    /// The value of an unloaded return is left out: [`results`] puts it in.
    pub fn new(job: &Job, minion: &str) -> Self {
        let answer = job.returns().get(minion).map(Arc::as_ref);
        let own = answer.filter(|answer| !answer.is_stand_in());
        Self {
            status: job.status_of(minion),
            decided_by: answer.and_then(|answer| answer.verdict()?.job),
            master: job.place_of(minion).map(|(master, _)| master.clone()),
            reason: job.reason_of(minion),
            value: own.filter(|answer| !answer.unloaded).map(|answer| answer.value.clone()),
            progress: job.progress.get(minion).copied().filter(|_| job.end().is_none()),
            // Only a return that succeeded is checked.
            retcode: own.map(|answer| match answer.verdict() {
                Some(verdict) if verdict.reason != Some(Reason::PreviewFailed) => 0,
                _ => answer.retcode,
            }),
            ended_at: answer.map(|answer| answer.ended_at),
        }
    }

    pub fn with_value(self, value: Option<Json>) -> Self {
        Self { value, ..self }
    }
}

pub fn summary_example() -> Value {
    json!({
        "jid": "20261225040856123456", "client": "local", "origin": "api", "master": "east", "user": "admin", "eauth": "local",
        "fun": "test.ping", "arg": [], "kwarg": {}, "tgt": "*", "tgt_type": "glob", "metadata": {}, "status": "failed",
        "started_at": "2026-12-25T04:08:56.123456Z", "ended_at": "2026-12-25T04:09:11.204800Z",
        "counts": {"total": 2, "pending": 0, "succeeded": 1, "failed": 0, "no_response": 1, "cancelled": 0},
    })
}

pub fn example() -> Value {
    let mut job = summary_example();
    job["results"] = json!({
        "db1": {"status": "no_response", "reason": Reason::NoAnswer.words()},
        "web1": {"status": "succeeded", "return": true, "retcode": 0, "ended_at": "2026-12-25T04:08:56.204800Z"},
    });
    job
}

pub fn location(jid: &Jid) -> [(header::HeaderName, String); 1] {
    [(header::LOCATION, format!("/v1/jobs/{jid}"))]
}

pub fn json_response(status: StatusCode, body: Body) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// A [`JobDocument`], written one result at a time.
pub async fn reply(api: &Api, status: StatusCode, job: &Arc<Job>) -> Result<Response, StoreError> {
    let mut start = serde_json::to_string(&JobDocument { outline: (&**job).into(), results: BTreeMap::new() })?;
    // `results` is last, and empty: open it again.
    start.truncate(start.len() - "}}".len());
    let names = job.results().into_iter().map(|(name, _)| name.to_owned()).collect();
    let field = |job: &Job, name: &str| {
        Ok(format!("{}:{}", json!(job.shown_name(name)), serde_json::to_string(&ResultDocument::new(job, name))?))
    };
    Ok(json_response(status, results(api, job, names, [start, "}}".into()], field).await?))
}

/// The named results between two texts, with commas. Each text that `write` gives ends with a result's last brace.
pub async fn results(
    api: &Api,
    job: &Arc<Job>,
    names: Vec<String>,
    [start, end]: [String; 2],
    write: fn(&Job, &str) -> serde_json::Result<String>,
) -> Result<Body, StoreError> {
    let unloaded = |job: &Job, name: &str| {
        job.returns().get(name).filter(|answer| answer.unloaded && !answer.is_stand_in()).cloned()
    };
    let returns = names.iter().filter_map(|name| unloaded(job, name)).collect();
    let job = job.clone();
    let each = names.into_iter().enumerate().flat_map(move |(at, name)| {
        let mut text = write(&job, &name).unwrap_or_default();
        text.insert_str(0, if at > 0 { "," } else { "" });
        if unloaded(&job, &name).is_none() {
            return vec![Piece::Text(text)];
        }
        text.pop();
        vec![Piece::Text(text + r#","return":"#), Piece::Value, Piece::Text("}".into())]
    });
    let pieces = [Piece::Text(start)].into_iter().chain(each).chain([Piece::Text(end)]);
    api.body_of(pieces, returns, |text, out| out.extend_from_slice(text.as_bytes())).await
}
