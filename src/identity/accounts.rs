//! The local users and API keys, as a running gateway needs them.

use std::sync::Arc;

use super::{
    admin::{Admin, AdminError},
    cache::Cache,
    keyring::random_token,
    persons,
    principal::Principal,
    store::Store,
};
use crate::{
    db::DbError,
    model::{Secret, User},
};

pub struct Accounts {
    pub(super) store: Store,
    pub(super) cache: Arc<Cache>,
}

impl Accounts {
    /// It does not check that the caller has the right `admin`.
    pub fn admin_for(&self, caller: &Principal) -> Admin {
        Admin::of_caller(self.store.clone(), self.cache.clone(), caller)
    }

    /// Brings the audit trail up to date with the changes to accounts, wherever they were made.
    pub async fn record_changes(&self) -> Result<(), DbError> {
        self.store.log_changes().await
    }

    /// Creates the user `admin`, once per database, and returns its password.
    /// Without a password, it generates one if `generate` is set, and otherwise does nothing.
    pub async fn ensure_admin(&self, password: Option<Secret>, generate: bool) -> Result<Option<Secret>, AdminError> {
        let password = password.filter(|password| !password.expose().is_empty());
        if password.is_none() && !generate || self.store.admin_made().await? {
            return Ok(None);
        }
        // Only letters and digits, so that it can be copied with a double click and needs no quoting.
        let random = || random_token().chars().filter(char::is_ascii_alphanumeric).take(24).collect::<String>().into();
        let password = password.unwrap_or_else(random);
        let is_added = Admin::new(self.store.db().clone()).add_first_admin(password.clone()).await?;
        Ok(is_added.then_some(password))
    }

    /// Whether the caller is the one who did something earlier. `holders` are those that a key had then, since it may
    /// be gone by now.
    pub fn are_one_person(&self, caller: &Principal, earlier: &User, holders: &[User]) -> bool {
        let callers = self.logins_behind(caller.user());
        let earliers = self.logins_behind(earlier);
        callers.iter().any(|own| earliers.iter().chain(holders).any(|other| persons::is_same(own, other)))
    }

    /// The user, and for a key its present holders.
    fn logins_behind(&self, user: &User) -> Vec<User> {
        let holders = self.cache.snapshot().accounts.get(user).map(|account| account.stored.holders());
        [user.clone()].into_iter().chain(holders.into_iter().flatten()).collect()
    }
}
