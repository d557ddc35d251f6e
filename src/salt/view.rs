//! Jobs in the shapes that Salt's `jobs` runner gives.

mod shape;

use jiff::civil;
use serde_json::{Value, json};

pub use self::shape::Shape;
use super::{
    Glob, arguments,
    python::{self, Arguments, BindError},
};
use crate::model::{Call, Client, Functions, Jid, Job, JobSummary, Json, Load, MASTER, Map, Return, Timestamp};

/// How Salt writes a job's `StartTime`.
const TIME_FORMAT: &str = "%Y, %b %d %H:%M:%S%.6f";

/// A call of one of the `jobs` runner's functions that read the job cache.
#[derive(Debug)]
pub enum Query {
    Job(JobQuery),
    List(Box<Listing>),
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("{0} does not read the job cache")]
    OtherFunction(String),
    #[error(transparent)]
    Arguments(#[from] BindError),
    #[error("{0} cannot be honoured from saltgate's store")]
    Option(&'static str),
}

#[derive(Debug)]
pub struct JobQuery {
    /// The caller's text, which need not be a valid jid.
    pub jid: String,
    view: View,
}

#[derive(Clone, Copy, Debug)]
enum View {
    Lookup { returned: bool, missing: bool },
    List,
    Print,
    ExitSuccess,
}

/// Which jobs to list: the newest `limit` of those from `since` and before `until` that it [keeps](Self::keeps).
#[derive(Debug, Default)]
pub struct Listing {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub limit: Option<usize>,
    functions: Vec<Glob>,
    targets: Vec<Glob>,
    metadata: Option<Map>,
    without_probes: bool,
    outputter: Option<Value>,
}

fn signature(fun: &str) -> Option<&'static str> {
    Some(match fun {
        "jobs.lookup_jid" => "jid ext_source? returned? missing? display_progress?",
        "jobs.list_job" => "jid ext_source? display_progress?",
        "jobs.print_job" | "jobs.exit_success" => "jid ext_source?",
        "jobs.list_jobs" => {
            "ext_source? outputter? search_metadata? search_function? search_target? start_time? end_time? \
                 display_progress?"
        }
        "jobs.list_jobs_filter" => "count filter_find_job? ext_source? outputter? display_progress?",
        _ => return None,
    })
}

/// Whether a runner takes a keyword, as far as its parameters are known here.
pub fn may_take(fun: &str, keyword: &str) -> bool {
    signature(fun).is_none_or(|signature| python::takes_keyword(signature, keyword))
}

impl Query {
    /// `None` for a call that does not read the job cache.
    pub fn of(call: &Call) -> Option<Result<Self, QueryError>> {
        let fun = call.fun.names().first().filter(|fun| call.client == Client::Runner && signature(fun).is_some())?;
        let (positional, keywords) = arguments::on_master(call);
        Some(Self::parse(fun, positional, keywords))
    }

    /// Takes the arguments as the runner would get them, after [`super::arguments::parse`].
    pub fn parse(fun: &str, positional: Vec<Value>, keywords: Map) -> Result<Self, QueryError> {
        let signature = signature(fun).ok_or_else(|| QueryError::OtherFunction(fun.to_owned()))?;
        let arguments = Arguments::bind(fun, signature, positional, keywords)?;
        if let Some(option) = ["ext_source", "display_progress"].into_iter().find(|name| arguments.flag(name, false)) {
            return Err(QueryError::Option(option));
        }
        let view = match fun {
            "jobs.lookup_jid" => {
                View::Lookup { returned: arguments.flag("returned", true), missing: arguments.flag("missing", false) }
            }
            "jobs.list_job" => View::List,
            "jobs.print_job" => View::Print,
            "jobs.exit_success" => View::ExitSuccess,
            _ => return Ok(Self::List(Listing::new(&arguments)?.into())),
        };
        Ok(Self::Job(JobQuery { jid: arguments.text("jid").unwrap_or_default().into_owned(), view }))
    }
}

impl JobQuery {
    pub fn answer(&self, job: Option<&Job>, master_id: &str) -> Value {
        self.shape(job, master_id).into_value()
    }

    /// Whether the reply depends on the returns' values. If so, they must all be loaded first.
    pub fn reads_values(&self, load: &Load) -> bool {
        matches!(self.view, View::ExitSuccess) || reads_values(load)
    }

    /// A runner's or a wheel's result stands under `master_id`.
    pub fn shape(&self, job: Option<&Job>, master_id: &str) -> Shape {
        let details = || job.map_or_else(|| fields(unknown_job(&self.jid)).collect(), |job| details(job, master_id));
        match (self.view, job) {
            (View::List, _) => with_jid(&self.jid, details()),
            (View::Print, _) => Shape::map([(&self.jid, Shape::map(details()))]),
            (_, None) => json!({}).into(),
            (View::Lookup { returned, missing }, Some(job)) => lookup_jid(job, master_id, returned, missing),
            (View::ExitSuccess, Some(job)) => exit_success(job, master_id).into(),
        }
    }
}

