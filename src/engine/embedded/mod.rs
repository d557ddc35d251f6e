//! The engine for a host without Salt. Its minions are only names: each runs its jobs as tasks of this process.

mod fleet;
mod function;
mod grains;
mod host;
mod keys;
mod local;
mod master;
mod minion;
mod modules;
mod runners;
mod running;
mod wheel;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    sync::Arc,
};

use async_trait::async_trait;
use fleet::Fleet;
use host::Host;
use running::{Running, Worker};
use tokio::sync::{Semaphore, watch};

use super::{Capabilities, Credential, EngineError, Link, MinionRecord, Started};
use crate::{
    events::EventSender,
    model::{Call, Client, Jid, JidClock, Map, RawEvent, Target},
    returner::Returner,
    salt::python,
    tasks::{Offload, Tasks},
};

/// Further commands wait for their turn.
const MAX_PROCESSES: usize = 128;
const MAX_FILE_OPERATIONS: usize = 16;

static READS: Offload = Offload::new(2);

pub struct EmbeddedEngine {
    host: Arc<Host>,
    link: watch::Sender<Link>,
}

impl EmbeddedEngine {
    /// Without a number of minions there is one, named after the host. Stopping `tasks` kills every job.
    pub async fn start(
        minions: Option<u32>,
        data_dir: &Path,
        store: Arc<dyn Returner>,
        jids: Arc<JidClock>,
        sender: EventSender,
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
            sender,
            tasks: tasks.clone(),
        };
        Ok(Arc::new(Self { host: Arc::new(host), link: watch::Sender::new(Link::Up) }))
    }
}

fn user_of(credential: &Credential) -> Result<&str, EngineError> {
    match credential {
        Credential::MasterKey { user } => Ok(user),
        Credential::Token(_) | Credential::Password { .. } => Err(EngineError::TokenUnknown),
    }
}

#[async_trait]
impl super::Executor for EmbeddedEngine {
    async fn publish(&self, jid: &Jid, call: &Call, credential: &Credential) -> Result<Vec<String>, EngineError> {
        if call.options.ssh.is_some() {
            return Err(super::no_ssh());
        }
        local::publish(&self.host, jid, call, user_of(credential)?).await
    }

    async fn start(&self, call: &Call, credential: &Credential) -> Result<Started, EngineError> {
        master::start(&self.host, call, user_of(credential)?).await
    }

    async fn is_running(&self, jid: &Jid) -> Result<bool, EngineError> {
        Ok(self.host.running.find(Worker::Master, jid).is_some())
    }

    async fn kill(&self, jid: &Jid) -> Result<(), EngineError> {
        self.host.running.kill(Worker::Master, jid);
        Ok(())
    }

    async fn fire(&self, event: RawEvent) -> Result<(), EngineError> {
        self.host.announce(event).await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::IN_PROCESS
    }
}

impl super::JobCache for EmbeddedEngine {}

#[async_trait]
impl super::Catalog for EmbeddedEngine {
    async fn offers(&self, client: Client, fun: &str) -> Result<bool, EngineError> {
        Ok(master::find(client, fun).is_some())
    }

    async fn stray_keywords(&self, runner: &str, keywords: &Map) -> Result<Vec<String>, EngineError> {
        let signature = master::find(Client::Runner, runner).map_or("**", |function| function.signature);
        Ok(keywords.keys().filter(|keyword| !python::takes_keyword(signature, keyword)).cloned().collect())
    }
}

#[async_trait]
impl super::Inventory for EmbeddedEngine {
    async fn resolve(&self, target: &Target) -> Result<BTreeSet<String>, EngineError> {
        let fleet = &self.host.fleet;
        Ok(fleet.names(&fleet.select(target).await?.minions).collect())
    }

    async fn stamps(&self) -> Result<BTreeMap<String, u64>, EngineError> {
        let fleet = self.host.fleet.clone();
        Ok(READS.run(move || fleet.stamps()).await)
    }

    async fn key_ids(&self, folder: &'static str) -> Option<Vec<String>> {
        serde_json::from_value(wheel::list_all(&self.host).shift_remove(folder)?).ok()
    }

    async fn records(&self, ids: Vec<String>) -> Result<Vec<Option<MinionRecord>>, EngineError> {
        let fleet = self.host.fleet.clone();
        Ok(READS.run(move || ids.iter().map(|id| fleet.record(id)).collect()).await)
    }
}

impl super::Eauth for EmbeddedEngine {}

#[async_trait]
impl super::Health for EmbeddedEngine {
    fn link(&self) -> watch::Receiver<Link> {
        self.link.subscribe()
    }

    async fn ping(&self) -> Result<(), EngineError> {
        self.host.check_alive()
    }
}
