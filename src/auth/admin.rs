//! What an operator does to accounts and signing keys. Running gateways notice it in the database.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use serde_json::{Value, json};

use super::{
    Account, Acl, Auth, AuthError, Belongings, KEY, Keyring, LOCAL, Matching, Principal, Right,
    account::{HOST, KEY_PREFIX},
    audit::{AccountChange, host_user},
    cache::{AuthCache, POLL_INTERVAL},
    jwt::SigningKeys,
    keyring::{fingerprint, random_token},
    password,
    store::Store,
};
use crate::{
    config::{ConfigError, parse_duration},
    db::{Db, DbError},
    model::{Secret, Timestamp, User},
    tasks::Offload,
};

const MAX_NAME_CHARS: usize = 128;
const MIN_PASSWORD_CHARS: usize = 8;
const MAX_OVERLAP: Duration = Duration::from_secs(90 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("the {} {:?} exists already", noun(.0), .0.name)]
    Taken(User),
    #[error("there is no {} {:?}", noun(.0), .0.name)]
    Missing(User),
    #[error("the {} {:?} is the last with the right admin; make another first, or force it", noun(.0), .0.name)]
    LastAdmin(User),
    #[error("the accounts keep changing; try again")]
    Busy,
    #[error("{0}")]
    Invalid(#[from] ConfigError),
    #[error(transparent)]
    Db(#[from] DbError),
}

fn noun(user: &User) -> &'static str {
    if user.eauth == KEY { "API key" } else { "local user" }
}

/// When a key ends: a time from now such as `90d`, a date or a time in UTC, or `never`.
#[derive(Clone, Copy, Debug, serde::Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, examples("90d"))]
pub struct Expiry(pub Option<Timestamp>);

impl TryFrom<String> for Expiry {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let now = Timestamp::now();
        match text.parse().ok().or_else(|| parse_duration(&text).ok().map(|lifetime| now + lifetime)) {
            Some(time) if time > now => Ok(Self(Some(time))),
            Some(_) => Err("that time has passed"),
            None if text == "never" => Ok(Self(None)),
            None => Err("write a time from now such as 90d, a date such as 2030-01-31, or never"),
        }
    }
}

/// What to change in an account. `None` leaves a field as it is.
#[derive(Default)]
pub struct Change {
    pub password: Option<Secret>,
    pub perms: Option<Vec<Value>>,
    pub expires_at: Option<Option<Timestamp>>,
}

pub struct Admin {
    store: Store,
    /// `None` for a command on the host.
    caller: Option<Principal>,
    /// Of the gateway that took the request.
    cache: Option<Arc<AuthCache>>,
    /// Whom a new account stands for.
    maker: Option<User>,
    /// Whether a change is refused that would leave no admin.
    keeps_an_admin: bool,
}

impl Admin {
    /// For the host's commands, which are the way back in, and so may do anything.
    pub fn new(db: Db) -> Self {
        let maker = host_user().map(|name| User::new(HOST, name));
        Self { store: Store::new(db), caller: None, cache: None, maker, keeps_an_admin: false }
    }

    pub fn forcing(self, force: bool) -> Self {
        Self { keeps_an_admin: self.keeps_an_admin && !force, ..self }
    }

    fn audit(&self, verb: &str, user: &User, detail: Value) -> AccountChange {
        let kind = if user.eauth == KEY { "key" } else { "user" };
        AccountChange::new(self.caller.as_ref(), format!("{verb} {kind}"), &user.name, detail)
    }

    fn audit_addition(&self, account: &Account) -> AccountChange {
        self.audit("add", &account.user, json!({"perms": account.perms, "expires_at": account.expires_at}))
    }

    fn account(&self, user: User, secret_hash: String, perms: Vec<Value>, expires_at: Option<Timestamp>) -> Account {
        let id = random_token();
        let created_at = Timestamp::now();
        let made_by = self.maker.clone();
        let last_used_at = None;
        let rotated_by = Vec::new();
        let earlier_secret = None;
        Account {
            user,
            id,
            secret_hash,
            perms,
            created_at,
            expires_at,
            last_used_at,
            made_by,
            rotated_by,
            earlier_secret,
        }
    }

    pub async fn rules(&self) -> Result<super::Rules, DbError> {
        self.store.rules().await
    }

    /// The local users or the API keys, by name.
    pub async fn list(&self, eauth: &str) -> Result<Vec<Account>, AdminError> {
        Ok(self.store.accounts().await?.into_iter().filter(|account| account.user.eauth == eauth).collect())
    }

    pub async fn find(&self, user: &User) -> Result<Account, AdminError> {
        let found = self.store.accounts().await?.into_iter().find(|account| account.user == *user);
        found.ok_or_else(|| AdminError::Missing(user.clone()))
    }

    pub async fn add_user(&self, name: &str, password: Secret, perms: Vec<Value>) -> Result<Account, AdminError> {
        self.add(self.account(User::new(LOCAL, name), hash(password).await?, perms, None)).await
    }

