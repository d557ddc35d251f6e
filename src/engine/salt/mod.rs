//! The engine for fleets: it speaks the protocol of a Salt master on this host, and reads that master's files.

mod catalog;
mod config;
mod connection;
mod disk;
mod events;
mod job_cache;
mod lanes;
mod pool;
mod reply;
mod request;
mod roster;
mod runners;
pub mod wire;

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;

use self::{catalog::Catalog, events::MasterBus, pool::Pool, request::Request, runners::Runners};
pub use self::{config::MasterConfig, job_cache::JobCache};
use super::{Credential, Engine, EngineError, Link, SaltToken, Started, Traits};
use crate::{
    bus::Inlet,
    model::{Call, Client, Jid, Map, RawEvent, Secret, Target, TargetType, Timestamp},
    tasks::Tasks,
};

pub struct SaltEngine {
    config: Arc<MasterConfig>,
    pool: Arc<Pool>,
    bus: MasterBus,
    catalog: Catalog,
    job_cache: JobCache,
    runners: Arc<Runners>,
}

impl SaltEngine {
    /// The master may be down: the engine connects, and connects again, by itself.
    pub fn start(config: Arc<MasterConfig>, inlet: Inlet, tasks: &Tasks) -> Arc<Self> {
        let engine = Arc::new(Self {
            pool: Pool::new(config.clone(), tasks.clone()),
            bus: MasterBus::new(config.clone()),
            catalog: Catalog::new(&config),
            job_cache: JobCache::new(config.cache_dir().join("jobs")),
            runners: Arc::new(Runners::new(config.clone())),
            config,
        });
        let reader = engine.clone();
        tasks.spawn(async move { reader.bus.follow(&inlet, |event| reader.is_public(event)).await });
        engine
    }

    fn is_public(&self, event: &RawEvent) -> bool {
        if self.catalog.owns(event) {
            self.catalog.learn(event);
            return false;
        }
        !is_inner_wheel_job(event)
    }

    async fn ask(&self, request: Request) -> Result<Value, EngineError> {
        reply::check(request.command, self.pool.ask(request).await?)
    }

    /// The master refuses a token that it has forgotten in the same words as a call that is not allowed.
    async fn ask_as(&self, credential: &Credential, request: Request) -> Result<Value, EngineError> {
        let reply = self.ask(request).await;
        if let (Err(EngineError::Refused(_)), Credential::Token(token)) = (&reply, credential)
            && self.look_up(token).await?.is_none()
        {
            return Err(EngineError::TokenUnknown);
        }
        reply
    }
}

#[async_trait]
impl Engine for SaltEngine {
    async fn publish(&self, jid: &Jid, call: &Call, credential: &Credential) -> Result<Vec<String>, EngineError> {
        let mut call = Cow::Borrowed(call);
        // Only the master has a matcher for this type: minions would ignore the job.
        if let Some(target) = call.target.as_ref().filter(|target| target.tgt_type == TargetType::CompoundPillarExact) {
            let minions = self.resolve(target).await?;
            call.to_mut().target = Some(Target::list(minions));
        }
        let request = Request::publish(&self.config, jid, &call, credential)?;
        reply::published(&self.ask_as(credential, request).await?)
    }

    async fn start(&self, call: &Call, credential: &Credential) -> Result<Started, EngineError> {
        let request = Request::on_master(&self.config, call, credential)?;
        let started = reply::started(self.ask_as(credential, request).await?)?;
        if call.client == Client::Runner {
            self.runners.note_forked(started.jid.clone());
        }
        Ok(started)
    }

    async fn offers(&self, client: Client, fun: &str) -> Result<bool, EngineError> {
        self.catalog.offers(client, fun, &self.pool, &self.bus).await
    }

    async fn stray_keywords(&self, runner: &str, keywords: &Map) -> Result<Vec<String>, EngineError> {
        self.catalog.stray_keywords(runner, keywords, &self.pool, &self.bus).await
    }

    async fn is_running(&self, jid: &Jid) -> Result<bool, EngineError> {
        let (runners, jid) = (self.runners.clone(), jid.clone());
        blocking(move || runners.is_running(&jid)).await
    }

    async fn kill(&self, jid: &Jid) -> Result<(), EngineError> {
        let (runners, jid) = (self.runners.clone(), jid.clone());
        blocking(move || runners.kill(&jid)).await?
    }

    async fn resolve(&self, target: &Target) -> Result<BTreeSet<String>, EngineError> {
        let (config, target) = (self.config.clone(), target.clone());
        blocking(move || roster::resolve(&config, &target)).await?
    }

    async fn fire(&self, event: RawEvent) -> Result<(), EngineError> {
        self.bus.fire(&event).await
    }

    async fn recall(&self, jid: &Jid) -> Result<Vec<RawEvent>, EngineError> {
        let (cache, jid) = (self.job_cache.clone(), jid.clone());
        let salvage = blocking(move || cache.salvage(&jid)).await?;
        salvage.damage.into_iter().for_each(note_damage);
        Ok(salvage.events.into_iter().filter(|event| !self.catalog.owns(event)).collect())
    }

    async fn jids_since(&self, since: Timestamp) -> Result<Vec<Jid>, EngineError> {
        let cache = self.job_cache.clone();
        let entries = blocking(move || cache.jids_since(since)).await?;
        let mut jids: Vec<_> = entries.into_iter().filter_map(|entry| entry.map_err(note_damage).ok()).collect();
        jids.sort_unstable();
        Ok(jids)
    }

    async fn login(&self, eauth: &str, username: &str, password: &Secret) -> Result<Option<SaltToken>, EngineError> {
        self.ask(Request::login(eauth, username, password)).await.map(reply::token)
    }

    async fn look_up(&self, token: &Secret) -> Result<Option<SaltToken>, EngineError> {
        if !is_token(token) {
            return Ok(None);
        }
        self.ask(Request::look_up(token)).await.map(reply::token)
    }

    async fn forget(&self, token: &Secret) -> Result<(), EngineError> {
        if !is_token(token) {
            return Ok(());
        }
        let store = self.config.cache_dir().join("tokens");
        // Salt 3008 adds the suffix.
        for suffix in ["", ".p"] {
            let removed = tokio::fs::remove_file(store.join(format!("{}{suffix}", token.expose()))).await;
            disk::optional(&store, removed).map_err(|error| EngineError::Unavailable(error.to_string()))?;
        }
        Ok(())
    }

    fn link(&self) -> watch::Receiver<Link> {
        self.bus.link()
    }

    async fn ping(&self) -> Result<(), EngineError> {
        self.ask(Request::ping()).await.map(drop)
    }

    fn traits(&self) -> Traits {
        Traits {
            timeout: self.config.timeout,
            gather_job_timeout: self.config.gather_job_timeout,
            outlives_gateway: true,
        }
    }
}

/// Salt 3006 reports each wheel call a second time, under another jid and no user.
fn is_inner_wheel_job(event: &RawEvent) -> bool {
    event.tag.starts_with("salt/wheel/") && event.data["user"] == "UNKNOWN"
}

/// A token is a hash, and the name of a file: nothing else may be taken for one.
fn is_token(token: &Secret) -> bool {
    (1..=128).contains(&token.expose().len()) && token.expose().bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn note_damage(error: disk::FileError) {
    tracing::warn!(%error, "skipped a part of the master's job cache");
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, EngineError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| EngineError::Unavailable(error.to_string()))
}
