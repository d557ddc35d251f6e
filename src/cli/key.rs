//! `saltgate key`: API keys.

use super::{
    Failure,
    user::accounts::{Listing, Perms, database},
};
use crate::{
    auth::{Admin, Change, KEY},
    config::{Places, parse_duration},
    model::{Timestamp, User},
};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    places: Places,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// Add a key, and print it. It cannot be shown again
    #[command(mut_arg("perms", |perms| perms.required(true)))]
    Add {
        name: String,
        #[command(flatten)]
        perms: Perms,
        /// A time from now such as 90d, a date or time in UTC, or never
        #[arg(long, value_name = "WHEN", default_value = "never", value_parser = expiry)]
        expires: Expiry,
    },
    /// List the keys, with when each expires and was last used
    List(Listing),
    /// Replace a key's permissions or expiry
    #[command(group(clap::ArgGroup::new("what").args(["perms", "expires"]).required(true).multiple(true)))]
    Change {
        name: String,
        #[command(flatten)]
        perms: Perms,
        /// A time from now such as 90d, a date or time in UTC, or never
        #[arg(long, value_name = "WHEN", value_parser = expiry)]
        expires: Option<Expiry>,
    },
    /// Remove a key
    Remove { name: String },
}

#[derive(Clone, Copy, Debug)]
struct Expiry(Option<Timestamp>);

fn expiry(text: &str) -> Result<Expiry, &'static str> {
    if text == "never" {
        return Ok(Expiry(None));
    }
    let now = Timestamp::now();
    match text.parse().ok().or_else(|| parse_duration(text).ok().map(|lifetime| now + lifetime)) {
        Some(time) if time > now => Ok(Expiry(Some(time))),
        Some(_) => Err("that time has passed"),
        None => Err("write a time from now such as 90d, a date such as 2030-01-31, or never"),
    }
}

pub async fn run(Arguments { action, places }: Arguments) -> Result<(), Failure> {
    let admin = Admin::new(database(&places).await?);
    match action {
        Action::Add { name, perms, expires } => {
            let key = admin.add_key(&name, perms.parse()?.unwrap_or_default(), expires.0).await?;
            eprintln!("Added the API key {name}. Keep it now: it cannot be shown again.");
            println!("{}", key.expose());
        }
        Action::List(listing) => listing.print(&admin.list(KEY).await?)?,
        Action::Change { name, perms, expires } => {
            let change = Change { password: None, perms: perms.parse()?, expires_at: expires.map(|expiry| expiry.0) };
            admin.change(&User::new(KEY, &name), change).await?;
            eprintln!("Changed the API key {name}.");
        }
        Action::Remove { name } => {
            admin.remove(&User::new(KEY, &name)).await?;
            eprintln!("Removed the API key {name}.");
        }
    }
    Ok(())
}
