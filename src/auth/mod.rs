//! Who a caller is, and what they may do and see.

mod account;
mod acl;
mod admin;
pub mod audit;
mod belongings;
mod cache;
mod delegation;
mod eauth;
mod enabled_clients;
mod error;
mod explain;
mod gate;
mod jwt;
mod keyring;
mod login;
mod narrow;
mod oidc;
mod password;
mod persons;
mod principal;
mod reach;
mod remote;
mod rules;
mod sign_on;
mod store;
mod throttle;
mod tokens;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

pub use self::{
    account::{Account, KEY, LOCAL, is_own_eauth},
    acl::{Acl, Directory, Matching, Right, sort_perms, typed_entries},
    admin::{Admin, AdminError, Change, Expiry},
    belongings::Belongings,
    delegation::{Delegation, Support},
    eauth::ExternalAuth,
    enabled_clients::EnabledClients,
    error::AuthError,
    explain::reasons,
    gate::{Authorized, decide},
    keyring::{Keyring, random_bytes, random_token},
    login::Session,
    narrow::narrow,
    oidc::{Callback, OIDC, Progress, check_oidc, read_oidc_acl},
    principal::Principal,
    rules::{Rules, Subject, survey},
};
use self::{
    cache::AuthCache,
    oidc::Provider,
    principal::{Basis, Grant},
    store::Store,
    throttle::{Limits, Throttle},
};
use crate::{
    cluster::Masters,
    config::{AuthSettings, ConfigError},
    engine::{AuthEngine, salt::MasterConfig},
    model::Map,
    tasks::Tasks,
};

/// The purpose for which requests from one replica to another are encrypted.
const BETWEEN_REPLICAS: &str = "between replicas";
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Auth(Arc<Inner>);

struct Inner {
    store: Store,
    cache: Arc<AuthCache>,
    keyring: Keyring,
    engine: Arc<dyn AuthEngine>,
    masters: Arc<Masters>,
    external: parking_lot::RwLock<Arc<ExternalAuth>>,
    nodegroups: Map,
    provider: Option<Provider>,
    token_lifetime: Duration,
    local_logins: Throttle,
    master_logins: Throttle,
    salt_tokens: Throttle,
    tasks: Tasks,
}

impl Auth {
    pub async fn start(
        settings: &AuthSettings,
        master: Option<Arc<MasterConfig>>,
        masters: Arc<Masters>,
        engine: Arc<dyn AuthEngine>,
        keyring: Keyring,
        tasks: &Tasks,
    ) -> Result<Self, AuthError> {
        if settings.token_lifetime.is_zero() {
            return Err(ConfigError("--token-lifetime must be above 0".into()).into());
        }
        let db = masters.replica.db.clone();
        Admin::new(db.clone()).check_secret_file(&keyring).await?;
        let store = Store::new(db);
        let cache = Arc::new(AuthCache::load(store.clone(), keyring.clone()).await?);
        let external = ExternalAuth::new(master.as_deref());
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let auth = Self(Arc::new(Inner {
            provider: Provider::new(settings, cache.clone())?,
            nodegroups: master.as_ref().map(|master| master.nodegroups.clone()).unwrap_or_default(),
            token_lifetime: settings.token_lifetime,
            local_logins: Throttle::new(Limits::LOCAL, (cores / 2).clamp(1, 4)),
            master_logins: Throttle::new(Limits::MASTER, external.logins_at_a_time),
            salt_tokens: Throttle::new(Limits::SALT_TOKEN, external.logins_at_a_time),
            tasks: tasks.clone(),
            store,
            cache,
            keyring,
            engine,
            masters,
            external: Arc::new(external).into(),
        }));
        auth.serve_other_replicas();
        let own = auth.clone();
        tasks.spawn(async move {
            let inner = &own.0;
            let provider = futures_util::future::OptionFuture::from(inner.provider.as_ref().map(Provider::follow));
            tokio::join!(inner.cache.follow(), inner.cache.write_back(), own.sweep(), provider);
        });
        Ok(auth)
    }

    fn external(&self) -> Arc<ExternalAuth> {
        self.0.external.read().clone()
    }

    /// Reads the master's `external_auth` and the OIDC file again, and blocks. One that has a mistake stays as it was.
    pub fn reload(&self, master_dir: Option<&std::path::Path>) -> Vec<ConfigError> {
        let external = |dir| {
            let old = self.external();
            let new = ExternalAuth::new(Some(&MasterConfig::load(dir)?));
            // A mistake that was there at the start must not keep every later change out.
            if let Some(problem) = new.problems.iter().find(|problem| !old.problems.contains(problem)) {
                return Err(ConfigError(problem.clone()));
            }
            *self.0.external.write() = new.into();
            Ok(())
        };
        let earlier = self.0.provider.as_ref().map(Provider::directory);
        let outcomes = [master_dir.map(external), self.0.provider.as_ref().map(Provider::reload)];
        let external = self.external();
        let of_provider = self.0.provider.as_ref().map(Provider::directory);
        let is_provider_new = earlier.iter().zip(&of_provider).any(|(old, new)| old.source != new.source);
        let differs = |grant: &Grant, directory: &Directory| match &grant.basis {
            Basis::Groups(groups) => directory.acl(&grant.user.name, groups).perms() != grant.acl.perms(),
            _ => false,
        };
        // The next request with such a token gets its new permissions.
        self.0.cache.revoke_where(|grant: &Grant| match &grant.master {
            Some(master) if master.name == *self.0.masters.own() => {
                external.directory(&grant.user.eauth).is_none_or(|directory| differs(grant, directory))
            }
            // A provider's token may have groups that the old file did not name.
            None => grant.user.eauth == OIDC && is_provider_new,
            Some(_) => false,
        });
        outcomes.into_iter().flatten().filter_map(Result::err).collect()
    }

    async fn sweep(&self) {
        let inner = &self.0;
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            [&inner.local_logins, &inner.master_logins, &inner.salt_tokens].into_iter().for_each(Throttle::sweep);
            for grant in inner.cache.sweep() {
                self.forget(&grant).await;
            }
            // An open stream sends no further requests, so its token is checked here.
            for grant in inner.cache.in_use() {
                self.revalidate(&grant).await;
            }
        }
    }
}

impl crate::cluster::Cipher for Keyring {
    fn encrypt(&self, plain: &[u8]) -> String {
        self.encrypt(BETWEEN_REPLICAS, plain)
    }

    fn decrypt(&self, text: &str) -> Option<Vec<u8>> {
        self.decrypt(BETWEEN_REPLICAS, text)
    }
}
