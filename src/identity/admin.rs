//! What an operator does to accounts and signing keys. Running gateways notice it in the database.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use serde_json::{Value, json};

use super::{
    account::{Account, EarlierSecret, KEY_PREFIX},
    acl::{Acl, Matching, Right},
    belongings::Belongings,
    cache::{Cache, QUICK_POLL},
    eauths::{HOST, KEY, LOCAL},
    jwt::SigningKeys,
    keyring::{Keyring, fingerprint, random_token},
    mirror::AccountMirror,
    password,
    principal::Principal,
    store::{Edit, Store},
};
use crate::{
    audit::{AccountChange, Version, difference},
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
    cache: Option<Arc<Cache>>,
    /// Of a command on the host: the data folder whose mirror gets its changes.
    data_dir: Option<PathBuf>,
    /// Whom a new account stands for.
    maker: Option<User>,
    /// Whether a change is refused that would leave no admin.
    keeps_an_admin: bool,
}

impl Admin {
    /// For the host's commands, which are the way back in, and so may do anything.
    pub fn new(db: Db) -> Self {
        let maker = host_user().map(|name| User::new(HOST, name));
        Self { store: Store::new(db), caller: None, cache: None, data_dir: None, maker, keeps_an_admin: false }
    }

    /// For a request to a gateway.
    pub(super) fn of_caller(store: Store, cache: Arc<Cache>, caller: &Principal) -> Self {
        let user = caller.user();
        // What a key makes stands for the key's own maker. Otherwise it would count as a second person in an approval.
        let made_by = match user.eauth.as_str() {
            KEY => cache.snapshot().accounts.get(user).and_then(|key| key.stored.made_by.clone()),
            _ => None,
        };
        let maker = made_by.filter(|maker| maker.eauth != HOST).unwrap_or_else(|| user.clone());
        Self {
            store,
            caller: Some(caller.clone()),
            cache: Some(cache),
            data_dir: None,
            maker: Some(maker),
            keeps_an_admin: true,
        }
    }

    pub fn mirrored_in(self, data_dir: PathBuf) -> Self {
        Self { data_dir: Some(data_dir), ..self }
    }

    pub fn forcing(self, force: bool) -> Self {
        Self { keeps_an_admin: self.keeps_an_admin && !force, ..self }
    }

    fn audit(&self, what: &str, subject: &str, detail: Value) -> AccountChange {
        let on_host = || {
            // Whoever runs the command can choose the name, but not the uid.
            let uid = rustix::process::getuid().as_raw();
            User::new(HOST, host_user().map_or_else(|| format!("uid {uid}"), |name| format!("{name} (uid {uid})")))
        };
        AccountChange {
            made_at: Timestamp::now(),
            made_by: self.caller.as_ref().map_or_else(on_host, |caller| caller.user().clone()),
            from: self.caller.as_ref().and_then(Principal::address),
            what: what.to_owned(),
            subject: subject.to_owned(),
            detail: detail.to_string(),
        }
    }

    fn audit_account(&self, verb: &str, user: &User, detail: Value) -> AccountChange {
        let kind = if user.eauth == KEY { "key" } else { "user" };
        self.audit(&format!("{verb} {kind}"), &user.name, detail)
    }

    fn audit_addition(&self, account: &Account) -> AccountChange {
        self.audit_account("add", &account.user, rights_of(account))
    }

