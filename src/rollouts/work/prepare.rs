//! Finds out which minions are there, and ready for their wave.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures_util::TryFutureExt;

use super::{
    context::{Context, setback},
    preview::Tested,
};
use crate::{
    engine::EngineError,
    jobs::tracker::{GET_GRAIN, PING},
    model::{Load, Timestamp},
    rollouts::{
        definition::Definition,
        state::{Entry, Group, Input, Plan, Readiness, Setback},
    },
};

/// A plain batch goes by the ping before it, as Salt's does. Any other asks its minions again just before their wave.
pub fn pings_first(definition: &Definition, load: &Load) -> bool {
    let options = &definition.call.options.rollout;
    let may_wait = options.deliver_within.is_some() || !load.gates().is_open();
    options.awaits_verdict() || options.has_steps() || may_wait
}

impl Context {
    pub async fn prepare(self: Arc<Self>, entries: Vec<Entry>, group: Group) {
        let pools = self.ask_pools(&group.indexes).map_err(setback);
        match tokio::try_join!(self.readiness(entries, &group), pools) {
            Ok((found, ())) => {
                let others = Group { master: group.master, indexes: found.keys().copied().collect() };
                self.report_busy(&group, &others).await;
                if found.is_empty() {
                    self.tell_first_wave(Ok(()));
                }
                self.report(Input::Prepared(found.into_iter().collect())).await;
            }
            Err(setback) => {
                if let Setback::Refused(why) = &setback {
                    self.tell_first_wave(Err(EngineError::Refused(why.clone())));
                }
                self.report(Input::Setback(group, setback)).await;
            }
        }
    }

    /// By index. A minion that is busy with another state run is left out.
    async fn readiness(&self, entries: Vec<Entry>, group: &Group) -> Result<BTreeMap<usize, Readiness>, Setback> {
        let Definition { call, .. } = &self.definition;
        let (free, silent) = self.without_busy(group).await?;
        let mut found = BTreeMap::from_iter(free.indexes.iter().map(|index| (*index, Readiness::Ready(None))));
        let ready = |found: &BTreeMap<usize, Readiness>| {
            Vec::from_iter(found.iter().filter(|(_, own)| matches!(own, Readiness::Ready(_))).map(|(index, _)| *index))
        };
        let is_asked = pings_first(&self.definition, &self.live.load());
        // Steps may take long, or restart the minion. So its pid is read after them, where a check needs it.
        let needs_pid = is_asked && call.options.rollout.before.is_empty();
        // A minion may have waited for its place for any time.
        if (is_asked || self.needs.lock().is_some()) && !call.is_indivisible() {
            found.extend(silent.into_iter().map(|index| (index, Readiness::Away)));
            // A test run is slow, so the pid is read after it.
            if call.options.rollout.preview {
                let approved =
                    HashMap::<_, _>::from_iter(group.indexes.iter().zip(entries.into_iter().map(|own| own.plan)));
                let asked = Group { master: group.master, indexes: ready(&found) };
                let mut tested = self.test(&asked).await?;
                for index in asked.indexes {
                    _ = match tested.remove(&index) {
                        None => found.insert(index, Readiness::Away),
                        Some(Tested::Busy) => found.remove(&index),
                        Some(Tested::Plan(now)) if approved[&index].as_ref().is_some_and(|own| own.is_same(&now)) => {
                            None
                        }
                        Some(Tested::Plan(Plan { job, .. }) | Tested::Failed(job)) => {
                            found.insert(index, Readiness::PlanChanged(job))
                        }
                    };
                }
            }
            let mut asked = ready(&found);
            if !needs_pid {
                self.recent_pings.lock().leave_out_fresh(&mut asked);
            }
            let pids = self.ask(group.master, &asked, GET_GRAIN, Some("pid")).await.map_err(setback)?;
            for index in asked {
                found.insert(
                    index,
                    pids.get(self.id(index))
                        .map_or(Readiness::Away, |pid| Readiness::Ready(pid.as_u64().filter(|_| needs_pid))),
                );
            }
        }
        let allowed = self.authorize(group, false).await?;
        self.check_not_held(&group.indexes).await.map_err(setback)?;
        self.allowed.lock().insert(group.master, allowed);
        Ok(found)
    }

    /// Pings the minion whose turn probably comes next, so that its turn need not wait for that.
    pub(super) async fn ping_ahead(&self) {
        let Some(index) = self.recent_pings.lock().take_next().filter(|index| *index < self.minions.len()) else {
            return;
        };
        let asked_at = Timestamp::now();
        if self.ask(self.minions[index].master, &[index], PING, None).await.is_ok_and(|answers| !answers.is_empty()) {
            self.recent_pings.lock().note(index, asked_at);
        }
    }

    pub async fn ping(self: Arc<Self>, Group { master, mut indexes }: Group) {
        let answers = self.ask(master, &indexes, PING, None).await.unwrap_or_default();
        indexes.retain(|index| answers.contains_key(self.id(*index)));
        self.report(Input::Pinged { master, up: indexes }).await;
    }
}
