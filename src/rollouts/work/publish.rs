//! Sends a wave, or runs a call that cannot be divided into waves.

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::context::{Context, setback};
use crate::{
    engine::EngineError,
    jobs::state::{self as job, JobState},
    model::{Call, Jid, JobStatus, Purpose, Reason, Return},
    policy::Authorized,
    returner,
    rollouts::state::{Answer, Group, Input, Setback},
    salt::queue,
    tasks::retry,
};

impl Context {
    pub async fn publish(self: Arc<Self>, group: Group) {
        let tracker = self.tracker();
        let live = &self.live;
        let allowed = match self.allowed_for(&group).await {
            Ok(allowed) => allowed,
            Err(setback) => return self.report(Input::NotPublished(group, setback)).await,
        };
        if self.definition.call.is_indivisible() {
            return self.run_approved(&allowed, group).await;
        }
        let mut call = Call { target: Some(self.list(&group.indexes)), ..allowed.call().clone() };
        if self.waits_for_other_runs {
            queue::enqueue(&mut call);
        }
        let names = Vec::from_iter(group.indexes.iter().map(|index| self.minions[*index].name.clone()));
        tracker.apply(live, job::Input::Sending(names.clone()));
        let address = allowed.master();
        let outcome = tracker.publish(live, &address, &call, allowed.credential());
        let outcome =
            if self.masters.len() > 1 { tracker.within_fan_out(&address.name, outcome).await } else { outcome.await };
        let input = match outcome.map(drop) {
            // A wave that may have gone out is never sent again.
            outcome @ (Ok(()) | Err(EngineError::Unanswered(_))) => {
                Input::Published { indexes: group.indexes, is_certain: outcome.is_ok(), job: None }
            }
            Err(error) => {
                let unsent = names.into_iter().map(|name| (name, Some(Reason::NotStarted)));
                tracker.apply(live, job::Input::Found(unsent.collect()));
                let setback = setback(error.clone());
                if matches!(setback, Setback::Refused(_)) {
                    self.tell_first_wave(Err(error));
                }
                Input::NotPublished(group, setback)
            }
        };
        self.report(input).await;
        self.tell_first_wave(Ok(()));
    }

    /// Runs an indivisible call as a job of its own.
    async fn run_approved(self: &Arc<Self>, call: &Authorized, group: Group) {
        let child = match self.start_child(call, Purpose::Approved, None).await {
            Ok(child) => Some(child.jid.clone()),
            Err(error) if error.may_have_run() => error.jid().cloned(),
            Err(error) => return self.report(Input::NotPublished(group, setback(error))).await,
        };
        self.report(Input::Published { indexes: group.indexes, is_certain: child.is_some(), job: child.clone() }).await;
        self.clone().follow_approved(child).await;
    }

    /// Makes that job's results the rollout's own. Without a jid, nobody knows whether it ran.
    pub async fn follow_approved(self: Arc<Self>, jid: Option<Jid>) {
        let tracker = self.tracker();
        let live = &self.live;
        let child = match &jid {
            Some(jid) => retry("read a rollout's job", || tracker.find(jid)).await,
            None => None,
        };
        let Some(child) = child else { return self.report(Input::Gone(0, Reason::MasterUnanswered)).await };
        self.children.lock().push(child.clone());
        tracker.apply(live, job::Input::StartedChild(child.load()));
        child.until(JobState::has_ended).await;
        let job = child.job();
        let mut returns =
            std::pin::pin!(returner::loaded(&*tracker.journal.store, job.returns().values().cloned().collect()));
        while let Ok(Some(answer)) = returns.try_next().await {
            let answer = Arc::new(Return { jid: live.jid.clone(), ..Return::clone(&answer) });
            tracker.apply(live, job::Input::Returned { answer, has_more: false });
        }
        for (master, part) in job.notes.parts.clone() {
            tracker.apply(live, job::Input::Part { master, part });
        }
        let why = |name: &String| (name.clone(), Some(job.why_silent(name).unwrap_or(Reason::NoAnswer)));
        tracker.apply(live, job::Input::Found(live.job().silent().iter().map(why).collect()));
        let has_succeeded = job.summary().status() == JobStatus::Succeeded;
        self.report(Input::Returned(0, if has_succeeded { Answer::Succeeded } else { Answer::Failed })).await;
    }
}
