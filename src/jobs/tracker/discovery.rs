//! Finds a job's minions where its publish cannot name them: below syndics, and on a master without minion data.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LiveJob, PING, Tracker};
use crate::{
    cluster::{REQUEST_PATIENCE, Request},
    engine::EngineError,
    jobs::state::Input,
    model::{Call, Jid, JobKind, MasterName, Reason, Target, TargetType, Timestamp, UNKNOWN_MINIONS},
};

/// Whether a syndic is down now says nothing of an older job.
const RECENT: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    /// The minions that got the job.
    pub minions: Vec<String>,
    /// The minions that may have got it, and do not answer.
    pub unanswered: Vec<String>,
    pub silent_syndics: Vec<String>,
}

impl Found {
    /// The results to add to a job. `name_of` gives a minion's.
    pub fn results(self, name_of: impl Fn(&str) -> String) -> Vec<(String, Option<Reason>)> {
        let minions = self.minions.iter().map(|id| (name_of(id), None));
        let unanswered = self.unanswered.iter().map(|id| (name_of(id), Some(Reason::MayNotMatch)));
        let syndics =
            self.silent_syndics.iter().map(|id| (format!("{UNKNOWN_MINIONS}@{id}"), Some(Reason::SyndicDown)));
        minions.chain(unanswered).chain(syndics).collect()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pinged {
    /// Sorted.
    pub up: Vec<String>,
    /// Its `minions` are those that did not answer.
    pub others: Found,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Discover {
    jid: Jid,
    target: Target,
    ago: Duration,
}

impl Request for Discover {
    const NAME: &'static str = "discover";
    type Server = Tracker;
    type Reply = Found;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Found, EngineError> {
        discover(&tracker, &self.jid, &self.target, self.ago).await
    }
}

/// Finds out which of a target's minions are up.
#[derive(Serialize, Deserialize)]
pub struct Ping {
    pub target: Target,
    pub patience: Duration,
}

impl Request for Ping {
    const NAME: &'static str = "ping";
    type Server = Tracker;
    type Reply = Pinged;

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<Pinged, EngineError> {
        ping(&tracker, self.target, self.patience).await
    }

    fn patience(&self) -> Duration {
        REQUEST_PATIENCE.saturating_add(self.patience)
    }
}

/// Finds the minions of a job on this replica's master. `ago` is the time since its publish.
async fn discover(tracker: &Tracker, jid: &Jid, target: &Target, ago: Duration) -> Result<Found, EngineError> {
    let unnamed = tracker.engine.unnamed(jid, target, ago).await?;
    let mut found = Found { minions: unnamed.minions, silent_syndics: unnamed.silent_syndics, ..Found::default() };
    let Some((target, candidates)) = unnamed.candidates.filter(|(_, candidates)| !candidates.is_empty()) else {
        return Ok(found);
    };
    let kind = if target.tgt_type == TargetType::PillarExact { TargetType::Pillar } else { target.tgt_type };
    let mut question = Call::local(Target::list(candidates.clone()), format!("match.{kind}"), Vec::new());
    question.kwarg.insert("tgt".into(), target.to_string().into());
    question.kwarg.extend(target.delimiter.map(|delimiter| ("delimiter".into(), delimiter.into())));
    let capabilities = tracker.engine.capabilities();
    let answers = tracker.probes.ask(question, capabilities.timeout + capabilities.gather_job_timeout).await?.by_minion;
    for id in candidates {
        match answers.get(&id) {
            Some(Value::Bool(true)) => found.minions.push(id),
            Some(Value::Bool(false)) => {}
            _ => found.unanswered.push(id),
        }
    }
    Ok(found)
}

async fn ping(tracker: &Tracker, target: Target, patience: Duration) -> Result<Pinged, EngineError> {
    let mut probe = tracker.probes.send(&Call::local(target.clone(), PING, Vec::new())).await?;
    let mut others = match tracker.engine.capabilities().names_all(&target) {
        true => Found::default(),
        false => discover(tracker, &probe.jid, &target, Duration::ZERO).await?,
    };
    probe.asked.append(&mut others.minions);
    let answers = probe.answers(patience).await;
    let up = BTreeSet::from_iter(answers.by_minion.into_keys());
    others.minions = Vec::from_iter(&BTreeSet::from_iter(answers.asked) - &up);
    others.unanswered.retain(|id| !up.contains(id));
    Ok(Pinged { up: Vec::from_iter(up), others })
}

impl Tracker {
    /// What a job that went to `target` on one master has beside the minions that its publish named.
    pub async fn discover(
        self: &Arc<Self>,
        live: &LiveJob,
        master: &MasterName,
        target: Target,
        ago: Duration,
    ) -> Vec<(String, Option<Reason>)> {
        let request = Discover { jid: live.jid.clone(), target, ago };
        match self.ask(&master.clone().into(), request).await {
            Ok(found) => {
                let job = live.job();
                found.results(|id| job.name_of(id, master))
            }
            Err(error) => {
                tracing::warn!(jid = %live.jid, %error, "cannot find all of a job's minions");
                vec![(master.qualify(UNKNOWN_MINIONS), Some(Reason::MinionsUnknown))]
            }
        }
    }

    /// Keeps a job of one master from ending until all its minions are known. Call it before the job is driven.
    /// `target` is what was published, and `sent` when.
    pub fn hold_for_discovery(self: &Arc<Self>, live: &Arc<LiveJob>, target: &Target, sent: Timestamp) {
        let load = live.load();
        let ago = Timestamp::now().since(sent);
        let master = load.master.clone();
        let capabilities = self.masters.capabilities(&master);
        let is_too_late = ago > RECENT && !capabilities.guesses(target.tgt_type);
        if load.kind.uses_ssh() || load.kind == JobKind::Posted || is_too_late || capabilities.names_all(target) {
            return;
        }
        self.apply(live, Input::Held);
        let tracker = self.clone();
        let live = live.clone();
        let target = target.clone();
        self.tasks.spawn(async move {
            let found = tracker.discover(&live, &master, target, ago).await;
            tracker.apply(&live, Input::Found(found));
            tracker.apply(&live, Input::Released);
        });
    }
}
