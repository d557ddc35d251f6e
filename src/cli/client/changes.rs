//! `saltgate changes`.

use console::style;
use reqwest::{Method, header};
use serde::Deserialize;

use super::{
    connection::{Connection, Options},
    output::{print, print_json, print_table, printable, text, to_the_second},
    past,
    received::Received,
    states,
};
use crate::{
    api::{
        changes::{ChangePage, ChangesQuery},
        page::Limit,
    },
    cli::Failure,
    fleet::{Change, ChangeKind},
    model::{ChangeOutcome, MasterName, Timestamp},
};

const MAX_CELL_CHARS: usize = 60;

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:\n  saltgate changes --minion web1 --since yesterday --diff\n  \
    saltgate changes --name '/etc/nginx/*'\n  saltgate changes --kind grain --name kernelrelease")]
pub struct Arguments {
    #[command(flatten)]
    filter: Filter,

    /// Show each change in full, with its diff
    #[arg(long, conflicts_with_all = ["json", "csv"])]
    diff: bool,

    /// Print all that pass the filters, as CSV
    #[arg(long, conflicts_with_all = ["json", "limit"])]
    csv: bool,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, Debug)]
struct Filter {
    /// How many changes, of the newest
    #[arg(short = 'n', long, default_value = "50")]
    limit: Limit,
    /// On this minion, or on those that match a glob
    #[arg(long)]
    minion: Option<String>,
    /// A state's name, such as a file's path, a file in a state's folder, or a grain's name; or a glob
    #[arg(long)]
    name: Option<String>,
    /// By a state in this SLS, or in those that match a glob
    #[arg(long)]
    sls: Option<String>,
    /// Only states, or only grains
    #[arg(long)]
    kind: Option<ChangeKind>,
    /// Only the states that ended so
    #[arg(long)]
    outcome: Option<ChangeOutcome>,
    /// At this time or later: a time, today, yesterday, or a time ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = past)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "WHEN", value_parser = past)]
    until: Option<Timestamp>,
    /// On this master's minions
    #[arg(long, value_name = "NAME")]
    master: Option<MasterName>,
}

impl From<Filter> for ChangesQuery {
    fn from(Filter { limit, minion, name, sls, kind, outcome, since, until, master }: Filter) -> Self {
        Self { limit, cursor: None, minion, name, sls, kind, outcome, since, until, master }
    }
}

pub async fn run(Arguments { filter, diff, csv, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let request = gateway.request(Method::GET, &["changes"]).query(&ChangesQuery::from(filter));
    if csv {
        return gateway.print_table(request.header(header::ACCEPT, "text/csv")).await;
    }
    let page: Received<ChangePage> = gateway.send(request).await?;
    if options.json {
        print_json(&page);
        return Ok(());
    }
    let changes = Vec::<Change>::deserialize(&page.json()["items"]).map_err(Failure::new)?;
    if diff {
        changes.iter().for_each(print_in_full);
    } else {
        print_table(["TIME", "MINION", "WHAT", "NAME", "OUTCOME", "USER", "JID"], changes.iter().map(row).collect());
    }
    if page.next.is_some() {
        note!("There are older ones: narrow the filters, raise -n, or use --csv.");
    }
    if page.incomplete {
        note!("The jobs from before the upgrade are still being read, so their changes may be missing.");
    }
    Ok(())
}

fn row(change: &Change) -> [String; 7] {
    let cut = |whole: String| console::truncate_str(&whole, MAX_CELL_CHARS, "…").into_owned();
    match change {
        Change::State { at, minion, fun, name, outcome, user, jid, .. } => {
            [to_the_second(*at), text(minion), text(fun), cut(text(name)), text(outcome), text(user), text(jid)]
        }
        Change::Grain { at, minion, name, old, new, .. } => {
            let values = cut(format!("{} → {}", text(old), text(new)));
            [to_the_second(*at), text(minion), "grain".into(), cut(text(name)), values, "-".into(), "-".into()]
        }
    }
}

fn print_in_full(change: &Change) {
    let mut lines = Vec::new();
    let (at, minion, what) = match change {
        Change::State { at, minion, name, id, fun, sls, outcome, changes, comment, jid, user, cut, .. } => {
            let by = user.as_ref().map_or("the minion itself".into(), text);
            let sls = if sls.is_empty() { String::new() } else { format!(" in {sls}") };
            lines.push(format!("    {}", style(printable(&format!("{id}{sls}, by {by}, job {jid}"))).dim()));
            lines.extend(comment.lines().map(|line| format!("    {}", printable(line))));
            states::write_changes(changes, 1, &mut lines);
            lines.extend(cut.then(|| format!("    This is shortened: saltgate jobs {jid} has all of it.")));
            (at, minion, format!("{}: {fun} {name}", text(outcome)))
        }
        Change::Grain { at, minion, name, old, new, .. } => {
            lines.extend([format!("    old: {}", text(old)), format!("    new: {}", text(new))]);
            (at, minion, format!("grain {name}"))
        }
    };
    print(&format!("{} {} {}", to_the_second(*at), style(text(minion)).bold(), printable(&what)));
    lines.iter().for_each(|line| print(line));
}
