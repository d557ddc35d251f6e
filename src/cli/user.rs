//! `saltgate user`: local users.

pub(super) mod accounts;
mod can;

use std::io::{self, IsTerminal};

use self::accounts::{Accounts, Listing, Perms, Remote};
use super::{Failure, client};
use crate::{
    api::{accounts::PasswordChange, session::Login},
    config::Places,
    identity::{Change, LOCAL},
    model::{Secret, User},
};

const PASSWORD_VARIABLE: &str = "SALTGATE_NEW_PASSWORD";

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
    /// Add a user. The password comes from SALTGATE_NEW_PASSWORD, else from standard input or a prompt
    #[command(mut_arg("perms", |perms| perms.required(true)))]
    Add {
        name: String,
        #[command(flatten)]
        perms: Perms,
    },
    /// List the users
    List(Listing),
    /// Replace a user's permissions or password
    #[command(group(clap::ArgGroup::new("what").args(["perms", "new_password"]).required(true).multiple(true)))]
    Change {
        name: String,
        #[command(flatten)]
        perms: Perms,
        /// Read a new password, as `add` does. It ends the user's sessions
        #[arg(long)]
        new_password: bool,
    },
    /// Remove a user, and end their sessions
    Remove { name: String },
    /// End all sessions of a user of any eauth. They can log in again
    EndSessions {
        name: String,
        /// local, oidc or an eauth of the master
        #[arg(long, default_value = LOCAL)]
        eauth: String,
    },
    /// Change your own password, at the gateway that you are logged in to. The present one is read as by `login`
    Password,
    /// Explain whether a user may make a call. The exit status is 0 for yes, and 1 for no
    Can(can::Arguments),
}

pub async fn run(Arguments { action, places, remote }: Arguments) -> Result<(), Failure> {
    let admin = async || Accounts::open(&remote, &places).await;
    match action {
        Action::Add { name, perms } => {
            let perms = perms.parse()?.unwrap_or_default();
            admin().await?.add_user(&name, new_password().await?, perms).await?;
            note!("Added the user {name}.");
        }
        Action::List(listing) => listing.print(admin().await?.list(LOCAL).await?),
        Action::Change { name, perms, new_password: wants_password } => {
            let admin = admin().await?;
            let user = User::new(LOCAL, &name);
            let mut change = Change { perms: perms.parse()?, ..Change::default() };
            if wants_password {
                admin.check_exists(&user).await?;
                change.password = Some(new_password().await?);
            }
            admin.change(&user, change).await?;
            note!("Changed the user {name}.");
        }
        Action::Remove { name } => {
            let left = admin().await?.remove(&User::new(LOCAL, &name)).await?;
            note!("Removed the user {name}.");
            accounts::print_belongings(&left);
        }
        Action::EndSessions { name, eauth } => {
            let user = User::new(eauth, name);
            admin().await?.end_sessions(&user).await?;
            note!("Ended the sessions of {user}. Their rollouts and stacks start nothing further.");
        }
        Action::Password => {
            let gateway = remote.connect()?;
            let password = tokio::task::spawn_blocking(client::ask_password).await??;
            let change = PasswordChange { password: password.into(), new_password: new_password().await? };
            let login: Login = gateway.post(&["me", "password"], &change).await?;
            gateway.save(Some(login.token))?;
            note!("Changed your password. Your other sessions have ended.");
        }
        Action::Can(arguments) => match remote.gateway(&places)? {
            Some(gateway) => can::ask(arguments, &gateway).await?,
            None => can::run(arguments, &places).await?,
        },
    }
    Ok(())
}

/// Never from a flag, which every process on the host can read.
async fn new_password() -> Result<Secret, Failure> {
    if let Ok(password) = std::env::var(PASSWORD_VARIABLE) {
        return Ok(password.into());
    }
    let read = || {
        if !io::stdin().is_terminal() {
            let line = io::stdin().lines().next().transpose()?;
            let missing = format!("give the password on standard input, or in {PASSWORD_VARIABLE}");
            return line.ok_or_else(|| Failure::usage(missing));
        }
        let password = rpassword::prompt_password("New password: ")?;
        if rpassword::prompt_password("Once more: ")? != password {
            return Err(Failure::new("the passwords differ"));
        }
        Ok(password)
    };
    tokio::task::spawn_blocking(read).await?.map(Secret::from)
}
