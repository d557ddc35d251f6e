//! `saltgate masters`.

use reqwest::Method;

use super::{
    connection::{Connection, Options},
    output::{print_json, print_table, text},
    received::Received,
};
use crate::{api::page::List, cli::Failure, jobs::MasterReport};

#[derive(clap::Args, Debug)]
#[command(after_help = "Exit status: 0 all are up, 1 one is down.")]
pub struct Arguments {
    /// Take a master that is gone for good out of the list
    #[arg(long, value_name = "NAME")]
    forget: Option<String>,

    #[command(flatten)]
    options: Options,
}

pub async fn run(Arguments { forget, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    if let Some(name) = forget {
        return gateway.execute(gateway.request(Method::DELETE, &["masters", &name])).await;
    }
    let masters: Received<List<MasterReport>> = gateway.get(&["masters"]).await?;
    let row = |master: &MasterReport| {
        [
            text(&master.name),
            text(&master.status),
            text(&master.salt_version),
            text(&master.replicas),
            text(&master.minions),
        ]
    };
    match options.json {
        true => print_json(&masters),
        false => {
            print_table(["MASTER", "STATUS", "SALT", "REPLICAS", "MINIONS"], masters.items.iter().map(row).collect())
        }
    }
    let down = masters.items.iter().filter(|master| !master.is_up());
    let down = Vec::from_iter(down.map(|master| format!("{}: {}", text(&master.name), text(&master.reason))));
    if down.is_empty() { Ok(()) } else { Err(Failure::new(down.join("\n"))) }
}
