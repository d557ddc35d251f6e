//! What the commands for users and keys share. They work on a gateway's database, or through its API.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use crate::{
    auth::{Account, Admin, Belongings, Change, Expiry, KEY, typed_entries},
    cli::{
        Failure,
        client::{
            Connection, Options,
            output::{print, print_table, text},
        },
    },
    config::Places,
    db::{Db, SQLITE_FILE},
    model::{Secret, User},
};

/// For a command that only asks. `None` where no place was named, and the usual one has no database.
pub async fn existing_database(places: &Places) -> Result<Option<Db>, Failure> {
    let is_named = places.database.is_some() || places.is_data_dir_given();
    if is_named || places.data_dir().join(SQLITE_FILE).exists() { database(places).await.map(Some) } else { Ok(None) }
}

/// A mistyped folder must not get a database of its own, whose keys no gateway would know.
pub async fn database(places: &Places) -> Result<Db, Failure> {
    let data_dir = places.data_dir();
    if places.database.is_none() && !data_dir.join(SQLITE_FILE).exists() {
        let is_own =
            |entry: std::io::Result<std::fs::DirEntry>| entry.is_ok_and(|entry| entry.path() == places.secret_file());
        if places.is_data_dir_given() && !std::fs::read_dir(&data_dir).is_ok_and(|mut entries| entries.all(is_own)) {
            let advice =
                "check --data-dir and --database; for a gateway that has never run, make an empty folder first";
            return Err(Failure::usage(format!("{} has no saltgate database: {advice}", data_dir.display())));
        }
        note!("Making a new database in {}. Only a gateway with that --data-dir will know it.", data_dir.display());
        places.make_data_dir()?;
    }
    Ok(Db::open(places.database.as_deref(), &data_dir).await?)
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Through the API")]
pub struct Remote {
    /// Work through the gateway that you are logged in to, or that SALTGATE_URL names [default: only where this machine has no database of a gateway]
    #[arg(long, global = true)]
    remote: bool,

    /// Work through this gateway
    #[arg(long, value_name = "URL", global = true)]
    url: Option<Url>,

    /// Trust this certificate authority, in PEM, beside the system's
    #[arg(long, env = "SALTGATE_CA_CERT", value_name = "FILE", global = true)]
    ca_cert: Option<std::path::PathBuf>,

    /// Go on even if no user or key is then left with the right admin
    #[arg(long, global = true)]
    force: bool,
}

impl Remote {
    pub fn connect(&self) -> Result<Connection, Failure> {
        let named = std::env::var("SALTGATE_URL").ok().filter(|url| !url.is_empty() && self.url.is_none());
        let named = named
            .map(|url| url.parse().map_err(|error| Failure::usage(format!("SALTGATE_URL: {error}"))))
            .transpose()?;
        Connection::new(&Options { url: self.url.clone().or(named), ca_cert: self.ca_cert.clone(), json: false })
    }

    /// `None` where the command is for this machine's database.
    pub fn gateway(&self, places: &Places) -> Result<Option<Connection>, Failure> {
        if self.remote || self.url.is_some() {
            return self.connect().map(Some);
        } else if places.are_given() || places.data_dir().join(SQLITE_FILE).exists() {
            return Ok(None);
        }
        Ok(Some(self.connect()?).filter(Connection::has_token))
    }
}

pub enum Accounts {
    OnHost(Admin),
    /// With whether to force a change.
    Remote(Connection, bool),
}

fn route(eauth: &str) -> &'static str {
    if eauth == KEY { "keys" } else { "users" }
}

fn expiry(Expiry(time): Expiry) -> String {
    time.map_or("never".into(), |time| time.to_string())
}

impl Accounts {
    pub async fn open(remote: &Remote, places: &Places) -> Result<Self, Failure> {
        Ok(match remote.gateway(places)? {
            Some(gateway) => Self::Remote(gateway, remote.force),
            None => Self::OnHost(Admin::new(database(places).await?)),
        })
    }

