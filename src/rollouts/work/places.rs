//! Keeps a rollout's driver told of the places that the rules' `max_unavailable` leave.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::context::Context;
use crate::{
    db::Topic,
    jobs::JobError,
    model::Timestamp,
    policy::Limit,
    rollouts::{
        offload::LARGE_WORK,
        places::{Bounds, PlaceChanges},
        state::{
            Input, Write,
            occupancy::{Host, Need, Needs},
        },
    },
};

/// No notification tells of a minion that is back, or of new rules.
const COUNT_EVERY: Duration = Duration::from_secs(1);
const TOLD_WITHIN: Duration = Duration::from_secs(12);

impl Context {
    /// Those with a `max_unavailable` that bind it now.
    pub fn limits(&self) -> Vec<Limit> {
        let mut limits =
            self.rollouts.policy.calls.limits_on(&self.live.load(), &self.bound_calls, self.definition.total);
        limits.retain(|limit| limit.max_unavailable.is_some());
        limits
    }

    pub async fn bounds(&self) -> Result<Bounds, JobError> {
        let bounds = self.rollouts.places.bounds(self.limits()).await?;
        self.latest_bounds.lock().clone_from(&bounds);
        Ok(bounds)
    }

    fn host(&self, index: usize) -> Host {
        let minion = &self.minions[index];
        Host { master: self.masters[minion.master].clone(), id: minion.id.clone() }
    }

    pub fn place_changes(&self, write: &Write, bounds: Bounds) -> PlaceChanges {
        let has_steps = self.definition.call.options.rollout.has_steps();
        PlaceChanges::new(write, bounds, has_steps, self.drainable.clone(), |index| self.host(index))
    }

    pub(super) async fn check_not_held(&self, indexes: &[usize]) -> Result<(), JobError> {
        let minions = Vec::from_iter(indexes.iter().map(|index| self.host(*index)));
        self.rollouts.check_wave_not_held(&self.live.load(), &self.bound_calls, self.definition.total, &minions).await
    }

    /// Before these minions' turns: has it be known which others of their pools are down.
    pub(super) async fn ask_pools(&self, indexes: &[usize]) -> Result<(), JobError> {
        let bounds = self.bounds().await?;
        if bounds.is_empty() {
            return Ok(());
        }
        let places = &self.rollouts.places;
        let occupancy = bounds.occupancy(&*places.rows().await?, Timestamp::now());
        let own = Vec::from_iter(indexes.iter().map(|index| self.host(*index)));
        let silent = places.presence.ask_pools(self.tracker(), &bounds, &occupancy, &own).await;
        // The replica beside another master takes a moment to tell of it.
        let began = Instant::now();
        let elsewhere = silent.iter().find(|host| host.master != *self.tracker().masters.own());
        while let Some(host) = elsewhere.filter(|_| began.elapsed() < TOLD_WITHIN)
            && !self.bounds().await?.is_down(host)
        {
            tokio::time::sleep(COUNT_EVERY / 4).await;
        }
        Ok(())
    }

    /// It never ends.
    pub async fn count_places(self: Arc<Self>) {
        let mut changes = self.rollouts.store.db.subscribe(Topic::Places);
        loop {
            match self.count().await {
                Ok(counted) => self.report(counted).await,
                Err(error) => tracing::debug!(jid = %self.live.jid, %error, "cannot count a rule's places"),
            }
            let _ = tokio::time::timeout(COUNT_EVERY, changes.changed()).await;
        }
    }

    async fn count(self: &Arc<Self>) -> Result<Input, JobError> {
        let places = &self.rollouts.places;
        let bounds = self.bounds().await?;
        places.presence.ask_down(self.tracker(), &bounds);
        let needs = self.needs_under(&bounds).await;
        Ok(Input::Counted(needs, bounds.occupancy(&*places.rows().await?, Timestamp::now())))
    }

    /// While they stay the same it gives the same `Arc`, so that the driver need not sort its minions again.
    async fn needs_under(self: &Arc<Self>, bounds: &Bounds) -> Arc<Needs> {
        let known = self.needs.lock().clone();
        if let Some((_, needs)) = known.as_ref().filter(|(earlier, _)| earlier == bounds) {
            return needs.clone();
        }
        let context = self.clone();
        let bounds = bounds.clone();
        let work_out = move || {
            let has_steps = context.definition.call.options.rollout.has_steps();
            let need = |index| Need { has_steps, ..bounds.need(&context.host(index)) };
            let by_index = (0..context.minions.len()).map(need).collect();
            let load = context.live.load();
            let new = Needs { job: load.jid.clone(), parent: load.cause.rollback_of.clone(), by_index };
            let needs = known.map(|(_, needs)| needs).filter(|needs| **needs == new).unwrap_or_else(|| new.into());
            *context.needs.lock() = Some((bounds, needs.clone()));
            needs
        };
        LARGE_WORK.run(work_out).await
    }
}
