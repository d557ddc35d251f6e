//! `saltgate masters`.

use reqwest::Method;

use super::{
    Failure,
    connection::{Connection, Options},
    output::{print_json, print_table, text},
};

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
        return gateway.send(gateway.request(Method::DELETE, &["masters", &name])).await.map(drop);
    }
    let page = gateway.get(&["masters"]).await?;
    let masters = page["items"].as_array().cloned().unwrap_or_default();
    if options.json {
        print_json(&page);
    } else {
        let rows = masters
            .iter()
            .map(|master| ["name", "status", "salt_version", "replicas", "minions"].map(|field| text(&master[field])));
        print_table(["MASTER", "STATUS", "SALT", "REPLICAS", "MINIONS"], rows.collect());
    }
    let down = masters.iter().filter(|master| master["status"] != "up");
    let down = Vec::from_iter(down.map(|master| format!("{}: {}", text(&master["name"]), text(&master["reason"]))));
    if down.is_empty() { Ok(()) } else { Err(Failure::new(down.join("\n"))) }
}
