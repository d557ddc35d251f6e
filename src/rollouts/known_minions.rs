//! Which minions a viewer may be told of, where a limit counts others than those of their own job.

use std::collections::{BTreeSet, HashMap};

use super::{service::Rollouts, state::occupancy::Host};
use crate::{
    identity::{Principal, acl::Right},
    model::MasterName,
};

pub enum KnownMinions {
    All,
    /// By master. `None` for all of that master's.
    Some(HashMap<MasterName, Option<BTreeSet<String>>>),
}

impl KnownMinions {
    pub fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    pub fn has(&self, host: &Host) -> bool {
        let Self::Some(by_master) = self else { return true };
        by_master.get(&host.master).is_some_and(|ids| ids.as_ref().is_none_or(|ids| ids.contains(&host.id)))
    }
}

impl Rollouts {
    /// A master that cannot be asked has none. An admin frees places, and so is told of all.
    pub(super) async fn known_minions(&self, viewer: &Principal) -> KnownMinions {
        let reach = &self.policy.reach;
        if viewer.has(Right::Admin) || reach.knows_of_all_minions(viewer) {
            return KnownMinions::All;
        }
        let mut by_master = HashMap::new();
        for there in self.tracker.masters.names().iter().filter_map(|master| viewer.on(master)) {
            by_master.extend(reach.minions_in_reach(&there).await.ok().map(|ids| (there.master().clone(), ids)));
        }
        KnownMinions::Some(by_master)
    }
}
