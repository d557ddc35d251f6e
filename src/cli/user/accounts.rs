//! What the commands for users and keys share. They work on a gateway's database, or through its API.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use crate::{
    api::{
        accounts::{
            AccountDocument, ForceQuery, KeyChange, NewKey, NewUser, Overlap, Rotation, SessionsOf, UserChange,
        },
        page::Page,
    },
    cli::{
        Failure,
        client::{
            Connection, Options, Received,
            output::{print, print_table, printable, to_the_second},
        },
        database::database,
    },
    config::Places,
    db::SQLITE_FILE,
    identity::{Admin, Belongings, Change, Expiry, KEY, acl::typed_entries},
    model::{Secret, Timestamp, User, rollout::Period},
};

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
    Remote { gateway: Connection, force: ForceQuery },
}

fn route(eauth: &str) -> &'static str {
    if eauth == KEY { "keys" } else { "users" }
}

impl Accounts {
    pub async fn open(remote: &Remote, places: &Places) -> Result<Self, Failure> {
        Ok(match remote.gateway(places)? {
            Some(gateway) => Self::Remote { gateway, force: ForceQuery { force: remote.force } },
            None => Self::OnHost(Admin::new(database(places).await?).mirrored_in(places.data_dir())),
        })
    }

    pub async fn add_user(&self, name: &str, password: Secret, perms: Vec<Value>) -> Result<(), Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.add_user(name, password, perms).await.map(drop)?),
            Self::Remote { gateway, .. } => {
                let user = NewUser { name: name.into(), perms, password };
                gateway.execute(gateway.request(Method::POST, &["users"]).json(&user)).await
            }
        }
    }

    /// Gives its token.
    pub async fn add_key(&self, name: &str, perms: Vec<Value>, expires: Expiry) -> Result<String, Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.add_key(name, perms, expires.0).await?.1.expose().into()),
            Self::Remote { gateway, .. } => {
                let key = NewKey { name: name.into(), perms, expires: Some(expires) };
                token_of(gateway.post(&["keys"], &key).await?)
            }
        }
    }

    pub async fn list(&self, eauth: &str) -> Result<Vec<Received<AccountDocument>>, Failure> {
        match self {
            Self::OnHost(admin) => {
                Ok(admin.list(eauth).await?.into_iter().map(|account| AccountDocument::from(account).into()).collect())
            }
            Self::Remote { gateway, .. } => Ok(gateway.get::<Page<_>>(&[route(eauth)]).await?.items),
        }
    }

    pub async fn check_exists(&self, user: &User) -> Result<(), Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.find(user).await.map(drop)?),
            Self::Remote { gateway, .. } => {
                gateway.execute(gateway.request(Method::GET, &[route(&user.eauth), &user.name])).await
            }
        }
    }

    /// Gives the new token.
    pub async fn rotate_key(&self, name: &str, overlap: Duration) -> Result<String, Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.rotate_key(name, overlap).await?.1.expose().into()),
            Self::Remote { gateway, .. } => {
                let rotation = Rotation { overlap: Some(Overlap::Seconds(Period(overlap))) };
                token_of(gateway.post(&["keys", name, "rotate"], &rotation).await?)
            }
        }
    }

    /// Gives what the account leaves behind.
    pub async fn remove(&self, user: &User) -> Result<Belongings, Failure> {
        match self {
            Self::OnHost(admin) => {
                let left = admin.belongings(&admin.find(user).await?).await?;
                Ok(admin.remove(user).await.map(|()| left)?)
            }
            Self::Remote { gateway, force } => {
                let path = [route(&user.eauth), &user.name];
                let account: AccountDocument = gateway.get(&path).await?;
                gateway.execute(gateway.request(Method::DELETE, &path).query(force)).await?;
                Ok(account.belongings.unwrap_or_default())
            }
        }
    }

    pub async fn change(&self, user: &User, change: Change) -> Result<(), Failure> {
        let (gateway, force) = match self {
            Self::OnHost(admin) => return Ok(admin.change(user, change).await?),
            Self::Remote { gateway, force } => (gateway, force),
        };
        let request = gateway.request(Method::PATCH, &[route(&user.eauth), &user.name]).query(force);
        let Change { password, perms, expires_at } = change;
        let request = match user.eauth == KEY {
            true => request.json(&KeyChange { perms, expires: expires_at.map(Expiry) }),
            false => request.json(&UserChange { perms, password }),
        };
        gateway.execute(request).await
    }

    pub async fn end_sessions(&self, user: &User) -> Result<(), Failure> {
        match self {
            Self::OnHost(admin) => Ok(admin.end_sessions(user).await?),
            Self::Remote { gateway, .. } => {
                let whose = SessionsOf { user: user.name.clone(), eauth: Some(user.eauth.clone()) };
                gateway.execute(gateway.request(Method::POST, &["sessions", "end"]).json(&whose)).await
            }
        }
    }
}

fn token_of(key: AccountDocument) -> Result<String, Failure> {
    key.token.as_deref().map(printable).ok_or_else(|| Failure::new("the gateway's reply has no token"))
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
    pub fn print(&self, accounts: Vec<Received<AccountDocument>>) {
        if self.json {
            return print(&format!("{:#}", json!(accounts)));
        }
        let time = |time: Option<Timestamp>| time.map_or("never".into(), to_the_second);
        let rows = accounts.iter().map(|account| {
            let perms = printable(&json!(account.perms).to_string());
            [printable(&account.name), time(account.expires_at), time(account.last_used_at), perms]
        });
        print_table(["NAME", "EXPIRES", "LAST USED", "PERMISSIONS"], rows.collect());
    }
}
