//! Picks the way in which a call goes out, and sends one that is for a single master.

use std::{sync::Arc, time::Duration};

use super::{
    fan_out,
    new_job::{insert, load_of, name_orchestration, record_call},
    submission::{Opened, Submission},
};
use crate::{
    audit,
    engine::EngineError,
    jobs::{
        JobError,
        state::Input,
        tracker::{self, Found, LiveJob, Ping, Pinged, Supervisor, Tracker},
    },
    model::{Call, Jid, JobKind, Load, MASTER, MasterAddress, Reason, Target, Timestamp},
    policy::Authorized,
    returner::Record,
    salt::listed_minions,
};

pub async fn open(tracker: &Arc<Tracker>, call: &Authorized, submission: &Submission) -> Result<Opened, JobError> {
    let asked = call.call();
    match call.target().cloned() {
        _ if asked.is_rollout() && asked.is_indivisible() => {
            let masters = call.parts().iter().map(|(master, _)| master.qualify(MASTER));
            let mut minions = call.target().map_or_else(|| masters.collect(), listed_minions);
            minions.extend((call.parts().is_empty() && call.target().is_none()).then(|| MASTER.to_owned()));
            let up = Vec::from_iter(minions);
            Ok(hold(tracker, call, submission, Pinged { up, others: Found::default() }))
        }
        _ if !call.parts().is_empty() => Box::pin(fan_out::open(tracker, call, submission)).await,
        Some(target) if asked.is_rollout() => {
            Ok(hold(tracker, call, submission, Box::pin(ping(tracker, call, target)).await?))
        }
        Some(target) => on_minions(tracker, call, target, submission).await,
        None => Box::pin(on_master(tracker, call, submission)).await,
    }
}

/// Opens a job that is no rollout, and sees to it that it ends.
pub async fn start(
    tracker: &Arc<Tracker>,
    call: &Authorized,
    submission: &Submission,
) -> Result<Arc<LiveJob>, JobError> {
    tracker.journal.recorder.check()?;
    let Opened { live, supervisor, .. } = Box::pin(open(tracker, call, submission)).await?;
    supervisor.into_iter().for_each(|supervisor| tracker.tasks.spawn(supervisor.run()));
    Ok(live)
}

fn timeout_of(tracker: &Tracker, call: &Authorized) -> Duration {
    call.call().options.timeout.unwrap_or(tracker.masters.capabilities(call.principal().master()).timeout)
}

fn hold(tracker: &Arc<Tracker>, call: &Authorized, submission: &Submission, Pinged { up, others }: Pinged) -> Opened {
    let (live, supervisor) = insert(tracker, call, submission);
    let record = call.audit_record(&live.load(), Vec::new());
    audit::log_call(&record);
    live.lock().audit = Some(record.into());
    let unsent = up.iter().map(|name| (name.clone(), Some(Reason::NotStarted)));
    tracker.apply(&live, Input::Held);
    tracker.apply(&live, Input::Found(unsent.chain(missed(others)).collect()));
    let timing = Supervisor::timing(&live.load(), timeout_of(tracker, call));
    tracker.apply(&live, Input::Published { minions: Vec::new(), timing });
    Opened { live, supervisor: Some(supervisor), unanswered: None, up: Some(up) }
}

fn missed(others: Found) -> impl Iterator<Item = (String, Option<Reason>)> {
    others.results(str::to_owned).into_iter().map(|(name, reason)| (name, reason.or(Some(Reason::MissedPing))))
}

