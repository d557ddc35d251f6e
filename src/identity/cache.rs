//! Keeps a [`Snapshot`] up to date. Requests read only that, so they are fast and work while the database is down.

use std::{
    collections::HashSet,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use super::{
    account::LiveAccount,
    error::Lapse,
    grant::Grant,
    jwt::SigningKeys,
    keyring::Keyring,
    mirror::{AccountMirror, LogoutMirror},
    snapshot::Snapshot,
    store::{Counts, Logout, Store},
};
use crate::{
    db::{DbError, Topic},
    model::Timestamp,
    tasks::{Periodic, Tasks},
};

/// On SQLite, where another process cannot notify this one, and on Postgres after a failure.
pub const QUICK_POLL: Duration = Duration::from_millis(250);
/// On Postgres, in case a notification is lost.
const SLOW_POLL: Duration = Duration::from_secs(2);
/// How long a request waits for a refresh before it goes by the snapshot as it is.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);
/// How many verified tokens are kept besides those in use.
const IDLE_GRANTS: usize = 4096;

pub struct Cache {
    store: Store,
    keyring: Keyring,
    snapshot: RwLock<Snapshot>,
    last_refresh: Mutex<Option<Refresh>>,
    account_mirror: Mutex<AccountMirror>,
    logout_mirror: Mutex<LogoutMirror>,
    /// Whether the last poll has worked.
    reachable: AtomicBool,
    /// Changes when there is something to [write back](super::write_back).
    backlog: watch::Sender<()>,
}

#[derive(Clone, Copy)]
struct Refresh {
    began: Instant,
    counts: Counts,
}

/// The serial after which rows are new, or `None` if none is. A count that went down means a restored backup.
fn new_after(seen: Option<i64>, count: i64) -> Option<i64> {
    match seen {
        Some(seen) if seen == count => None,
        Some(seen) if seen < count => Some(seen),
        _ => Some(0),
    }
}

fn is_idle(grant: &Arc<Grant>) -> bool {
    Arc::strong_count(grant) == 1
}

impl Cache {
    pub async fn load(
        store: Store,
        keyring: Keyring,
        account_mirror: AccountMirror,
        data_dir: &Path,
    ) -> Result<Self, DbError> {
        let (logout_mirror, logouts) = LogoutMirror::open(store.db(), data_dir).await?;
        let logouts = logouts.into_iter().map(|logout| (logout.session, logout.expires_at)).collect();
        let cache = Self {
            store,
            keyring,
            snapshot: RwLock::new(Snapshot { logouts, ..Snapshot::default() }),
            last_refresh: Mutex::default(),
            account_mirror: Mutex::new(account_mirror),
            logout_mirror: Mutex::new(logout_mirror),
            reachable: AtomicBool::new(true),
            backlog: watch::Sender::default(),
        };
        cache.refresh().await?;
        Ok(cache)
    }

    pub fn follow(self: &Arc<Self>, tasks: &Tasks) {
        let db = self.store.db();
        let pause = db.dialect(SLOW_POLL, QUICK_POLL);
        let task = Periodic::new("accounts_and_logouts", QUICK_POLL).woken_by(db.subscribe(Topic::Access));
        task.spawn_paced(tasks, self.clone(), move |cache| async move {
            let outcome = cache.refresh().await;
            cache.reachable.store(outcome.is_ok(), Relaxed);
            outcome.map(|()| Some(pause))
        });
    }

    pub fn snapshot(&self) -> RwLockReadGuard<'_, Snapshot> {
        self.snapshot.read()
    }

    pub fn backlog(&self) -> watch::Receiver<()> {
        self.backlog.subscribe()
    }

    /// On a miss it refreshes and looks again, since another process may just have stored the entry.
    pub async fn find<T>(&self, look: impl Fn(&Snapshot) -> Option<T>) -> Option<T> {
        let known = look(&self.snapshot());
        if known.is_some() {
            return known;
        }
        self.catch_up().await;
        look(&self.snapshot())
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
        let mut last = self.last_refresh.lock().await;
        if last.is_some_and(|last| last.began > asked) {
            return Ok(());
        }
        let began = Instant::now();
        let seen = last.map(|last| last.counts);
        let counts = self.store.counts().await?;
        if seen.is_none_or(|seen| seen.changes != counts.changes) {
            self.account_mirror.lock().await.reconcile(&self.store).await?;
            let accounts = self.store.accounts().await?;
            let signing_keys = SigningKeys::decrypt(&self.keyring, &self.store.signing_keys().await?);
            let ended_sessions = self.store.ended_sessions().await?;
            self.change(|state| {
                state.changes = counts.changes;
                state.replace_accounts(accounts);
                state.ended_sessions = ended_sessions;
                state.signing_keys = signing_keys;
            });
            self.backlog.send_replace(());
        }
        if let Some(serial) = new_after(seen.map(|seen| seen.logins), counts.logins) {
            let rows = self.store.logins_after(serial).await?;
            self.snapshot.write().merge_logins(rows.into_iter().filter_map(|row| Some((row.user, row.login?))));
        }
        if let Some(serial) = new_after(seen.map(|seen| seen.logouts), counts.logouts) {
            let logouts = self.store.logouts_after(serial).await?;
            if serial == 0 {
                self.repeat_logouts(&logouts).await?;
            }
            self.add_logouts(logouts).await;
        }
        *last = Some(Refresh { began, counts });
        Ok(())
    }

    /// Stores again those that a restore has taken out of the database.
    async fn repeat_logouts(&self, stored: &[Logout]) -> Result<(), DbError> {
        let stored = HashSet::<_>::from_iter(stored.iter().map(|logout| &logout.session));
        let horizon = Logout::horizon();
        let mut lost = self.snapshot().logouts.clone();
        lost.retain(|session, expires_at| *expires_at >= horizon && !stored.contains(session));
        let lost = Vec::from_iter(lost.into_iter().map(|(session, expires_at)| Logout { session, expires_at }));
        self.store.log_out(&lost).await
    }

    async fn add_logouts(&self, mut logouts: Vec<Logout>) {
        let mut mirror = self.logout_mirror.lock().await;
        logouts.retain(|logout| !self.snapshot().logouts.contains_key(&logout.session));
        let known = self.snapshot().logouts.len();
        mirror.add(&logouts, known).await;
        self.change(|state| state.logouts.extend(logouts.into_iter().map(|own| (own.session, own.expires_at))));
    }

    fn change(&self, change: impl FnOnce(&mut Snapshot)) {
        let mut state = self.snapshot.write();
        change(&mut state);
        state.revoke_where(|state, grant| !state.is_valid(grant));
    }

    pub fn note_use(&self, account: &LiveAccount, now: Timestamp) {
        if account.note_use(now) {
            self.backlog.send_replace(());
        }
    }

    pub async fn store_uses(&self) -> Result<(), DbError> {
        let now = Timestamp::now();
        let due = |account: &Arc<LiveAccount>| account.use_to_store(now).map(|used_at| (account.clone(), used_at));
        let uses: Vec<_> = self.snapshot().accounts.values().filter_map(due).collect();
        for (account, used_at) in uses {
            self.store.note_use(&account.stored.id, used_at).await?;
            account.note_stored(used_at);
        }
        Ok(())
    }

    pub async fn store_logins(&self) -> Result<(), DbError> {
        let unstored = self.snapshot().unstored_logins.clone();
        for (user, login) in unstored {
            self.store.save_last_login(&user, &login).await?;
            self.snapshot.write().unstored_logins.retain(|other, newest| (other, &*newest) != (&user, &login));
        }
        Ok(())
    }

    /// Keeps this login of the user's, and from now on each newer one.
    pub async fn track_logins(&self, grant: &Grant) -> Result<(), DbError> {
        self.snapshot.write().note_login(grant);
        self.store_logins().await
    }

    /// Keeps the login, if the user's logins are tracked.
    pub fn note_login(&self, grant: &Grant) {
        if self.snapshot().last_logins.contains_key(&grant.login_key()) {
            self.snapshot.write().note_login(grant);
            self.backlog.send_replace(());
        }
    }

    pub fn grant(&self, fingerprint: &str) -> Option<Arc<Grant>> {
        self.snapshot().grants.get(fingerprint).cloned()
    }

    /// Caches a grant, unless it was revoked meanwhile. If the token already has one, that one is returned.
    pub fn keep(&self, fingerprint: String, grant: Grant) -> Result<Arc<Grant>, Lapse> {
        self.note_login(&grant);
        let mut state = self.snapshot.write();
        if !state.is_valid(&grant) {
            return Err(Lapse::Revoked);
        }
        if state.grants.len() >= state.purge_at {
            state.grants.retain(|_, grant| !is_idle(grant));
            state.purge_at = state.grants.len() + IDLE_GRANTS;
        }
        Ok(state.grants.entry(fingerprint).or_insert_with(|| Arc::new(grant)).clone())
    }

    /// The grants that a request, a stream or a job holds.
    pub fn in_use(&self) -> Vec<Arc<Grant>> {
        self.snapshot().grants.values().filter(|grant| !is_idle(grant)).cloned().collect()
    }

    pub fn revoke_where(&self, ends: impl Fn(&Grant) -> bool) {
        self.snapshot.write().revoke_where(|_, grant| ends(grant));
    }

    pub async fn log_out(&self, session: &str, expires_at: Timestamp) -> Result<(), DbError> {
        let logouts = vec![Logout { session: session.to_owned(), expires_at }];
        self.store.log_out(&logouts).await?;
        self.add_logouts(logouts).await;
        Ok(())
    }

    /// Drops what has expired, and returns the single-use grants that nobody uses any more.
    pub fn sweep(&self) -> Vec<Arc<Grant>> {
        let now = Timestamp::now();
        let mut state = self.snapshot.write();
        let horizon = Logout::horizon();
        state.logouts.retain(|_, expires_at| *expires_at >= horizon);
        state.revoke_where(|_, grant| grant.has_expired(now));
        state.grants.extract_if(|_, grant| grant.single_use && is_idle(grant)).map(|(_, grant)| grant).collect()
    }
}
