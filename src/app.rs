//! Wires the parts together, starts them, and drains them.

mod plan;

use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc, time::Duration};

use backon::Retryable;
use tokio::time::{Instant, sleep};

pub use self::plan::Plan;
use crate::{
    actions::Actions,
    audit::Trail,
    cluster::{JoinError, Masters, Profile, Replica},
    config::{ConfigError, IpcAddress, Settings},
    db::{Db, DbError},
    engine::{
        Engine, Link,
        embedded::EmbeddedEngine,
        salt::{MasterConfig, SaltEngine},
    },
    events::{Bus, EventSender, ipc},
    fleet::{FindingsTap, Fleet},
    http::{self, Server, Services, Shutdown},
    identity::{AdminError, Identity, Keyring, random_token},
    jobs::{Jobs, Parts, TextIndex},
    maintenance::{self, Converter, Holders, Purges, Restores},
    model::{MasterName, Secret},
    policy::Policy,
    returner::{self, Purged, Spooled, Tap, Taps},
    rollouts::Rollouts,
    stacks::Stacks,
    tasks::{Tasks, backoff},
    webhooks::{Outbox, Webhooks},
};

/// How long a start waits for a database that is starting too.
const DATABASE_PATIENCE: Duration = Duration::from_secs(30);
/// How long a stop waits for jobs that nobody waits for, and that would die with the process.
const JOB_PATIENCE: Duration = Duration::from_secs(10);
/// How long a replica goes on accepting after it fails `/readyz`, so that a proxy can turn to the others first.
const NOTICE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    #[error("{0}")]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Db(#[from] DbError),
    #[error("{0}")]
    Admin(#[from] AdminError),
    #[error("{0}: {1}")]
    Io(&'static str, std::io::Error),
    #[error("another saltgate has taken this one's place in the database: was the data folder copied?")]
    Displaced,
    #[error("stopped with job records that are stored nowhere: {0}")]
    RecordsLost(returner::StoreError),
}

impl From<returner::OpenError> for AppError {
    fn from(error: returner::OpenError) -> Self {
        match error {
            returner::OpenError::Config(error) => error.into(),
            returner::OpenError::Db(error) => error.into(),
        }
    }
}

/// A gateway that has started.
pub struct App {
    pub url: String,
    /// The password of `admin`, on the start that made that user.
    pub new_admin_password: Option<Secret>,
    pub identity: Arc<Identity>,
    jobs: Jobs,
    fleet: Arc<Fleet>,
    shutdown: Shutdown,
    drain_timeout: Duration,
    /// In the order in which they stop.
    connections: Tasks,
    sources: Tasks,
    core: Tasks,
    _data_dir_lock: File,
}

impl App {
    pub async fn start(settings: Settings, plan: &Plan, admin_password: Option<Secret>) -> Result<Self, AppError> {
        let places = &settings.places;
        let data_dir = places.make_data_dir()?;
        let data_dir_lock = lock(&data_dir)?;
        let keyring = Keyring::open(&places.secret_file())?;
        let server = Server::bind(plan.listen, plan.tls.clone()).map_err(|error| {
            ConfigError(format!("cannot listen on {}: {error}; choose another address with --listen", plan.listen))
        })?;
        let socket = bind_ipc(&places.ipc(), &data_dir).await?;
        let connections = Tasks::default();
        let sources = Tasks::default();
        let core = Tasks::default();

        maintenance::check_before_opening(&data_dir, places.database.as_deref()).await?;
        let db = open_database(places.database.as_deref(), &data_dir).await?;
        maintenance::check_once_open(&data_dir, &db).await??;
        maintenance::make_shrinkable(&db).await?;
        let joined = Replica::join(
            db.clone(),
            &data_dir,
            settings.master_name.clone(),
            default_master_name(plan.master.as_deref()),
        )
        .await;
        let replica = Arc::new(joined.map_err(|error| match error {
            JoinError::Full => AppError::Config(ConfigError(error.to_string())),
            JoinError::Db(error) => error.into(),
        })?);
        replica.keep_beating(&core);
        let unnamed = Replica::only_master(&db).await?.unwrap_or_else(MasterName::unknown);
        let store = returner::open(places.returner.as_deref(), &db, places.keep_jobs(), &unnamed).await?;
        let url = server.url().map_err(|error| AppError::Io("cannot listen", error))?;
        let own_url = || url.parse().map_err(|error| ConfigError(format!("{url}: {error}; give --public-url")));
        let outbox = Outbox::open(db.clone(), settings.webhooks.public_url.clone().map_or_else(own_url, Ok)?).await?;
        let audit = Trail::start(db.clone(), settings.keep_audit, &core);
        let restores = Restores::start(db.clone(), &core).await?;
        let mut taps = history_taps(&db).await?;
        taps.all.extend([outbox.clone() as Arc<dyn Tap>, audit.clone()]);
        let store = Spooled::open(store, taps, data_dir.join("spool"), settings.spool_size, unnamed, &core).await;
        let store = store.map_err(|error| AppError::Io("cannot open the spool", error))?;
        if let Some(keep) = places.keep_jobs() {
            returner::retain(store.clone(), keep, &core);
        }

        let (sender, engine_events) = EventSender::new();
        let engine: Arc<dyn Engine> = match &plan.master {
            Some(master) => SaltEngine::start(master.clone(), sender, &core),
            None => EmbeddedEngine::start(
                settings.embedded_minions,
                &data_dir,
                store.clone(),
                replica.clock().clone(),
                sender,
                &core,
            )
            .await
            .map_err(|error| AppError::Io("cannot start the embedded engine", error))?,
        };
        let profile = Profile::new(plan.master.as_deref(), engine.capabilities());
        let masters = Masters::start(replica, profile, engine.link(), Arc::new(keyring.clone()), &core).await?;
        let master = plan.master.as_deref();
        let (identity, stand_ins) =
            Identity::start(&settings.auth, master, masters.clone(), engine.clone(), keyring.clone(), &core).await?;
        let policy = Policy::start(master, masters.clone(), engine.clone(), stand_ins, &core).await?;
        let new_admin_password = identity.accounts.ensure_admin(admin_password, plan.master.is_none()).await?;

        let bus = Bus::new();
        core.spawn(bus.clone().wake_subscribers());
        let parts = Parts {
            engine: engine.clone(),
            engine_events,
            store: store.clone(),
            bus: bus.clone(),
            policy: policy.clone(),
            keyring: keyring.clone(),
            masters,
        };
        let jobs = Jobs::start(parts, &settings, &core).await;
        let rollouts = Rollouts::start(
            &jobs,
            identity.clone(),
            policy.clone(),
            keyring.clone(),
            places.keep_jobs(),
            settings.edge.max_waiting_per_user,
        )
        .await?;
        sources.spawn(socket.serve(bus, jobs.sink(), sources.clone()));
        // A master that is up is heard in a moment, and the first call should not come before that.
        let untried = Link::untried();
        let _ = tokio::time::timeout(Duration::from_secs(1), engine.link().wait_for(|link| *link != untried)).await;

        let stacks =
            Stacks::start(db.clone(), jobs.clone(), identity.clone(), policy.clone(), keyring.clone(), &sources)
                .await?;
        let actions = Actions::start(
            db.clone(),
            jobs.clone(),
            identity.clone(),
            policy.clone(),
            keyring.clone(),
            places.keep_jobs(),
            &sources,
        )
        .await?;
        let webhooks =
            Webhooks::start(outbox, jobs.clone(), identity.clone(), keyring, &settings.webhooks, &sources).await?;

        let fleet = Fleet::start(jobs.clone(), policy.clone(), engine.clone(), db.clone(), &settings, &core);
        rollouts.use_fleet(Arc::new(fleet.clone()));

        let holders =
            Holders { fleet: fleet.clone(), rollouts: rollouts.clone(), stacks: stacks.clone(), trail: audit.clone() };
        let purges = Purges::start(jobs.clone(), store.clone(), holders, &sources).await?;
        Converter::start(&jobs, store.clone(), audit.clone(), &sources);
        maintenance::watch_size(&db, returner::sweep_period(places.keep_jobs().unwrap_or(Duration::MAX)), &core);

        let shutdown = Shutdown::default();
        let services = Services {
            jobs: jobs.clone(),
            fleet: fleet.clone(),
            rollouts,
            stacks,
            actions,
            webhooks,
            audit,
            purges,
            restores,
            identity: identity.clone(),
            policy,
            db,
            store,
            engine,
            options: plan.http.clone(),
            shutdown: shutdown.clone(),
        };
        connections.spawn_draining(server.serve(http::router(services), connections.clone()));
        let drain_timeout = settings.drain_timeout;
        Ok(Self {
            url,
            new_admin_password,
            identity,
            jobs,
            fleet,
            shutdown,
            drain_timeout,
            connections,
            sources,
            core,
            _data_dir_lock: data_dir_lock,
        })
    }

    /// Serves until `stop`, and then lets what is under way finish.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), AppError> {
        let replica = self.jobs.replica();
        let outcome = tokio::select! {
            () = stop => Ok(()),
            () = replica.displaced() => Err(AppError::Displaced),
        };
        tracing::info!("stopping");
        let deadline = Instant::now() + if outcome.is_ok() { self.drain_timeout } else { Duration::ZERO };
        let left = || deadline.saturating_duration_since(Instant::now());

        self.shutdown.draining.cancel();
        if replica.has_peers() {
            sleep(NOTICE.min(left())).await;
        }
        if !self.connections.stop(left()).await {
            self.shutdown.closing.cancel();
            self.connections.stop(Duration::from_secs(2)).await;
        }
        self.sources.stop(Duration::from_secs(5)).await;
        let drained = self.jobs.drain(JOB_PATIENCE.min(left())).await;
        self.fleet.close().await;
        self.core.stop(Duration::from_secs(5)).await;
        replica.leave().await;
        tracing::info!("stopped");
        outcome.and(drained.map_err(AppError::RecordsLost))
    }
}