    /// Also returns the key. Only its hash is stored.
    pub async fn add_key(
        &self,
        name: &str,
        perms: Vec<Value>,
        expires_at: Option<Timestamp>,
    ) -> Result<(Account, Secret), AdminError> {
        let key = new_key();
        let mut account = self.account(User::new(KEY, name), fingerprint(&key), perms, expires_at);
        account.add_holders(self.shown_to());
        Ok((self.add(account).await?, key.into()))
    }

    /// Who may see a token that this caller gets.
    fn shown_to(&self) -> impl Iterator<Item = User> {
        self.maker.iter().chain(self.caller.iter().flat_map(Principal::holders)).cloned()
    }

    /// Gives the same account a new key. The present one works for `overlap` more, and any before it no longer.
    pub async fn rotate_key(&self, name: &str, overlap: Duration) -> Result<(Account, Secret), AdminError> {
        if overlap > MAX_OVERLAP {
            return Err(ConfigError("overlap: it may be 90 days at most".into()).into());
        }
        let mut account = self.find(&User::new(KEY, name)).await?;
        let key = new_key();
        if account.expires_at.is_some_and(|end| end <= Timestamp::now()) {
            return Err(ConfigError(format!("the API key {name:?} has expired; first give it a later expiry")).into());
        }
        let earlier = std::mem::replace(&mut account.secret_hash, fingerprint(&key));
        account.earlier_secret = (!overlap.is_zero()).then(|| (earlier.clone(), Timestamp::now() + overlap));
        account.add_holders(self.shown_to());
        let audit = self.audit("rotate", &account.user, json!({"overlap_until": account.overlap_until()}));
        if !self.store.rotate(&account, &earlier, &audit).await? {
            return Err(AdminError::Busy);
        }
        self.wait_for_gateways().await;
        Ok((account, key.into()))
    }

    pub async fn belongings(&self, account: &Account) -> Result<Belongings, AdminError> {
        Ok(self.store.belongings(account).await?)
    }

    async fn add(&self, account: Account) -> Result<Account, AdminError> {
        check_name(&account.user.name)?;
        check_perms(&account.perms).await?;
        if self.store.add(&account, &self.audit_addition(&account)).await? {
            Ok(account)
        } else {
            Err(AdminError::Taken(account.user))
        }
    }

    pub async fn change(&self, user: &User, change: Change) -> Result<(), AdminError> {
        let perms = change.perms.as_deref();
        check_perms(perms.unwrap_or_default()).await?;
        let secret_hash = OptionFuture::from(change.password.clone().map(hash)).await.transpose()?;
        let changed = [
            ("perms", perms.map(|perms| json!(perms))),
            ("expires_at", change.expires_at.map(|time| json!(time))),
            ("new_password", secret_hash.as_ref().map(|_| json!(true))),
        ];
        let audit = &self.audit(
            "change",
            user,
            changed.into_iter().filter_map(|(field, value)| Some((field, value?))).collect(),
        );
        let edit = |store: Store| {
            let secret_hash = secret_hash.clone();
            async move { store.edit(user, secret_hash, perms, change.expires_at, audit).await }
        };
        self.write(user, perms.is_some_and(|perms| !gives_admin(perms)), edit).await
    }

    pub async fn remove(&self, user: &User) -> Result<(), AdminError> {
        let audit = &self.audit("remove", user, json!({}));
        self.write(user, true, |store| async move { store.remove(user, audit).await }).await
    }

    /// Two admins who remove each other at once must not both succeed, so the write holds only if nothing has changed
    /// since the check.
    async fn write<F>(&self, user: &User, ends_admin: bool, write: impl Fn(Store) -> F) -> Result<(), AdminError>
    where
        F: Future<Output = Result<bool, DbError>>,
    {
        let is_admin = |account: &&Account| {
            account.expires_at.is_none_or(|end| end > Timestamp::now()) && gives_admin(&account.perms)
        };
        for _ in 0..20 {
            let counts = self.store.counts().await?;
            let accounts = self.store.accounts().await?;
            let is_guarded = self.keeps_an_admin && ends_admin;
            if accounts.iter().all(|account| account.user != *user) {
                return Err(AdminError::Missing(user.clone()));
            } else if is_guarded && accounts.iter().filter(is_admin).map(|account| &account.user).eq([user]) {
                return Err(AdminError::LastAdmin(user.clone()));
            } else if write(if is_guarded { self.store.at(counts) } else { self.store.clone() }).await? {
                self.wait_for_gateways().await;
                return Ok(());
            }
        }
        Err(AdminError::Busy)
    }

    /// Gives running gateways the time to read a change, so that a script's next line can rely on it. The one that took
    /// the request reads it now, however late its next poll is.
    async fn wait_for_gateways(&self) {
        let own = OptionFuture::from(self.cache.as_ref().map(|cache| cache.catch_up()));
        tokio::join!(own, tokio::time::sleep(POLL_INTERVAL + Duration::from_millis(100)));
    }

