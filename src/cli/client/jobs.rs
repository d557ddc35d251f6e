//! `saltgate jobs`, and showing a job as it runs.

use std::collections::HashSet;

use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Failure,
    connection::{Connection, Options},
    output::{block, print, print_json, print_table, printable, progress, text},
};
use crate::model::{Client, JobStatus, JobTag, Origin, Timestamp};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// Show this job; the exit status tells how it went
    #[arg(conflicts_with = "Filter")]
    jid: Option<String>,

    /// Follow the job to its end
    #[arg(long, requires = "jid")]
    wait: bool,

    /// Stop the job
    #[arg(long, requires = "jid", conflicts_with = "wait")]
    cancel: bool,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    options: Options,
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
    /// Of this function
    #[arg(long)]
    fun: Option<String>,
    /// On this minion
    #[arg(long)]
    minion: Option<String>,
    /// By this user
    #[arg(long)]
    user: Option<String>,
    /// Of this client
    #[arg(long)]
    client: Option<Client>,
    /// Started there
    #[arg(long)]
    origin: Option<Origin>,
    /// Started at this time or later
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Started before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
}

pub async fn run(Arguments { jid, wait, cancel, filter, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    match jid {
        None => {
            let page = gateway.send(gateway.request(Method::GET, &["jobs"]).query(&filter)).await?;
            if options.json {
                print_json(&page)
            } else {
                print_list(&page)
            }
            Ok(())
        }
        Some(jid) if cancel => {
            show(&gateway.post(&["jobs", &jid, "cancel"], &json!({})).await?, &HashSet::new(), options.json);
            Ok(())
        }
        Some(jid) if wait => follow(&gateway, gateway.get(&["jobs", &jid]).await?, options.json).await,
        Some(jid) => {
            let job = gateway.get(&["jobs", &jid]).await?;
            show(&job, &HashSet::new(), options.json);
            outcome(&job)
        }
    }
}

fn print_list(page: &Value) {
    let rows = page["items"].as_array().into_iter().flatten().map(|job| {
        let succeeded = format!("{}/{}", job["counts"]["succeeded"], job["counts"]["total"]);
        let target = if job["tgt"].is_null() { &job["client"] } else { &job["tgt"] };
        [text(&job["jid"]), text(&job["status"]), succeeded, text(&job["user"]), text(&job["fun"]), text(target)]
    });
    print_table(["JID", "STATUS", "OK", "USER", "FUNCTION", "TARGET"], rows.collect());
}

/// Prints each return as it comes, and then how the job ended.
pub async fn follow(gateway: &Connection, mut job: Value, as_json: bool) -> Result<(), Failure> {
    let mut printed = HashSet::new();
    if job["status"] == "running" {
        let jid = text(&job["jid"]);
        let bar = progress(job["counts"]["total"].as_u64().unwrap_or(1), format!("job {jid}"));
        let on_event = |tag: &str, data: &Value| {
            let Some(answer) = JobTag::parse(tag).and_then(|tag| tag.answer(data, Timestamp::default())) else {
                return;
            };
            bar.inc(1);
            // A trimmed return is whole in the finished job.
            if !as_json && !answer.provisional && printed.insert(answer.minion.clone()) {
                let status = if answer.success { "succeeded" } else { "failed" };
                let result = json!({"status": status, "return": data["return"], "retcode": answer.retcode});
                bar.suspend(|| print_result(&answer.minion, &result));
            }
        };
        job = gateway.follow(&["jobs", &jid], on_event, |job| job["status"] != "running").await?;
    }
    show(&job, &printed, as_json);
    outcome(&job)
}

fn show(job: &Value, printed: &HashSet<String>, as_json: bool) {
    if as_json {
        return print_json(job);
    }
    for (minion, result) in
        job["results"].as_object().into_iter().flatten().filter(|(minion, _)| !printed.contains(*minion))
    {
        print_result(minion, result);
    }
    let counts =
        job["counts"].as_object().into_iter().flatten().filter(|(status, count)| *status != "total" && **count != 0);
    let counts: Vec<_> = counts.map(|(status, count)| format!("{count} {}", status.replace('_', " "))).collect();
    eprintln!("job {} {}: {}", text(&job["jid"]), text(&job["status"]), counts.join(", "));
}

fn print_result(minion: &str, result: &Value) {
    let minion = printable(minion);
    print(&match result.get("return") {
        Some(value) if result["status"] == "succeeded" => format!("{minion}:\n{}", block(value)),
        Some(value) => format!("{minion}: failed, retcode {}\n{}", result["retcode"], block(value)),
        None => format!("{minion}: {}", text(&result["status"]).replace('_', " ")),
    });
}

fn outcome(job: &Value) -> Result<(), Failure> {
    if job["status"] == "failed" || job["status"] == "cancelled" { Err(Failure::new("")) } else { Ok(()) }
}
