//! `saltgate jobs`.

use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Failure,
    connection::{Connection, Options},
    follow::{self, Follower, Signals},
    output::{print_json, print_table, printable, text},
    past,
    report::{Format, Report},
    rollout,
};
use crate::model::{Client, JobStatus, Origin, ResultStatus, Timestamp};

const MAX_CALL_CHARS: usize = 60;

#[derive(clap::Args, Debug)]
#[command(after_help = super::EXIT_STATUS)]
pub struct Arguments {
    /// Show this job; the exit status tells how it went
    #[arg(conflicts_with = "Filter")]
    jid: Option<String>,

    /// Follow the job to its end
    #[arg(long, requires = "jid", conflicts_with_all = ["cancel", "pause", "reject"])]
    wait: bool,

    #[command(flatten)]
    verb: Verb,

    /// Why you approve or reject it
    #[arg(long, value_name = "TEXT", requires = "decision")]
    comment: Option<String>,

    /// List the jobs that wait for your approval
    #[arg(long, conflicts_with_all = ["jid", "Filter"])]
    approvals: bool,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    format: Format,
}

/// Each field is named for its route.
#[derive(clap::Args, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
#[group(multiple = false, requires = "jid")]
struct Verb {
    /// Stop the job
    #[arg(long)]
    cancel: bool,
    /// Let a rollout's running minions finish, and start no more
    #[arg(long)]
    pause: bool,
    /// Go on with a paused rollout
    #[arg(long)]
    resume: bool,
    /// Approve a job that waits for it, or confirm your own preview
    #[arg(long, groups = ["decision", "Verb"])]
    approve: bool,
    /// Reject it
    #[arg(long, groups = ["decision", "Verb"])]
    reject: bool,
    /// Start a new job on the minions where this one did not succeed
    #[arg(long)]
    retry: bool,
    /// As an admin: have a rollout go on by your rights
    #[arg(long)]
    take_over: bool,
}

#[derive(clap::Args, Debug, Serialize)]
#[command(next_help_heading = "Filters of the list")]
struct Filter {
    /// How many jobs, of the newest
    #[arg(short = 'n', long, default_value = "20")]
    limit: u32,
    /// Older than this jid
    #[arg(long = "before", value_name = "JID")]
    cursor: Option<String>,
    /// With this status
    #[arg(long)]
    status: Option<JobStatus>,
    /// Of this function, or of those that match a glob
    #[arg(long)]
    fun: Option<String>,
    /// On this minion, or on one that matches a glob
    #[arg(long)]
    minion: Option<String>,
    /// Where that minion's own result is this; --status is the whole job's
    #[arg(long, requires = "minion")]
    result: Option<ResultStatus>,
    /// By this user
    #[arg(long)]
    user: Option<String>,
    /// On this master
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
    /// Of this client
    #[arg(long)]
    client: Option<Client>,
    /// Started there
    #[arg(long)]
    origin: Option<Origin>,
    /// Started at this time or later: a time, today, yesterday, or a time ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = past)]
    since: Option<Timestamp>,
    /// Started before this time
    #[arg(long, value_name = "WHEN", value_parser = past)]
    until: Option<Timestamp>,
}

pub async fn run(
    Arguments { jid, wait, verb, comment, approvals, options, filter, format }: Arguments,
) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let Some(jid) = jid else {
        let page = if approvals { gateway.get(&["approvals"]).await? } else { search(&gateway, filter).await? };
        (if options.json { print_json } else { print_list })(&page);
        return Ok(());
    };
    let follower = Follower { gateway: &gateway, format: &format, as_json: options.json };
    let verbs = json!(verb);
    let route =
        verbs.as_object().into_iter().flatten().find(|(_, is_set)| **is_set == true).map(|(name, _)| name.as_str());
    let path = ["jobs", &jid, route.unwrap_or_default()];
    let body = json!({"comment": comment});
    let job = match route {
        _ if verb.retry => return follower.start(gateway.post(&path, &body), !wait).await,
        Some(_) => gateway.post(&path, &body).await?,
        None => follow::outline(&gateway, &jid).await?,
    };
    if wait {
        return follower.follow(job, Signals::catch()?).await;
    } else if options.json || verb.cancel || route.is_none() && job["phase"] != "awaiting_approval" {
        follower.show(&job, Report::new(&format, &job)).await?;
    } else {
        if route.is_none() {
            rollout::print_request(&gateway, &job).await?;
        }
        follow::print_summary(&job);
    }
    (!options.json).then(|| follow::print_steps(&job));
    if route.is_some() { Ok(()) } else { follow::outcome(&job) }
}

/// A search by a glob gives what it has found after a while, and goes on from there.
async fn search(gateway: &Connection, mut filter: Filter) -> Result<Value, Failure> {
    let mut found = Vec::new();
    loop {
        let mut page = gateway.send(gateway.request(Method::GET, &["jobs"]).query(&filter)).await?;
        let mut items = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        filter.limit = filter.limit.saturating_sub(items.len() as u32);
        filter.cursor = page["next"].as_str().map(str::to_owned);
        found.append(&mut items);
        if filter.limit == 0 || filter.cursor.is_none() {
            return Ok(json!({"items": found, "next": filter.cursor}));
        }
    }
}

fn print_list(page: &Value) {
    let rows = page["items"].as_array().into_iter().flatten().map(|job| {
        let succeeded = format!("{}/{}", job["counts"]["succeeded"], job["counts"]["total"]);
        let target = if job["tgt"].is_null() { &job["client"] } else { &job["tgt"] };
        [text(&job["jid"]), follow::status_of(job), succeeded, text(&job["user"]), call_of(job), text(target)]
    });
    print_table(["JID", "STATUS", "OK", "USER", "FUNCTION", "TARGET"], rows.collect());
}

/// As it could have been typed, and cut to fit a column.
fn call_of(job: &Value) -> String {
    fn words(arg: &Value, kwarg: &Value) -> Vec<String> {
        let word = |value: &Value| match value.as_str() {
            Some(text) if !text.is_empty() && !text.contains([' ', '\'', '\n']) => text.to_owned(),
            Some(text) => format!("'{}'", text.replace('\'', "'\\''")),
            None => value.to_string(),
        };
        let (marked, positional): (Vec<_>, Vec<_>) =
            arg.as_array().into_iter().flatten().partition(|value| value["__kwarg__"] == true);
        let keywords = marked.into_iter().chain([kwarg]).filter_map(Value::as_object).flatten();
        let keywords =
            keywords.filter(|(name, _)| *name != "__kwarg__").map(|(name, value)| format!("{name}={}", word(value)));
        positional.into_iter().map(word).chain(keywords).collect()
    }
    let given = match job["arg"].as_array().filter(|_| job["fun"].is_array()) {
        Some(each) => Vec::from_iter(each.iter().map(|own| words(own, &Value::Null).join(" "))).join(" , "),
        None => words(&job["arg"], &job["kwarg"]).join(" "),
    };
    let whole = printable(format!("{} {given}", text(&job["fun"]).replace(", ", ",")).trim_end_matches([' ', ',']));
    console::truncate_str(&whole, MAX_CALL_CHARS, "…").into_owned()
}