    fn account(&self, user: User, secret_hash: String, perms: Vec<Value>, expires_at: Option<Timestamp>) -> Account {
        Account {
            user,
            id: random_token(),
            secret_hash,
            perms,
            created_at: Timestamp::now(),
            changed_at: Timestamp::ZERO,
            expires_at,
            last_used_at: None,
            made_by: self.maker.clone(),
            rotated_by: Vec::new(),
            earlier_secret: None,
        }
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
        self.reconcile_mirror().await?;
        let mut account = self.find(&User::new(KEY, name)).await?;
        let key = new_key();
        if account.expires_at.is_some_and(|end| end <= Timestamp::now()) {
            return Err(ConfigError(format!("the API key {name:?} has expired; first give it a later expiry")).into());
        }
        let earlier = std::mem::replace(&mut account.secret_hash, fingerprint(&key));
        account.earlier_secret = (!overlap.is_zero())
            .then(|| EarlierSecret { hash: earlier.clone(), valid_until: Timestamp::now() + overlap });
        account.add_holders(self.shown_to());
        let audit = self.audit_account("rotate", &account.user, json!({"overlap_until": account.overlap_until()}));
        let mut edit = self.store.edit().await?;
        if !edit.rotate(&account, &earlier).await? {
            return Err(AdminError::Busy);
        }
        self.publish(edit, &audit).await?;
        Ok((account, key.into()))
    }

    pub async fn belongings(&self, account: &Account) -> Result<Belongings, AdminError> {
        Ok(Belongings::of(self.store.db(), account, &self.store.accounts().await?).await?)
    }

    async fn add(&self, account: Account) -> Result<Account, AdminError> {
        check_name(&account.user.name)?;
        check_perms(&account.perms).await?;
        self.check_mirror().await?;
        let mut edit = self.store.edit().await?;
        if !edit.add(&account).await? {
            return Err(AdminError::Taken(account.user));
        }
        edit.commit(&self.audit_addition(&account)).await?;
        Ok(account)
    }

    /// Adds the user `admin` with every permission, and tells whether it did. That happens once for a database.
    pub(super) async fn add_first_admin(&self, password: Secret) -> Result<bool, AdminError> {
        let mut perms = Vec::from([".*", "@runner", "@wheel", "@jobs", "@returns", "@events"].map(Value::from));
        perms.push(json!({"@saltgate": ["admin", "approve", "audit", "run.*"]}));
        let hash = hash(password).await.map_err(|why| ConfigError(format!("SALTGATE_ADMIN_PASSWORD: {why}")))?;
        let admin = self.account(User::new(LOCAL, "admin"), hash, perms, None);
        let mut edit = self.store.edit().await?;
        let is_added = edit.claim_first_admin().await? && edit.add(&admin).await?;
        match is_added {
            true => edit.commit(&self.audit_addition(&admin)).await?,
            false => edit.commit_unaudited().await?,
        }
        Ok(is_added)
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
        let mut detail: Value = changed.into_iter().filter_map(|(field, value)| Some((field, value?))).collect();
        self.reconcile_mirror().await?;
        let mut edit = self.store.edit().await?;
        let old = rights_of(&edit.find(user).await?.ok_or_else(|| AdminError::Missing(user.clone()))?);
        let new = Value::from_iter(
            ["perms", "expires_at"].map(|field| (field, detail.get(field).unwrap_or(&old[field]).clone())),
        );
        detail["changed"] = difference(Version::plain(&old), Version::plain(&new)).into();
        if perms.is_some_and(|perms| !gives_admin(perms)) {
            self.check_not_last_admin(&mut edit, user).await?;
        }
        if !edit.update(user, secret_hash, perms, change.expires_at).await? {
            return Err(AdminError::Missing(user.clone()));
        }
        self.publish(edit, &self.audit_account("change", user, detail)).await
    }

    pub async fn remove(&self, user: &User) -> Result<(), AdminError> {
        self.check_mirror().await?;
        let mut edit = self.store.edit().await?;
        self.check_not_last_admin(&mut edit, user).await?;
        let account = edit.find(user).await?.ok_or_else(|| AdminError::Missing(user.clone()))?;
        edit.remove(user).await?;
        self.publish(edit, &self.audit_account("remove", user, rights_of(&account))).await
    }

    /// It reads within the edit, so that two admins who remove each other at once cannot both succeed.
    async fn check_not_last_admin(&self, edit: &mut Edit, user: &User) -> Result<(), AdminError> {
        let is_admin = |account: &&Account| {
            account.expires_at.is_none_or(|end| end > Timestamp::now()) && gives_admin(&account.perms)
        };
        if self.keeps_an_admin && edit.accounts().await?.iter().filter(is_admin).map(|admin| &admin.user).eq([user]) {
            return Err(AdminError::LastAdmin(user.clone()));
        }
        Ok(())
    }

