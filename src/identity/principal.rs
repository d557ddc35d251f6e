//! An authenticated caller.

use std::{net::IpAddr, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    acl::{Acl, Right},
    error::Lapse,
    grant::Grant,
};
use crate::{
    audit::Actor,
    cluster::Masters,
    engine::Credential,
    model::{ActionLink, Call, Event, Load, MasterAddress, MasterName, Owner, Target, TargetType, Timestamp, User},
};

/// A caller on one master: at first their own, or else that of the replica that took the request.
#[derive(Clone, Debug)]
pub struct Principal {
    pub(super) grant: Arc<Grant>,
    pub(super) address: Option<IpAddr>,
    /// Whom the calls belong to.
    owner: Arc<Owner>,
    holders: Arc<[User]>,
    /// Where the owner has asked for an action that runs with these rights: when the owner's session began.
    pub(super) asked_at: Option<Timestamp>,
    /// Of work that goes on without its owner: when the session began in which they started it.
    pub(super) left_since: Option<Timestamp>,
    action: Option<ActionLink>,
    master: MasterName,
    /// The permissions that hold on `master`.
    acl: Arc<Acl>,
}

impl Principal {
    pub(super) fn new(grant: Arc<Grant>, address: Option<IpAddr>, masters: &Masters) -> Self {
        let master = grant.master.as_ref().map_or(masters.own(), |own| &own.name).clone();
        Self {
            acl: grant.acl.on(&master),
            owner: grant.owner().into(),
            holders: grant.holders.clone(),
            asked_at: None,
            left_since: None,
            action: None,
            master,
            grant,
            address,
        }
    }

    /// `None` for a user of another master.
    pub fn on(&self, master: &MasterName) -> Option<Self> {
        self.may_be_on(master).then(|| Self { acl: self.grant.acl.on(master), master: master.clone(), ..self.clone() })
    }

    /// Lends these rights to someone who runs an action.
    pub fn lent_to(self, asker: &Self) -> Self {
        Self {
            owner: asker.owner.clone(),
            holders: asker.holders.clone(),
            asked_at: Some(asker.session_began_at()),
            address: asker.address,
            ..self
        }
    }

    /// Has calls by these rights belong to the owner of a rollout.
    pub fn on_behalf_of(self, owner: Owner) -> Self {
        Self { owner: owner.into(), ..self }
    }

    /// Its calls are runs of this action, or follow from one.
    pub fn in_action(self, action: Option<ActionLink>) -> Self {
        Self { action, ..self }
    }

    pub fn action(&self) -> Option<&ActionLink> {
        self.action.as_ref()
    }

    pub fn runs_action(&self) -> bool {
        matches!(self.action, Some(ActionLink::Run(_)))
    }

    /// Whom a job belongs to.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// That owner's name, which the rules judge and the audit trail shows.
    pub fn requester(&self) -> &User {
        &self.owner.user
    }

    /// Where the requester is a key: everyone who was shown a token of it.
    pub fn holders(&self) -> &[User] {
        &self.holders
    }

    /// If an admin ends the user's sessions at or after this time, the work that this caller starts stops.
    pub(super) fn session_began_at(&self) -> Timestamp {
        let of_session = || self.grant.session.is_some().then_some(self.grant.issued_at);
        self.left_since.or_else(of_session).unwrap_or_else(Timestamp::now)
    }

    pub fn master(&self) -> &MasterName {
        &self.master
    }

    pub fn is_masters_user(&self) -> bool {
        self.grant.master.is_some()
    }

    fn may_be_on(&self, master: &MasterName) -> bool {
        self.grant.master.as_ref().is_none_or(|own| own.name == *master)
    }

    /// Where their calls go. A Salt token is known only to the peer that made it.
    pub fn master_address(&self) -> MasterAddress {
        self.grant.master.clone().unwrap_or_else(|| self.master.clone().into())
    }

    /// What their calls show to the master.
    pub fn credential(&self) -> &Credential {
        &self.grant.credential
    }

    /// The permissions that hold on this master.
    pub fn acl(&self) -> &Acl {
        &self.acl
    }

    /// Whether the master may permit more than [`Principal::acl`]. It tells only by taking or refusing a call.
    pub fn is_judged_by_master(&self) -> bool {
        self.grant.master_decides
    }

