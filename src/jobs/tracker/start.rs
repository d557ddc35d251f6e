//! Starts a runner or a wheel function. The replica beside its master drives it, since only that one sees its process.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    LiveJob, Supervisor, Tracker,
    requests::{PrivateReturn, unavailable},
};
use crate::{
    cluster::{Request, Route},
    engine::{Credential, EngineError},
    jobs::state::{Input, JobState, Role, records_of},
    model::{Call, Jid, Job, JobKind, Load, MASTER, MasterAddress},
    salt::outcome::KeyChange,
};

/// `load` is the job's but for its jid, which the master picks. There is a supervisor to run if the job is driven here.
pub async fn start(
    tracker: &Arc<Tracker>,
    master: &MasterAddress,
    load: Load,
    call: &Call,
    credential: &Credential,
) -> Result<(Arc<LiveJob>, Option<Supervisor>), EngineError> {
    let route = tracker.masters.route(master)?;
    if route == Route::Here {
        return here(tracker, load, call, credential, None).await.map(|(live, supervisor)| (live, Some(supervisor)));
    }
    let request = Start { load, call: call.clone(), credential: credential.clone() };
    let jid = tracker.ask_by(route, request).await?;
    let unread = || EngineError::Unanswered(format!("it is job {jid}, which cannot be read here yet"));
    let live = tracker.find(&jid).await.ok().flatten().ok_or_else(unread)?;
    let mut entry = live.lock();
    entry.stores_relayed = true;
    entry.ticket = tracker.journal.recorder.push(records_of(entry.state.job()));
    drop(entry);
    Ok((live, None))
}

/// Starts a runner or a wheel function for another replica, and drives it here.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    load: Load,
    call: Call,
    credential: Credential,
}

impl Request for Start {
    const NAME: &'static str = "start";
    type Server = Tracker;
    type Reply = Jid;

    async fn answer(self, tracker: Arc<Tracker>, from: Option<u8>) -> Result<Jid, EngineError> {
        tracker.journal.recorder.check().map_err(unavailable)?;
        let (live, supervisor) = here(&tracker, self.load, &self.call, &self.credential, from).await?;
        let has_run = supervisor.outcome.is_some();
        tracker.tasks.spawn(supervisor.run());
        if has_run {
            live.until(JobState::has_ended).await;
        }
        Ok(live.jid.clone())
    }
}

async fn here(
    tracker: &Arc<Tracker>,
    load: Load,
    call: &Call,
    credential: &Credential,
    caller: Option<u8>,
) -> Result<(Arc<LiveJob>, Supervisor), EngineError> {
    let kind =
        count_keys(tracker, call).await.map_or(load.kind.clone(), |keys_before| JobKind::KeyChange { keys_before });
    let _request = tracker.claims.open_request();
    let started = tracker.engine.start(call, credential).await?;
    let load = tracker.own(Load { started_at: started.jid.time(), jid: started.jid, kind, ..load });
    let load = Arc::new(Load { peer: tracker.masters.own_address().peer, ..load });
    let fresh = LiveJob::new(Job::new(load.clone()), tracker.masking.hidden_of(&load), Role::Opening);
    // The job is in the table already if its events could not be held for as long as the reply took.
    let live = tracker.insert(&fresh);
    let timing = Supervisor::timing(&load, tracker.engine.capabilities().timeout);
    live.lock().caller = caller;
    tracker.apply(&live, Input::Published { minions: vec![MASTER.to_owned()], timing });
    // A return that was taken in before the job had a caller.
    if let Some(slot) = caller {
        let private = std::mem::take(&mut live.lock().private);
        for (minion, value) in private {
            tracker.masters.rpc.tell(slot, &PrivateReturn { jid: live.jid.clone(), minion, value });
        }
    }
    let mut supervisor = Supervisor::new(tracker, &live);
    supervisor.outcome = started.outcome;
    Ok((live, supervisor))
}

/// Salt's answer does not tell whether a call has changed a key.
async fn count_keys(tracker: &Tracker, call: &Call) -> Option<usize> {
    let change = KeyChange::of(call)?;
    let mut ids = Vec::new();
    for folder in change.folders {
        ids.extend(tracker.engine.key_ids(folder).await?);
    }
    tokio::task::spawn_blocking(move || change.count(&ids)).await.ok()
}
