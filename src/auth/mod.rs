//! Who a caller is, and what they may do and see.

mod account;
mod acl;
mod admin;
pub mod audit;
mod eauth;
mod error;
mod gate;
mod jwt;
mod keyring;
mod login;
mod mirror;
mod oidc;
mod password;
mod principal;
mod store;
mod throttle;
mod tokens;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

pub use self::{
    account::{Account, KEY, LOCAL},
    acl::{Acl, Directory},
    admin::{Admin, Change},
    eauth::ExternalAuth,
    error::AuthError,
    gate::{Authorized, decide},
    keyring::{Keyring, random_token},
    login::Session,
    oidc::{OIDC, check_oidc, read_oidc_acl},
    principal::{Delegation, Principal},
};
use self::{
    mirror::Mirror,
    oidc::Provider,
    store::Store,
    throttle::{Limits, Throttle},
};
use crate::{
    config::{AuthSettings, ConfigError},
    db::Db,
    engine::{Credential, Engine, salt::MasterConfig},
    model::Secret,
    tasks::Tasks,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Auth(Arc<Parts>);

struct Parts {
    store: Store,
    mirror: Arc<Mirror>,
    keyring: Keyring,
    engine: Arc<dyn Engine>,
    external: ExternalAuth,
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
        db: Db,
        engine: Arc<dyn Engine>,
        keyring: Keyring,
        tasks: &Tasks,
    ) -> Result<Self, AuthError> {
        if settings.token_lifetime.is_zero() {
            return Err(ConfigError("--token-lifetime must be above 0".into()).into());
        }
        keyring.verify(&db).await?;
        let store = Store::new(db);
        let mirror = Arc::new(Mirror::load(store.clone(), keyring.clone()).await?);
        let external = ExternalAuth::new(master.as_deref());
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let auth = Self(Arc::new(Parts {
            provider: Provider::new(settings, mirror.clone())?,
            token_lifetime: settings.token_lifetime,
            local_logins: Throttle::new(Limits::LOCAL, (cores / 2).clamp(1, 4)),
            master_logins: Throttle::new(Limits::MASTER, external.logins_at_a_time),
            salt_tokens: Throttle::new(Limits::SALT_TOKEN, external.logins_at_a_time),
            tasks: tasks.clone(),
            store,
            mirror,
            keyring,
            engine,
            external,
        }));
        let own = auth.clone();
        tasks.spawn(async move {
            let parts = &own.0;
            let provider = futures_util::future::OptionFuture::from(parts.provider.as_ref().map(Provider::follow));
            tokio::join!(parts.mirror.follow(), parts.mirror.store_uses(), own.sweep(), provider);
        });
        Ok(auth)
    }

    /// Makes the user `admin`, once in the life of the database, and then gives its password.
    /// Without a password it makes one up if `generate`, and else does nothing.
    pub async fn ensure_admin(&self, password: Option<Secret>, generate: bool) -> Result<Option<Secret>, AuthError> {
        let password = password.filter(|password| !password.expose().is_empty());
        if password.is_none() && !generate {
            return Ok(None);
        }
        admin::add_first_admin(&self.0.store, password).await
    }

    async fn sweep(&self) {
        let parts = &self.0;
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            [&parts.local_logins, &parts.master_logins, &parts.salt_tokens].into_iter().for_each(Throttle::sweep);
            for grant in parts.mirror.sweep() {
                parts.forget(&grant.credential).await;
            }
            // A stream makes no request that would have the master asked.
            for grant in parts.mirror.in_use() {
                self.vouch(&grant).await;
            }
        }
    }
}

impl Parts {
    /// Has the master drop a Salt token that nobody is to use again. Failing that, it expires.
    async fn forget(&self, credential: &Credential) {
        if let Credential::Token(token) = credential
            && let Err(error) = self.engine.forget(token).await
        {
            tracing::warn!(%error, "a Salt token stays on the master until it expires");
        }
    }
}
