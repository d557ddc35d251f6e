//! `saltgate audit`.

use reqwest::{Method, header};
use serde::Serialize;
use serde_json::Value;

use super::{
    Failure,
    connection::{Connection, Options},
    output::{print_json, print_table, text},
    past,
};
use crate::model::Timestamp;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  saltgate audit --minion web1 --since 2026-12-22 --until 2026-12-23\n  saltgate audit --since 30d --csv > audit.csv"
)]
pub struct Arguments {
    #[command(flatten)]
    filter: Filter,

    /// Print all that pass the filters, as CSV
    #[arg(long, conflicts_with_all = ["json", "limit"])]
    csv: bool,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, Debug, Serialize)]
struct Filter {
    /// How many records, of the newest
    #[arg(short = 'n', long, default_value = "50")]
    limit: u32,
    /// By this user: a name, or EAUTH:NAME
    #[arg(long)]
    user: Option<String>,
    /// Of this kind, such as login, call, refusal, approved or 'add key'
    #[arg(long)]
    what: Option<String>,
    /// The calls that were for this minion
    #[arg(long)]
    minion: Option<String>,
    /// Of this job
    #[arg(long)]
    jid: Option<String>,
    /// At this time or later: a time, today, yesterday, or a time ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = past)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "WHEN", value_parser = past)]
    until: Option<Timestamp>,
}

pub async fn run(Arguments { filter, csv, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let request = gateway.request(Method::GET, &["audit"]).query(&filter);
    if csv {
        return gateway.print(request.header(header::ACCEPT, "text/csv")).await;
    }
    let page = gateway.send(request).await?;
    if options.json {
        print_json(&page);
        return Ok(());
    }
    print_table(
        ["TIME", "USER", "WHAT", "SUBJECT", "DETAIL"],
        page["items"].as_array().into_iter().flatten().map(row).collect(),
    );
    if !page["next"].is_null() {
        note!("There are older ones: narrow the filters, raise -n, or use --csv.");
    }
    Ok(())
}

fn row(record: &Value) -> [String; 5] {
    const LEFT_OUT: [&str; 3] = ["client", "tgt_type", "master"];
    let user = if record["user"].is_null() {
        "-".into()
    } else {
        format!("{}:{}", text(&record["eauth"]), text(&record["user"]))
    };
    let own = ["jid", "approved_by", "from"].map(|name| (name, &record[name]));
    let detail = record["detail"].as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    let detail = detail.chain(own).filter(|(name, value)| !value.is_null() && !LEFT_OUT.contains(name));
    let detail = Vec::from_iter(detail.map(|(name, value)| format!("{name}={}", text(value)))).join(" ");
    [format!("{:.19}Z", text(&record["at"])), user, text(&record["what"]), text(&record["subject"]), detail]
}
