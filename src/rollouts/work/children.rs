//! The jobs that a rollout starts for its previews and checks, and the kill that stops them with it.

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
    model::{Purpose, Return},
    policy::Authorized,
    returner,
    rollouts::state::Input,
};

impl Context {
    pub(super) async fn start_child(&self, call: &Authorized, purpose: Purpose) -> Result<Arc<LiveJob>, JobError> {
        let hidden = self.definition.hidden.clone();
        let parent = Some((self.live.load(), purpose));
        let tracker = self.tracker().clone();
        let call = call.clone();
        let submission = Submission { hidden, parent, ..Submission::default() };
        // The rollout may end during the publish, and its tasks with it. The job must still get its supervisor.
        let start = async move { open::start(&tracker, &call, &submission).await };
        let child = self.tracker().tasks.detached(start).await.ok_or(JobError::Stopping)??;
        let mut children = self.children.lock();
        children.retain(|child| !child.lock().state.has_ended());
        children.push(child.clone());
        Ok(child)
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
        let children = self.children.lock().clone();
        tracker.apply(&self.live, job::Input::CancelBegan);
        // A master that cannot be asked leaves its minions unconfirmed, and their reasons say so.
        let own = async {
            self.definition.call.is_indivisible() || tracker::kill_on_minions(tracker, &self.live).await.is_ok()
        };
        // A child whose cancel is dropped half-way would wait for that cancel's end.
        let stop = |child: Arc<LiveJob>| {
            let owned = tracker.clone();
            tracker.tasks.detached(async move { tracker::stop(&owned, &child).await })
        };
        tokio::join!(own, join_all(children.into_iter().map(stop)));
        self.report(Input::Killed).await;
    }
}
