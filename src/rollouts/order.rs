//! Puts a new rollout's minions into the order of their turns.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    definition::Definition,
    service::Rollouts,
    state::{Entry, occupancy::Host},
};
use crate::{
    engine::EngineError,
    jobs::{
        JobError,
        tracker::{LiveJob, requests},
    },
    model::{Target, TargetType},
    salt::list_order,
};

impl Rollouts {
    /// Sets each entry's rank and group. Within a rank a list keeps its own order, and other minions theirs in `ledger`.
    pub(super) async fn arrange(
        &self,
        live: &Arc<LiveJob>,
        definition: &Definition,
        ledger: &mut [(String, Entry)],
    ) -> Result<(), JobError> {
        let call = &definition.call;
        if !call.options.rollout.order.is_empty() || call.options.rollout.one_per.is_some() {
            self.classify(live, definition, ledger).await?;
        }
        let listed = call.target.as_ref().map(list_order).unwrap_or_default();
        let job = live.job();
        ledger.sort_by_cached_key(|(name, entry)| (entry.rank, listed.get_index_of(job.id_of(name))));
        Ok(())
    }

    async fn classify(
        &self,
        live: &Arc<LiveJob>,
        definition: &Definition,
        ledger: &mut [(String, Entry)],
    ) -> Result<(), JobError> {
        let options = &definition.call.options.rollout;
        let targets = Vec::from_iter(options.order.iter().map(|text| Target::new(text, TargetType::Compound)));
        let open = ledger.iter().filter(|(_, entry)| !entry.stage.is_final()).map(|(name, _)| name.clone());
        let mut classified = HashMap::new();
        for (master, names) in self.tracker.by_master(live, open.collect()) {
            let ids = names.keys().cloned().collect();
            let request = requests::Classify { ids, targets: targets.clone(), grain: options.one_per.clone() };
            let answers = self.tracker.ask(&master.into(), request).await.map_err(|error| match error {
                EngineError::BadTarget(why) | EngineError::Unresolvable(why) => {
                    JobError::Invalid(format!("{}: {why}", if targets.is_empty() { "one_per" } else { "order" }))
                }
                other => other.harmless().into(),
            })?;
            classified.extend(names.into_values().zip(answers));
        }
        let drained = self.left_drained(definition).await?;
        let job = live.job();
        let mut groups = HashMap::new();
        for (name, entry) in ledger {
            let own = classified.remove(name);
            let first_target = own.as_ref().map_or(targets.len(), |own| own.first_target);
            entry.rank = match job.load.cause.rollback_of {
                // Under a limit, the minions before a drained one could otherwise wait for it forever.
                _ if targets.is_empty() || drained.contains(&Host::of(&job, name)) => 0,
                Some(_) => 1 + targets.len() - first_target,
                None => 1 + first_target,
            };
            if options.one_per.is_some() {
                // Minions without the grain could belong together, so they are one group.
                let next = groups.len() + 1;
                entry.group = *groups.entry(own.and_then(|own| own.grain)).or_insert(next);
            }
        }
        Ok(())
    }

    /// The minions that an earlier job has left drained, and this one's steps would repair.
    async fn left_drained(&self, definition: &Definition) -> Result<HashSet<Host>, JobError> {
        let Some(drainable) = self.drainable(definition) else { return Ok(HashSet::new()) };
        let rows = self.places.rows().await?;
        let left = rows.drained.iter().filter(|row| row.is_left && row.steps == drainable.steps);
        Ok(left.map(|row| row.minion.clone()).collect())
    }
}
