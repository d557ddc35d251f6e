//! `saltgate audit`.

use reqwest::{Method, header};
use serde_json::json;

use super::{
    connection::{Connection, Options},
    output::{print_json, print_table, text, to_the_second},
    past,
    received::Received,
};
use crate::{
    api::{
        audit::{AuditQuery, RecordDocument},
        page::{Limit, Page},
    },
    cli::Failure,
    model::{Jid, Timestamp},
};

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

#[derive(clap::Args, Debug)]
struct Filter {
    /// How many records, of the newest
    #[arg(short = 'n', long, default_value = "50")]
    limit: Limit,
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
    jid: Option<Jid>,
    /// At this time or later: a time, today, yesterday, or a time ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = past)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "WHEN", value_parser = past)]
    until: Option<Timestamp>,
}

impl From<Filter> for AuditQuery {
    fn from(Filter { limit, user, what, minion, jid, since, until }: Filter) -> Self {
        Self { limit, cursor: None, user, what, minion, jid, since, until }
    }
}

pub async fn run(Arguments { filter, csv, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let request = gateway.request(Method::GET, &["audit"]).query(&AuditQuery::from(filter));
    if csv {
        return gateway.print(request.header(header::ACCEPT, "text/csv")).await;
    }
    let page: Received<Page<RecordDocument>> = gateway.send(request).await?;
    if options.json {
        print_json(&page);
        return Ok(());
    }
    print_table(["TIME", "USER", "WHAT", "SUBJECT", "DETAIL"], page.items.iter().map(row).collect());
    if page.next.is_some() {
        note!("There are older ones: narrow the filters, raise -n, or use --csv.");
    }
    Ok(())
}

fn row(record: &RecordDocument) -> [String; 5] {
    const LEFT_OUT: [&str; 3] = ["client", "tgt_type", "master"];
    let user = record.user.as_ref().map_or("-".into(), |name| format!("{}:{}", text(&record.eauth), text(name)));
    let approved_by = Some(&record.approved_by).filter(|approvers| !approvers.is_empty());
    let own = [("jid", json!(record.jid)), ("approved_by", json!(approved_by)), ("from", json!(record.from))];
    let detail = record.detail.iter().map(|(name, value)| (name.as_str(), value.clone())).chain(own);
    let detail = detail.filter(|(name, value)| !value.is_null() && !LEFT_OUT.contains(name));
    let detail = Vec::from_iter(detail.map(|(name, value)| format!("{name}={}", text(&value)))).join(" ");
    [to_the_second(record.at), user, text(&record.what), text(&record.subject), detail]
}