impl Listing {
    fn new(arguments: &Arguments) -> Result<Self, QueryError> {
        let globs = |name| Glob::list(&arguments.list(name)).ok_or(QueryError::Option(name));
        let time = |name| match arguments.text(name).filter(|text| !text.is_empty()) {
            Some(text) => parse_time(&text).map(Some).ok_or(QueryError::Option(name)),
            None => Ok(None),
        };
        let set = |name| arguments.get(name).filter(|value| python::is_true(value));
        let limit = match arguments.given("count").map(Value::as_u64) {
            Some(count) => Some(count.and_then(|count| count.try_into().ok()).ok_or(QueryError::Option("count"))?),
            None => None,
        };
        Ok(Self {
            since: time("start_time")?,
            until: time("end_time")?.map(|last| Timestamp::from_micros(last.micros() + 1)),
            limit,
            functions: globs("search_function")?,
            targets: globs("search_target")?,
            metadata: set("search_metadata").map(|wanted| wanted.as_object().cloned().unwrap_or_default()),
            without_probes: limit.is_some() && arguments.flag("filter_find_job", true),
            outputter: set("outputter").cloned(),
        })
    }

    pub fn keeps(&self, load: &Load) -> bool {
        let passes = |globs: &[Glob], shown: &Value| {
            let texts = shown.as_array().map_or(std::slice::from_ref(shown), Vec::as_slice);
            globs.is_empty() || texts.iter().any(|text| globs.iter().any(|glob| glob.matches(&python::text(text))))
        };
        let has_one_of = |wanted: &Map| wanted.iter().any(|(key, value)| load.metadata.get(key) == Some(value));
        !(self.without_probes && load.fun.is("saltutil.find_job"))
            && self.metadata.as_ref().is_none_or(has_one_of)
            && passes(&self.functions, &function(load))
            && passes(&self.targets, &target(load, MASTER).0)
    }

    pub fn answer(&self, jobs: &[JobSummary], master_id: &str) -> Value {
        self.shape(jobs, master_id).into_value()
    }

    /// `jobs` come newest first, as the store gives them.
    pub fn shape(&self, jobs: &[JobSummary], master_id: &str) -> Shape {
        let oldest_first = jobs.iter().rev().map(|job| {
            let mut heading = heading(&job.load, master_id);
            heading.extend(self.limit.map(|_| ("JID".to_owned(), json!(job.load.jid))));
            // As text, a long list takes a fraction of the memory.
            (job.load.jid.as_str(), Json::from(&Value::Object(heading)).into())
        });
        let data = match self.limit {
            Some(_) => Shape::List(oldest_first.map(|(_, heading)| heading).collect()),
            None => Shape::map(oldest_first),
        };
        with_outputter(self.outputter.clone(), data)
    }
}

