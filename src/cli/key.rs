//! `saltgate key`: API keys.

use std::time::Duration;

use super::{
    Failure,
    user::accounts::{Accounts, Listing, Perms, Remote, print_belongings},
};
use crate::{
    config::{Places, parse_duration},
    identity::{Change, Expiry, KEY},
    model::User,
};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    remote: Remote,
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
    /// Give a key a new token, and print it. The key keeps its permissions, jobs and stacks
    Rotate {
        name: String,
        /// How long the present token goes on working, such as 1h [default: it stops at once]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        overlap: Option<Duration>,
    },
    /// Remove a key, and list what it owns or has saved
    Remove { name: String },
}

fn expiry(text: &str) -> Result<Expiry, &'static str> {
    text.to_owned().try_into()
}

pub async fn run(Arguments { action, places, remote }: Arguments) -> Result<(), Failure> {
    let admin = Accounts::open(&remote, &places).await?;
    match action {
        Action::Add { name, perms, expires } => {
            let key = admin.add_key(&name, perms.parse()?.unwrap_or_default(), expires).await?;
            note!("Added the API key {name}. Keep it now: it cannot be shown again.");
            output!("{key}");
        }
        Action::List(listing) => listing.print(admin.list(KEY).await?),
        Action::Change { name, perms, expires } => {
            let change = Change { password: None, perms: perms.parse()?, expires_at: expires.map(|expiry| expiry.0) };
            admin.change(&User::new(KEY, &name), change).await?;
            note!("Changed the API key {name}.");
        }
        Action::Rotate { name, overlap } => {
            let key = admin.rotate_key(&name, overlap.unwrap_or_default()).await?;
            let earlier = match overlap.filter(|overlap| !overlap.is_zero()) {
                Some(overlap) => format!("works for {} more", humantime::format_duration(overlap)),
                None => "works no more".into(),
            };
            note!(
                "Rotated the API key {name}; its earlier token {earlier}. Keep this one now: it cannot be shown again."
            );
            output!("{key}");
        }
        Action::Remove { name } => {
            let left = admin.remove(&User::new(KEY, &name)).await?;
            note!("Removed the API key {name}.");
            print_belongings(&left);
        }
    }
    Ok(())
}
