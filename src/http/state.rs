//! What the routes work with.

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use tokio_util::sync::CancellationToken;

use super::{compat::settings::SaltApi, open_streams::OpenStreams, readiness::ReadinessCheck, shedder::Shedder};
use crate::{
    actions::Actions,
    db::Db,
    engine::Engine,
    fleet::Fleet,
    identity::Identity,
    jobs::{Jobs, Watch},
    maintenance::{Purges, Restores},
    policy::{EnabledClients, Policy},
    returner::Spooled,
    rollouts::Rollouts,
    stacks::Stacks,
    webhooks::Webhooks,
};

/// The HTTP settings, from saltgate's own and the master's.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub trusted_proxies: Vec<IpNet>,
    pub cors_origins: Vec<String>,
    pub max_body_size: usize,
    pub max_streams_per_user: usize,
    pub public_metrics: bool,
    pub enabled_clients: EnabledClients,
    pub salt_api: SaltApi,
}

/// The two steps of stopping.
#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    /// No new work is wanted: endless streams end, and `/readyz` fails.
    pub draining: CancellationToken,
    /// The drain has timed out: a caller who still waits gets the job so far.
    pub closing: CancellationToken,
}

/// The parts of the gateway.
pub struct Services {
    pub jobs: Jobs,
    pub fleet: Arc<Fleet>,
    pub rollouts: Arc<Rollouts>,
    pub stacks: Stacks,
    pub actions: Arc<Actions>,
    pub webhooks: Arc<Webhooks>,
    pub audit: Arc<crate::audit::Trail>,
    pub purges: Arc<Purges>,
    pub restores: Arc<Restores>,
    pub identity: Arc<Identity>,
    pub policy: Arc<Policy>,
    pub db: Db,
    pub store: Arc<Spooled>,
    pub engine: Arc<dyn Engine>,
    pub options: Options,
    pub shutdown: Shutdown,
}

/// The routes' shared state.
#[derive(Clone)]
pub struct Api {
    services: Arc<Services>,
    pub limits: Arc<Limits>,
}

/// What keeps requests from overloading the gateway.
pub struct Limits {
    pub streams: OpenStreams,
    pub shedder: Shedder,
    pub readiness: ReadinessCheck,
}

impl std::ops::Deref for Api {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Api {
    pub fn new(services: Services) -> Self {
        let limits = Limits {
            streams: OpenStreams::new(services.options.max_streams_per_user),
            shedder: Shedder::new(services.options.max_body_size),
            readiness: ReadinessCheck::default(),
        };
        Self { services: Arc::new(services), limits: Arc::new(limits) }
    }

    /// Waits for a job's end: for `patience` at most, and no longer than saltgate runs.
    pub async fn wait_for(&self, job: &Watch, patience: Duration) {
        let _ = tokio::time::timeout(patience, self.shutdown.closing.run_until_cancelled(job.ended())).await;
    }
}
