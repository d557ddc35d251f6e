//! The engine for a host without Salt. Its minions are names: each job of each one is a task that works on this host.

mod fleet;
mod function;
mod grains;
mod keys;
mod master;
mod minion;
mod modules;
mod runners;
mod running;
mod wheel;

use std::{collections::BTreeSet, io, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use fleet::Fleet;
use running::{Running, Worker};
use tokio::sync::{Semaphore, watch};

use super::{Credential, Engine, EngineError, Link, SaltToken, Started, Traits};
use crate::{
    bus::Inlet,
    model::{Call, Client, Jid, JidClock, Map, RawEvent, Secret, Target, Timestamp, python},
    returner::Returner,
    tasks::Tasks,
};

/// Further commands wait for their turn.
const MAX_PROCESSES: usize = 128;
const MAX_FILE_OPERATIONS: usize = 16;
/// How long a request waits for room on the bus.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct EmbeddedEngine {
    host: Arc<Host>,
    link: watch::Sender<Link>,
}

/// What all jobs share.
struct Host {
    fleet: Arc<Fleet>,
    running: Running,
    processes: Semaphore,
    file_operations: Arc<Semaphore>,
    store: Arc<dyn Returner>,
    jids: Arc<JidClock>,
    inlet: Inlet,
    tasks: Tasks,
}

impl EmbeddedEngine {
    /// Without a number of minions there is one, named after the host. Stopping `tasks` kills every job.
    pub async fn start(
        minions: Option<u32>,
        data_dir: &Path,
        store: Arc<dyn Returner>,
        jids: Arc<JidClock>,
        inlet: Inlet,
        tasks: &Tasks,
    ) -> io::Result<Arc<Self>> {
        let data_dir = data_dir.to_owned();
        let host = Host {
            fleet: Arc::new(tokio::task::spawn_blocking(move || Fleet::open(minions, &data_dir)).await??),
            running: Running::default(),
            processes: Semaphore::new(MAX_PROCESSES),
            file_operations: Arc::new(Semaphore::new(MAX_FILE_OPERATIONS)),
            store,
            jids,
            inlet,
            tasks: tasks.clone(),
        };
        Ok(Arc::new(Self { host: Arc::new(host), link: watch::Sender::new(Link::Up) }))
    }
}

impl Host {
    /// For a job's own events, which wait for as long as the bus is full.
    async fn emit(&self, make: impl FnOnce() -> RawEvent) {
        self.inlet.send_with(|| make().stamped(Timestamp::now())).await;
    }

    /// For the event of a request, whose caller must get an answer.
    async fn announce(&self, event: RawEvent) -> Result<(), EngineError> {
        self.check_alive()?;
        let taken = tokio::time::timeout(PATIENCE, self.inlet.send(event)).await.map_err(|_| EngineError::Busy)?;
        if taken { Ok(()) } else { Err(stopping()) }
    }

    fn check_alive(&self) -> Result<(), EngineError> {
        if self.tasks.stopping().is_cancelled() { Err(stopping()) } else { Ok(()) }
    }
}

fn stopping() -> EngineError {
    EngineError::Unavailable("the embedded engine is stopping".into())
}

fn user_of(credential: &Credential) -> Result<&str, EngineError> {
    match credential {
        Credential::MasterKey { user } => Ok(user),
        Credential::Token(_) => Err(EngineError::TokenUnknown),
    }
}

#[async_trait]
impl Engine for EmbeddedEngine {
    async fn publish(&self, jid: &Jid, call: &Call, credential: &Credential) -> Result<Vec<String>, EngineError> {
        minion::publish(&self.host, jid, call, user_of(credential)?).await
    }

    async fn start(&self, call: &Call, credential: &Credential) -> Result<Started, EngineError> {
        master::start(&self.host, call, user_of(credential)?).await
    }

    async fn offers(&self, client: Client, fun: &str) -> Result<bool, EngineError> {
        Ok(master::find(client, fun).is_some())
    }

    async fn stray_keywords(&self, runner: &str, keywords: &Map) -> Result<Vec<String>, EngineError> {
        let signature = master::find(Client::Runner, runner).map_or("**", |function| function.signature);
        Ok(keywords.keys().filter(|keyword| !python::takes_keyword(signature, keyword)).cloned().collect())
    }

    async fn is_running(&self, jid: &Jid) -> Result<bool, EngineError> {
        Ok(self.host.running.find(Worker::Master, jid).is_some())
    }

    async fn kill(&self, jid: &Jid) -> Result<(), EngineError> {
        self.host.running.kill(Worker::Master, jid);
        Ok(())
    }

    async fn resolve(&self, target: &Target) -> Result<BTreeSet<String>, EngineError> {
        let fleet = &self.host.fleet;
        Ok(fleet.names(&fleet.select(target).await?.minions).collect())
    }

    async fn fire(&self, event: RawEvent) -> Result<(), EngineError> {
        self.host.announce(event).await
    }

    async fn recall(&self, _: &Jid) -> Result<Vec<RawEvent>, EngineError> {
        Ok(Vec::new())
    }

    async fn jids_since(&self, _: Timestamp) -> Result<Vec<Jid>, EngineError> {
        Ok(Vec::new())
    }

    async fn login(&self, _: &str, _: &str, _: &Secret) -> Result<Option<SaltToken>, EngineError> {
        Ok(None)
    }

    async fn look_up(&self, _: &Secret) -> Result<Option<SaltToken>, EngineError> {
        Ok(None)
    }

    async fn forget(&self, _: &Secret) -> Result<(), EngineError> {
        Ok(())
    }

    fn link(&self) -> watch::Receiver<Link> {
        self.link.subscribe()
    }

    async fn ping(&self) -> Result<(), EngineError> {
        self.host.check_alive()
    }

    fn traits(&self) -> Traits {
        Traits { timeout: Duration::from_secs(5), gather_job_timeout: Duration::from_secs(10), outlives_gateway: false }
    }
}
