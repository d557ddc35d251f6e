//! `saltgate rules`.

use std::path::PathBuf;

use reqwest::{Method, header};

use super::{
    connection::{Connection, Options},
    input::read_file,
    output::{print, print_json, printable},
};
use crate::cli::Failure;

const YAML: &str = "application/yaml";

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  saltgate rules show > rules.yaml\n  saltgate rules apply -f rules.yaml --revision 7"
)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// Print the rules as YAML, with their revision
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
}

pub async fn run(Arguments { action, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let request = match &action {
        Action::Show => gateway.request(Method::GET, &["rules"]),
        Action::Apply { file, revision } => {
            let request = gateway.request(Method::PUT, &["rules"]).header(header::CONTENT_TYPE, YAML);
            let conditions = revision.iter().map(|revision| format!("\"{revision}\""));
            conditions.fold(request.body(read_file(file)?), |request, tag| request.header(header::IF_MATCH, tag))
        }
    };
    if options.json {
        return gateway.send::<serde_json::Value>(request).await.map(|document| print_json(&document));
    }
    let (revision, text) = gateway.text_with_etag(request.header(header::ACCEPT, YAML)).await?;
    match action {
        Action::Show => format!("# revision {revision}\n{text}").lines().for_each(|line| print(&printable(line))),
        Action::Apply { .. } => print(&printable(&format!("the rules are at revision {revision}"))),
    }
    Ok(())
}
