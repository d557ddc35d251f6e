//! The engine for fleets: it speaks the protocol of a Salt master on this host, and reads that master's files.

mod catalog;
mod census;
mod config;
mod connection;
mod disk;
mod events;
mod job_cache;
mod keys;
mod pool;
mod process;
mod reply;
mod request;
mod request_limits;
mod runners;
mod ssh;
mod syndics;
mod targeting;
pub mod wire;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use serde_json::Value;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

use self::{
    catalog::Catalog,
    disk::blocking,
    events::{MasterBus, is_inner_wheel_job},
    keys::KeyDigests,
    pool::Pool,
    request::Request,
    runners::Runners,
    ssh::Ssh,
    syndics::Syndics,
};
pub use self::{
    config::{MasterConfig, peer_id},
    job_cache::JobCache,
};
use super::{Capabilities, Credential, Eauth, EngineError, Inventory, Link, MinionRecord, SaltToken, Started, Unnamed};
use crate::{
    events::EventSender,
    model::{Call, Client, Jid, Map, RawEvent, Secret, SshOptions, Target, TargetType, Timestamp},
    salt::{exact_minions, matcher::expand_nodegroups},
    tasks::Tasks,
};

pub struct SaltEngine {
    config: Arc<MasterConfig>,
    pool: Arc<Pool>,
    rule_targets: Arc<targeting::CompiledTargets>,
    bus: MasterBus,
    catalog: Catalog,
    job_cache: JobCache,
    /// Bounds the memory and the threads that reads of the job cache take.
    recalls: Semaphore,
    runners: Arc<Runners>,
    keys: Arc<KeyDigests>,
    syndics: Option<Syndics>,
    ssh: Ssh,
}

impl SaltEngine {
    /// The master may be down: the engine connects, and connects again, by itself.
    pub fn start(config: Arc<MasterConfig>, sender: EventSender, tasks: &Tasks) -> Arc<Self> {
        let pool = Pool::new(config.clone(), tasks.clone());
        let engine = Arc::new(Self {
            syndics: Syndics::new(config.clone(), pool.clone()),
            ssh: Ssh::new(config.clone(), tasks.clone()),
            keys: Arc::default(),
            rule_targets: Arc::default(),
            pool,
            bus: MasterBus::new(config.clone()),
            catalog: Catalog::new(&config),
            job_cache: JobCache::new(config.cache_dir().join("jobs")),
            recalls: Semaphore::new(2),
            runners: Arc::new(Runners::new(config.clone())),
            config,
        });
        let reader = engine.clone();
        tasks.spawn(async move {
            reader.bus.follow(&sender, |event| reader.is_public(event), || reader.catalog.forget_version()).await
        });
        engine
    }

    /// What saltgate cannot do on this host, by the part that it concerns. It blocks.
    pub fn hindrances(config: Arc<MasterConfig>) -> Vec<(&'static str, String)> {
        let tokens = config.cache_dir().join("tokens");
        let is_read_only = tokens.exists() && rustix::fs::access(&tokens, rustix::fs::Access::WRITE_OK).is_err();
        let stays = format!("cannot write in {}, so a Salt token stays there after its logout", tokens.display());
        let is_hidden = config.pid_file.exists() && !Runners::new(config).can_read_titles();
        let hidden = "they cannot be seen in /proc, so a runner cannot be cancelled, and one that dies stays running";
        let all = [("master's tokens", is_read_only, stays), ("master's processes", is_hidden, hidden.to_owned())];
        all.into_iter().filter(|(_, applies, _)| *applies).map(|(part, _, text)| (part, text)).collect()
    }

    /// Of a target that names its minions, those that have no key here.
    async fn named_below(&self, target: &Target) -> Option<BTreeSet<String>> {
        Some(&exact_minions(target)? - &self.resolve(target).await.unwrap_or_default())
    }

