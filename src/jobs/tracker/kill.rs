//! Stops a job where it runs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    KILL_JOB, LiveJob, Tracker,
    requests::{FindQueued, Kill, Probe, known, unavailable},
};
use crate::{
    cluster::{Request, Route},
    engine::EngineError,
    jobs::state::{Input, Role},
    model::{Client, Jid, JobKind, Load, MASTER, MasterName, Reason, Target},
    salt::{orchestration::is_orchestration, queue},
};

/// A minion cannot find a job that it has only just been sent, so it is asked again.
const ATTEMPTS: u32 = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(400);

/// The replica that drives the job does it if it can, since only that one can hold back what is not sent yet.
pub async fn stop(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Result<(), EngineError> {
    let is_driver = |slot: &u8| tracker.replica().is_peer(*slot) && tracker.masters.master_at(*slot).is_some();
    if let Some(slot) = live.load().replica.filter(is_driver)
        && live.lock().state.role() == Role::Follower
    {
        match tracker.ask_by(Route::Via(slot), Cancel { jid: live.jid.clone() }).await {
            Err(EngineError::Unanswered(_)) if !tracker.replica().is_peer(slot) => {}
            outcome => return outcome,
        }
    }
    stop_from_here(tracker, live).await
}

/// Asks the replica that drives a job to stop it.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Cancel {
    jid: Jid,
}

impl Request for Cancel {
    const NAME: &'static str = "cancel";
    type Server = Tracker;
    type Reply = ();

    async fn answer(self, tracker: Arc<Tracker>, _: Option<u8>) -> Result<(), EngineError> {
        let live = known(&tracker, &self.jid).await?;
        stop_from_here(&tracker, &live).await?;
        tracker.stored(&live).await.map_err(unavailable)
    }
}

