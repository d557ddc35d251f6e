//! `accounts.json` in the data folder: each account's secret and rights as last seen. A restored database would bring
//! back a key that was removed, or a permission that was taken away. This undoes that.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    account::Account,
    eauths::{HOST, KEY},
    store::Store,
};
use crate::{
    audit::AccountChange,
    db::DbError,
    model::{Timestamp, User},
};

pub struct Mirror {
    file: PathBuf,
    seen: Seen,
}

/// Accounts are known by their ids, which are random. So those of another database are left alone.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    /// How many changes the database had counted.
    changes: i64,
    accounts: BTreeMap<String, Rights>,
    removed: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Rights {
    secret_hash: String,
    perms: Vec<Value>,
    expires_at: Option<Timestamp>,
}

impl Rights {
    fn of(account: &Account) -> Self {
        Self { secret_hash: account.secret_hash.clone(), perms: account.perms.clone(), expires_at: account.expires_at }
    }
}

impl Mirror {
    pub async fn open(data_dir: &Path) -> Self {
        let file = data_dir.join("accounts.json");
        let seen = tokio::fs::read(&file).await.ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { file, seen: seen.unwrap_or_default() }
    }

    /// The stored accounts, once they have each change that this replica has seen. The database had counted `changes`.
    pub async fn current_accounts(&mut self, store: &Store, changes: i64) -> Result<Vec<Account>, DbError> {
        let has_gone_back = changes < self.seen.changes;
        let mut accounts = store.accounts().await?;
        let mut has_repeated = false;
        for account in &accounts {
            let later = self.seen.accounts.get(&account.id).filter(|own| has_gone_back && **own != Rights::of(account));
            if later.is_some() || self.seen.removed.contains(&account.id) {
                repeat_change(store, account, later).await?;
                has_repeated = true;
            }
        }
        if has_repeated {
            accounts = store.accounts().await?;
        }
        let mut seen = Seen {
            changes,
            accounts: accounts.iter().map(|account| (account.id.clone(), Rights::of(account))).collect(),
            removed: self.seen.removed.clone(),
        };
        // An account that is missing from an earlier database was only made later.
        if changes > self.seen.changes {
            seen.removed.extend(self.seen.accounts.keys().filter(|id| !seen.accounts.contains_key(*id)).cloned());
        }
        if seen != self.seen {
            self.seen = seen;
            self.save().await;
        }
        Ok(accounts)
    }

    async fn save(&self) {
        let file = self.file.clone();
        let text = json!(self.seen).to_string();
        let write = move || {
            let draft = file.with_extension("new");
            let mut out = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            out.write_all(text.as_bytes())?;
            out.sync_data()?;
            std::fs::rename(draft, file)
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::warn!(%error, "cannot write accounts.json, so a restore could bring back what was revoked");
        }
    }
}

/// Gives an account its `later` rights, or without any removes it.
async fn repeat_change(store: &Store, account: &Account, later: Option<&Rights>) -> Result<(), DbError> {
    let user = &account.user;
    let mut edit = store.edit().await?;
    let is_there = match later {
        Some(later) => {
            edit.end_overlap(user).await?;
            edit.update(user, Some(later.secret_hash.clone()), Some(&later.perms), Some(later.expires_at)).await?
        }
        None => edit.remove(user).await?,
    };
    if !is_there {
        // Another replica was first.
        return Ok(());
    }
    let verb = if later.is_some() { "change" } else { "remove" };
    let mut detail = json!({"reason": "a restore of the database had undone this"});
    if let Some(later) = later {
        detail["perms"] = json!(later.perms);
        detail["expires_at"] = json!(later.expires_at);
    }
    let audit = AccountChange {
        made_at: Timestamp::now(),
        made_by: User::new(HOST, "saltgate"),
        from: None,
        what: format!("{verb} {}", if user.eauth == KEY { "key" } else { "user" }),
        subject: user.name.clone(),
        detail: detail.to_string(),
    };
    edit.commit(&audit).await
}
