//! Finds out what a rollout's state run would do on its minions: before its approval, and again before each one's wave.

use std::{collections::HashMap, sync::Arc};

use futures_util::StreamExt;
use serde_json::Value;

use super::context::{Context, setback};
use crate::{
    model::{Jid, Purpose},
    rollouts::state::{Group, Input, NoPlan, Plan, Setback},
    salt::{
        plan::{self, Pin},
        queue,
    },
};

/// The keyring's purpose for the digests of plans.
const PLAN: &str = "rollout plan";

/// What a test has shown of a minion that has answered.
pub enum Tested {
    Plan(Plan),
    /// With the job that has its error.
    Failed(Jid),
    /// Another state run is in the way.
    Busy,
}

impl Context {
    pub async fn preview(self: Arc<Self>, group: Group) {
        let found = async {
            let (free, _) = self.without_busy(&group).await?;
            Ok((self.test(&free).await?, free))
        };
        let (mut tested, free) = match found.await {
            Ok(found) => found,
            Err(setback) => return self.report(Input::Setback(group, setback)).await,
        };
        self.report_busy(&group, &free).await;
        for index in free.indexes {
            self.report(match tested.remove(&index) {
                Some(Tested::Plan(plan)) => Input::Planned(index, Ok(plan)),
                Some(Tested::Failed(job)) => Input::Planned(index, Err(NoPlan::Failed(job))),
                Some(Tested::Busy) => Input::Busy(index),
                None => Input::Planned(index, Err(NoPlan::Silent)),
            })
            .await;
        }
    }

    /// By index. A minion that does not answer is left out.
    pub(super) async fn test(&self, group: &Group) -> Result<HashMap<usize, Tested>, Setback> {
        let mut tested = HashMap::new();
        if group.indexes.is_empty() {
            return Ok(tested);
        }
        let indexes = HashMap::<_, _>::from_iter(group.indexes.iter().map(|index| (self.id(*index), *index)));
        let allowed = self.authorize(group, true).await?;
        let run = self.start_child(&allowed.clone().into_test_run(), Purpose::Preview, None).await.map_err(setback)?;
        let mut changes = HashMap::new();
        let mut answers = Box::pin(self.answers_of(run.clone()));
        while let Some((answer, value)) = answers.next().await {
            let Some(&index) = indexes.get(&answer.minion) else { continue };
            match plan::read(&value) {
                Some(own) => _ = changes.insert(index, self.summary_of(own)),
                None if queue::is_refusal(&value) && self.waits_for_other_runs => {
                    _ = tested.insert(index, Tested::Busy)
                }
                None => _ = tested.insert(index, Tested::Failed(run.jid.clone())),
            }
        }
        if changes.is_empty() {
            return Ok(tested);
        }
        let pinning = self.rollouts.policy.calls.pinning(&allowed, self.list(&Vec::from_iter(changes.keys().copied())));
        let pins = self.start_child(&pinning, Purpose::Pin, None).await.map_err(setback)?;
        let mut answers = Box::pin(self.answers_of(pins.clone()));
        while let Some((answer, value)) = answers.next().await {
            let Some((index, (keys, changes))) = indexes.get(&answer.minion).and_then(|at| changes.remove_entry(at))
            else {
                continue;
            };
            let plan = Pin::read(&value).map(|Pin { digests, texts }| Plan {
                digest: self
                    .digest(&serde_json::json!([changes, Vec::from_iter(keys.iter().map(|key| texts.get(key)))])),
                pin: Some((self.digest(&serde_json::json!(digests)), pins.jid.clone())),
                job: run.jid.clone(),
            });
            tested.insert(index, plan.map_or_else(|| Tested::Failed(pins.jid.clone()), Tested::Plan));
        }
        Ok(tested)
    }

    /// The keys of the states that would change, and a digest of how. A fleet's plans would not fit into memory.
    fn summary_of(&self, plan: Value) -> (Vec<String>, String) {
        let keys = plan.as_object().into_iter().flat_map(|states| states.keys().cloned()).collect();
        (keys, self.digest(&plan::fingerprint(plan).into()))
    }

    fn digest(&self, value: &Value) -> String {
        self.rollouts.keyring.digest(PLAN, value.to_string().as_bytes())
    }
}
