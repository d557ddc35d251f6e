//! What an operator does to accounts and signing keys. Running gateways notice it in the database.

use std::time::Duration;

use serde_json::Value;

use super::{
    Account, Acl, AuthError, KEY, Keyring, LOCAL,
    account::KEY_PREFIX,
    jwt::SigningKeys,
    keyring::{fingerprint, random_token},
    mirror::POLL_INTERVAL,
    password,
    store::{Edit, Store},
};
use crate::{
    config::ConfigError,
    db::{Db, DbError},
    model::{Secret, Timestamp, User},
};

const MAX_NAME_CHARS: usize = 128;
const EVERY_PERMISSION: [&str; 6] = [".*", "@runner", "@wheel", "@jobs", "@returns", "@events"];

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("the {} {:?} exists already", noun(.0), .0.name)]
    Taken(User),
    #[error("there is no {} {:?}", noun(.0), .0.name)]
    Missing(User),
    #[error("{0}")]
    Invalid(#[from] ConfigError),
    #[error(transparent)]
    Db(#[from] DbError),
}

fn noun(user: &User) -> &'static str {
    if user.eauth == KEY { "API key" } else { "local user" }
}

/// What to change in an account. `None` leaves a field as it is.
#[derive(Default)]
pub struct Change {
    pub password: Option<Secret>,
    pub perms: Option<Vec<Value>>,
    pub expires_at: Option<Option<Timestamp>>,
}

pub struct Admin(Store);

impl Admin {
    pub fn new(db: Db) -> Self {
        Self(Store::new(db))
    }

    /// The local users or the API keys, by name.
    pub async fn list(&self, eauth: &str) -> Result<Vec<Account>, AdminError> {
        Ok(self.0.accounts().await?.into_iter().filter(|account| account.user.eauth == eauth).collect())
    }

    pub async fn find(&self, user: &User) -> Result<Account, AdminError> {
        let found = self.0.accounts().await?.into_iter().find(|account| account.user == *user);
        found.ok_or_else(|| AdminError::Missing(user.clone()))
    }

    pub async fn add_user(&self, name: &str, password: Secret, perms: Vec<Value>) -> Result<(), AdminError> {
        self.add(account(User::new(LOCAL, name), hash(password).await?, perms, None)).await
    }

    /// Gives the key, which is stored nowhere.
    pub async fn add_key(
        &self,
        name: &str,
        perms: Vec<Value>,
        expires_at: Option<Timestamp>,
    ) -> Result<Secret, AdminError> {
        let key = format!("{KEY_PREFIX}{}", random_token());
        self.add(account(User::new(KEY, name), fingerprint(&key), perms, expires_at)).await?;
        Ok(key.into())
    }

    async fn add(&self, account: Account) -> Result<(), AdminError> {
        check_name(&account.user.name)?;
        Acl::validate(&account.perms).map_err(ConfigError)?;
        if self.0.add(&account).await? { Ok(()) } else { Err(AdminError::Taken(account.user)) }
    }

    pub async fn change(&self, user: &User, change: Change) -> Result<(), AdminError> {
        Acl::validate(change.perms.as_deref().unwrap_or_default()).map_err(ConfigError)?;
        let mut edit = Edit { secret_hash: None, perms: change.perms, expires_at: change.expires_at };
        if let Some(password) = change.password {
            edit.secret_hash = Some(hash(password).await?);
        }
        found(user, self.0.edit(user, &edit).await?).await
    }

    pub async fn remove(&self, user: &User) -> Result<(), AdminError> {
        found(user, self.0.remove(user).await?).await
    }

    /// Has a new key sign from now on. Tokens that the old one signed run out in their own time.
    pub async fn rotate(&self, keyring: &Keyring) -> Result<(), AdminError> {
        self.0.add_signing_key(&SigningKeys::generate(keyring), false).await?;
        let_gateways_notice().await;
        Ok(())
    }

    /// Ties the database to this secret file, whichever it had before, and ends every session.
    pub async fn reset(&self, keyring: &Keyring) -> Result<(), AdminError> {
        self.0.add_signing_key(&SigningKeys::generate(keyring), true).await?;
        let_gateways_notice().await;
        Ok(())
    }
}

/// Makes `admin`, unless that was ever done. Gives its password if it did.
pub(super) async fn add_first_admin(store: &Store, password: Option<Secret>) -> Result<Option<Secret>, AuthError> {
    if store.admin_made().await? {
        return Ok(None);
    }
    // Letters and digits alone survive a double click, a shell and a form.
    let made_up = || random_token().chars().filter(char::is_ascii_alphanumeric).take(24).collect::<String>().into();
    let password = password.unwrap_or_else(made_up);
    let perms = EVERY_PERMISSION.map(Value::from).into();
    let admin = account(User::new(LOCAL, "admin"), hash(password.clone()).await?, perms, None);
    Ok(store.add_admin(&admin).await?.then_some(password))
}

fn account(user: User, secret_hash: String, perms: Vec<Value>, expires_at: Option<Timestamp>) -> Account {
    Account {
        user,
        id: random_token(),
        secret_hash,
        perms,
        created_at: Timestamp::now(),
        expires_at,
        last_used_at: None,
    }
}

async fn hash(password: Secret) -> Result<String, ConfigError> {
    if password.expose().is_empty() {
        return Err(ConfigError("a password cannot be empty".into()));
    }
    Ok(password::hash(password).await)
}

fn check_name(name: &str) -> Result<(), ConfigError> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "._-@+".contains(c));
    if plain && (1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(ConfigError(format!("{name:?} will not do as a name: use 1 to {MAX_NAME_CHARS} letters, digits and ._-@+")))
}

async fn found(user: &User, found: bool) -> Result<(), AdminError> {
    if !found {
        return Err(AdminError::Missing(user.clone()));
    }
    let_gateways_notice().await;
    Ok(())
}

/// A script's next line may then count on the change.
async fn let_gateways_notice() {
    tokio::time::sleep(POLL_INTERVAL + Duration::from_millis(100)).await;
}
