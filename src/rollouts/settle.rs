//! Tells a rollout's job what has become of its minions.

use std::sync::Arc;

use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::{
    state::{Entry, Rollout, Stage, TurnCall},
    work::{Context, Member},
};
use crate::{
    jobs::{state as job, tracker::UPTIME},
    model::{Jid, Json, Reason, ResultStatus, Return, Timestamp, Verdict},
    returner::{self, StoreError},
    salt::{RENDERER, plan::Pin},
    tasks::retry,
};

/// With one of these, a minion without a return has succeeded or failed all the same.
const HAVE_VERDICT: [Reason; 6] = [
    Reason::ReturnLost,
    Reason::CheckFailed,
    Reason::PlanChanged,
    Reason::BeforeFailed,
    Reason::AfterFailed,
    Reason::UnsafeId,
];

impl Context {
    /// Gives the job each minion's reason, or its return with the verdict.
    pub async fn settle(&self, state: &Rollout, indexes: Vec<usize>) {
        let tracker = &self.rollouts.tracker;
        let live = &self.live;
        let mut silent = Vec::new();
        for index in indexes {
            let Entry { stage, reason, job, .. } = state.entry(index);
            let name = &self.minions[index].name;
            if self.definition.call.is_indivisible() {
                let all = live.job();
                // Without a reason the call has run, so a result that is missing must not say that it never started.
                let why = reason.unwrap_or(Reason::NoAnswer);
                let is_unexplained = |name: &&String| reason.is_some() || live.lock().state.is_said_unsent(name);
                silent.extend(all.silent().iter().filter(is_unexplained).map(|name| (name.clone(), why)));
                continue;
            }
            let own = live.lock().state.job().returns().get(name).cloned();
            let answer = match (own, reason) {
                (Some(own), _) if own.is_unchecked() => Return { provisional: false, ..self.loaded(own).await },
                (None, Some(why)) if HAVE_VERDICT.contains(why) => self.stand_in(name, *why),
                (None, Some(Reason::PreviewFailed)) => self.failed_preview(index, job.as_ref()).await,
                // The return is in the spool of a replica that is gone, and replaces this if it ever comes.
                (None, None) => self.stand_in(name, Reason::ReturnNotStored),
                (None, Some(why)) => {
                    silent.push((name.clone(), *why));
                    continue;
                }
                _ => continue,
            };
            let reason = match reason {
                Some(Reason::ReturnLost) if !answer.provisional => None,
                None if answer.provisional => Some(Reason::ReturnNotStored),
                None if *stage != Stage::Succeeded => Some(Reason::Unchecked),
                other => *other,
            };
            let answer = Return { ended_at: tracker.replica().clock().now(), ..answer };
            let answer = answer.with_verdict(*stage == Stage::Succeeded, Verdict { reason, job: job.clone() });
            tracker.apply(live, job::Input::Returned { answer: answer.into(), has_more: false });
        }
        if !silent.is_empty() {
            tracker.apply(live, job::Input::Settled(silent));
        }
    }

    /// Fires the event of a call in a minion's turn that has ended. A rollback fires it on its rollout's stream too.
    pub fn tell(&self, entry: &Entry, index: usize, call: TurnCall, has_succeeded: bool) {
        let load = self.live.load();
        let options = &load.options.rollout;
        let is_rollback = load.cause.rollback_of.is_some();
        let (name, fun, job) = match call {
            _ if !options.has_steps() && !is_rollback => return,
            TurnCall::Step(position) => {
                let fun = options.steps().nth(position).map(|step| step.fun.clone());
                (options.step_name(position), fun, entry.steps.get(position).and_then(|step| step.job.clone()))
            }
            TurnCall::Job if is_rollback => ("rollback".into(), Some(load.fun.to_string()), None),
            TurnCall::Job => ("job".into(), Some(load.fun.to_string()), None),
            TurnCall::Check => {
                let fun = options.check.as_ref().map_or(UPTIME, |check| &check.fun);
                ("check".into(), Some(fun.into()), entry.job.clone())
            }
        };
        let status = if has_succeeded { ResultStatus::Succeeded } else { ResultStatus::Failed };
        let minion = &self.minions[index].name;
        let mut data = json!({"minion": minion, "name": name, "fun": fun, "status": status, "rollback": is_rollback});
        job.into_iter().for_each(|jid| data["job"] = json!(jid));
        let tracker = &self.rollouts.tracker;
        let parent = load.cause.parent.as_ref().and_then(|jid| tracker.table.get(jid));
        for live in [&self.live].into_iter().chain(&parent) {
            tracker.apply(live, job::Input::TurnAdvanced(data.clone(), tracker.replica().clock().now()));
        }
    }

    /// A return that came before a takeover may be in the store alone.
    async fn loaded(&self, answer: Arc<Return>) -> Return {
        let store = &*self.rollouts.tracker.journal.store;
        let read = || async {
            let whole = std::pin::pin!(returner::loaded(store, vec![answer.clone()])).try_next().await?;
            whole.ok_or_else(|| StoreError::Unavailable("it lacks the return".into()))
        };
        Return::clone(&*retry("read a rollout's return", read).await)
    }

    /// With the error that the minion gave in that job.
    async fn failed_preview(&self, index: usize, job: Option<&Jid>) -> Return {
        let tracker = &self.rollouts.tracker;
        let Member { name, id, .. } = &self.minions[index];
        let found = match job {
            Some(jid) => tracker.find(jid).await.ok().flatten().and_then(|run| run.job().returns().get(id).cloned()),
            None => None,
        };
        let stand_in = self.stand_in(name, Reason::PreviewFailed);
        let Some(found) = found else { return stand_in };
        let is_pin = found.fun == RENDERER;
        let value = tracker.masking.decrypted(self.loaded(found).await.into()).value.clone();
        // More people see the rollout's result than may read a pin.
        let error = if is_pin { Pin::error_in(&value.parse()).map(Json::from) } else { Some(value) };
        let Some(value) = error else { return stand_in };
        Return { value, provisional: false, ..stand_in }
    }

    fn stand_in(&self, name: &str, why: Reason) -> Return {
        Return {
            jid: self.live.jid.clone(),
            minion: name.to_owned(),
            fun: self.definition.call.fun.to_string(),
            value: Json::from(&Value::from(why.words())),
            retcode: 1,
            success: false,
            ended_at: Timestamp::default(),
            extra: None,
            provisional: true,
            unloaded: false,
        }
    }
}
