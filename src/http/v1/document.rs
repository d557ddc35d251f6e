//! A job as `/v1` shows it.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::model::{
    Client, End, Expression, Functions, Jid, Job, JobStatus, JobSummary, Json, Map, Origin, ResultStatus, Return,
    TargetType, Timestamp,
};

/// A job with more than this is sent in pieces of about this size, and never stands whole in memory as text.
const PIECE: usize = 128 << 10;

/// A job without its results.
#[derive(Serialize, ToSchema)]
#[schema(as = JobSummary)]
pub struct SummaryDocument {
    jid: Jid,
    client: Client,
    origin: Origin,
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
    status: JobStatus,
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

impl From<&JobSummary> for SummaryDocument {
    fn from(job: &JobSummary) -> Self {
        let (load, counts) = (&job.load, job.counts);
        let silent_as = |status| if ResultStatus::of(None, job.end) == status { counts.silent() } else { 0 };
        Self {
            jid: load.jid.clone(),
            client: load.client,
            origin: load.origin,
            user: load.user.clone(),
            eauth: load.eauth.clone(),
            fun: load.fun.clone(),
            arg: load.arg.clone(),
            kwarg: load.kwarg.clone(),
            tgt: load.target.as_ref().map(|target| target.tgt.clone()),
            tgt_type: load.target.as_ref().map(|target| target.tgt_type),
            metadata: load.metadata.clone(),
            status: job.status(),
            started_at: load.started_at,
            ended_at: job.end.map(|end| end.at),
            counts: Counts {
                total: counts.total,
                pending: silent_as(ResultStatus::Pending),
                succeeded: counts.succeeded,
                failed: counts.failed,
                no_response: silent_as(ResultStatus::NoResponse),
                cancelled: silent_as(ResultStatus::Cancelled),
            },
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Job, examples(example))]
pub struct JobDocument {
    #[serde(flatten)]
    summary: SummaryDocument,
    /// By minion. A runner's or a wheel's result stands under `master`.
    results: BTreeMap<String, ResultDocument>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = MinionResult)]
struct ResultDocument {
    status: ResultStatus,
    #[serde(rename = "return", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    value: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retcode: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<Timestamp>,
}

impl ResultDocument {
    fn new(answer: Option<&Return>, end: Option<End>) -> Self {
        Self {
            status: ResultStatus::of(answer, end),
            value: answer.map(|answer| answer.value.clone()),
            retcode: answer.map(|answer| answer.retcode),
            ended_at: answer.map(|answer| answer.ended_at),
        }
    }
}

pub fn summary_example() -> Value {
    json!({
        "jid": "20261225040856123456", "client": "local", "origin": "api", "user": "admin", "eauth": "local",
        "fun": "test.ping", "arg": [], "kwarg": {}, "tgt": "*", "tgt_type": "glob", "metadata": {}, "status": "failed",
        "started_at": "2026-12-25T04:08:56.123456Z", "ended_at": "2026-12-25T04:09:11.204800Z",
        "counts": {"total": 2, "pending": 0, "succeeded": 1, "failed": 0, "no_response": 1, "cancelled": 0},
    })
}

fn example() -> Value {
    let mut job = summary_example();
    job["results"] = json!({
        "db1": {"status": "no_response"},
        "web1": {"status": "succeeded", "return": true, "retcode": 0, "ended_at": "2026-12-25T04:08:56.204800Z"},
    });
    job
}

pub fn location(jid: &Jid) -> [(header::HeaderName, String); 1] {
    [(header::LOCATION, format!("/v1/jobs/{jid}"))]
}

/// A [`JobDocument`], written one result at a time.
pub fn reply(status: StatusCode, job: &Arc<Job>) -> Response {
    let outline = JobDocument { summary: SummaryDocument::from(&job.summary()), results: BTreeMap::new() };
    let mut first = serde_json::to_vec(&outline).unwrap_or_default();
    // `results` is last, and empty: open it again.
    first.truncate(first.len().saturating_sub("}}".len()));

    let results: Vec<_> =
        job.results().into_iter().map(|(minion, answer)| (minion.to_owned(), answer.cloned())).collect();
    let (end, mut results, mut open) = (job.end(), results.into_iter().enumerate().peekable(), Some(first));
    let mut pieces = std::iter::from_fn(move || {
        let mut piece = open.take()?;
        while piece.len() < PIECE
            && let Some((index, (minion, answer))) = results.next()
        {
            piece.extend((index > 0).then_some(b','));
            serde_json::to_writer(&mut piece, &minion).ok()?;
            piece.push(b':');
            serde_json::to_writer(&mut piece, &ResultDocument::new(answer.as_deref(), end)).ok()?;
        }
        match results.peek() {
            Some(_) => open = Some(Vec::new()),
            None => piece.extend_from_slice(b"}}"),
        }
        Some(piece)
    });
    let first = pieces.next().unwrap_or_default();
    let body = match pieces.next() {
        None => Body::from(first),
        Some(second) => Body::from_stream(futures_util::stream::iter(
            [first, second].into_iter().chain(pieces).map(Ok::<_, Infallible>),
        )),
    };
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}
