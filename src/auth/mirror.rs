//! What the database says of accounts, signing keys and logouts, kept in memory with the tokens that were verified
//! against it. Requests read only this, so they are quick and go on while the database is down.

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
    Account, AuthError, KEY, Keyring,
    account::LiveAccount,
    jwt::SigningKeys,
    principal::{Basis, Grant, Signer},
    store::{Counts, Store},
};
use crate::{
    db::DbError,
    model::{Timestamp, User},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a request waits for news before it goes by what is known.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(1);
/// How many verified tokens are kept besides those in use.
const IDLE_GRANTS: usize = 4096;
/// How long a logout is remembered after its token has expired, in case a clock is set back.
const LOGOUT_MARGIN: Duration = Duration::from_secs(24 * 3600);

pub struct Mirror {
    store: Store,
    keyring: Keyring,
    state: RwLock<State>,
    /// When the last complete reading of the database began, and what it counted.
    read: Mutex<Option<(Instant, Counts)>>,
    reachable: AtomicBool,
}

#[derive(Default)]
pub struct State {
    pub accounts: HashMap<User, Arc<LiveAccount>>,
    /// API keys, by their hash.
    pub keys: HashMap<String, Arc<LiveAccount>>,
    pub signing_keys: SigningKeys,
    logouts: HashMap<String, Timestamp>,
    /// By the fingerprint of their token. One that is in use stays here, so that it can be ended.
    grants: HashMap<String, Arc<Grant>>,
    purge_at: usize,
}

impl State {
    fn upholds(&self, grant: &Grant) -> bool {
        let account_stands = match &grant.basis {
            Basis::Account(account) => self.accounts.get(&grant.user).is_some_and(|now| Arc::ptr_eq(now, account)),
            _ => true,
        };
        account_stands
            && !grant.session.as_ref().is_some_and(|session| self.logouts.contains_key(session))
            && !matches!(grant.signer, Some(Signer::Own(id)) if !self.signing_keys.has(id))
    }

    fn end_where(&mut self, ends: impl Fn(&Self, &Grant) -> bool) {
        let mut grants = std::mem::take(&mut self.grants);
        grants.extract_if(|_, grant| ends(self, grant)).for_each(|(_, grant)| grant.ended.cancel());
        self.grants = grants;
    }

    fn replace_accounts(&mut self, stored: Vec<Account>) {
        let live = |account: Account| match self.accounts.get(&account.user) {
            Some(known) if known.stored.grants_as(&account) => (account.user, known.clone()),
            _ => (account.user.clone(), Arc::new(LiveAccount::new(account))),
        };
        self.accounts = stored.into_iter().map(live).collect();
        let keys = self.accounts.values().filter(|account| account.stored.user.eauth == KEY);
        self.keys = keys.map(|key| (key.stored.secret_hash.clone(), key.clone())).collect();
    }
}

fn is_idle(grant: &Arc<Grant>) -> bool {
    Arc::strong_count(grant) == 1
}

impl Mirror {
    pub async fn load(store: Store, keyring: Keyring) -> Result<Self, DbError> {
        let (state, read) = Default::default();
        let mirror = Self { store, keyring, state, read, reachable: AtomicBool::new(true) };
        mirror.refresh().await?;
        Ok(mirror)
    }

    pub fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    /// Finds something that another process may have stored a moment ago.
    pub async fn find<T>(&self, look: impl Fn(&State) -> Option<T>) -> Option<T> {
        let known = look(&self.state());
        if known.is_some() {
            return known;
        }
        self.catch_up().await;
        look(&self.state())
    }

    /// Takes in all that was stored before now, unless the database is down or slow.
    pub async fn catch_up(&self) {
        if self.reachable.load(Relaxed) {
            let _ = tokio::time::timeout(CATCH_UP_PATIENCE, self.refresh()).await;
        }
    }

    /// Callers that wait at the same time share one reading.
    async fn refresh(&self) -> Result<(), DbError> {
        let asked = Instant::now();
        let mut read = self.read.lock().await;
        if read.is_some_and(|(began, _)| began > asked) {
            return Ok(());
        }
        let (began, seen) = (Instant::now(), read.map(|(_, counts)| counts));
        let counts = self.store.counts().await?;
        if seen.is_none_or(|seen| seen.changes != counts.changes) {
            let accounts = self.store.accounts().await?;
            let signing_keys = SigningKeys::open(&self.keyring, &self.store.signing_keys().await?);
            self.change(|state| {
                state.replace_accounts(accounts);
                state.signing_keys = signing_keys;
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
        state.end_where(|state, grant| !state.upholds(grant));
    }

    /// Follows the database, for as long as it is polled.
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

    /// Stores when accounts were last used, for as long as it is polled.
    pub async fn store_uses(&self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = Timestamp::now();
            let due = |account: &Arc<LiveAccount>| account.use_to_store(now).map(|used_at| (account.clone(), used_at));
            let uses: Vec<_> = self.state().accounts.values().filter_map(due).collect();
            for (account, used_at) in uses {
                // `follow` tells of a database that is down, and the next round tries again.
                if self.store.note_use(&account.stored.id, used_at).await.is_err() {
                    break;
                }
                account.note_stored(used_at);
            }
        }
    }

    pub fn grant(&self, fingerprint: &str) -> Option<Arc<Grant>> {
        self.state().grants.get(fingerprint).cloned()
    }

    /// Keeps a grant, unless what it rests on has gone meanwhile. Of two for one token the first stands.
    pub fn keep(&self, fingerprint: String, grant: Grant) -> Result<Arc<Grant>, AuthError> {
        let mut state = self.state.write();
        if !state.upholds(&grant) {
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

    pub fn end_where(&self, ends: impl Fn(&Grant) -> bool) {
        self.state.write().end_where(|_, grant| ends(grant));
    }

    pub async fn log_out(&self, session: &str, expires_at: Timestamp) -> Result<(), DbError> {
        self.store.log_out(session, expires_at, Timestamp::now() - LOGOUT_MARGIN).await?;
        self.change(|state| {
            state.logouts.insert(session.to_owned(), expires_at);
        });
        Ok(())
    }

    /// Drops what has expired, and gives the disposable grants that nobody uses any more.
    pub fn sweep(&self) -> Vec<Arc<Grant>> {
        let (now, mut state) = (Timestamp::now(), self.state.write());
        state.logouts.retain(|_, expires_at| *expires_at + LOGOUT_MARGIN > now);
        state.end_where(|_, grant| grant.has_expired(now));
        state.grants.extract_if(|_, grant| grant.disposable && is_idle(grant)).map(|(_, grant)| grant).collect()
    }
}
