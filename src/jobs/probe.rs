//! saltgate's own questions to minions. They go by the master's key, and show in no stream and no job list.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::Jobs;
use crate::{
    engine::{Credential, EngineError},
    model::{Call, Jid, JobTag, RawEvent, Stage, Target},
};

pub const FIND_JOB: &str = "saltutil.find_job";
pub const KILL_JOB: &str = "saltutil.kill_job";
pub const PING: &str = "test.ping";
pub const RUNNING: &str = "saltutil.running";

/// The name that probes are credited to, by which other replicas and later runs know them too.
const USER: &str = "saltgate/probe";

pub fn is_probe(data: &Value) -> bool {
    data["user"].as_str().is_some_and(|user| user.trim_start_matches("sudo_") == USER)
        && data["fun"].as_str().is_some_and(|fun| [FIND_JOB, KILL_JOB, PING, RUNNING].contains(&fun))
}

type Answers = Arc<watch::Sender<Vec<(String, Value)>>>;

#[derive(Default)]
pub struct Probes(Mutex<HashMap<Jid, Answers>>);

impl Probes {
    /// Tells whether the event is of an open probe.
    pub fn deliver(&self, tag: &JobTag, event: &mut RawEvent) -> bool {
        let Some(answers) = self.0.lock().get(&tag.jid).cloned() else { return false };
        if let (Stage::Return(minion), Some(answer)) = (&tag.stage, event.data.get_mut("return")) {
            answers.send_modify(|answers| answers.push((minion.clone(), answer.take())));
        }
        true
    }
}

/// A question that is out. Dropping it stops the listening.
pub struct Probe {
    jobs: Jobs,
    jid: Jid,
    answers: Answers,
    /// Whom the engine sent it to.
    pub asked: Vec<String>,
}

impl Jobs {
    pub(super) async fn ask(&self, target: Target, fun: &str, arg: Vec<Value>) -> Result<Probe, EngineError> {
        let mut probe = Probe { jobs: self.clone(), jid: self.next_jid(), answers: Arc::default(), asked: Vec::new() };
        self.probes.0.lock().insert(probe.jid.clone(), probe.answers.clone());
        let credential = Credential::MasterKey { user: USER.into() };
        probe.asked = self.engine.publish(&probe.jid, &Call::local(target, fun, arg), &credential).await?;
        Ok(probe)
    }
}

impl Probe {
    /// Waits until all who were asked have answered, for `patience` at most.
    pub async fn gather(&self, patience: Duration) {
        let mut silent: HashSet<_> = self.asked.iter().map(String::as_str).collect();
        let (mut answers, mut seen) = (self.answers.subscribe(), 0);
        let all_in = answers.wait_for(|answers| {
            for (minion, _) in &answers[seen..] {
                silent.remove(minion.as_str());
            }
            seen = answers.len();
            silent.is_empty()
        });
        let _ = tokio::time::timeout(patience, all_in).await;
    }

    /// The answers so far, by minion.
    pub fn finish(self) -> HashMap<String, Value> {
        self.answers.send_replace(Vec::new()).into_iter().collect()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.jobs.probes.0.lock().remove(&self.jid);
    }
}