/// What each writer of the history keeps beside it, an import too.
pub async fn history_taps(db: &Db) -> Result<Taps, DbError> {
    let all: Vec<Arc<dyn Tap>> = vec![Arc::new(FindingsTap::new(db.clone())), Arc::new(TextIndex::new(db.clone()))];
    Ok(Taps { all, purged: Purged::load(db.clone()).await? })
}

/// A cluster's peers serve the same minions. A character that a name cannot have becomes `-`.
pub fn default_master_name(master: Option<&MasterConfig>) -> MasterName {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = master.and_then(MasterConfig::cluster_id).unwrap_or(&host);
    name.replace(|c: char| c.to_string().parse::<MasterName>().is_err(), "-")
        .parse()
        .unwrap_or_else(|_| "master".to_owned().into())
}

/// Two gateways would spoil each other's spool.
fn lock(data_dir: &Path) -> Result<File, ConfigError> {
    let file = File::create(data_dir.join("lock"));
    let file =
        file.map_err(|error| ConfigError(format!("cannot write in --data-dir {}: {error}", data_dir.display())))?;
    file.try_lock().map_err(|_| {
        ConfigError(format!("another saltgate uses {}: give each its own --data-dir", data_dir.display()))
    })?;
    Ok(file)
}

async fn open_database(url: Option<&str>, data_dir: &Path) -> Result<Db, AppError> {
    let began = Instant::now();
    let mut has_warned = false;
    let opened = (|| Db::open(url, data_dir))
        .retry(backoff())
        .when(|error| error.may_pass() && began.elapsed() < DATABASE_PATIENCE)
        .notify(|error, _| {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%error, "waiting for the database");
            }
        });
    opened.await.map_err(|error| match error.may_pass() {
        true => error.into(),
        false => ConfigError(format!("--database: {error}")).into(),
    })
}

async fn bind_ipc(address: &IpcAddress, data_dir: &Path) -> Result<ipc::Listener, ConfigError> {
    let bound = async {
        match address {
            IpcAddress::Unix(path) => ipc::Listener::unix(path).await,
            IpcAddress::Tcp(address) => {
                let path = ipc::secret_file(data_dir);
                if let Ok(mut file) = File::options().write(true).create_new(true).mode(0o600).open(&path) {
                    writeln!(file, "{}", random_token())?;
                }
                let secret = std::fs::read_to_string(&path)?;
                if secret.trim().is_empty() {
                    return Err(std::io::Error::other(format!("{} is empty", path.display())));
                }
                Ok(ipc::Listener::Tcp(tokio::net::TcpListener::bind(address).await?, secret.trim().into()))
            }
        }
    };
    bound
        .await
        .map_err(|error| ConfigError(format!("cannot listen on {address}: {error}; choose another address with --ipc")))
}