async fn on_minions(
    tracker: &Arc<Tracker>,
    call: &Authorized,
    mut target: Target,
    submission: &Submission,
) -> Result<Opened, JobError> {
    let mut has_target = true;
    let mut others = None;
    if call.call().options.subset.is_some() {
        let pinged = Box::pin(ping(tracker, call, target)).await?;
        has_target = !pinged.up.is_empty();
        target = Target::list(pinged.up);
        others = Some(pinged.others);
    }
    let (live, supervisor) = insert(tracker, call, submission);
    let master = call.master();
    let master = MasterAddress { peer: live.load().peer.clone().or(master.peer), ..master };
    others.into_iter().for_each(|others| tracker.apply(&live, Input::Found(missed(others).collect())));
    // The job is stored as soon as the master announces it, which is before the publish is answered.
    let record = call.audit_record(&live.load(), Vec::from_iter(listed_minions(&target)));
    live.lock().audit = Some(record.clone().into());
    let refuse = |error: &dyn std::fmt::Display| {
        live.lock().audit = None;
        let why = live.lock().hidden.mask_text(&error.to_string());
        tracker.apply(&live, Input::Refused { why, at: tracker.replica().clock().now() });
    };
    // Whoever has stored this jid will look for it after a crash. Refilled from the master's job cache alone, the job
    // would have no owner, and its hidden values would show.
    let is_stored_first = submission.jid.is_some() || !submission.hidden.is_empty();
    if is_stored_first {
        let ticket = tracker.journal.commit(vec![Record::Load(live.load())], true);
        if !submission.hidden.is_empty() || !call.principal().sees_everyone() {
            tracker.journal.recorder.reached(ticket).await.inspect_err(|error| refuse(error))?;
        }
    }
    let published = Call { target: Some(target.clone()), ..call.call().clone() };
    let sent = Timestamp::now();
    let outcome =
        if has_target { tracker.publish(&live, &master, &published, call.credential()).await } else { Ok(Vec::new()) };
    let (mut minions, unanswered) = match outcome {
        Ok(minions) => (minions, None),
        Err(EngineError::Unanswered(cause)) => (Vec::new(), Some(cause)),
        Err(error) => {
            let is_stored = is_stored_first || live.lock().state.is_a_job();
            if is_stored {
                refuse(&error)
            } else {
                tracker.table.remove(&live.jid)
            }
            return Err(refused(call, error));
        }
    };
    if live.load().was_pinged() {
        // Below a syndic, the master names none of them.
        minions.extend(listed_minions(&target));
    } else {
        tracker.hold_for_discovery(&live, &target, sent);
    }
    audit::log_call(&record);
    let timing = Supervisor::timing(&live.load(), timeout_of(tracker, call));
    tracker.apply(&live, Input::Published { minions, timing });
    Ok(Opened { live, supervisor: Some(supervisor), unanswered, up: None })
}

/// Finds out who is up, for a rollout or a subset.
async fn ping(tracker: &Arc<Tracker>, call: &Authorized, target: Target) -> Result<Pinged, JobError> {
    let options = &call.call().options;
    let request = Ping { target, patience: options.ping_timeout.unwrap_or(timeout_of(tracker, call)) };
    let Pinged { mut up, mut others } = tracker.ask(&call.master(), request).await.map_err(EngineError::harmless)?;
    if let Some(size) = options.subset.filter(|_| !up.is_empty()) {
        others = Found::default();
        up = fastrand::choose_multiple(up, size.get());
    }
    if up.is_empty() && others.minions.is_empty() && others.unanswered.is_empty() && others.silent_syndics.is_empty() {
        return Err(EngineError::NoMinions.into());
    }
    Ok(Pinged { up, others })
}

async fn on_master(tracker: &Arc<Tracker>, call: &Authorized, submission: &Submission) -> Result<Opened, JobError> {
    let mut sent = call.call().clone();
    let kind = name_orchestration(tracker, &mut sent).map_or(JobKind::Plain, JobKind::Orchestration);
    let (load, _) = load_of(tracker, Jid::at(Timestamp::default()), call, submission);
    let started = tracker::start(tracker, &call.master(), Load { kind, ..load }, &sent, call.credential()).await;
    let (live, supervisor) = started.map_err(|error| refused(call, error))?;
    record_call(tracker, &live, call);
    Ok(Opened { live, supervisor, unanswered: None, up: None })
}

fn refused(call: &Authorized, error: EngineError) -> JobError {
    let principal = call.principal();
    let what = call.call();
    let described = match &what.target {
        Some(target) => format!("{} on {target}", what.fun),
        None => format!("{} {}", what.client, what.fun),
    };
    match error {
        EngineError::Refused(_) | EngineError::TokenUnknown => audit::denial(principal, &described, &error.to_string()),
        EngineError::Unanswered(_) => audit::act(principal, "unanswered call", &described),
        _ => {}
    }
    match error {
        EngineError::Refused(why) => EngineError::Refused(format!("{described}: {why}")).into(),
        other => other.into(),
    }
}