    /// Of a user of any eauth.
    pub async fn end_sessions(&self, user: &User) -> Result<(), AdminError> {
        let is_plain = |text: &str| (1..=1024).contains(&text.len()) && !text.contains(char::is_control);
        if user.eauth == KEY {
            return Err(ConfigError("an API key has no session to end: remove the key".into()).into());
        } else if !(is_plain(&user.eauth) && is_plain(&user.name)) {
            return Err(ConfigError("a user and an eauth have 1 to 1024 bytes, and no control character".into()).into());
        } else if user.eauth == LOCAL {
            self.find(user).await?;
        }
        self.store
            .end_sessions(user, &AccountChange::new(self.caller.as_ref(), "end sessions", &user.to_string(), json!({})))
            .await?;
        self.wait_for_gateways().await;
        Ok(())
    }

    /// Makes a new key sign from now on. Tokens of the old keys work until they expire, unless this is a `reset`:
    /// that deletes the old keys, and so ties the database to this secret file.
    pub async fn rotate(&self, keyring: &Keyring, reset: bool) -> Result<(), AdminError> {
        let audit =
            AccountChange::new(None, if reset { "reset secret" } else { "rotate secret" }, "signing key", json!({}));
        self.store.add_signing_key(&SigningKeys::generate(keyring), reset, &audit).await?;
        self.wait_for_gateways().await;
        Ok(())
    }

    /// Checks that the database was set up with this secret file. A new database is set up with it.
    pub async fn check_secret_file(&self, keyring: &Keyring) -> Result<(), AuthError> {
        if self.store.signing_keys().await?.is_empty() {
            self.store.add_first_signing_key(&SigningKeys::generate(keyring)).await?;
        }
        if SigningKeys::decrypt(keyring, &self.store.signing_keys().await?).is_empty() {
            return Err(AuthError::Config(ConfigError(format!(
                "--secret-file {} is not the one that this database was set up with: give every replica the same \
                 file, or, if it is lost, run `saltgate secret reset`",
                keyring.path().display()
            ))));
        }
        Ok(())
    }
}

impl Auth {
    /// The caller's right to do what they go on to do must have been checked.
    pub fn admin_for(&self, caller: &Principal) -> Admin {
        // Or a key's key would count as a second person in an approval.
        let user = caller.user();
        let made_by = self
            .0
            .cache
            .state()
            .accounts
            .get(user)
            .filter(|_| user.eauth == KEY)
            .and_then(|key| key.stored.made_by.clone());
        let maker = made_by.filter(|maker| maker.eauth != HOST).unwrap_or_else(|| user.clone());
        let store = self.0.store.clone();
        let cache = Some(self.0.cache.clone());
        Admin { store, caller: Some(caller.clone()), cache, maker: Some(maker), keeps_an_admin: true }
    }

    /// Has the audit trail show each change to an account that has been made, wherever.
    pub async fn record_account_changes(&self) -> Result<(), DbError> {
        self.0.store.log_changes().await
    }

    /// Creates the user `admin`, once per database, and returns its password.
    /// Without a password, it generates one if `generate` is set, and otherwise does nothing.
    pub async fn ensure_admin(&self, password: Option<Secret>, generate: bool) -> Result<Option<Secret>, AuthError> {
        let password = password.filter(|password| !password.expose().is_empty());
        if password.is_none() && !generate || self.0.store.admin_made().await? {
            return Ok(None);
        }
        // Only letters and digits, so that it can be copied with a double click and needs no quoting.
        let random = || random_token().chars().filter(char::is_ascii_alphanumeric).take(24).collect::<String>().into();
        let password = password.unwrap_or_else(random);
        let mut perms = Vec::from([".*", "@runner", "@wheel", "@jobs", "@returns", "@events"].map(Value::from));
        perms.push(json!({"@saltgate": ["admin", "approve", "audit", "run.*"]}));
        let hash =
            hash(password.clone()).await.map_err(|why| ConfigError(format!("SALTGATE_ADMIN_PASSWORD: {why}")))?;
        let host = Admin::new(self.0.masters.replica.db.clone());
        let admin = host.account(User::new(LOCAL, "admin"), hash, perms, None);
        Ok(self.0.store.add_admin(&admin, &host.audit_addition(&admin)).await?.then_some(password))
    }
}

fn new_key() -> String {
    format!("{KEY_PREFIX}{}", random_token())
}

fn gives_admin(perms: &[Value]) -> bool {
    let rights = perms.iter().filter(|entry| entry.get("@saltgate").is_some());
    Acl::new(rights.cloned().collect(), Matching::Exact).has(Right::Admin)
}

/// Each entry's patterns are compiled for it.
async fn check_perms(perms: &[Value]) -> Result<(), ConfigError> {
    static CHECKS: Offload = Offload::new(2);
    let perms = perms.to_vec();
    CHECKS.run(move || Acl::validate(&perms, Matching::Exact)).await.map_err(ConfigError)
}

async fn hash(password: Secret) -> Result<String, ConfigError> {
    if password.expose().trim().chars().count() < MIN_PASSWORD_CHARS {
        return Err(ConfigError(format!("a password needs at least {MIN_PASSWORD_CHARS} characters")));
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