    fn is_public(&self, event: &RawEvent) -> bool {
        self.syndics.iter().for_each(|syndics| syndics.hear(event));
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
impl super::Executor for SaltEngine {
    async fn publish(&self, jid: &Jid, call: &Call, credential: &Credential) -> Result<Vec<String>, EngineError> {
        if let Some(options) = &call.options.ssh {
            // Its returns come over the bus.
            self.bus.listening().await?;
            return Box::pin(self.ssh.start(jid, call, options)).await;
        }
        let mut call = Cow::Borrowed(call);
        // Only the master has a matcher for this type: minions would ignore the job.
        if let Some(target) = call.target.as_ref().filter(|target| target.tgt_type == TargetType::CompoundPillarExact) {
            let minions = self.resolve(target).await?;
            call.to_mut().target = Some(Target::list(minions));
        }
        let request = Request::publish(&self.config, jid, &call, credential)?;
        let minions = reply::published(&self.ask_as(credential, request).await?)?;
        let is_guess = call.target.as_ref().is_some_and(|target| self.capabilities().guesses(target.tgt_type));
        Ok(if is_guess { Vec::new() } else { minions })
    }

    async fn start(&self, call: &Call, credential: &Credential) -> Result<Started, EngineError> {
        let request = Request::on_master(&self.config, call, credential)?;
        let started = reply::started(self.ask_as(credential, request).await?)?;
        if call.client == Client::Runner {
            self.runners.note_forked(started.jid.clone());
        }
        Ok(started)
    }

    async fn is_running(&self, jid: &Jid) -> Result<bool, EngineError> {
        if self.ssh.has_ended(jid) {
            return Ok(false);
        }
        let runners = self.runners.clone();
        let jid = jid.clone();
        blocking(move || runners.is_running(&jid)).await
    }

    async fn kill(&self, jid: &Jid) -> Result<(), EngineError> {
        let runners = self.runners.clone();
        let jid = jid.clone();
        blocking(move || runners.kill(&jid)).await?
    }

    async fn fire(&self, event: RawEvent) -> Result<(), EngineError> {
        self.bus.fire(&event).await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            timeout: self.config.timeout,
            gather_job_timeout: self.config.gather_job_timeout,
            outlives_gateway: true,
            keeps_returns: self.config.keeps_returns(),
            has_minion_data: !self.config.is_off("minion_data_cache"),
            syndic_wait: self.config.syndic_wait,
        }
    }
}

#[async_trait]
impl super::JobCache for SaltEngine {
    async fn recall(&self, jid: &Jid, only: Option<Vec<String>>) -> Result<Vec<RawEvent>, EngineError> {
        let cache = self.job_cache.clone();
        let jid = jid.clone();
        let _permit = self.recalls.acquire().await;
        let salvage = blocking(move || cache.salvage(&jid, only)).await?;
        salvage.damage.into_iter().for_each(note_damage);
        Ok(salvage.events.into_iter().filter(|event| !self.catalog.owns(event)).collect())
    }

    async fn returned(&self, jid: &Jid) -> Result<Vec<String>, EngineError> {
        let cache = self.job_cache.clone();
        let jid = jid.clone();
        blocking(move || cache.returned(&jid)).await
    }

    async fn jids_since(&self, since: Timestamp) -> Result<Vec<Jid>, EngineError> {
        // Such a cache has each job's minions and none of their returns, which would read as a failure.
        if !self.config.keeps_returns() {
            return Ok(Vec::new());
        }
        let cache = self.job_cache.clone();
        let entries = blocking(move || cache.jids_since(since)).await?;
        let mut jids: Vec<_> = entries.into_iter().filter_map(|entry| entry.map_err(note_damage).ok()).collect();
        jids.sort_unstable();
        Ok(jids)
    }
}

#[async_trait]
impl super::Catalog for SaltEngine {
    async fn offers(&self, client: Client, fun: &str) -> Result<bool, EngineError> {
        self.catalog.offers(client, fun, &self.pool, &self.bus).await
    }

    async fn stray_keywords(&self, runner: &str, keywords: &Map) -> Result<Vec<String>, EngineError> {
        self.catalog.stray_keywords(runner, keywords, &self.pool, &self.bus).await
    }

