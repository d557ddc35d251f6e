//! `saltgate login` and `saltgate logout`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use serde_json::{Value, json};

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

    /// The master whose eauth it is [default: the gateway's own]
    #[arg(long, value_name = "NAME")]
    master: Option<String>,

    /// Sign on in a browser, at the gateway's OpenID Connect provider
    #[arg(long)]
    sso: bool,

    #[command(flatten)]
    options: Options,
}

pub async fn log_in(Arguments { username, eauth, master, sso, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let session = if sso {
        sign_on(&gateway).await?
    } else {
        let (username, password) =
            tokio::task::spawn_blocking(|| Ok::<_, io::Error>((ask_username(username)?, ask_password()?))).await??;
        let mut login = json!({"username": username, "password": password, "eauth": eauth});
        master.into_iter().for_each(|name| login["master"] = name.into());
        gateway.post(&["login"], &login).await?
    };
    gateway.save(session["token"].as_str().map(str::to_owned))?;
    if options.json {
        print_json(&session);
    } else {
        let user = text(&session["user"]);
        let until = text(&session["expires_at"]);
        print(&format!("Logged in to {} as {user}, until {until}.", gateway.url()));
    }
    Ok(())
}

/// The device flow. The gateway ends it when its code has expired.
async fn sign_on(gateway: &Connection) -> Result<Value, Failure> {
    let invitation = gateway.post(&["sso", "begin"], &json!({})).await?;
    note!("Open {} in a browser, and confirm the code {}.", text(&invitation["url"]), text(&invitation["user_code"]));
    let mut interval = invitation["interval"].as_u64().unwrap_or(5);
    let ticket = json!({"ticket": invitation["ticket"]});
    loop {
        tokio::time::sleep(Duration::from_secs(interval.max(1))).await;
        let reply = gateway.post(&["sso", "finish"], &ticket).await?;
        let Some(asked) = reply["interval"].as_u64() else { return Ok(reply) };
        interval = interval.max(asked);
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

/// It blocks.
pub fn ask_password() -> io::Result<String> {
    match std::env::var("SALTGATE_PASSWORD") {
        Ok(password) => Ok(password),
        Err(_) if io::stdin().is_terminal() => rpassword::prompt_password("Password: "),
        Err(_) => line("password"),
    }
}

pub async fn log_out(options: Options) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    gateway.post(&["logout"], &json!({})).await?;
    gateway.save(None)
}
