//! `saltgate login` and `saltgate logout`.

use std::io::{self, IsTerminal};

use serde_json::json;

use super::{
    Failure,
    connection::{Connection, Options},
    output::{print, print_json, text},
};

#[derive(clap::Args, Debug)]
#[command(after_help = "The password comes from SALTGATE_PASSWORD, else from a prompt, else from standard input.")]
pub struct Arguments {
    /// Asked for if it is not given
    #[arg(env = "SALTGATE_USERNAME")]
    username: Option<String>,

    /// `local`, or an eauth of the master, such as pam
    #[arg(short = 'a', long, env = "SALTGATE_EAUTH")]
    eauth: Option<String>,

    #[command(flatten)]
    options: Options,
}

pub async fn log_in(Arguments { username, eauth, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let (username, password) = tokio::task::spawn_blocking(|| ask(username)).await??;
    let session =
        gateway.post(&["login"], &json!({"username": username, "password": password, "eauth": eauth})).await?;
    gateway.save(session["token"].as_str().map(str::to_owned))?;
    if options.json {
        print_json(&session);
    } else {
        let (user, until) = (text(&session["user"]), text(&session["expires_at"]));
        print(&format!("Logged in to {} as {user}, until {until}.", gateway.url()));
    }
    Ok(())
}

fn ask(username: Option<String>) -> io::Result<(String, String)> {
    let on_terminal = io::stdin().is_terminal();
    let line = |what: &str| {
        let missing = || io::Error::other(format!("no {what} was given; see `saltgate login --help`"));
        io::stdin().lines().next().unwrap_or_else(|| Err(missing()))
    };
    if on_terminal && username.is_none() {
        eprint!("Username: ");
    }
    let username = username.map_or_else(|| line("username"), Ok)?;
    let password = match std::env::var("SALTGATE_PASSWORD") {
        Ok(password) => password,
        Err(_) if on_terminal => rpassword::prompt_password("Password: ")?,
        Err(_) => line("password")?,
    };
    Ok((username, password))
}

pub async fn log_out(options: Options) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    gateway.post(&["logout"], &json!({})).await?;
    gateway.save(None)
}
