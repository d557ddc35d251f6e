//! Puts the parts together, and starts their periodic tasks.

use std::{convert::Infallible, num::NonZeroUsize, sync::Arc, time::Duration};

use super::{
    accounts::Accounts,
    admin::{Admin, AdminError},
    cache::Cache,
    delegations::{Delegations, Resume},
    directories::Directories,
    keyring::Keyring,
    master_eauth::MasterEauth,
    mirror::AccountMirror,
    oidc::{Provider, SignOnClient},
    sessions::Sessions,
    sign_ons::SignOns,
    stand_ins::StandIns,
    store::Store,
    throttle::{Limits, Throttle},
    tokens::Tokens,
    write_back,
};
use crate::{
    cluster::Masters,
    config::{AuthSettings, ConfigError},
    engine::{Eauth, salt::MasterConfig},
    tasks::{Periodic, Tasks},
};

const SWEEP_EVERY: Duration = Duration::from_secs(30);

pub struct Identity {
    pub tokens: Arc<Tokens>,
    pub sessions: Arc<Sessions>,
    pub sign_ons: SignOns,
    pub delegations: Arc<Delegations>,
    pub accounts: Accounts,
    pub directories: Arc<Directories>,
}

impl Identity {
    pub async fn start(
        settings: &AuthSettings,
        master: Option<&MasterConfig>,
        masters: Arc<Masters>,
        engine: Arc<dyn Eauth>,
        keyring: Keyring,
        tasks: &Tasks,
    ) -> Result<(Arc<Self>, StandIns), AdminError> {
        if settings.token_lifetime.is_zero() {
            return Err(ConfigError("--token-lifetime must be above 0".into()).into());
        }
        let db = masters.replica.db.clone();
        let store = Store::new(db.clone());
        let data_dir = masters.replica.data_dir();
        // A restore may have tied the database to an earlier secret file, so the mirror comes before that check.
        let mut mirror = AccountMirror::open(&store, data_dir).await?;
        mirror.reconcile(&store).await?;
        Admin::new(db).check_secret_file(&keyring).await?;
        let cache = Arc::new(Cache::load(store.clone(), keyring.clone(), mirror, data_dir).await?);
        let provider = Provider::new(settings, cache.clone())?.map(Arc::new);
        let eauth = MasterEauth::start(master, engine, masters.clone(), keyring.clone());
        let master_logins_at_a_time = eauth.external().logins_at_a_time;
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);

        let tokens = Arc::new(Tokens {
            cache: cache.clone(),
            eauth: eauth.clone(),
            provider: provider.clone(),
            keyring: keyring.clone(),
            masters: masters.clone(),
            lifetime: settings.token_lifetime,
            throttle: Throttle::new(Limits::SALT_TOKEN, master_logins_at_a_time),
            tasks: tasks.clone(),
        });
        let sessions = Arc::new(Sessions {
            cache: cache.clone(),
            eauth: eauth.clone(),
            tokens: tokens.clone(),
            keyring: keyring.clone(),
            masters: masters.clone(),
            local_logins: Throttle::new(Limits::LOCAL, (cores / 2).clamp(1, 4)),
            master_logins: Throttle::new(Limits::MASTER, master_logins_at_a_time),
            tasks: tasks.clone(),
        });
        let client = provider.clone().and_then(SignOnClient::new);
        let sign_ons = SignOns { client, sessions: sessions.clone(), keyring };
        let directories = Arc::new(Directories { cache: cache.clone(), eauth, provider: provider.clone() });
        let delegations = Arc::new(Delegations {
            cache: cache.clone(),
            directories: directories.clone(),
            tokens: tokens.clone(),
            masters: masters.clone(),
        });
        masters.rpc.serve::<Resume>(&delegations);
        let accounts = Accounts { store: store.clone(), cache: cache.clone() };
        let identity = Arc::new(Self { tokens, sessions, sign_ons, delegations, accounts, directories });

        cache.follow(tasks);
        write_back::start(cache, store, tasks);
        if let Some(provider) = provider {
            provider.follow(tasks);
        }
        Periodic::new("token_sweep", SWEEP_EVERY).spawn(tasks, identity.clone(), async |identity| {
            identity.sessions.local_logins.sweep();
            identity.sessions.master_logins.sweep();
            identity.tokens.sweep().await;
            Ok::<_, Infallible>(())
        });
        Ok((identity, StandIns { masters }))
    }
}
