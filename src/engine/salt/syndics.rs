//! The minions below a master's syndics. The master has no keys for them: only the masters below can name them, and
//! they do so for each job that they pass on.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{MasterConfig, disk, pool::Pool, reply, request::Request};
use crate::{
    engine::EngineError,
    model::{Jid, RawEvent, Target, TargetType},
    salt::Forwarded,
};

const REMEMBERED_JOBS: usize = 1024;
const MAX_SYNDICS: usize = 10_000;
/// How long the minions of a target are taken as known, so that a limited user's calls do not each ping the fleet.
const FRESH_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Heard {
    syndics: BTreeMap<String, LastHeard>,
    minions: IndexMap<Jid, BTreeSet<String>>,
}

/// When a syndic last named minions, and one of those.
struct LastHeard {
    at: Instant,
    minion: Option<String>,
}

/// When a target's minions were last asked for, and which they were.
type Survey = Arc<tokio::sync::Mutex<Option<(Instant, BTreeSet<String>)>>>;

pub struct Syndics {
    config: Arc<MasterConfig>,
    pool: Arc<Pool>,
    /// `syndic_wait`: how long the masters below have to name their minions.
    wait: Duration,
    heard: watch::Sender<Heard>,
    surveys: Mutex<HashMap<Target, Survey>>,
    /// Jobs that miss the same syndic share one question to it.
    asking: tokio::sync::Mutex<Option<Instant>>,
}

impl Syndics {
    pub fn new(config: Arc<MasterConfig>, pool: Arc<Pool>) -> Option<Self> {
        let wait = config.syndic_wait?;
        Some(Self {
            config,
            pool,
            wait,
            heard: watch::Sender::default(),
            surveys: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
        })
    }

    pub fn hear(&self, event: &RawEvent) {
        let Some(Forwarded { syndic, jid, minions }) = Forwarded::read(event) else { return };
        self.heard.send_modify(|heard| {
            if heard.syndics.len() < MAX_SYNDICS || heard.syndics.contains_key(&syndic) {
                heard.syndics.insert(syndic, LastHeard { at: Instant::now(), minion: minions.first().cloned() });
            }
            heard.minions.entry(jid).or_default().extend(minions);
            if heard.minions.len() > REMEMBERED_JOBS {
                heard.minions.shift_remove_index(0);
            }
        });
    }

    /// The minions below that a job went to. Once those of `enough` are named, it waits for no more.
    pub async fn minions_of(&self, jid: &Jid, sent: Instant, enough: Option<&BTreeSet<String>>) -> BTreeSet<String> {
        let mut heard = self.heard.subscribe();
        let none = BTreeSet::new();
        let has_all = |heard: &Heard| enough.is_some_and(|ids| ids.is_subset(heard.minions.get(jid).unwrap_or(&none)));
        let _ = tokio::time::timeout_at(sent + self.wait, heard.wait_for(has_all)).await.map(drop);
        self.heard.borrow().minions.get(jid).cloned().unwrap_or_default()
    }

    /// The syndics that are down. A syndic is also silent when none of its minions matches a job. So a silent one is
    /// pinged: first for one of its minions, then for all.
    pub async fn silent_since(&self, since: Instant) -> Result<Vec<String>, EngineError> {
        let known = self.known().await?;
        let silent = |heard: &Heard| {
            let is_silent = |syndic: &&String| heard.syndics.get(*syndic).is_none_or(|last| last.at < since);
            Vec::from_iter(known.iter().filter(is_silent).cloned())
        };
        if silent(&self.heard.borrow()).is_empty() {
            return Ok(Vec::new());
        }
        let mut asked_at = self.asking.lock().await;
        if asked_at.is_none_or(|at| at < since) {
            let began = Instant::now();
            let mut heard = self.heard.subscribe();
            let one_of_each: Option<Vec<_>> = {
                let heard = heard.borrow();
                silent(&heard).iter().map(|syndic| heard.syndics.get(syndic)?.minion.clone()).collect()
            };
            for target in one_of_each.map(Target::list).into_iter().chain([Target::new("*", TargetType::Glob)]) {
                if !silent(&heard.borrow()).is_empty() {
                    self.ping(&target).await?;
                    let _ = tokio::time::timeout(self.wait, heard.wait_for(|now| silent(now).is_empty())).await;
                }
            }
            *asked_at = Some(began);
        }
        Ok(silent(&self.heard.borrow()))
    }

    /// The minions below that a target means, for a permission check. A syndic that is down makes that unknown.
    pub async fn resolve(
        &self,
        target: &Target,
        enough: Option<&BTreeSet<String>>,
    ) -> Result<BTreeSet<String>, EngineError> {
        let survey = {
            let mut surveys = self.surveys.lock();
            let is_fresh = |survey: &Survey| {
                survey.try_lock().is_ok_and(|last| last.as_ref().is_some_and(|(at, _)| at.elapsed() < FRESH_FOR))
            };
            surveys.retain(|_, survey| Arc::strong_count(survey) > 1 || is_fresh(survey));
            surveys.entry(target.clone()).or_default().clone()
        };
        let mut last = survey.lock().await;
        if let Some((_, minions)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(minions.clone());
        }
        let began = Instant::now();
        let minions = self.minions_of(&self.ping(target).await?, Instant::now(), enough).await;
        if !enough.is_some_and(|ids| ids.is_subset(&minions))
            && let Some(syndic) = self.silent_since(began).await?.first()
        {
            return Err(EngineError::Unresolvable(format!("the syndic {syndic} does not answer")));
        }
        Ok(last.insert((Instant::now(), minions)).1.clone())
    }

    async fn ping(&self, target: &Target) -> Result<Jid, EngineError> {
        let request = Request::probe(&self.config, target)?;
        let reply = reply::check(request.command, self.pool.ask(request).await.map_err(EngineError::harmless)?);
        let jid = reply.map_err(EngineError::harmless)?["load"]["jid"].as_str().and_then(|jid| jid.parse().ok());
        jid.ok_or_else(|| EngineError::Unavailable("its reply names no job".into()))
    }

    /// The master notes each syndic that has passed on a return. Those whose key has been deleted are left out.
    async fn known(&self) -> Result<BTreeSet<String>, EngineError> {
        let config = self.config.clone();
        let heard = Vec::from_iter(self.heard.borrow().syndics.keys().cloned());
        disk::blocking(move || {
            let noted = disk::names(&config.cache_dir().join("syndics")).unwrap_or_default();
            let keys = config.pki_dir.join("minions");
            let has_key = |syndic: &String| !config.has_key_files() || keys.join(syndic).is_file();
            noted.into_iter().chain(heard).filter(has_key).collect()
        })
        .await
    }
}