    async fn version(&self) -> Option<String> {
        self.catalog.version(&self.pool, &self.bus).await
    }
}

#[async_trait]
impl Inventory for SaltEngine {
    async fn resolve(&self, target: &Target) -> Result<BTreeSet<String>, EngineError> {
        targeting::resolve(self.config.clone(), target).await
    }

    async fn resolve_everywhere(&self, target: &Target) -> Result<BTreeSet<String>, EngineError> {
        let here = self.resolve(target).await?;
        let Some(syndics) = &self.syndics else { return Ok(here) };
        let named = exact_minions(target).map(|ids| &ids - &here);
        if named.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(here);
        }
        Ok(&here | &syndics.resolve(target, named.as_ref()).await?)
    }

    async fn verdicts(&self, minions: BTreeSet<String>, targets: Vec<Target>) -> Result<super::Verdicts, EngineError> {
        Ok(targeting::verdicts(self.config.clone(), self.rule_targets.clone(), minions, targets).await)
    }

    async fn keys(&self, target: &Target) -> Result<BTreeMap<String, Option<String>>, EngineError> {
        let minions = self.resolve(target).await?;
        let keys = self.keys.clone();
        let folder = self.config.pki_dir.join("minions");
        blocking(move || keys.of(&folder, minions).into_iter().map(|(id, key)| (id, Some(key))).collect()).await
    }

    async fn stamps(&self) -> Result<BTreeMap<String, u64>, EngineError> {
        let config = self.config.clone();
        blocking(move || census::Cache::open(&config)?.stamps()).await?
    }

    async fn records(&self, ids: Vec<String>) -> Result<Vec<Option<MinionRecord>>, EngineError> {
        let config = self.config.clone();
        blocking(move || census::Cache::open(&config).map(|cache| ids.iter().map(|id| cache.record(id)).collect()))
            .await?
    }

    async fn key_ids(&self, folder: &'static str) -> Option<Vec<String>> {
        let config = self.config.clone();
        blocking(move || census::Cache::open(&config).ok().and_then(|_| disk::names(&config.pki_dir.join(folder)).ok()))
            .await
            .ok()?
    }

    fn expand(&self, target: &Target) -> Result<Target, EngineError> {
        Ok(expand_nodegroups(target, &self.config.nodegroups)?)
    }

    async fn unnamed(&self, jid: &Jid, target: &Target, ago: Duration) -> Result<Unnamed, EngineError> {
        let mut unnamed = match super::Executor::capabilities(self).guesses(target.tgt_type) {
            true => targeting::by_id(self.config.clone(), target).await?,
            false => Unnamed::default(),
        };
        if let Some(syndics) = &self.syndics {
            let sent = Instant::now().checked_sub(ago).unwrap_or_else(Instant::now);
            let named = self.named_below(target).await;
            let below = syndics.minions_of(jid, sent, named.as_ref()).await;
            if !named.is_some_and(|ids| ids.is_subset(&below)) {
                unnamed.silent_syndics = syndics.silent_since(sent).await?;
            }
            // A master below may have been slow, and have answered meanwhile.
            unnamed.minions.extend(syndics.minions_of(jid, sent, Some(&below)).await);
        }
        Ok(unnamed)
    }

    async fn roster(&self, options: &SshOptions) -> Result<BTreeSet<String>, EngineError> {
        self.ssh.roster(options).await
    }
}

#[async_trait]
impl Eauth for SaltEngine {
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
}

#[async_trait]
impl super::Health for SaltEngine {
    fn link(&self) -> watch::Receiver<Link> {
        self.bus.link()
    }

    async fn ping(&self) -> Result<(), EngineError> {
        self.ask(Request::ping()).await.map(drop)
    }
}

/// A token is a hash, and the name of a file: nothing else may be taken for one.
fn is_token(token: &Secret) -> bool {
    (1..=128).contains(&token.expose().len()) && token.expose().bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn note_damage(error: disk::FileError) {
    tracing::warn!(%error, "skipped a part of the master's job cache");
}
