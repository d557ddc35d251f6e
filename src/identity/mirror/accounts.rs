//! Mirrors the accounts' secrets and rights, the signing keys, the ends of users' sessions, and what has been revoked.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    audit::{self, AccountChange},
    db::{DbError, MirrorFile},
    identity::{
        account::{Account, EarlierSecret},
        eauths::KEY,
        jwt::EncryptedKey,
        store::{Edit, Store},
    },
    model::{Timestamp, User},
};

/// Entries may come twice and in any order: what is later stands.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Rights(Rights),
    SigningKey(EncryptedKey),
    /// An id in the table `revocations`.
    Revoked(String),
    SessionsEnded(User, Timestamp),
}

#[derive(Clone, Serialize, Deserialize)]
struct Rights {
    id: String,
    changed_at: Timestamp,
    secret_hash: String,
    perms: Vec<Value>,
    expires_at: Option<Timestamp>,
    rotated_by: Vec<User>,
    earlier_secret: Option<EarlierSecret>,
}

impl From<Account> for Rights {
    fn from(account: Account) -> Self {
        let Account { id, changed_at, secret_hash, perms, expires_at, rotated_by, earlier_secret, .. } = account;
        Self { id, changed_at, secret_hash, perms, expires_at, rotated_by, earlier_secret }
    }
}

impl Rights {
    fn given_to(self, account: Account) -> Account {
        let Self { id, changed_at, secret_hash, perms, expires_at, rotated_by, earlier_secret } = self;
        Account { id, changed_at, secret_hash, perms, expires_at, rotated_by, earlier_secret, ..account }
    }
}

pub struct AccountMirror {
    file: MirrorFile<Entry>,
    /// By the account's id.
    rights: HashMap<String, Rights>,
    /// By their fingerprints.
    signing_keys: HashMap<String, EncryptedKey>,
    revoked: HashSet<String>,
    ended_sessions: HashMap<User, Timestamp>,
}

impl AccountMirror {
    async fn read(store: &Store, data_dir: &Path) -> Result<Self, DbError> {
        let file = MirrorFile::locate(store.db(), data_dir, "accounts").await?;
        let entries = file.read().await?;
        let mut mirror = Self {
            file,
            rights: HashMap::new(),
            signing_keys: HashMap::new(),
            revoked: HashSet::new(),
            ended_sessions: HashMap::new(),
        };
        entries.into_iter().for_each(|entry| mirror.add(entry));
        Ok(mirror)
    }

    /// For a gateway. It drops the entries that later ones have replaced.
    pub async fn open(store: &Store, data_dir: &Path) -> Result<Self, DbError> {
        let mirror = Self::read(store, data_dir).await?;
        let rights = mirror.rights.values().cloned().map(Entry::Rights);
        let keys = mirror.signing_keys.values().cloned().map(Entry::SigningKey);
        let revoked = mirror.revoked.iter().cloned().map(Entry::Revoked);
        let ended = mirror.ended_sessions.iter().map(|(user, at)| Entry::SessionsEnded(user.clone(), *at));
        mirror.file.replace(&Vec::from_iter(rights.chain(keys).chain(revoked).chain(ended))).await;
        Ok(mirror)
    }

    /// For a command on the host, since no gateway may run between its change and a restore, in either order.
    pub async fn reconcile_on_host(store: &Store, data_dir: &Path) -> Result<(), DbError> {
        let mut mirror = Self::read(store, data_dir).await?;
        if mirror.file.exists().await? { mirror.reconcile(store).await } else { Ok(()) }
    }

    /// Fails if the file cannot be read. It changes nothing.
    pub async fn check(store: &Store, data_dir: &Path) -> Result<(), DbError> {
        Self::read(store, data_dir).await.map(drop)
    }

    /// The signing keys that the database will have once a gateway has started. It changes nothing.
    pub async fn signing_keys_at_start(store: &Store, data_dir: &Path) -> Result<Vec<EncryptedKey>, DbError> {
        let stored = store.signing_keys().await?;
        Ok(Self::read(store, data_dir).await?.key_to_replace(&stored).map_or(stored, |key| vec![key.clone()]))
    }

    /// Gives the mirror and the database each what only the other has.
    pub async fn reconcile(&mut self, store: &Store) -> Result<(), DbError> {
        self.copy(store).await?;
        self.repeat_on_accounts(store).await?;
        self.repeat_ends_of_sessions(store).await?;
        self.repeat_reset(store).await
    }

    fn is_new(&self, entry: &Entry) -> bool {
        match entry {
            Entry::Rights(Rights { id, changed_at, .. }) => {
                !self.revoked.contains(id) && self.rights.get(id).is_none_or(|known| known.changed_at < *changed_at)
            }
            Entry::SigningKey(key) => {
                !self.revoked.contains(key.fingerprint()) && !self.signing_keys.contains_key(key.fingerprint())
            }
            Entry::Revoked(id) => !self.revoked.contains(id),
            Entry::SessionsEnded(user, at) => self.ended_sessions.get(user) < Some(at),
        }
    }

