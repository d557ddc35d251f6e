//! Local users and API keys.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use serde_json::Value;

use super::{
    acl::{Acl, Matching},
    eauths::KEY,
    keyring::fingerprint,
};
use crate::model::{Owner, Timestamp, User};

/// How every API key begins, so that a scanner for leaked secrets can find one.
pub const KEY_PREFIX: &str = "sgk_";

/// An account as it is stored.
#[derive(Clone, Debug)]
pub struct Account {
    pub user: User,
    pub(super) id: String,
    pub(super) secret_hash: String,
    pub perms: Vec<Value>,
    pub created_at: Timestamp,
    /// It grows with each change of its secret or its rights.
    pub(super) changed_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    /// `None` if that is not known. A command on the host has the eauth `host`.
    pub made_by: Option<User>,
    /// Of a key: who else was shown a token of it, by rotating it or through another key.
    pub(super) rotated_by: Vec<User>,
    pub(super) earlier_secret: Option<EarlierSecret>,
}

/// The token that a key had before its last rotation.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct EarlierSecret {
    pub hash: String,
    pub valid_until: Timestamp,
}

impl Account {
    pub fn owner(&self) -> Owner {
        Owner { user: self.user.clone(), account: Some(self.created_at) }
    }

    /// Of a key: everyone who was shown a token of it. An approval takes the key for each of them.
    pub(super) fn holders(&self) -> Vec<User> {
        if self.user.eauth != KEY {
            return Vec::new();
        }
        self.made_by.iter().chain(&self.rotated_by).cloned().collect()
    }

    pub(super) fn add_holders(&mut self, users: impl IntoIterator<Item = User>) {
        for user in users {
            if !self.holders().contains(&user) {
                self.rotated_by.push(user);
            }
        }
    }

    /// Until when the token before the last rotation works, if it still does.
    pub fn overlap_until(&self) -> Option<Timestamp> {
        self.earlier_secret.as_ref().map(|earlier| earlier.valid_until).filter(|until| *until > Timestamp::now())
    }

    /// Each token holds it, so a new password, or a new user of the same name, revokes the token.
    pub(super) fn stamp(&self) -> String {
        fingerprint(&format!("{} {}", self.id, self.secret_hash))
    }

    /// Whether both have the same identity, secret, permissions and expiry.
    pub(super) fn has_same_rights(&self, other: &Self) -> bool {
        (&self.id, &self.secret_hash, &self.perms, self.expires_at)
            == (&other.id, &other.secret_hash, &other.perms, other.expires_at)
    }
}

/// An account in a running gateway. A change makes a new one.
#[derive(Debug)]
pub(super) struct LiveAccount {
    pub stored: Account,
    acl: OnceLock<Arc<Acl>>,
    used_at: AtomicI64,
    use_stored: AtomicI64,
}

impl LiveAccount {
    /// How far the stored time of the last use may lag.
    const USE_PRECISION_MICROS: i64 = 10_000_000;

    pub fn new(stored: Account) -> Self {
        Self { stored, acl: OnceLock::new(), used_at: AtomicI64::new(0), use_stored: AtomicI64::new(0) }
    }

    pub fn acl(&self) -> Arc<Acl> {
        self.acl.get_or_init(|| Arc::new(Acl::new(self.stored.perms.clone(), Matching::Exact))).clone()
    }

    /// Tells whether all earlier uses were stored.
    pub fn note_use(&self, now: Timestamp) -> bool {
        self.used_at.swap(now.micros(), Relaxed) <= self.use_stored.load(Relaxed)
    }

    /// The last use, if it is time to store it.
    pub fn use_to_store(&self, now: Timestamp) -> Option<Timestamp> {
        let used = self.used_at.load(Relaxed);
        let stored = self.use_stored.load(Relaxed);
        (used > stored && now.micros() - stored >= Self::USE_PRECISION_MICROS).then(|| Timestamp::from_micros(used))
    }

    pub fn note_stored(&self, used_at: Timestamp) {
        self.use_stored.store(used_at.micros(), Relaxed);
    }
}
