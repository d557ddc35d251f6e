//! `saltgate key`: API keys.

use super::{
    Failure,
    user::accounts::{Accounts, Listing, Perms, Remote},
};
use crate::{
    auth::{Change, Expiry, KEY},
    config::Places,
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
    /// Remove a key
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
            admin.change(&User::new(KEY, &name), Some(change)).await?;
            note!("Changed the API key {name}.");
        }
        Action::Remove { name } => {
            admin.change(&User::new(KEY, &name), None).await?;
            note!("Removed the API key {name}.");
        }
    }
    Ok(())
}
