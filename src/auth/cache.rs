//! An in-memory copy of the accounts, rules, signing keys and logouts, with the tokens that were verified against them.
//! Requests read only this copy, so they are fast and keep working while the database is down.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::{sync::Mutex, time::Instant};

use super::{
    Account, AuthError, KEY, Keyring, Rules,
    account::LiveAccount,
    delegation::LastLogin,
    jwt::SigningKeys,
    principal::{Basis, Grant, Signer},
    store::{Counts, Store},
};
use crate::{
    db::DbError,
    model::{Timestamp, User},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a request waits for a refresh before it uses the cached state.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);
/// How many verified tokens are kept besides those in use.
const IDLE_GRANTS: usize = 4096;
/// How long a logout is remembered after its token has expired, in case a clock is set back.
const LOGOUT_MARGIN: Duration = Duration::from_secs(24 * 3600);

pub struct AuthCache {
    store: Store,
    keyring: Keyring,
    state: RwLock<State>,
    /// When the last complete refresh began, and the database's counters at that time.
    read: Mutex<Option<(Instant, Counts)>>,
    reachable: AtomicBool,
}

#[derive(Default)]
pub struct State {
    pub accounts: HashMap<User, Arc<LiveAccount>>,
    /// API keys, by their hash.
    pub keys: HashMap<String, Arc<LiveAccount>>,
    pub signing_keys: SigningKeys,
    pub rules: Arc<Rules>,
    /// Of stacks' owners.
    pub last_logins: HashMap<User, LastLogin>,
    unstored_logins: HashMap<User, LastLogin>,
    logouts: HashMap<String, Timestamp>,
    /// No session of the user's that began by then is valid.
    pub ended_sessions: HashMap<User, Timestamp>,
    /// By the fingerprint of their token. A grant that is in use is never evicted, so that it can be revoked.
    grants: HashMap<String, Arc<Grant>>,
    purge_at: usize,
}

impl State {
    fn is_valid(&self, grant: &Grant) -> bool {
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

    fn revoke_where(&mut self, ends: impl Fn(&Self, &Grant) -> bool) {
        let mut grants = std::mem::take(&mut self.grants);
        grants.extract_if(|_, grant| ends(self, grant)).for_each(|(_, grant)| grant.ended.cancel());
        self.grants = grants;
    }

    fn note_login(&mut self, grant: &Grant) {
        let key = grant.login_key();
        let known = self.last_logins.get(&key);
        if let Some(login) = LastLogin::of(grant).filter(|login| known.is_none_or(|known| login.supersedes(known))) {
            self.last_logins.insert(key.clone(), login.clone());
            self.unstored_logins.insert(key, login);
        }
    }

    /// A login that this replica saw a moment ago may be newer than the stored one.
    fn merge_logins(&mut self, stored: Vec<(User, LastLogin)>) {
        for (user, login) in stored.into_iter().chain(self.unstored_logins.clone()) {
            if self.last_logins.get(&user).is_none_or(|known| known.issued_at <= login.issued_at) {
                self.last_logins.insert(user, login);
            }
        }
    }

    fn replace_accounts(&mut self, stored: Vec<Account>) {
        let live = |account: Account| match self.accounts.get(&account.user) {
            Some(known) if known.stored.has_same_rights(&account) => (account.user, known.clone()),
            _ => (account.user.clone(), Arc::new(LiveAccount::new(account))),
        };
        self.accounts = stored.into_iter().map(live).collect();
        let keys = self.accounts.values().filter(|account| account.stored.user.eauth == KEY);
        let by_hash = |key: &Arc<LiveAccount>| {
            let earlier = key.stored.earlier_secret.clone().map(|(hash, _)| (hash, key.clone()));
            earlier.into_iter().chain([(key.stored.secret_hash.clone(), key.clone())])
        };
        self.keys = keys.flat_map(by_hash).collect();
    }
}

fn is_idle(grant: &Arc<Grant>) -> bool {
    Arc::strong_count(grant) == 1
}

impl AuthCache {
    pub async fn load(store: Store, keyring: Keyring) -> Result<Self, DbError> {
        let (state, read) = Default::default();
        let cache = Self { store, keyring, state, read, reachable: AtomicBool::new(true) };
        cache.refresh().await?;
        Ok(cache)
    }

    pub fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    /// On a miss it refreshes and looks again, since another process may just have stored the entry.
    pub async fn find<T>(&self, look: impl Fn(&State) -> Option<T>) -> Option<T> {
        let known = look(&self.state());
        if known.is_some() {
            return known;
        }
        self.catch_up().await;
        look(&self.state())
    }

    /// Loads everything that was stored before now, unless the database is down or slow.
    pub async fn catch_up(&self) {
        if self.reachable.load(Relaxed) {
            let _ = tokio::time::timeout(CATCH_UP_TIMEOUT, self.refresh()).await;
        }
    }