    pub async fn add_user(&self, name: &str, password: Secret, perms: Vec<Value>) -> Result<(), Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.add_user(name, password, perms).await.map(drop)?),
            Self::Remote(gateway, _) => gateway
                .post(&["users"], &json!({"name": name, "perms": perms, "password": password.expose()}))
                .await
                .map(drop),
        }
    }

    pub async fn add_key(&self, name: &str, perms: Vec<Value>, expires: Expiry) -> Result<String, Failure> {
        Ok(match self {
            Self::OnHost(admin) => admin.add_key(name, perms, expires.0).await?.1.expose().into(),
            Self::Remote(gateway, _) => text(
                &gateway.post(&["keys"], &json!({"name": name, "perms": perms, "expires": expiry(expires)})).await?["token"],
            ),
        })
    }

    pub async fn list(&self, eauth: &str) -> Result<Vec<Value>, Failure> {
        let as_json = |account: Account| {
            json!({
                "name": account.user.name, "perms": account.perms, "created_at": account.created_at,
                "expires_at": account.expires_at, "last_used_at": account.last_used_at,
            })
        };
        match self {
            Self::OnHost(admin) => Ok(admin.list(eauth).await?.into_iter().map(as_json).collect()),
            Self::Remote(gateway, _) => gateway.all_items(&[route(eauth)]).await,
        }
    }

    pub async fn check_exists(&self, user: &User) -> Result<(), Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.find(user).await.map(drop)?),
            Self::Remote(gateway, _) => gateway.get(&[route(&user.eauth), &user.name]).await.map(drop),
        }
    }

    pub async fn rotate_key(&self, name: &str, overlap: Duration) -> Result<String, Failure> {
        Ok(match self {
            Self::OnHost(admin) => admin.rotate_key(name, overlap).await?.1.expose().into(),
            Self::Remote(gateway, _) => text(
                &gateway.post(&["keys", name, "rotate"], &json!({"overlap": overlap.as_secs_f64()})).await?["token"],
            ),
        })
    }

    /// Gives what the account leaves behind.
    pub async fn remove(&self, user: &User) -> Result<Belongings, Failure> {
        match self {
            Self::OnHost(admin) => {
                let left = admin.belongings(&admin.find(user).await?).await?;
                Ok(admin.remove(user).await.map(|()| left)?)
            }
            Self::Remote(gateway, force) => {
                let path = [route(&user.eauth), &user.name];
                let left = serde_json::from_value(gateway.get(&path).await?["belongings"].take()).unwrap_or_default();
                gateway.send(gateway.request(Method::DELETE, &path).query(&[("force", force)])).await.map(|_| left)
            }
        }
    }

    pub async fn change(&self, user: &User, change: Change) -> Result<(), Failure> {
        let (gateway, force) = match self {
            Self::OnHost(admin) => return Ok(admin.change(user, change).await?),
            Self::Remote(gateway, force) => (gateway, force),
        };
        let request = gateway.request(Method::PATCH, &[route(&user.eauth), &user.name]).query(&[("force", force)]);
        let Change { password, perms, expires_at } = change;
        let body = match user.eauth == KEY {
            true => json!({"perms": perms, "expires": expires_at.map(Expiry).map(expiry)}),
            false => json!({"perms": perms, "password": password.as_ref().map(Secret::expose)}),
        };
        gateway.send(request.json(&body)).await.map(drop)
    }

    pub async fn end_sessions(&self, user: &User) -> Result<(), Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.end_sessions(user).await?),
            Self::Remote(gateway, _) => {
                gateway.post(&["sessions", "end"], &json!({"user": user.name, "eauth": user.eauth})).await.map(drop)
            }
        }
    }
}

pub fn print_belongings(Belongings { stacks, rollouts, actions, webhooks, keys }: &Belongings) {
    for (names, kind, fate) in [
        (stacks, "stack", "runs no more calls; see `saltgate stack take-over`"),
        (rollouts, "rollout", "stops; see `saltgate jobs JID --take-over`"),
        (actions, "action", "goes on, with the permissions that it was saved with"),
        (webhooks, "webhook", "goes on, with the permissions that it was saved with"),
        (keys, "API key", "was made by this account, and still works"),
    ] {
        names.iter().for_each(|name| print(&format!("{kind} {name} {fate}")));
    }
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
        let entries = |text: &String| {
            typed_entries(text).map_err(|why| Failure::usage(format!("--perms {:?}: {why}", text.trim())))
        };
        let all = self.perms.iter().map(entries).collect::<Result<Vec<_>, _>>()?;
        Ok((!all.is_empty()).then(|| all.concat()))
    }
}

#[derive(clap::Args, Debug)]
pub struct Listing {
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
}

impl Listing {
    pub fn print(&self, accounts: Vec<Value>) {
        if self.json {
            return print(&format!("{:#}", Value::from(accounts)));
        }
        let time = |time: &Value| time.as_str().map_or("never".into(), |time| format!("{time:.19}Z"));
        let row = |own: &Value| {
            [
                text(&own["name"]),
                time(&own["expires_at"]),
                time(&own["last_used_at"]),
                text(&own["perms"].to_string().into()),
            ]
        };
        print_table(["NAME", "EXPIRES", "LAST USED", "PERMISSIONS"], accounts.iter().map(row).collect());
    }
}