async fn stop_from_here(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Result<(), EngineError> {
    if live.lock().state.has_ended() {
        return Ok(());
    }
    tracker.apply(live, Input::CancelBegan);
    let load = live.load();
    let killed = match (&load.kind, load.client) {
        (JobKind::Posted, _) => Ok(None),
        // What runs on a host may outlive its connection, so no host counts as stopped.
        (JobKind::Ssh | JobKind::Rollout { over_ssh: true }, _) => kill_process(tracker, &load).await.map(|()| None),
        (_, Client::Local) => on_minions(tracker, live).await.map(|()| None),
        _ if load.is_fan_out() => Ok(Box::pin(on_each_master(tracker, live)).await),
        _ => Box::pin(on_master(tracker, live)).await,
    };
    let at = tracker.replica().clock().now();
    tracker.apply(live, killed.clone().map_or(Input::CancelFailed, |reason| Input::Cancelled { reason, at }));
    killed.map(drop)
}

/// Of several masters, one that cannot be asked leaves its minions unconfirmed, and the others are stopped.
pub async fn on_minions(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Result<(), EngineError> {
    let unanswered = live.lock().state.unanswered();
    let each =
        tracker.by_master(live, unanswered).into_iter().map(|(master, names)| through(tracker, live, master, names));
    join_all(each).await.into_iter().filter(|_| !live.load().is_fan_out()).collect()
}

/// Kills the job on one master's minions. `left` has each result's name by its minion's id.
async fn through(
    tracker: &Arc<Tracker>,
    live: &Arc<LiveJob>,
    master: MasterName,
    mut left: BTreeMap<String, String>,
) -> Result<(), EngineError> {
    for attempt in 0..ATTEMPTS {
        if attempt > 0 && !left.is_empty() {
            tokio::time::sleep(BETWEEN_ATTEMPTS).await;
        }
        left.retain(|_, name| live.lock().state.job().silent().contains(name));
        // Before the last attempt, which then finds a job that has just left the queue.
        if attempt + 1 == ATTEMPTS && !left.is_empty() && queue::may_queue(&live.load().fun) {
            let request = FindQueued { jid: live.jid.clone(), minions: left.keys().cloned().collect() };
            let queued: HashMap<String, bool> = tracker.ask(&master.clone().into(), request).await.unwrap_or_default();
            let why = |id| if queued.contains_key(id) { Reason::StillQueued } else { Reason::CancelUnconfirmed };
            let out_of_reach = Vec::from_iter(left.extract_if(.., |id, _| queued.get(id) != Some(&false)));
            tracker.apply(
                live,
                Input::KillMissed(out_of_reach.iter().map(|(id, name)| (name.clone(), why(id))).collect()),
            );
        }
        if left.is_empty() {
            break;
        }
        let request = Probe {
            target: Target::list(left.keys().cloned()),
            fun: KILL_JOB.into(),
            arg: Some(live.jid.to_string()),
            patience: None,
        };
        let answers: HashMap<String, Value> = match tracker.ask(&master.clone().into(), request).await {
            // Their keys are gone.
            Err(EngineError::NoMinions) => HashMap::new(),
            other => other?,
        };
        let said = |id: &String, words: fn(&str) -> bool| answers.get(id).and_then(Value::as_str).is_some_and(words);
        let killed = left
            .iter()
            .filter(|(id, _)| said(id, |answer| answer.starts_with("Signal ")))
            .map(|(_, name)| name.clone())
            .collect();
        left.retain(|id, _| said(id, |answer| answer.is_empty() || answer.contains("was not running")));
        tracker.apply(live, Input::KillAnswered { killed, idle: left.values().cloned().collect() });
    }
    Ok(())
}

/// Asks the cluster peer that has the process. Any other would find none, and take that for success.
async fn kill_process(tracker: &Arc<Tracker>, load: &Load) -> Result<(), EngineError> {
    let address = load.address();
    let none = || {
        EngineError::Unavailable(format!(
            "no saltgate runs beside {}, which has the job's process",
            address.peer.as_deref().unwrap_or(&address.name)
        ))
    };
    tracker
        .ask_by(tracker.masters.routes(&address).first().copied().ok_or_else(none)?, Kill { jid: load.jid.clone() })
        .await
}

/// Stops the job of each master, and describes what may still run.
async fn on_each_master(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Option<String> {
    let job = live.job();
    let stops = job.notes.parts.iter().map(async |(master, part)| {
        let child = tracker.find(part.job.as_ref()?).await.ok()??;
        Box::pin(stop(tracker, &child)).await.ok()?;
        tracker.copy_return(live, master, &child);
        child.job().notes.reason.clone().map_or_else(
            || {
                tracker.apply(live, Input::KillAnswered { killed: vec![master.qualify(MASTER)], idle: Vec::new() });
                None
            },
            |words| Some(format!("On {master}: {words}")),
        )
    });
    Some(Vec::from_iter(join_all(stops).await.into_iter().flatten()).join(" ")).filter(|words| !words.is_empty())
}

/// Also stops the jobs that an orchestration has started, and then describes what may still run.
async fn on_master(tracker: &Arc<Tracker>, live: &Arc<LiveJob>) -> Result<Option<String>, EngineError> {
    kill_process(tracker, &live.load()).await?;
    tracker.apply(live, Input::KillAnswered { killed: vec![MASTER.to_owned()], idle: Vec::new() });
    let job = live.job();
    if !is_orchestration(job.load.client, &job.load.fun) {
        return Ok(None);
    }
    let if_going_on = async |jid: Jid| {
        let Ok(child) = tracker.find(&jid).await else { return Some(jid.to_string()) };
        let child = child.filter(|child| !child.lock().state.has_ended())?;
        let failed = Box::pin(stop(tracker, &child)).await.is_err();
        let child = child.job();
        let is_unconfirmed = |minion: &String| child.why_silent(minion).is_some_and(Reason::is_unconfirmed);
        (failed || child.silent().iter().any(is_unconfirmed)).then(|| jid.to_string())
    };
    let going_on: Vec<_> =
        join_all(job.notes.children.clone().into_iter().map(if_going_on)).await.into_iter().flatten().collect();
    let known = match going_on.is_empty() {
        true => "and none of the jobs in `children` runs any more".to_owned(),
        false => format!("but these of its jobs may go on: {}", going_on.join(", ")),
    };
    Ok(Some(format!("The orchestration was stopped, {known}. What it started without Salt announcing it may go on.")))
}
