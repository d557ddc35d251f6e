//! A job as `/v1` shows it, and the queries that find one.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{
    IntoParams, PartialSchema, ToSchema,
    openapi::{Ref, RefOr, Schema, schema::AnyOfBuilder},
};

use super::{page::Limit, results::ResultDocument, wait::Seconds};
use crate::{
    model::{
        Client, Expression, Functions, Jid, Job, JobStatus, JobSummary, LoadOptions, Map, MasterChoice, MasterName,
        Origin, PartStatus, Purpose, Reason, ResultStatus, RolloutCounts, TargetType, Timestamp,
        rollout::{Phase, Step},
    },
    returner::JobFilter,
};

/// A job as a list has it.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = JobSummary)]
pub struct SummaryDocument {
    pub jid: Jid,
    pub client: Client,
    /// `salt-ssh` ran it, on the hosts of a roster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub ssh: bool,
    pub origin: Origin,
    /// Where it ran: a list for a call to several masters, and `null` where that was not recorded.
    #[schema(required)]
    pub master: Option<MasterChoice>,
    /// `null` for a job that a minion began.
    #[schema(required)]
    pub user: Option<String>,
    /// `null` for a job that did not come through saltgate.
    #[schema(required)]
    pub eauth: Option<String>,
    pub fun: Functions,
    pub arg: Vec<Value>,
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
    /// `null` for a runner or a wheel job.
    #[schema(required)]
    pub tgt: Option<Expression>,
    #[schema(required)]
    pub tgt_type: Option<TargetType>,
    #[schema(value_type = BTreeMap<String, Value>)]
    pub metadata: Map,
    #[serde(flatten)]
    pub options: LoadOptions,
    /// The orchestration, the rollout or the call to several masters that started this job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Jid>,
    /// What it is to its parent, where that is a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<Purpose>,
    /// The job whose minions it tries again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<Jid>,
    /// The job that it undoes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_of: Option<Jid>,
    /// The action that it is a run of. `user` is then whoever asked, or the saver for a scheduled run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// It is a rollout, and `/rollout` has its waves.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub rollout: bool,
    pub status: JobStatus,
    /// Of a rollout, while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    pub started_at: Timestamp,
    #[schema(required)]
    pub ended_at: Option<Timestamp>,
    pub counts: Counts,
}

/// How many results have each status.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub total: usize,
    pub pending: usize,
    pub succeeded: usize,
    pub failed: usize,
    pub no_response: usize,
    pub cancelled: usize,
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
            ssh: load.kind.uses_ssh(),
            origin: load.origin,
            master: if load.is_fan_out() {
                Some(MasterChoice::List(load.masters.clone()))
            } else {
                Some(MasterChoice::One(load.master.clone()))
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
            parent: load.cause.parent.clone(),
            purpose: load.cause.purpose,
            retry_of: load.cause.retry_of.clone(),
            rollback_of: load.cause.rollback_of.clone(),
            action: load.cause.action.clone(),
            rollout: load.kind.is_rollout(),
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
#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobOutline {
    #[serde(flatten)]
    pub summary: SummaryDocument,
    /// In words, where `status` alone would mislead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The jobs that this orchestration is known to have started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Jid>,
    /// The jobs that have tried it again, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub retries: Vec<Jid>,
    /// The jobs that undo it, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub rollbacks: Vec<Jid>,
    /// Of a rollout: its approvals, pauses and the like, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub steps: Vec<Step>,
    /// Of a call to several masters: how each took it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false, value_type = BTreeMap<String, PartDocument>)]
    pub masters: BTreeMap<MasterName, PartDocument>,
}

impl From<&Job> for JobOutline {
    fn from(job: &Job) -> Self {
        Self {
            summary: SummaryDocument::new(&job.summary(), job.rollout_counts()),
            steps: job.notes.steps.0.iter().cloned().collect(),
            reason: job.reason(),
            retries: job.notes.retries.iter().cloned().collect(),
            rollbacks: job.notes.rollbacks.iter().cloned().collect(),
            children: job.notes.children.iter().cloned().collect(),
            masters: job.load.masters.iter().map(|master| (master.clone(), PartDocument::new(job, master))).collect(),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = MasterPart)]
pub struct PartDocument {
    pub status: PartStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The job of the runner or the wheel function on this master.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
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
#[schema(as = Job, examples(example))]
pub struct JobDocument {
    #[serde(flatten)]
    pub outline: JobOutline,
    /// By minion. A runner's or a wheel's result stands under `master`.
    ///
    /// In a call to several masters that is each master's name, and different minions with one id are `ID@MASTER`.
    /// `*@NAME` stands for the unknown minions behind a master or a syndic that did not answer.
    pub results: BTreeMap<String, ResultDocument>,
}

/// A job that may have come without its results.
#[derive(Deserialize)]
pub struct JobOrOutline {
    #[serde(flatten)]
    pub outline: JobOutline,
    pub results: Option<IndexMap<String, ResultDocument>>,
}

impl PartialSchema for JobOrOutline {
    fn schema() -> RefOr<Schema> {
        // Every job is an outline too, so `oneOf` would match twice.
        let either = [JobDocument::name(), JobOutline::name()].map(Ref::from_schema_name);
        Schema::AnyOf(either.into_iter().fold(AnyOfBuilder::new(), AnyOfBuilder::item).build()).into()
    }
}

impl ToSchema for JobOrOutline {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        JobDocument::schemas(schemas);
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub cursor: Option<Jid>,
    pub status: Option<JobStatus>,
    /// A function's name, or a glob.
    pub fun: Option<String>,
    /// A minion that was expected, or that answered; or a glob.
    pub minion: Option<String>,
    /// That minion's own result, where `status` is the whole job's.
    pub result: Option<ResultStatus>,
    pub user: Option<String>,
    pub client: Option<Client>,
    pub origin: Option<Origin>,
    /// Of this master, alone or among several.
    pub master: Option<MasterName>,
    /// Started at this time or later.
    pub since: Option<Timestamp>,
    /// Started before this time.
    pub until: Option<Timestamp>,
    /// `KEY:VALUE`: its metadata has exactly that, such as `ticket:CHG-1042`.
    #[param(max_length = 1024, pattern = ":")]
    pub metadata: Option<String>,
    /// Any part of an argument, in any letter case. A keyword reads `name=value`.
    #[param(min_length = 1, max_length = 1024)]
    pub search: Option<String>,
    /// The jobs that this one has started, with its steps and the tries of its check.
    #[param(value_type = Option<String>)]
    pub parent: Option<Jid>,
    /// With `true`, the list also has the steps of rollouts and the tries of their checks.
    pub steps: Option<bool>,
}

impl From<JobsQuery> for JobFilter {
    /// Without `result`, `metadata`, `search`, `parent` and `limit`, which the store does not take.
    fn from(query: JobsQuery) -> Self {
        let without_steps = !query.steps.unwrap_or(query.parent.is_some());
        let JobsQuery { cursor: before, status, fun, minion, user, client, origin, master, since, until, .. } = query;
        Self {
            before,
            status,
            fun,
            minion,
            user,
            owner: None,
            scope: None,
            client,
            origin,
            master,
            since,
            until,
            without_steps,
        }
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    /// Wait this many seconds at most for the job to end.
    pub wait: Option<Seconds>,
    /// With `false`, the job comes without its `results`.
    pub results: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"jid": "20261225040856123456"})))]
pub struct Posted {
    pub jid: Jid,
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