    fn add(&mut self, entry: Entry) {
        match entry {
            _ if !self.is_new(&entry) => {}
            Entry::Rights(rights) => _ = self.rights.insert(rights.id.clone(), rights),
            Entry::SigningKey(key) => _ = self.signing_keys.insert(key.fingerprint().to_owned(), key),
            Entry::Revoked(id) => {
                self.rights.remove(&id);
                self.signing_keys.remove(&id);
                self.revoked.insert(id);
            }
            Entry::SessionsEnded(user, at) => _ = self.ended_sessions.insert(user, at),
        }
    }

    async fn copy(&mut self, store: &Store) -> Result<(), DbError> {
        let mut entries = Vec::from_iter(store.revocations().await?.into_iter().map(Entry::Revoked));
        entries.extend(store.accounts().await?.into_iter().map(|account| Entry::Rights(account.into())));
        entries.extend(store.ended_sessions().await?.into_iter().map(|(user, at)| Entry::SessionsEnded(user, at)));
        entries.extend(store.signing_keys().await?.into_iter().map(Entry::SigningKey));
        entries.retain(|entry| self.is_new(entry));
        self.file.append(&entries).await;
        entries.into_iter().for_each(|entry| self.add(entry));
        Ok(())
    }

    fn later_rights(&self, account: &Account) -> Option<&Rights> {
        self.rights.get(&account.id).filter(|known| known.changed_at > account.changed_at)
    }

    async fn repeat_on_accounts(&self, store: &Store) -> Result<(), DbError> {
        let is_outdated =
            |account: &Account| self.revoked.contains(&account.id) || self.later_rights(account).is_some();
        for Account { user, .. } in store.accounts().await?.into_iter().filter(is_outdated) {
            // It is read again within the edit, since another replica may have been first.
            let mut edit = store.edit().await?;
            let Some(account) = edit.find(&user).await?.filter(is_outdated) else { continue };
            let kind = if user.eauth == KEY { "key" } else { "user" };
            match self.later_rights(&account).cloned() {
                Some(later) => {
                    let mut detail = json!({"perms": later.perms, "expires_at": later.expires_at});
                    if later.secret_hash != account.secret_hash {
                        detail[if user.eauth == KEY { "new_token" } else { "new_password" }] = true.into();
                    }
                    edit.overwrite(&later.given_to(account)).await?;
                    commit(edit, &format!("change {kind}"), &user.name, detail).await?;
                }
                None => {
                    edit.remove(&user).await?;
                    commit(edit, &format!("remove {kind}"), &user.name, json!({})).await?;
                }
            }
        }
        Ok(())
    }

    async fn repeat_ends_of_sessions(&self, store: &Store) -> Result<(), DbError> {
        let stored = store.ended_sessions().await?;
        for (user, at) in self.ended_sessions.iter().filter(|(user, at)| stored.get(user) < Some(at)) {
            let mut edit = store.edit().await?;
            edit.end_sessions(user, *at).await?;
            commit(edit, "end sessions", &user.to_string(), json!({"until": at})).await?;
        }
        Ok(())
    }

    /// A reset has revoked all signing keys of its time, so one that is back shows that all must go. The newest key
    /// ties the database to the new secret file again.
    fn key_to_replace(&self, stored: &[EncryptedKey]) -> Option<&EncryptedKey> {
        let is_undone = stored.iter().any(|key| self.revoked.contains(key.fingerprint()));
        self.signing_keys.values().max_by_key(|key| key.created_at).filter(|_| is_undone)
    }

    async fn repeat_reset(&self, store: &Store) -> Result<(), DbError> {
        if self.key_to_replace(&store.signing_keys().await?).is_some() {
            let mut edit = store.edit().await?;
            let Some(newest) = self.key_to_replace(&edit.signing_keys().await?) else { return Ok(()) };
            edit.remove_signing_keys().await?;
            edit.add_signing_key(&newest.encrypted).await?;
            commit(edit, "reset secret", "signing key", json!({})).await?;
        }
        Ok(())
    }
}

async fn commit(edit: Edit, what: &str, subject: &str, mut detail: Value) -> Result<(), DbError> {
    detail["reason"] = audit::UNDONE_BY_RESTORE.into();
    let change = AccountChange {
        made_at: Timestamp::now(),
        made_by: audit::saltgate_itself(),
        from: None,
        what: what.to_owned(),
        subject: subject.to_owned(),
        detail: detail.to_string(),
    };
    edit.commit(&change).await
}
