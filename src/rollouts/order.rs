//! Puts a new rollout's minions into the order of their turns.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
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
    model::{Cause, Job, Reason, Target, TargetType},
    salt::list_order,
};

impl Rollouts {
    /// Sets each entry's rank and group. Within a rank a list keeps its own order, and other minions theirs in `ledger`.
    /// Gives the ranks that later ones must wait for.
    pub(super) async fn arrange(
        &self,
        live: &Arc<LiveJob>,
        definition: &Definition,
        ledger: &mut [(String, Entry)],
    ) -> Result<Vec<usize>, JobError> {
        let call = &definition.call;
        let options = &call.options.rollout;
        if !options.order.is_empty() || options.one_per.is_some() {
            self.classify(live, definition, ledger).await?;
        }
        let mut awaited = Vec::new();
        if !options.order.is_empty() {
            awaited = self.awaited_ranks(&live.job(), options.order.len(), ledger).await?;
            let job = live.job();
            let drained = self.left_drained(&job, definition).await?;
            // Under a limit, the minions before a drained one could otherwise wait for it forever.
            for (name, entry) in ledger.iter_mut().filter(|(_, entry)| !entry.stage.is_final()) {
                if drained.contains(&Host::of(&job, name)) {
                    entry.moved_from = std::mem::take(&mut entry.rank);
                }
            }
        }
        let listed = call.target.as_ref().map(list_order).unwrap_or_default();
        let job = live.job();
        ledger.sort_by_cached_key(|(name, entry)| (entry.rank, listed.get_index_of(job.id_of(name))));
        Ok(awaited)
    }

    /// Those of the `targets` of `order` that mean a minion, or may. A retry does not wait for a target of which a minion
    /// is done, and a rollback undoes what it can.
    async fn awaited_ranks(
        &self,
        job: &Job,
        targets: usize,
        ledger: &[(String, Entry)],
    ) -> Result<Vec<usize>, JobError> {
        let first = match &job.load.cause.retry_of {
            _ if job.load.cause.rollback_of.is_some() => return Ok(Vec::new()),
            Some(earlier) => self.store.ledger(&self.jobs.calls.root_of(earlier).await?).await?,
            None => Vec::new(),
        };
        // A retry goes to the masters that did not take the job, and so has their minions, or that reason again.
        let earlier = first
            .iter()
            .filter(|(_, entry)| !matches!(entry.reason, Some(Reason::MasterFailed | Reason::MasterNotKnown)));
        let is_any_unknown = ledger.iter().chain(earlier).any(|(_, entry)| entry.reason.is_some_and(hides_minions));
        let with_minions = HashSet::<_>::from_iter(ledger.iter().map(|(_, entry)| entry.rank));
        let ids = HashSet::<_>::from_iter(ledger.iter().map(|(name, _)| job.id_of(name)));
        // By id, since a retry that reaches fewer masters may name a minion without its master.
        let is_left = |name: &str| ids.contains(name) || name.rsplit_once('@').is_some_and(|(id, _)| ids.contains(id));
        let done = HashSet::<_>::from_iter(
            first.iter().filter(|(name, _)| !is_left(name)).map(|(_, entry)| entry.rank_in_order()),
        );
        let is_awaited = |rank: &usize| (is_any_unknown || with_minions.contains(rank)) && !done.contains(rank);
        Ok((1..=targets).filter(is_awaited).collect())
    }

    async fn classify(
        &self,
        live: &Arc<LiveJob>,
        definition: &Definition,
        ledger: &mut [(String, Entry)],
    ) -> Result<(), JobError> {
        let options = &definition.call.options.rollout;
        let targets = Vec::from_iter(options.order.iter().map(|text| Target::new(text, TargetType::Compound)));
        let is_known = |entry: &Entry| matches!(entry.reason, None | Some(Reason::MissedPing | Reason::UnsafeId));
        let known = ledger.iter().filter(|(_, entry)| is_known(entry)).map(|(name, _)| name.clone());
        let mut classified = HashMap::new();
        for (master, names) in self.tracker.by_master(live, known.collect()) {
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
        let job = live.job();
        let mut groups = HashMap::new();
        for (name, entry) in ledger {
            let own = classified.remove(name);
            let first_target = own.as_ref().map_or(targets.len(), |own| own.first_target);
            entry.rank = match job.load.cause.rollback_of {
                _ if targets.is_empty() => 0,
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

    /// The drained minions that this job's steps would repair, and that may go first. In a retry those are the ones that
    /// have got past the canary with the same call. A new call has none.
    async fn left_drained(&self, job: &Job, definition: &Definition) -> Result<HashSet<Host>, JobError> {
        let Cause { retry_of, rollback_of, .. } = &job.load.cause;
        let mut drained = HashSet::new();
        let Some(drainable) = self.drainable(definition).filter(|_| retry_of.is_some() || rollback_of.is_some()) else {
            return Ok(drained);
        };
        let rows = self.places.rows().await?;
        let left = rows.drained.iter().filter(|row| row.is_left && row.steps == drainable.steps);
        let calls = &self.jobs.calls;
        let root = calls.root_of(job.jid()).await?;
        for earlier in BTreeSet::from_iter(left.clone().map(|row| &row.job)) {
            if rollback_of.is_some() || calls.root_of(earlier).await? == root {
                drained.extend(left.clone().filter(|row| row.job == *earlier).map(|row| row.minion.clone()));
            }
        }
        Ok(drained)
    }
}

/// Whether a result with this reason stands for minions that any target of `order` may mean.
fn hides_minions(reason: Reason) -> bool {
    use Reason::*;
    matches!(reason, SyndicDown | MinionsUnknown | MasterUnanswered | MasterFailed | MasterNotKnown)
}
