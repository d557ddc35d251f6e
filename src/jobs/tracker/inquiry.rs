//! Asks minions of this replica's master what has become of a job.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::{FIND_JOB, LiveJob, Tracker};
use crate::{
    engine::{EngineError, Link},
    jobs::state::JobState,
    model::{Call, Jid, Target},
    salt::queue,
};

/// For a return that is on its way when its process is found gone.
pub(super) const IN_TRANSIT: Duration = Duration::from_secs(1);

/// Of the minions that were asked about a job and have no return, those that do not run it.
#[derive(Default, Serialize, Deserialize)]
pub struct Unfinished {
    pub gone: Vec<String>,
    /// Those among them that said so.
    pub idle: Vec<String>,
}

/// Asks minions of this replica's master whether they still run a job. One that denies it is asked again: a job shows
/// only once its process has loaded the minion's modules, and on a busy host the probe's process can overtake it.
pub(super) async fn find_job(
    tracker: &Arc<Tracker>,
    live: &LiveJob,
    minions: Vec<String>,
    patience: Duration,
) -> Result<Unfinished, EngineError> {
    let Unfinished { mut gone, mut idle } = find_job_once(tracker, live, minions, patience).await?;
    idle.retain(|id| !has_returned(tracker, &live.lock().state, id));
    if !idle.is_empty() && queue::may_queue(&live.load().fun) {
        let queued = find_queued(tracker, &live.jid, idle.clone(), patience).await?;
        gone.retain(|id| queued.get(id) != Some(&true));
        idle.retain(|id| queued.get(id) == Some(&false));
    }
    if !idle.is_empty() {
        let second = find_job_once(tracker, live, idle.clone(), patience).await?;
        let asked_again = HashSet::<_>::from_iter(idle);
        gone.retain(|id| !asked_again.contains(id));
        gone.extend(second.gone);
        idle = second.idle;
    }
    Ok(Unfinished { gone, idle })
}

/// By minion of this replica's master, whether the job waits in its queue. One that cannot tell is left out.
pub(super) async fn find_queued(
    tracker: &Tracker,
    jid: &Jid,
    minions: Vec<String>,
    patience: Duration,
) -> Result<HashMap<String, bool>, EngineError> {
    // The embedded minions have no queue.
    if !tracker.engine.capabilities().outlives_gateway {
        return Ok(minions.into_iter().map(|id| (id, false)).collect());
    }
    let answers = tracker.probes.ask(queue::question(Target::list(minions), jid), patience).await?.by_minion;
    Ok(answers.into_iter().filter_map(|(id, answer)| Some((id, queue::is_queued(&answer)?))).collect())
}

fn has_returned(tracker: &Tracker, state: &JobState, id: &str) -> bool {
    state.job().returns().contains_key(&state.job().name_of(id, tracker.masters.own()))
}

async fn find_job_once(
    tracker: &Arc<Tracker>,
    live: &LiveJob,
    mut gone: Vec<String>,
    patience: Duration,
) -> Result<Unfinished, EngineError> {
    let mut link = tracker.engine.link();
    if let Link::Down(why) = &*link.borrow_and_update() {
        return Err(EngineError::Unavailable(why.clone()));
    }
    let question = Call::local(Target::list(gone.clone()), FIND_JOB, vec![live.jid.as_str().into()]);
    let answers = match tracker.probes.ask(question, patience).await {
        // Their keys are gone.
        Err(EngineError::NoMinions) => Default::default(),
        other => other?.by_minion,
    };
    if link.has_changed().unwrap_or(false) {
        return Err(EngineError::Unavailable("the master's bus was away, so silence says nothing".into()));
    }
    let works = |id: &String| answers.get(id).and_then(Value::as_object).is_some_and(|job| !job.is_empty());
    gone.retain(|id| !works(id) && !has_returned(tracker, &live.lock().state, id));
    let idle: Vec<_> = gone.iter().filter(|id| answers.contains_key(*id)).cloned().collect();
    // A syndic gathers returns before it passes them on.
    let in_transit = IN_TRANSIT + tracker.engine.capabilities().syndic_wait.unwrap_or_default();
    let _ = timeout(in_transit, live.until(|state| idle.iter().all(|id| has_returned(tracker, state, id)))).await;
    tracker.recall_returns(&live.jid, &gone).await?;
    Ok(Unfinished { gone, idle })
}
