//! `saltgate login` and `saltgate logout`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use reqwest::Method;
use serde::Deserialize;

use super::{
    connection::{Connection, Options},
    output::{print, print_json, text},
    received::Received,
};
use crate::{
    api::{
        session::{Credentials, Login},
        sso::{SignOnInvitation, SignOnPending, SignOnRequest, SignOnResult},
    },
    cli::Failure,
    model::MasterName,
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

    /// The master whose eauth it is [default: the gateway's own]
    #[arg(long, value_name = "NAME")]
    master: Option<MasterName>,

    /// Sign on in a browser, at the gateway's OpenID Connect provider
    #[arg(long)]
    sso: bool,

    #[command(flatten)]
    options: Options,
}

pub async fn log_in(Arguments { username, eauth, master, sso, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let login = if sso {
        sign_on(&gateway).await?
    } else {
        let username = tokio::task::spawn_blocking(|| ask_username(username)).await??;
        let password = tokio::task::spawn_blocking(ask_password).await??.into();
        gateway.post(&["login"], &Credentials { username, password, eauth, master }).await?
    };
    gateway.save(Some(login.token.clone()))?;
    if options.json {
        print_json(&login);
    } else {
        let user = text(&login.identity.user);
        let until = text(&login.identity.expires_at);
        print(&format!("Logged in to {} as {user}, until {until}.", gateway.url()));
    }
    Ok(())
}

/// Either reply of `/v1/sso/finish`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a login, or an interval")]
enum SignOnProgress {
    Done(Box<Received<Login>>),
    Pending(SignOnPending),
}

/// The device flow. The gateway ends it when its code has expired.
async fn sign_on(gateway: &Connection) -> Result<Received<Login>, Failure> {
    let invitation: SignOnInvitation = gateway.post(&["sso", "begin"], &SignOnRequest { redirect_uri: None }).await?;
    note!("Open {} in a browser, and confirm the code {}.", text(&invitation.url), text(&invitation.user_code));
    let mut interval = invitation.interval.unwrap_or(5);
    let finish = SignOnResult { ticket: invitation.ticket, code: None, state: None };
    loop {
        tokio::time::sleep(Duration::from_secs(interval.max(1))).await;
        match gateway.post(&["sso", "finish"], &finish).await? {
            SignOnProgress::Done(login) => return Ok(*login),
            SignOnProgress::Pending(pending) => interval = interval.max(pending.interval),
        }
    }
}

fn line(what: &str) -> io::Result<String> {
    let missing = || io::Error::other(format!("no {what} was given; see `saltgate login --help`"));
    io::stdin().lines().next().unwrap_or_else(|| Err(missing()))
}

fn ask_username(given: Option<String>) -> io::Result<String> {
    if io::stdin().is_terminal() && given.is_none() {
        crate::cli::stdio::write_note("Username: ");
    }
    given.map_or_else(|| line("username"), Ok)
}

/// It blocks on the terminal or on standard input.
pub fn ask_password() -> io::Result<String> {
    match std::env::var("SALTGATE_PASSWORD") {
        Ok(password) => Ok(password),
        Err(_) if io::stdin().is_terminal() => rpassword::prompt_password("Password: "),
        Err(_) => line("password"),
    }
}

pub async fn log_out(options: Options) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    gateway.execute(gateway.request(Method::POST, &["logout"])).await?;
    gateway.save(None)
}
