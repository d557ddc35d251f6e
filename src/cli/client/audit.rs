//! `saltgate audit`.

use reqwest::{Method, header};
use serde_json::json;

use super::{
    connection::{Connection, Options},
    jobs::call_of,
    output::{print_json, print_table, text, to_the_second, words},
    past,
    received::Received,
};
use crate::{
    api::{
        audit::{AuditQuery, CallDocument, RecordDocument},
        page::{Limit, Page},
    },
    cli::Failure,
    model::{AuditRecord, Functions, Jid, JobStatus, Timestamp},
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
        return gateway.print_table(request.header(header::ACCEPT, "text/csv")).await;
    }
    let page: Received<Page<RecordDocument>> = gateway.send(request).await?;
    if options.json {
        print_json(&page);
        return Ok(());
    }
    print_table(["TIME", "USER", "WHAT", "SUBJECT", "OUTCOME", "DETAIL"], page.items.iter().map(row).collect());
    if page.next.is_some() {
        note!("There are older ones: narrow the filters, raise -n, or use --csv.");
    }
    Ok(())
}

fn row(record: &RecordDocument) -> [String; 6] {
    const LEFT_OUT: [&str; 3] = ["client", "tgt_type", "master"];
    let user = record.user.as_ref().map_or("-".into(), |name| format!("{}:{}", text(&record.eauth), text(name)));
    let approved_by = Some(&record.approved_by).filter(|approvers| !approvers.is_empty());
    let call = record.call.as_ref().filter(|_| record.what == AuditRecord::CALL);
    let asked_at = call.and_then(|call| call.asked_at).map(to_the_second);
    let own = [
        ("jid", json!(record.jid)),
        ("approved_by", json!(approved_by)),
        ("asked_at", json!(asked_at)),
        ("from", json!(record.from)),
    ];
    let detail = record.detail.iter().map(|(name, value)| (name.as_str(), value.clone())).chain(own);
    let detail = detail.filter(|(name, value)| !value.is_null() && !LEFT_OUT.contains(name));
    let detail = Vec::from_iter(detail.map(|(name, value)| format!("{name}={}", text(&value)))).join(" ");
    let subject = match call.zip(record.subject.as_ref()) {
        Some((CallDocument { arg: Some(arg), kwarg: Some(kwarg), .. }, fun)) => {
            call_of(&Functions::One(fun.clone()), arg, kwarg)
        }
        _ => text(&record.subject),
    };
    [to_the_second(record.at), user, text(&record.what), subject, call.map_or("-".into(), outcome_of), detail]
}

/// With the filter's minion, its own result comes first.
fn outcome_of(call: &CallDocument) -> String {
    match (call.status, call.started_at, call.result) {
        (None, ..) => "not known".into(),
        (Some(JobStatus::Running), None, _) => words(&call.phase),
        (Some(status), None, _) => format!("never ran ({status})"),
        (Some(status), _, Some(result)) if text(&result) != text(&status) => {
            format!("{} (job {status})", words(&result))
        }
        (Some(status), ..) => status.to_string(),
    }
}
