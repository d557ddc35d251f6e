//! saltgate's own questions to minions. They go by the master's key, and show in no stream and no job list.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexSet;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    engine::{Credential, EngineError, JobEngine, Link, PROBE_USER},
    jobs::sightings::Sightings,
    model::{Call, Jid, JidClock, RawEvent, TargetType, Timestamp},
    salt::{JobTag, RENDERER, Sign, Stage},
};

pub const FIND_JOB: &str = "saltutil.find_job";
pub const KILL_JOB: &str = "saltutil.kill_job";
pub const PING: &str = "test.ping";
pub const RUNNING: &str = "saltutil.running";
pub const GET_GRAIN: &str = "grains.get";
pub const UPTIME: &str = "status.uptime";

const MAX_REMEMBERED: usize = 4096;

pub fn is_probe(data: &Value) -> bool {
    data["user"].as_str().is_some_and(|user| user.trim_start_matches("sudo_") == PROBE_USER)
        && data["fun"].as_str().is_some_and(|fun| {
            [FIND_JOB, KILL_JOB, PING, RUNNING, GET_GRAIN, UPTIME, RENDERER].contains(&fun) || fun.starts_with("match.")
        })
}

/// Answers by minion, as they came.
type Received = Vec<(String, Value)>;

pub struct Probes {
    engine: Arc<dyn JobEngine>,
    clock: Arc<JidClock>,
    sightings: Arc<Sightings>,
    open: Mutex<HashMap<Jid, watch::Sender<Received>>>,
    /// The latest probes of any replica. A return from below a syndic does not show that it answers a probe.
    seen: Mutex<IndexSet<Jid>>,
}

/// A question that has been sent.
pub struct Probe<'a> {
    pub jid: Jid,
    /// Whom to wait for.
    pub asked: Vec<String>,
    received: watch::Sender<Received>,
    probes: &'a Probes,
}

pub struct Answers {
    pub asked: Vec<String>,
    pub by_minion: HashMap<String, Value>,
}

impl Probes {
    pub fn new(engine: Arc<dyn JobEngine>, clock: Arc<JidClock>, sightings: Arc<Sightings>) -> Self {
        Self { engine, clock, sightings, open: Mutex::default(), seen: Mutex::default() }
    }

    pub async fn send(&self, question: &Call) -> Result<Probe<'_>, EngineError> {
        let mut probe =
            Probe { jid: self.clock.next(), asked: Vec::new(), received: watch::Sender::default(), probes: self };
        self.open.lock().insert(probe.jid.clone(), probe.received.clone());
        let credential = Credential::MasterKey { user: PROBE_USER.into() };
        probe.asked = self.engine.publish(&probe.jid, question, &credential).await?;
        Ok(probe)
    }

    pub async fn ask(&self, question: Call, patience: Duration) -> Result<Answers, EngineError> {
        let mut link = self.engine.link();
        let sent_at = Timestamp::now();
        let limits = self.engine.capabilities();
        // For other targets the master only guesses whom it asks. A short wait shows only who is slow.
        let is_by_id = |kind| [TargetType::Glob, TargetType::Pcre, TargetType::List].contains(&kind);
        let is_fair = *link.borrow_and_update() == Link::Up
            && question.target.as_ref().is_some_and(|target| is_by_id(target.tgt_type))
            && patience >= limits.timeout.min(limits.gather_job_timeout);
        let mut probe = self.send(&question).await?;
        if let Some(target) = question.target.filter(|_| self.engine.capabilities().syndic_wait.is_some()) {
            let named = crate::salt::exact_minions(&target);
            // Nobody here knows who else is below the syndics, so all of the time is used.
            probe.asked.extend(named.unwrap_or_else(|| [String::new()].into()));
        }
        let answers = probe.answers(patience).await;
        if is_fair && !link.has_changed().unwrap_or(true) {
            let silent = answers.asked.iter().filter(|id| !answers.by_minion.contains_key(*id));
            silent.for_each(|id| self.sightings.note_sign(id, Sign::Silent, sent_at));
        }
        Ok(answers)
    }

    /// Tells whether the event is of a probe.
    pub(super) fn deliver(&self, tag: &JobTag, event: &mut RawEvent) -> bool {
        if is_probe(&event.data) && tag.stage == Stage::New {
            let mut seen = self.seen.lock();
            seen.insert(tag.jid.clone());
            if seen.len() > 2 * MAX_REMEMBERED {
                seen.drain(..MAX_REMEMBERED);
            }
        }
        let Some(answers) = self.open.lock().get(&tag.jid).cloned() else {
            return is_probe(&event.data) || self.seen.lock().contains(&tag.jid);
        };
        if let (Stage::Return(minion), Some(answer)) = (&tag.stage, event.data.get_mut("return")) {
            answers.send_modify(|answers| answers.push((minion.clone(), answer.take())));
        }
        true
    }
}

impl Probe<'_> {
    /// Waits until all have answered, for `patience` at most, and for what syndics add to that.
    pub async fn answers(mut self, patience: Duration) -> Answers {
        let mut silent = HashSet::<_>::from_iter(self.asked.clone());
        let mut seen = 0;
        let mut received = self.received.subscribe();
        let all_in = received.wait_for(|answers: &Received| {
            answers[std::mem::replace(&mut seen, answers.len())..].iter().for_each(|(id, _)| _ = silent.remove(id));
            silent.is_empty()
        });
        let _ =
            tokio::time::timeout(patience + self.probes.engine.capabilities().syndic_wait.unwrap_or_default(), all_in)
                .await;
        Answers {
            asked: std::mem::take(&mut self.asked),
            by_minion: self.received.send_replace(Vec::new()).into_iter().collect(),
        }
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        self.probes.open.lock().remove(&self.jid);
    }
}