fn parse_time(text: &str) -> Option<Timestamp> {
    let formats = ["%Y, %b %d %H:%M:%S%.f", "%Y, %b %d %H:%M", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"];
    let as_salt_writes = || formats.iter().find_map(|format| civil::DateTime::strptime(format, text).ok());
    text.parse().ok().or_else(|| as_salt_writes().map(Timestamp::from_civil))
}

fn with_outputter(outputter: Option<Value>, data: Shape) -> Shape {
    match outputter {
        Some(outputter) => Shape::map([("outputter", outputter.into()), ("data", data)]),
        None => data,
    }
}

fn fields(map: Map) -> impl Iterator<Item = (String, Shape)> {
    map.into_iter().map(|(name, value)| (name, value.into()))
}

fn start_time(jid: &Jid) -> Value {
    jid.time().civil().strftime(TIME_FORMAT).to_string().into()
}

fn function(load: &Load) -> Value {
    match load.client {
        Client::Local => json!(load.fun),
        client => format!("{client}.{}", load.fun).into(),
    }
}

fn target(load: &Load, master_id: &str) -> (Value, Value) {
    match &load.target {
        Some(target) => (json!(target.tgt), json!(target.tgt_type)),
        None if load.client == Client::Local => ("unknown-target".into(), "list".into()),
        None => (master_id.into(), "list".into()),
    }
}

/// A job as `jobs.list_jobs` shows it.
pub fn heading(load: &Load, master_id: &str) -> Map {
    let (tgt, tgt_type) = target(load, master_id);
    // A runner's and a wheel's arguments are in its result.
    let arguments = if load.client == Client::Local { load.wire_arg() } else { Vec::new() };
    let metadata =
        if load.metadata.is_empty() { load.kwarg.get("metadata").cloned() } else { Some(json!(load.metadata)) };
    let fields = [
        ("Function", Some(function(load))),
        ("Arguments", Some(arguments.into())),
        ("Target", Some(tgt)),
        ("Target-type", Some(tgt_type)),
        ("User", Some(load.user.as_deref().unwrap_or("root").into())),
        ("Metadata", metadata),
        ("StartTime", Some(start_time(&load.jid))),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Whether [`listed`] depends on the values of the returns, as it does with several functions.
pub fn reads_values(load: &Load) -> bool {
    matches!(load.fun, Functions::Several(_))
}

/// A job as `jobs.list_job` shows it.
pub fn listed(job: &Job, master_id: &str) -> Shape {
    with_jid(job.jid().as_str(), details(job, master_id))
}

fn with_jid(jid: &str, details: Vec<(String, Shape)>) -> Shape {
    Shape::map([("jid".to_owned(), json!(jid).into())].into_iter().chain(details))
}

/// A job as `jobs.print_job` shows it.
fn details(job: &Job, master_id: &str) -> Vec<(String, Shape)> {
    let mut heading = heading(&job.load, master_id);
    if job.load.client == Client::Local {
        heading.insert("Minions".into(), job.results().into_iter().map(|(minion, _)| minion).collect());
    }
    let results = job.returns().values().map(|answer| {
        let outcome = if job.load.client == Client::Local { outcome(answer) } else { Map::new() };
        let result = [("return".to_owned(), returned(&job.load, answer))].into_iter().chain(fields(outcome));
        (name(job, &answer.minion, master_id), Shape::map(result))
    });
    fields(heading).chain([("Result".to_owned(), Shape::map(results))]).collect()
}

/// What the job cache has beside a minion's return. With several functions, each has a retcode and a success.
fn outcome(answer: &Return) -> Map {
    let mut outcome = Map::from_iter([
        ("retcode".into(), answer.retcode.into()),
        ("success".into(), answer.is_success_to_salt().into()),
    ]);
    outcome.extend(extra(answer));
    if let Some(retcodes) = outcome["retcode"].as_object()
        && let Value::Object(values) = answer.value.parse()
    {
        let each = values.keys().map(|fun| (fun.clone(), retcodes.get(fun).is_some_and(|code| code == 0).into()));
        outcome["success"] = Value::Object(each.collect());
    }
    outcome
}

fn unknown_job(jid: &str) -> Map {
    Map::from_iter([
        ("Error".into(), "Cannot contact returner or no job with this jid".into()),
        ("StartTime".into(), jid.parse().map_or("".into(), |jid| start_time(&jid))),
        ("Result".into(), json!({})),
    ])
}

/// The returns so far, by minion.
pub fn returns(job: &Job, master_id: &str) -> Shape {
    Shape::map(each_return(job, master_id))
}

fn each_return(job: &Job, master_id: &str) -> impl Iterator<Item = (String, Shape)> {
    job.returns().values().map(move |answer| (name(job, &answer.minion, master_id), returned(&job.load, answer)))
}

fn lookup_jid(job: &Job, master_id: &str, with_returned: bool, with_missing: bool) -> Shape {
    let answers = each_return(job, master_id).filter(|_| with_returned);
    let silent = job.silent().iter().filter(|_| with_missing && job.load.client == Client::Local);
    let silent = silent.map(|minion| (minion.clone(), json!("Minion did not return").into()));
    let outputter = job.returns().first().and_then(|(_, answer)| extra(answer).shift_remove("out"));
    with_outputter(outputter.filter(python::is_true), Shape::map(answers.chain(silent)))
}

/// Salt goes by whether a minion's return is true, and not by its retcode.
fn exit_success(job: &Job, master_id: &str) -> Value {
    let succeeded = |answer: &Return| match job.load.client {
        Client::Local => python::is_true(&answer.value.parse()),
        Client::Runner | Client::Wheel => answer.is_success_to_salt(),
    };
    let each = job
        .results()
        .into_iter()
        .map(|(minion, answer)| (name(job, minion, master_id), answer.is_some_and(|answer| succeeded(answer)).into()));
    Value::Object(each.collect())
}

fn name(job: &Job, minion: &str, master_id: &str) -> String {
    if job.load.client == Client::Local { minion } else { master_id }.to_owned()
}

/// What else a minion said of its return: `out`, and the `retcode` of each of several functions.
pub fn extra(answer: &Return) -> Map {
    let mut extra: Map =
        answer.extra.as_ref().and_then(|extra| serde_json::from_str(extra.text()).ok()).unwrap_or_default();
    extra.retain(|name, _| name == "out" || name == "retcode");
    extra
}

/// Of a runner or a wheel function, Salt keeps the whole `ret` event as the return.
pub fn returned(load: &Load, answer: &Return) -> Shape {
    let value = Shape::of(answer);
    if load.client == Client::Local {
        return value;
    }
    let event = [
        ("fun", function(load)),
        ("jid", json!(load.jid)),
        ("user", load.user.as_deref().unwrap_or("UNKNOWN").into()),
        ("fun_args", fun_args(&load.arg, &load.kwarg).into()),
        ("_stamp", answer.ended_at.stamp().into()),
        ("success", answer.is_success_to_salt().into()),
    ];
    let event = event.into_iter().chain((!answer.is_success_to_salt()).then(|| ("retcode", answer.retcode.into())));
    Shape::map(event.map(|(name, value)| (name, value.into())).chain([("return", value)]))
}

/// A runner's or a wheel's arguments as its events give them: the keywords last, and unmarked.
pub fn fun_args(positional: &[Value], keywords: &Map) -> Vec<Value> {
    positional.iter().cloned().chain((!keywords.is_empty()).then(|| keywords.clone().into())).collect()
}
