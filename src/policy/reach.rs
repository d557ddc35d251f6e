//! Which masters and minions a user may know of, and on which they could make a call. Nothing here is audited.

use std::{collections::BTreeSet, sync::Arc};

use super::{enabled_clients::EnabledClients, error::PolicyError, minions::Minions};
use crate::{
    cluster::Masters,
    identity::Principal,
    model::{Call, MasterChoice, MasterName},
};

pub struct Reach {
    pub(super) masters: Arc<Masters>,
    pub(super) minions: Arc<Minions>,
}

impl Reach {
    /// The caller on a master that they name.
    pub fn on_master(&self, principal: &Principal, master: &MasterName) -> Result<Principal, PolicyError> {
        let elsewhere = || {
            PolicyError::Forbidden(format!("{} is a user of the master {} alone", principal.user(), principal.master()))
        };
        let there = principal.on(master).ok_or_else(elsewhere)?;
        let unknown =
            || PolicyError::BadCall(format!("master: none is called {:.255?}; /v1/masters lists them", &**master));
        self.masters.profile(master).map(|_| there).ok_or_else(unknown)
    }

    /// The caller on each master that a choice means. `*` means those on which they have any permission.
    pub fn on_masters(
        &self,
        principal: &Principal,
        choice: Option<&MasterChoice>,
    ) -> Result<Vec<Principal>, PolicyError> {
        let chosen: Vec<_> = match choice {
            None => vec![principal.clone()],
            Some(MasterChoice::One(name)) if name.is_several() => {
                let all = self.masters.names().into_iter().filter_map(|name| principal.on(&name));
                all.filter(|there| !there.acl().is_empty()).collect()
            }
            Some(MasterChoice::One(name)) => vec![self.on_master(principal, name)?],
            Some(MasterChoice::List(names)) if names.is_empty() => {
                return Err(PolicyError::BadCall("master: the list is empty".into()));
            }
            Some(MasterChoice::List(names)) => BTreeSet::from_iter(names)
                .into_iter()
                .map(|name| self.on_master(principal, name))
                .collect::<Result<_, _>>()?,
        };
        if chosen.is_empty() { Err(PolicyError::NoPermissions) } else { Ok(chosen) }
    }

    /// Has `check` judge the `netapi_enable_clients` of each master that a call is for. It comes before the call is
    /// authorized, so it also learns of masters that are new.
    pub async fn check_enabled(
        &self,
        principal: &Principal,
        call: &Call,
        check: impl Fn(&EnabledClients) -> Result<(), String>,
    ) -> Result<(), String> {
        self.masters.catch_up(call.master.as_ref()).await;
        // A master that cannot be chosen is refused when the call is authorized.
        let masters = self.on_masters(principal, call.master.as_ref()).unwrap_or_default();
        let mut profiles = masters.iter().filter_map(|there| self.masters.profile(there.master()));
        profiles
            .try_for_each(|profile| check(&EnabledClients::read(profile.settings.as_ref()).map_err(|error| error.0)?))
    }

    /// The minions of the principal's master that the user may know of. `None` for all.
    pub async fn minions_in_reach(&self, principal: &Principal) -> Result<Option<BTreeSet<String>>, PolicyError> {
        let Some(targets) = principal.acl().reach() else { return Ok(None) };
        Ok(Some(self.minions.of_any(principal.master(), targets).await?))
    }

    /// The minions of a master on each of which the user may make a call. `None` for all, and for a runner or a wheel
    /// function that they may run. A master that cannot be asked has none.
    pub async fn where_may_run(&self, user: &Principal, master: &MasterName, call: &Call) -> Option<BTreeSet<String>> {
        let there = user.on(master);
        let Some((there, pending)) = there.as_ref().and_then(|there| Some((there, there.acl().check(call).ok()?)))
        else {
            return Some(BTreeSet::new());
        };
        let mut minions = None::<BTreeSet<String>>;
        for targets in pending.targets_by_function().filter(|targets| !targets.is_empty()) {
            let covered = self.minions.of_any(there.master(), targets).await.unwrap_or_default();
            minions = Some(minions.map_or_else(|| covered.clone(), |so_far| &so_far & &covered));
        }
        minions
    }

    pub fn knows_of_all_minions(&self, user: &Principal) -> bool {
        let is_known = |master| user.on(master).is_some_and(|there| there.acl().reach().is_none());
        self.masters.names().iter().all(is_known)
    }

    /// Whether the user may run every function on every minion of a master.
    pub fn may_run_anything(&self, user: &Principal, master: &MasterName) -> bool {
        user.on(master).is_some_and(|there| there.acl().is_unlimited_on_minions())
    }
}
