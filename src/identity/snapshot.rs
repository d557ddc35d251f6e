//! The accounts, signing keys, logins and logouts as last read, and the tokens that were verified against them.

use std::{collections::HashMap, sync::Arc};

use super::{
    account::{Account, LiveAccount},
    eauths::KEY,
    grant::{Basis, Grant, Signer},
    jwt::SigningKeys,
    last_login::LastLogin,
};
use crate::model::{Timestamp, User};

#[derive(Default)]
pub struct Snapshot {
    /// How many changes to accounts and signing keys the database had counted when they were read.
    pub changes: i64,
    pub accounts: HashMap<User, Arc<LiveAccount>>,
    /// API keys, by their hash.
    pub keys: HashMap<String, Arc<LiveAccount>>,
    pub signing_keys: SigningKeys,
    /// Of the owners of stacks and rollouts.
    pub last_logins: HashMap<User, LastLogin>,
    pub unstored_logins: HashMap<User, LastLogin>,
    /// When each session that was logged out would have expired.
    pub logouts: HashMap<String, Timestamp>,
    /// When an admin last ended each user's sessions.
    pub ended_sessions: HashMap<User, Timestamp>,
    /// By the fingerprint of their token. A grant that is in use is never evicted, so that it can be revoked.
    pub grants: HashMap<String, Arc<Grant>>,
    /// At this many grants, those that are not in use are dropped.
    pub purge_at: usize,
}

impl Snapshot {
    pub fn is_valid(&self, grant: &Grant) -> bool {
        let is_same_account = match &grant.basis {
            Basis::Account(account) => self.accounts.get(&grant.user).is_some_and(|now| Arc::ptr_eq(now, account)),
            _ => true,
        };
        let began_after_an_end = self.ended_sessions.get(&grant.user).is_none_or(|at| grant.issued_at > *at);
        is_same_account
            && (grant.session.is_none() || began_after_an_end)
            && !grant.session.as_ref().is_some_and(|session| self.logouts.contains_key(session))
            && !matches!(grant.signer, Some(Signer::Own(id)) if !self.signing_keys.has(id))
    }

    pub fn revoke_where(&mut self, ends: impl Fn(&Self, &Grant) -> bool) {
        let mut grants = std::mem::take(&mut self.grants);
        grants.extract_if(|_, grant| ends(self, grant)).for_each(|(_, grant)| grant.ended.cancel());
        self.grants = grants;
    }

    pub fn note_login(&mut self, grant: &Grant) {
        let key = grant.login_key();
        let known = self.last_logins.get(&key);
        if let Some(login) = LastLogin::of(grant).filter(|login| known.is_none_or(|known| login.supersedes(known))) {
            self.last_logins.insert(key.clone(), login.clone());
            self.unstored_logins.insert(key, login);
        }
    }

    /// A login that this replica saw a moment ago may be newer than the stored one.
    pub fn merge_logins(&mut self, stored: impl Iterator<Item = (User, LastLogin)>) {
        for (user, login) in stored.chain(self.unstored_logins.clone()) {
            if self.last_logins.get(&user).is_none_or(|known| known.issued_at <= login.issued_at) {
                self.last_logins.insert(user, login);
            }
        }
    }

    pub fn replace_accounts(&mut self, stored: Vec<Account>) {
        let live = |account: Account| match self.accounts.get(&account.user) {
            Some(known) if known.stored.has_same_rights(&account) => (account.user, known.clone()),
            _ => (account.user.clone(), Arc::new(LiveAccount::new(account))),
        };
        self.accounts = stored.into_iter().map(live).collect();
        let keys = self.accounts.values().filter(|account| account.stored.user.eauth == KEY);
        let by_hash = |key: &Arc<LiveAccount>| {
            let earlier = key.stored.earlier_secret.clone().map(|earlier| (earlier.hash, key.clone()));
            earlier.into_iter().chain([(key.stored.secret_hash.clone(), key.clone())])
        };
        self.keys = keys.flat_map(by_hash).collect();
    }
}
