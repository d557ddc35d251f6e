//! Which minions a user may know of, and on which they could make a call. Nothing here is audited.

use std::collections::BTreeSet;

use super::{Auth, AuthError, Principal, gate::resolve_all, remote::Request};
use crate::{
    engine::EngineError,
    model::{Call, MasterName, Target},
};

impl Auth {
    /// The minions of the principal's master that the user may know of. `None` for all.
    pub async fn minions_in_reach(&self, principal: &Principal) -> Result<Option<BTreeSet<String>>, AuthError> {
        let Some(targets) = principal.acl.reach() else { return Ok(None) };
        Ok(Some(self.minions_of_any(principal.master(), targets).await?))
    }

    /// The minions of a master on each of which the user may make a call. `None` for all, and for a runner or a wheel
    /// function that they may run. A master that cannot be asked has none.
    pub async fn where_may_run(
        &self,
        user: &Principal,
        master: Option<&MasterName>,
        call: &Call,
    ) -> Option<BTreeSet<String>> {
        let there = user.on_master_of(master);
        let Some((there, pending)) = there.as_ref().and_then(|there| Some((there, there.acl.check(call).ok()?))) else {
            return Some(BTreeSet::new());
        };
        let mut minions = None::<BTreeSet<String>>;
        for targets in pending.targets_by_function().filter(|targets| !targets.is_empty()) {
            let covered = self.minions_of_any(there.master(), targets).await.unwrap_or_default();
            minions = Some(minions.map_or_else(|| covered.clone(), |so_far| &so_far & &covered));
        }
        minions
    }

    pub fn knows_of_all_minions(&self, user: &Principal) -> bool {
        let is_known = |master| user.on_master_of(Some(master)).is_some_and(|there| there.acl.reach().is_none());
        self.0.masters.names().iter().all(is_known)
    }

    /// Whether the user may run every function on every minion of a master.
    pub fn may_run_anything(&self, user: &Principal, master: Option<&MasterName>) -> bool {
        user.on_master_of(master).is_some_and(|there| there.acl.is_unlimited_on_minions())
    }

    async fn minions_of_any(
        &self,
        master: &MasterName,
        targets: Vec<&Target>,
    ) -> Result<BTreeSet<String>, EngineError> {
        self.ask(&master.clone().into(), Request::Reach(targets.into_iter().cloned().collect())).await
    }

    pub(super) async fn reach_here(&self, targets: &[Target]) -> Result<BTreeSet<String>, EngineError> {
        let resolve = |target| async move { self.0.engine.resolve(&target).await };
        Ok(resolve_all(targets.iter().collect(), resolve).await?.into_values().flatten().collect())
    }
}
