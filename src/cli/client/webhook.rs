//! `saltgate webhook`.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::Value;

use super::{
    Failure,
    connection::{Connection, Options},
    output::{print, print_json, print_table, print_yaml, printable, text},
    read_document,
};

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  saltgate webhook apply failures -f failures.yaml\n  saltgate webhook test failures"
)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand, Debug)]
enum Verb {
    /// Make or replace a webhook. A new one's signing secret is printed, once
    Apply {
        name: String,
        /// Its url, tags, match and format, in YAML or JSON; - for standard input
        #[arg(short, long)]
        file: PathBuf,
    },
    /// List the webhooks
    List,
    /// Show a webhook
    Show { name: String },
    /// Send a trial. The exit status is 1 unless it arrives
    Test { name: String },
    /// List its deliveries, newest first
    Deliveries {
        name: String,
        /// How many
        #[arg(short = 'n', long, default_value = "20")]
        limit: u32,
    },
    /// Remove a webhook, and its backlog
    Remove { name: String },
}

pub async fn run(Arguments { verb, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let request = match &verb {
        Verb::Apply { name, file } => gateway.request(Method::PUT, &["webhooks", name]).json(&read_document(file)?),
        Verb::List => gateway.request(Method::GET, &["webhooks"]),
        Verb::Show { name } => gateway.request(Method::GET, &["webhooks", name]),
        Verb::Test { name } => gateway.request(Method::POST, &["webhooks", name, "test"]),
        Verb::Deliveries { name, limit } => {
            gateway.request(Method::GET, &["webhooks", name, "deliveries"]).query(&[("limit", limit)])
        }
        Verb::Remove { name } => gateway.request(Method::DELETE, &["webhooks", name]),
    };
    let reply = gateway.send(request).await?;
    let items = reply["items"].as_array().into_iter().flatten();
    match &verb {
        Verb::Remove { name } => note!("Removed the webhook {}.", printable(name)),
        _ if options.json => print_json(&reply),
        Verb::Apply { name, .. } if reply["secret"].is_null() => note!("Saved the webhook {name}."),
        Verb::Apply { name, .. } => {
            note!("Made the webhook {name}. Keep its signing secret now: it cannot be shown again.");
            print(&text(&reply["secret"]));
        }
        Verb::List => {
            let row = |hook: &Value| {
                ["name", "url", "tags", "pending", "dropped", "disabled"].map(|field| text(&hook[field]))
            };
            print_table(["NAME", "URL", "TAGS", "PENDING", "DROPPED", "OFF"], items.map(row).collect());
        }
        Verb::Show { .. } => print_yaml(&reply),
        Verb::Test { .. } => print(&format!(
            "{}: {}",
            if reply["delivered"] == true { "delivered" } else { "not delivered" },
            answer(&reply)
        )),
        Verb::Deliveries { .. } => {
            let row = |own: &Value| {
                let attempts = own["attempts"].as_array().map(Vec::as_slice).unwrap_or_default();
                let last = attempts.last().map_or("-".into(), answer);
                [text(&own["queued_at"]), text(&own["status"]), attempts.len().to_string(), text(&own["tag"]), last]
            };
            print_table(["QUEUED", "STATUS", "TRIES", "TAG", "LAST ANSWER"], items.map(row).collect());
        }
    }
    if reply["delivered"] == false { Err(Failure::new("")) } else { Ok(()) }
}

fn answer(attempt: &Value) -> String {
    let status = attempt["status"].as_u64().map(|status| format!("{status} ")).unwrap_or_default();
    format!("{status}{}", text(&attempt["answer"])).trim_end().into()
}
