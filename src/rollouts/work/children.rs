//! The jobs that a rollout starts for its previews, checks and steps, and the kill that stops them with it.

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, future::join_all};
use serde_json::Value;

use super::context::Context;
use crate::{
    jobs::{
        JobError, Submission, open,
        state::{self as job},
        tracker::{self, LiveJob},
    },
    model::{Jid, Job, MASK, Purpose, Return},
    policy::Authorized,
    returner,
    rollouts::state::Input,
    salt::secrets,
};

const MAX_QUOTED_BYTES: usize = 300;

impl Context {
    pub(super) async fn start_child(
        &self,
        call: &Authorized,
        purpose: Purpose,
        jid: Option<Jid>,
    ) -> Result<Arc<LiveJob>, JobError> {
        let hidden = self.definition.hidden.clone();
        let parent = Some((self.live.load(), purpose));
        let tracker = self.tracker().clone();
        let call = call.clone();
        let submission = Submission { jid, hidden, parent, ..Submission::default() };
        // The rollout may end during the publish, and its tasks with it. The job must still get its supervisor.
        let start = async move { open::start(&tracker, &call, &submission).await };
        let child = self.tracker().tasks.detached(start).await.ok_or(JobError::Stopping)??;
        self.keep_child(&child);
        Ok(child)
    }

    fn keep_child(&self, child: &Arc<LiveJob>) {
        let mut children = self.children.lock();
        // Only when the list must grow, since a large wave has thousands.
        if children.len() == children.capacity() {
            children.retain(|child| !child.lock().state.has_ended());
        }
        children.push(child.clone());
    }

    /// For a job that an earlier driver has started. The rollout may have been cancelled before it was found.
    pub(super) async fn adopt(&self, child: &Arc<LiveJob>) {
        self.keep_child(child);
        if self.called_off.is_cancelled() {
            self.stop_child(child.clone()).await;
        }
    }

    /// A child whose cancel is dropped half-way would wait for that cancel's end.
    async fn stop_child(&self, child: Arc<LiveJob>) {
        let tracker = self.tracker().clone();
        self.tracker().tasks.detached(async move { tracker::stop(&tracker, &child).await }).await;
    }

    /// Each return of a job as it comes, whole and with its hidden values.
    pub(super) fn answers_of(&self, child: Arc<LiveJob>) -> impl Stream<Item = (Arc<Return>, Value)> {
        let tracker = self.tracker();
        let mut seen = 0;
        async_stream::stream! {
            let mut trimmed = Vec::new();
            loop {
                child.until(|state| state.has_ended() || state.job().returns().len() > seen).await;
                let job = child.job();
                let is_last = job.end().is_some();
                let mut fresh = Vec::from_iter(job.returns()[seen..].values().cloned());
                seen = job.returns().len();
                trimmed.extend(fresh.extract_if(.., |answer| answer.provisional).map(|answer| answer.minion.clone()));
                fresh.extend(trimmed.iter().filter(|_| is_last).filter_map(|name| job.returns().get(name).cloned()));
                drop(job);
                let mut fresh = std::pin::pin!(returner::loaded(&*tracker.journal.store, fresh));
                while let Ok(Some(answer)) = fresh.try_next().await {
                    let value = tracker.masking.unmasked(&answer);
                    yield (answer, value);
                }
                if is_last {
                    return;
                }
            }
        }
    }

    pub async fn kill(self: Arc<Self>) {
        let tracker = self.tracker();
        self.called_off.cancel();
        let children = self.children.lock().clone();
        tracker.apply(&self.live, job::Input::CancelBegan);
        // A master that cannot be asked leaves its minions unconfirmed, and their reasons say so.
        let own = async {
            self.definition.call.is_indivisible() || tracker::kill_on_minions(tracker, &self.live).await.is_ok()
        };
        tokio::join!(own, join_all(children.into_iter().map(|child| self.stop_child(child))));
        self.report(Input::Killed).await;
    }
}

/// A child's return for everyone who sees the rollout: masked, on one line, and cut short.
pub(super) fn quote(job: &Job, answer: &Return) -> String {
    let text = answer.value.text();
    match text.floor_char_boundary(MAX_QUOTED_BYTES) {
        _ if secrets::are_in(job) => MASK.into(),
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}
