//! Makes a call's load, its job in memory and its audit record.

use std::sync::Arc;

use super::submission::Submission;
use crate::{
    audit,
    events::Hidden,
    jobs::{
        state::Role,
        tracker::{LiveJob, Supervisor, Tracker},
    },
    model::{ActionLink, Authority, Call, Cause, Jid, Job, JobKind, Load, MasterName, Origin},
    policy::Authorized,
    returner::Record,
    salt::{arguments, orchestration},
};

/// The job enters the table before anything is sent, since a return can overtake the reply to its publish.
pub(super) fn insert(tracker: &Arc<Tracker>, call: &Authorized, submission: &Submission) -> (Arc<LiveJob>, Supervisor) {
    let jid = submission.jid.clone().unwrap_or_else(|| tracker.replica().clock().next());
    let (load, hidden) = load_of(tracker, jid, call, submission);
    let live = tracker.table.insert(LiveJob::new(Job::new(Arc::new(load)), hidden, Role::Opening));
    let mut supervisor = Supervisor::new(tracker, &live);
    supervisor.gather = call.call().options.gather_job_timeout;
    (live, supervisor)
}

/// Whoever waits for the job to be stored then waits for its audit record too. Its minions follow as they are found.
pub(super) fn record_call(tracker: &Tracker, live: &LiveJob, call: &Authorized) {
    let record = call.audit_record(&live.load(), Vec::new());
    audit::log_call(&record);
    let mut entry = live.lock();
    entry.ticket = tracker.journal.recorder.push([Record::Audit(record.into())]);
}

/// Gives an orchestration an ID, as `salt-run` does, by which its steps can be known.
pub(super) fn name_orchestration(tracker: &Tracker, call: &mut Call) -> Option<Jid> {
    let (positional, keywords) =
        orchestration::is_orchestration(call.client, &call.fun).then(|| arguments::on_master(call))?;
    if let Some(given) = keywords.get(orchestration::ID_KEYWORD).or(positional.get(orchestration::ID_POSITION)) {
        return given.as_str()?.parse().ok();
    }
    let id = tracker.replica().clock().next();
    call.kwarg.insert(orchestration::ID_KEYWORD.into(), id.as_str().into());
    Some(id)
}

pub(super) fn load_of(tracker: &Tracker, jid: Jid, call: &Authorized, submission: &Submission) -> (Load, Hidden) {
    let Call { client, fun, arg, kwarg, metadata, target, options, master: _ } = call.call().clone();
    let masters = Vec::from_iter(call.parts().iter().map(|(name, _)| name.clone()));
    let address = call.master();
    let (parent, purpose) = submission.parent.clone().unzip();
    let master = if masters.is_empty() { address.name.clone() } else { MasterName::several() };
    let mut load = tracker.own(Load {
        kind: match (call.call().is_rollout(), options.ssh.is_some()) {
            (true, over_ssh) => JobKind::Rollout { over_ssh },
            (false, true) => JobKind::Ssh,
            (false, false) => JobKind::Plain,
        },
        cause: Cause {
            stack: submission.stack.clone(),
            action: submission.action.clone(),
            parent: parent.map(|parent| parent.jid.clone()),
            purpose,
            retry_of: submission.retry_of.clone(),
            rollback_of: submission.rollback_of.clone(),
            follows_action: match call.principal().action() {
                Some(ActionLink::FollowUp(name)) => Some(name.to_string()),
                _ => None,
            },
        },
        literal_arguments: options.literal_arguments,
        has_other_options: !options.extras.is_empty() || !options.ret.is_empty(),
        arg,
        kwarg,
        target,
        metadata,
        options: (&options).into(),
        peer: options
            .ssh
            .as_ref()
            .and_then(|_| address.peer.clone().or(tracker.masters.best_address(&address.name).peer)),
        batch_events: options.batch_events,
        masters,
        ..Load::new(jid, Authority::Submitted, client, Origin::Api, fun, master)
    });
    load.set_owner(call.principal().owner().clone());
    let hidden = tracker.masking.mask_load(&mut load, &submission.hidden);
    (load, hidden)
}
