//! What the commands for users, keys and the secret share.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::{
    auth::Account,
    cli::Failure,
    config::Places,
    db::Db,
    model::{Timestamp, yaml},
};

pub async fn database(places: &Places) -> Result<Db, Failure> {
    let data_dir = if places.database.is_some() { places.data_dir() } else { places.make_data_dir()? };
    Ok(Db::open(places.database.as_deref(), &data_dir).await?)
}

#[derive(clap::Args, Debug)]
pub struct Perms {
    /// A permission as in external_auth, or a list of them, in YAML or JSON; may be repeated.
    /// For example 'test.*', '@jobs' or '{web*: [state.apply]}'
    #[arg(long, value_name = "PERMISSION")]
    perms: Vec<String>,
}

impl Perms {
    /// `None` if the flag was not given.
    pub fn parse(&self) -> Result<Option<Vec<Value>>, Failure> {
        let mut all = Vec::new();
        for text in self.perms.iter().map(|text| text.trim()) {
            let problem = |why: String| Failure::usage(format!("--perms {text:?}: {why}"));
            if text.starts_with(['{', '[']) || text.starts_with("- ") || text.contains(": ") {
                match yaml::parse(text).map_err(|error| problem(format!("{error} (quote what begins with @ or *)")))? {
                    Value::Array(entries) => all.extend(entries),
                    entry => all.push(entry),
                }
            } else if text.contains(' ') || text.contains(',') && !text.contains('{') {
                return Err(problem("give --perms once for each permission, or a list in brackets".into()));
            } else {
                all.push(text.into());
            }
        }
        Ok((!self.perms.is_empty()).then_some(all))
    }
}

#[derive(clap::Args, Debug)]
pub struct Listing {
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
}

impl Listing {
    pub fn print(&self, accounts: &[Account]) -> Result<(), Failure> {
        let text =
            if self.json { format!("{:#}\n", Value::from_iter(accounts.iter().map(as_json))) } else { table(accounts) };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn as_json(account: &Account) -> Value {
    json!({
        "name": account.user.name, "perms": account.perms, "created_at": account.created_at,
        "expires_at": account.expires_at, "last_used_at": account.last_used_at,
    })
}

fn table(accounts: &[Account]) -> String {
    let width = accounts.iter().map(|account| account.user.name.chars().count()).fold("NAME".len(), usize::max);
    let line = |name: &str, expires: &str, used: &str, perms: &str| {
        format!("{name:width$}  {expires:20}  {used:20}  {perms}\n")
    };
    let time = |time: Option<Timestamp>| time.map_or("never".into(), |time| format!("{:.19}Z", time.to_string()));
    let rows = accounts.iter().map(|account| {
        let perms = json!(account.perms).to_string();
        line(&account.user.name, &time(account.expires_at), &time(account.last_used_at), &perms)
    });
    std::iter::once(line("NAME", "EXPIRES", "LAST USED", "PERMISSIONS")).chain(rows).collect()
}
