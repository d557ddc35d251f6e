//! `saltgate rules`.

use std::path::{Path, PathBuf};

use reqwest::{Method, header};
use serde_json::Value;

use super::{
    connection::{Connection, Options},
    input::read_file,
    output::{print, print_json, printable},
    places,
    received::Received,
};
use crate::{
    api::rules::{FreePlaces, FreedPlaces},
    cli::Failure,
    model::{Jid, MasterName},
    rollouts::PlacesReport,
};

const YAML: &str = "application/yaml";

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  saltgate rules show > rules.yaml\n  saltgate rules apply -f rules.yaml --revision 7\n  saltgate rules free web1"
)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// Print the rules as YAML, with their revision, and their places as comments
    Show,
    /// Replace all of the rules
    Apply {
        /// The rules, in YAML or JSON; - for standard input
        #[arg(short, long)]
        file: PathBuf,
        /// Do nothing unless the rules still have this revision, as `show` prints it
        #[arg(long)]
        revision: Option<u64>,
    },
    /// Show who holds each place and who waits, the exclusive holds, and the drained minions
    Places,
    /// As an admin: remove a minion's place, its exclusive hold and its mark as drained
    Free {
        /// The minion's id [default: all that --jid holds]
        #[arg(required_unless_present = "jid")]
        minion: Option<String>,
        /// Only on this master
        #[arg(long, value_name = "NAME")]
        master: Option<MasterName>,
        /// Only what this job holds
        #[arg(long)]
        jid: Option<Jid>,
    },
}

pub async fn run(Arguments { action, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    match action {
        Action::Show => show(&gateway, options.json).await,
        Action::Apply { file, revision } => apply(&gateway, &file, revision, options.json).await,
        Action::Places => show_places(&gateway, options.json).await,
        Action::Free { minion, master, jid } => free(&gateway, &FreePlaces { minion, master, jid }, options.json).await,
    }
}

async fn show(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let request = gateway.request(Method::GET, &["rules"]);
    if as_json {
        return gateway.send::<Value>(request).await.map(|document| print_json(&document));
    }
    let (revision, text) = gateway.text_with_etag(request.header(header::ACCEPT, YAML)).await?;
    format!("# revision {revision}\n{text}").lines().for_each(|line| print(&printable(line)));
    match gateway.get(&["rules", "places"]).await {
        Ok(report) => places::lines(&report).iter().for_each(|line| print(&format!("# {line}"))),
        Err(why) => note!("cannot read who holds the places: {why}"),
    }
    Ok(())
}

async fn apply(gateway: &Connection, file: &Path, revision: Option<u64>, as_json: bool) -> Result<(), Failure> {
    let mut request =
        gateway.request(Method::PUT, &["rules"]).header(header::CONTENT_TYPE, YAML).body(read_file(file)?);
    if let Some(revision) = revision {
        request = request.header(header::IF_MATCH, format!("\"{revision}\""));
    }
    if as_json {
        return gateway.send::<Value>(request).await.map(|document| print_json(&document));
    }
    let (revision, _) = gateway.text_with_etag(request.header(header::ACCEPT, YAML)).await?;
    print(&printable(&format!("the rules are at revision {revision}")));
    Ok(())
}

async fn show_places(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let report: Received<PlacesReport> = gateway.get(&["rules", "places"]).await?;
    if as_json {
        print_json(&report);
        return Ok(());
    }
    let lines = places::lines(&report);
    if lines.is_empty() {
        note!("no place is held, no job waits, and no minion is drained");
    }
    lines.iter().for_each(|line| print(line));
    Ok(())
}

async fn free(gateway: &Connection, which: &FreePlaces, as_json: bool) -> Result<(), Failure> {
    let done: Received<FreedPlaces> = gateway.post(&["rules", "places", "free"], which).await?;
    match as_json {
        true => print_json(&done),
        false => print(&format!("freed {}; no job was stopped, and no step has run", done.freed)),
    }
    Ok(())
}
