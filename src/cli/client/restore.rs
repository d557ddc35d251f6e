//! `saltgate restore`.

use reqwest::Method;

use super::{
    connection::{Connection, Options},
    output::{print, print_json, print_table, text, to_the_second},
    received::Received,
};
use crate::{api::maintenance::RestoreDocument, cli::Failure};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// As an admin: let all held work go on
    #[arg(long)]
    resume: bool,

    #[command(flatten)]
    options: Options,
}

pub async fn run(Arguments { resume, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    if resume {
        gateway.execute(gateway.request(Method::POST, &["restore", "resume"])).await?;
    }
    let restore: Received<RestoreDocument> = gateway.get(&["restore"]).await?;
    match restore.went_back_to {
        _ if options.json => print_json(&restore),
        None if resume => print("The work goes on."),
        None => print("No work is held."),
        Some(time) => {
            print(&format!(
                "The database has gone back to {}. What was done since is missing from it.",
                to_the_second(time)
            ));
            if !restore.held.is_empty() {
                print_table(
                    ["HELD", "NAME"],
                    restore.held.iter().map(|work| [text(&work.kind), text(&work.name)]).collect(),
                );
            }
            note!(
                "An admin cancels what has run or was called off since, checks the rules, and runs: saltgate restore --resume"
            );
        }
    }
    Ok(())
}