    /// Callers that wait at the same time share one refresh.
    async fn refresh(&self) -> Result<(), DbError> {
        let asked = Instant::now();
        let mut read = self.read.lock().await;
        if read.is_some_and(|(began, _)| began > asked) {
            return Ok(());
        }
        let began = Instant::now();
        let seen = read.map(|(_, counts)| counts);
        let counts = self.store.counts().await?;
        if seen.is_none_or(|seen| seen.changes != counts.changes) {
            let accounts = self.store.accounts().await?;
            let signing_keys = SigningKeys::decrypt(&self.keyring, &self.store.signing_keys().await?);
            let last_logins = self.store.last_logins().await?;
            let rules = self.store.rules().await?;
            let ended_sessions = self.store.ended_sessions().await?;
            self.change(|state| {
                state.replace_accounts(accounts);
                state.ended_sessions = ended_sessions;
                state.merge_logins(last_logins);
                state.signing_keys = signing_keys;
                state.rules = rules.into();
            });
        }
        if seen.is_none_or(|seen| seen.logouts != counts.logouts) {
            // A count that went down means a database restored from a backup.
            let after = seen.map(|seen| seen.logouts).filter(|seen| *seen < counts.logouts).unwrap_or(0);
            let logouts = self.store.logouts_after(after).await?;
            self.change(|state| state.logouts.extend(logouts));
        }
        *read = Some((began, counts));
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.write();
        change(&mut state);
        state.revoke_where(|state, grant| !state.is_valid(grant));
    }

    /// Polls the database for changes, forever.
    pub async fn follow(&self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let outcome = self.refresh().await;
            match (self.reachable.swap(outcome.is_ok(), Relaxed), outcome) {
                (true, Err(error)) => tracing::warn!(%error, "going by the users, keys and logouts as last read"),
                (false, Ok(())) => tracing::info!("users, keys and logouts are read from the database again"),
                _ => {}
            }
        }
    }

    /// Stores uses and logins, and logs changes to accounts, forever.
    pub async fn write_back(&self) {
        let mut logged = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            // `follow` logs a database that is down, and the next round tries again.
            let changes = self.read.lock().await.map(|(_, counts)| counts.changes);
            if logged != changes && self.store.log_changes().await.is_ok() {
                logged = changes;
            }
            let _ = self.store_logins().await;
            let _ = self.store_uses().await;
        }
    }

    async fn store_uses(&self) -> Result<(), DbError> {
        let now = Timestamp::now();
        let due = |account: &Arc<LiveAccount>| account.use_to_store(now).map(|used_at| (account.clone(), used_at));
        let uses: Vec<_> = self.state().accounts.values().filter_map(due).collect();
        for (account, used_at) in uses {
            self.store.note_use(&account.stored.id, used_at).await?;
            account.note_stored(used_at);
        }
        Ok(())
    }

    async fn store_logins(&self) -> Result<(), DbError> {
        let unstored = self.state().unstored_logins.clone();
        for (user, login) in unstored {
            self.store.save_last_login(&user, &login).await?;
            self.state.write().unstored_logins.retain(|other, newest| (other, &*newest) != (&user, &login));
        }
        Ok(())
    }

    /// Keeps this login of the user's, and from now on each newer one.
    pub async fn track_logins(&self, grant: &Grant) -> Result<(), DbError> {
        self.state.write().note_login(grant);
        self.store_logins().await
    }

    /// Keeps the login, if the user's logins are tracked.
    pub fn note_login(&self, grant: &Grant) {
        if self.state().last_logins.contains_key(&grant.login_key()) {
            self.state.write().note_login(grant);
        }
    }

    pub fn grant(&self, fingerprint: &str) -> Option<Arc<Grant>> {
        self.state().grants.get(fingerprint).cloned()
    }

    /// Caches a grant, unless it was revoked meanwhile. If the token already has one, that one is returned.
    pub fn keep(&self, fingerprint: String, grant: Grant) -> Result<Arc<Grant>, AuthError> {
        self.note_login(&grant);
        let mut state = self.state.write();
        if !state.is_valid(&grant) {
            return Err(AuthError::TokenRevoked);
        }
        if state.grants.len() >= state.purge_at {
            state.grants.retain(|_, grant| !is_idle(grant));
            state.purge_at = state.grants.len() + IDLE_GRANTS;
        }
        Ok(state.grants.entry(fingerprint).or_insert_with(|| Arc::new(grant)).clone())
    }

    /// The grants that a request, a stream or a job holds.
    pub fn in_use(&self) -> Vec<Arc<Grant>> {
        self.state().grants.values().filter(|grant| !is_idle(grant)).cloned().collect()
    }

    pub fn revoke_where(&self, ends: impl Fn(&Grant) -> bool) {
        self.state.write().revoke_where(|_, grant| ends(grant));
    }

    pub async fn log_out(&self, session: &str, expires_at: Timestamp) -> Result<(), DbError> {
        self.store.log_out(session, expires_at, Timestamp::now() - LOGOUT_MARGIN).await?;
        self.change(|state| {
            state.logouts.insert(session.to_owned(), expires_at);
        });
        Ok(())
    }

    /// Drops what has expired, and returns the single-use grants that nobody uses any more.
    pub fn sweep(&self) -> Vec<Arc<Grant>> {
        let now = Timestamp::now();
        let mut state = self.state.write();
        state.logouts.retain(|_, expires_at| *expires_at + LOGOUT_MARGIN > now);
        state.revoke_where(|_, grant| grant.has_expired(now));
        state.grants.extract_if(|_, grant| grant.single_use && is_idle(grant)).map(|(_, grant)| grant).collect()
    }
}