    /// Refuses a change before it is made, if the mirror could not follow it.
    async fn check_mirror(&self) -> Result<(), DbError> {
        match &self.data_dir {
            Some(data_dir) => AccountMirror::check(&self.store, data_dir).await,
            None => Ok(()),
        }
    }

    /// Call it before a row is changed too. A restored row would else count as the latest, with its old rights.
    async fn reconcile_mirror(&self) -> Result<(), DbError> {
        match &self.data_dir {
            Some(data_dir) => AccountMirror::reconcile_on_host(&self.store, data_dir).await,
            None => Ok(()),
        }
    }

    /// Commits, and gives running gateways the time to read the change, so that a script's next line can rely on it.
    /// The gateway that took the request reads it now.
    async fn publish(&self, edit: Edit, audit: &AccountChange) -> Result<(), AdminError> {
        edit.commit(audit).await?;
        self.reconcile_mirror().await?;
        let own = OptionFuture::from(self.cache.as_ref().map(|cache| cache.catch_up()));
        tokio::join!(own, tokio::time::sleep(QUICK_POLL + Duration::from_millis(100)));
        Ok(())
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
        self.check_mirror().await?;
        let mut edit = self.store.edit().await?;
        let audit = self.audit("end sessions", &user.to_string(), json!({}));
        edit.end_sessions(user, audit.made_at).await?;
        self.publish(edit, &audit).await
    }

    /// Makes a new key sign from now on. Tokens of the old keys work until they expire, unless this is a `reset`:
    /// that deletes the old keys, and so ties the database to this secret file.
    pub async fn rotate(&self, keyring: &Keyring, reset: bool) -> Result<(), AdminError> {
        self.reconcile_mirror().await?;
        let mut edit = self.store.edit().await?;
        if reset {
            edit.remove_signing_keys().await?;
        }
        edit.add_signing_key(&SigningKeys::generate(keyring)).await?;
        let what = if reset { "reset secret" } else { "rotate secret" };
        self.publish(edit, &self.audit(what, "signing key", json!({}))).await
    }

    /// Checks that the database was set up with this secret file. A new database is set up with it.
    pub async fn check_secret_file(&self, keyring: &Keyring) -> Result<(), AdminError> {
        if self.store.signing_keys().await?.is_empty() {
            let mut edit = self.store.edit().await?;
            // Another replica may have come first.
            if edit.signing_keys().await?.is_empty() {
                edit.add_signing_key(&SigningKeys::generate(keyring)).await?;
            }
            edit.commit_unaudited().await?;
        }
        let keys = match &self.data_dir {
            Some(data_dir) => AccountMirror::signing_keys_at_start(&self.store, data_dir).await?,
            None => self.store.signing_keys().await?,
        };
        if SigningKeys::decrypt(keyring, &keys).is_empty() {
            return Err(AdminError::Invalid(ConfigError(format!(
                "--secret-file {} is not the one that this database was set up with: give every replica the same \
                 file, or, if it is lost, run `saltgate secret reset`",
                keyring.path().display()
            ))));
        }
        Ok(())
    }
}

fn rights_of(account: &Account) -> Value {
    json!({"perms": account.perms, "expires_at": account.expires_at})
}

fn host_user() -> Option<String> {
    ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|variable| std::env::var(variable).ok())
}

fn new_key() -> String {
    format!("{KEY_PREFIX}{}", random_token())
}

fn gives_admin(perms: &[Value]) -> bool {
    let rights = perms.iter().filter(|entry| entry.get("@saltgate").is_some());
    Acl::new(rights.cloned().collect(), Matching::Exact).has(Right::Admin)
}

/// It compiles each entry's patterns, so it runs off the runtime.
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