    /// Those of [`Principal::perms`] that hold on this master.
    pub fn perms_here(&self) -> &[Value] {
        self.acl.perms()
    }

    pub fn user(&self) -> &User {
        &self.grant.user
    }

    pub fn perms(&self) -> &[Value] {
        self.grant.acl.perms()
    }

    pub fn issued_at(&self) -> Timestamp {
        self.grant.issued_at
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.grant.expires_at
    }

    /// Where the request came from. A stack that goes on by itself has no address.
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    /// On this master.
    pub fn sees_everyone(&self) -> bool {
        self.acl.sees_everyone()
    }

    pub fn owns(&self, owner: Option<&Owner>, begun_at: Timestamp) -> bool {
        owner.is_some_and(|owner| self.owner.owns(owner, begun_at))
    }

    pub fn owns_job(&self, load: &Load) -> bool {
        self.owns(load.owner().as_ref(), load.started_at)
    }

    /// Whether everyone's jobs, events and stacks of that master are visible.
    pub fn sees_everyone_on(&self, master: &MasterName) -> bool {
        self.sees(false, master)
    }

    /// Whether a job, an event or a stack of that master is visible.
    pub fn sees(&self, is_own: bool, master: &MasterName) -> bool {
        if *master == self.master {
            return is_own || self.sees_everyone();
        }
        self.may_be_on(master) && (is_own || self.grant.acl.on(master).sees_everyone())
    }

    pub fn sees_job(&self, load: &Load) -> bool {
        self.sees(self.owns_job(load), &load.master)
    }

    pub fn sees_event(&self, event: &Event) -> bool {
        self.sees(self.owns(event.owner.as_ref(), event.begun_at()), &event.master)
    }

    /// The targets whose minions they may know of, on this master. `None` for all minions.
    pub fn reach(&self) -> Option<Vec<&Target>> {
        self.acl.reach()
    }

    /// The targets on which they may run a function with no arguments, on this master. `None` for all minions.
    pub fn reach_of(&self, fun: &str) -> Option<Vec<&Target>> {
        match self.acl.check(&Call::local(Target::new("*", TargetType::Glob), fun, Vec::new())) {
            Ok(pending) => Some(pending.targets()).filter(|targets| !targets.is_empty()),
            Err(_) => Some(Vec::new()),
        }
    }

    /// It covers all masters, so an entry under `@master` does not give it.
    pub fn has(&self, right: Right) -> bool {
        self.grant.acl.has(right)
    }

    pub fn rights(&self) -> Vec<String> {
        self.grant.acl.rights().cloned().collect()
    }

    pub fn has_more_than_rights(&self) -> bool {
        self.grant.acl.has_more_than_rights()
    }

    pub fn may_run(&self, action: &str) -> bool {
        self.grant.acl.may_run(action)
    }

    /// Of an owner: whether they may see and do more than is known, since their last login has expired.
    pub fn has_login_expired(&self) -> bool {
        self.grant.login_expired
    }

    pub fn may_post_returns(&self) -> bool {
        self.acl.may_post_returns()
    }

    pub fn may_fire_events(&self) -> bool {
        self.acl.may_fire_events()
    }

    /// A principal may have been held for a while: through a slow body, or a list of calls.
    pub fn check_token(&self) -> Result<(), Lapse> {
        self.grant.check_valid(Timestamp::now())?;
        if self.grant.ended.is_cancelled() { Err(Lapse::Revoked) } else { Ok(()) }
    }

    /// Resolves when the token expires or is revoked, or when its user or key is changed or removed.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        // The wall clock decides, and it may be stepped while this sleeps.
        const LONGEST_SLEEP: Duration = Duration::from_secs(60);
        let grant = self.grant.clone();
        async move {
            while !grant.ended.is_cancelled() && !grant.has_expired(Timestamp::now()) {
                let left = grant.expires_at.map_or(LONGEST_SLEEP, |end| end.since(Timestamp::now()));
                let _ = tokio::time::timeout(left.min(LONGEST_SLEEP), grant.ended.cancelled()).await;
            }
        }
    }
}

impl Actor for Principal {
    fn user(&self) -> &User {
        self.user()
    }

    fn requester(&self) -> &User {
        self.requester()
    }

    fn address(&self) -> Option<IpAddr> {
        self.address
    }
}
