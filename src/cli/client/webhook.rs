//! `saltgate webhook`.

use std::path::{Path, PathBuf};

use reqwest::Method;

use super::{
    connection::{Connection, Options},
    input::read_document,
    output::{print, print_json, print_table, print_yaml, printable, text},
    received::Received,
};
use crate::{
    api::{
        page::{Limit, Page, PageQuery},
        webhooks::{DeliveryDocument, WebhookDocument},
    },
    cli::Failure,
    webhooks::Attempt,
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
        limit: Limit,
    },
    /// Remove a webhook, and its backlog
    Remove { name: String },
}

pub async fn run(Arguments { verb, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    match verb {
        Verb::Apply { name, file } => apply(&gateway, &name, &file, options.json).await,
        Verb::List => list(&gateway, options.json).await,
        Verb::Show { name } => {
            let webhook: Received<WebhookDocument> = gateway.get(&["webhooks", &name]).await?;
            match options.json {
                true => print_json(&webhook),
                false => print_yaml(&webhook),
            }
            Ok(())
        }
        Verb::Test { name } => test(&gateway, &name, options.json).await,
        Verb::Deliveries { name, limit } => list_deliveries(&gateway, &name, limit, options.json).await,
        Verb::Remove { name } => {
            gateway.execute(gateway.request(Method::DELETE, &["webhooks", &name])).await?;
            note!("Removed the webhook {}.", printable(&name));
            Ok(())
        }
    }
}

async fn apply(gateway: &Connection, name: &str, file: &Path, as_json: bool) -> Result<(), Failure> {
    let request = gateway.request(Method::PUT, &["webhooks", name]).json(&read_document(file)?);
    let webhook: Received<WebhookDocument> = gateway.send(request).await?;
    match &webhook.secret {
        _ if as_json => print_json(&webhook),
        None => note!("Saved the webhook {name}."),
        Some(secret) => {
            note!("Made the webhook {name}. Keep its signing secret now: it cannot be shown again.");
            print(&printable(secret));
        }
    }
    Ok(())
}

async fn list(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let page: Received<Page<WebhookDocument>> = gateway.get(&["webhooks"]).await?;
    let row = |hook: &WebhookDocument| {
        [
            text(&hook.name),
            text(&hook.url),
            text(&hook.tags),
            text(&hook.pending),
            text(&hook.dropped),
            text(&hook.disabled),
        ]
    };
    match as_json {
        true => print_json(&page),
        false => {
            print_table(["NAME", "URL", "TAGS", "PENDING", "DROPPED", "OFF"], page.items.iter().map(row).collect())
        }
    }
    Ok(())
}

async fn test(gateway: &Connection, name: &str, as_json: bool) -> Result<(), Failure> {
    let attempt: Received<Attempt> = gateway.send(gateway.request(Method::POST, &["webhooks", name, "test"])).await?;
    let verdict = if attempt.delivered { "delivered" } else { "not delivered" };
    match as_json {
        true => print_json(&attempt),
        false => print(&format!("{verdict}: {}", answer(&attempt))),
    }
    if attempt.delivered { Ok(()) } else { Err(Failure::new("")) }
}

async fn list_deliveries(gateway: &Connection, name: &str, limit: Limit, as_json: bool) -> Result<(), Failure> {
    let query = PageQuery { limit, cursor: None };
    let page: Received<Page<DeliveryDocument>> = gateway.query(&["webhooks", name, "deliveries"], &query).await?;
    let row = |delivery: &DeliveryDocument| {
        let tries = delivery.attempts.len().to_string();
        let last = delivery.attempts.last().map_or("-".into(), answer);
        [text(&delivery.queued_at), text(&delivery.status), tries, text(&delivery.tag), last]
    };
    match as_json {
        true => print_json(&page),
        false => print_table(["QUEUED", "STATUS", "TRIES", "TAG", "LAST ANSWER"], page.items.iter().map(row).collect()),
    }
    Ok(())
}

fn answer(attempt: &Attempt) -> String {
    let status = attempt.status.map(|status| format!("{status} ")).unwrap_or_default();
    format!("{status}{}", printable(&attempt.answer)).trim_end().into()
}
