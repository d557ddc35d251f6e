//! Acting for the owner of a stack or a rollout when no request of theirs is under way.
//!
//! An account's permissions are in the database. But only a login shows the groups of a user of the master or of
//! OIDC, and what an eauth module grants. So saltgate keeps each such owner's newest login, and trusts it until it
//! expires. An action or a webhook belongs to the gateway, and keeps the permissions with which it was saved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    acl::{Acl, Matching, Right},
    cache::Cache,
    delegation::{Delegation, Support},
    directories::Directories,
    eauths::{KEY, LOCAL, is_own_eauth},
    error::IdentityError,
    grant::{Basis, Grant, login_key},
    last_login::{LastLogin, StoredBasis},
    master_eauth::PATIENCE,
    principal::Principal,
    tokens::Tokens,
};
use crate::{
    cluster::{Masters, Request},
    engine::EngineError,
    model::{MasterName, Owner, Timestamp, User},
};

pub struct Delegations {
    pub(super) cache: Arc<Cache>,
    pub(super) directories: Arc<Directories>,
    pub(super) tokens: Arc<Tokens>,
    pub(super) masters: Arc<Masters>,
}

/// Asks the replica beside an owner's master for the owner's present permissions.
#[derive(Serialize, Deserialize)]
pub(super) struct Resume {
    delegation: Delegation,
    support: Support,
}

impl Request for Resume {
    const NAME: &'static str = "resume";
    type Server = Delegations;
    /// The permissions, or why the owner may do nothing.
    type Reply = Result<Vec<Value>, String>;

    async fn answer(self, delegations: Arc<Delegations>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        match delegations.resume(&self.delegation, self.support).await {
            Ok(owner) => Ok(Ok(owner.perms().to_vec())),
            Err(error @ (IdentityError::Db(_) | IdentityError::TokenRevoked)) => {
                Err(EngineError::Unavailable(error.to_string()))
            }
            Err(refusal) => Ok(Err(refusal.to_string())),
        }
    }

    fn patience(&self) -> std::time::Duration {
        PATIENCE
    }
}

impl Delegations {
    /// Makes the caller an owner, whose logins are kept track of from now on.
    pub async fn delegate(&self, principal: &Principal) -> Result<Delegation, IdentityError> {
        self.cache.track_logins(&principal.grant).await?;
        let grant = &principal.grant;
        let single_use = grant.expires_at.filter(|_| grant.single_use).map(|end| (grant.issued_at, end));
        Ok(Delegation {
            user: grant.user.clone(),
            basis: StoredBasis::of(grant),
            single_use,
            since: principal.asked_at.or(Some(principal.session_began_at())),
            asker: principal.asked_at.map(|_| principal.owner().clone()),
        })
    }

    /// Makes someone other than the caller an owner on that master. Also gives them, with their present permissions.
    pub async fn delegate_to(
        self: &Arc<Self>,
        user: &User,
        master: &MasterName,
    ) -> Result<(Delegation, Principal), IdentityError> {
        let unknown = || IdentityError::Invalid(format!("to: there is no {:.300}", user.to_string()));
        let basis = match user.eauth.as_str() {
            LOCAL | KEY => {
                let id = self.cache.find(|state| Some(state.accounts.get(user)?.stored.id.clone())).await;
                StoredBasis::Account(id.ok_or_else(unknown)?)
            }
            // Their next login shows their groups.
            _ => StoredBasis::Groups(Vec::new()),
        };
        let delegation =
            Delegation { user: user.clone(), basis, single_use: None, since: Some(Timestamp::now()), asker: None };
        match self.resume_on(master, &delegation, Support::Nobody).await {
            Ok(owner) => Ok((delegation, owner)),
            Err(error @ (IdentityError::NoPermissions | IdentityError::Forbidden(_) | IdentityError::TokenExpired)) => {
                Err(IdentityError::Invalid(format!("to: {:.300} cannot own it: {error}", user.to_string())))
            }
            Err(error) => Err(error),
        }
    }

    /// For the conversion of an action or a webhook that was stored without its saver's permissions: the delegation
    /// that has them. `None` if the saver is gone or is no admin any more, so that it stays stopped.
    pub async fn adopt(&self, master: &MasterName, delegation: &Delegation) -> Option<Delegation> {
        let is_known_here = self.master_of(&delegation.user).is_none_or(|own| own == master);
        if matches!(delegation.basis, StoredBasis::Saved { .. }) || !is_known_here {
            return None;
        }
        let saver = self.resume(delegation, Support::Nobody).await.ok()?;
        saver.has(Right::Admin).then(|| Delegation::saved_by(&saver))
    }

    /// As [`Self::resume`], from any replica: only one beside a master can tell what its users may do.
    pub async fn resume_on(
        self: &Arc<Self>,
        master: &MasterName,
        delegation: &Delegation,
        support: Support,
    ) -> Result<Principal, IdentityError> {
        let user = &delegation.user;
        let (perms, basis) = match &delegation.basis {
            _ if self.master_of(user).is_none_or(|own| own == master) => return self.resume(delegation, support).await,
            StoredBasis::Saved { perms, account, .. } => {
                self.check_not_ended(delegation)?;
                (perms.clone(), Basis::Saved(*account))
            }
            _ => {
                let request = Resume { delegation: delegation.clone(), support };
                let reply = self.masters.ask(self, &master.clone().into(), request).await;
                (reply.map_err(EngineError::harmless)?.map_err(IdentityError::Forbidden)?, Basis::Module)
            }
        };
        let grant = Grant::new(user.clone(), Arc::new(Acl::new(perms, Matching::Salt)), basis);
        Ok(Principal::new(Arc::new(Grant { master: Some(master.clone().into()), ..grant }), None, &self.masters))
    }

    /// The owner with their present permissions, on this replica's master and going by its key.
    pub async fn resume(&self, delegation: &Delegation, support: Support) -> Result<Principal, IdentityError> {
        let cache = &self.cache;
        let user = &delegation.user;
        let basis = self.present_basis(delegation, support != Support::Nobody).await;
        if support != Support::Sponsor {
            self.check_not_ended(delegation)?;
        }
        // No token's fingerprint has a space in it.
        let name = format!("delegation {}", serde_json::json!([user, basis]));
        let grant = match cache.grant(&name) {
            Some(grant) => grant,
            None => cache.keep(name, self.owners_grant(user, basis).await?)?,
        };
        // Even with no permission left, such an owner's stack may follow its jobs and wait for events.
        let mut owner = if grant.login_expired {
            Principal::new(grant, None, &self.masters)
        } else {
            self.tokens.admit(grant, None)?
        };
        owner.left_since = delegation.since.filter(|_| support != Support::Sponsor);
        Ok(owner)
    }

    /// Refuses work whose owner or asker an admin has stopped. The saver of an action is neither.
    pub fn check_not_ended(&self, delegation: &Delegation) -> Result<(), IdentityError> {
        let state = self.cache.snapshot();
        let user = match (&delegation.asker, &delegation.basis) {
            (Some(Owner { user, account: Some(made_at) }), _)
                if state.accounts.get(user).is_none_or(|now| now.stored.created_at != *made_at) =>
            {
                return Err(IdentityError::Forbidden(format!("{user} was removed")));
            }
            (Some(asker), _) => &asker.user,
            (None, StoredBasis::Saved { .. }) => return Ok(()),
            (None, _) => &delegation.user,
        };
        match state.ended_sessions.get(user).zip(delegation.since) {
            Some((ended_at, since)) if *ended_at >= since => {
                Err(IdentityError::Forbidden(format!("an admin has ended the sessions of {user}")))
            }
            _ => Ok(()),
        }
    }

    /// `None` for a user of saltgate's own eauths. The work of a master's user is resumed beside that master.
    fn master_of(&self, owner: &User) -> Option<&MasterName> {
        (!is_own_eauth(&owner.eauth)).then(|| self.masters.own())
    }

    /// `None` if the owner's last login has expired.
    async fn present_basis(&self, delegation: &Delegation, is_supported: bool) -> Option<StoredBasis> {
        if matches!(delegation.basis, StoredBasis::Account(_) | StoredBasis::Saved { .. }) {
            return Some(delegation.basis.clone());
        }
        self.cache.catch_up().await;
        let key = login_key(&delegation.user, self.master_of(&delegation.user));
        let own = |(issued_at, expires_at)| LastLogin { issued_at, expires_at, basis: delegation.basis.clone() };
        let kept = self.cache.snapshot().last_logins.get(&key).cloned();
        match kept.into_iter().chain(delegation.single_use.map(own)).max_by_key(|login| login.issued_at) {
            Some(login) => (is_supported || login.expires_at > Timestamp::now()).then(|| login.basis.clone()),
            // No login of theirs has been seen since they were made the owner.
            None => is_supported.then(|| delegation.basis.clone()),
        }
    }

    async fn owners_grant(&self, user: &User, basis: Option<StoredBasis>) -> Result<Grant, IdentityError> {
        let directory = self.directories.of(&user.eauth);
        let has_acl_in_token = self.directories.keeps_acl_in_token(&user.eauth);
        let login_expired = basis.is_none();
        let mut holders = Arc::default();
        let (acl, basis) = match (basis, directory) {
            (Some(StoredBasis::Account(id)), _) => {
                let found = self
                    .cache
                    .find(|state| state.accounts.get(user).filter(|account| account.stored.id == id).cloned());
                let removed = || IdentityError::Forbidden(format!("{user} was removed"));
                return found.await.map(Grant::of_account).ok_or_else(removed);
            }
            (Some(StoredBasis::Saved { perms, account, holders: saved }), _) => {
                holders = saved.into();
                (Arc::new(Acl::new(perms, Matching::of(&user.eauth))), Basis::Saved(account))
            }
            (_, None) => return Err(IdentityError::NoPermissions),
            (Some(StoredBasis::Perms(perms)), _) => (Arc::new(Acl::new(perms, Matching::Salt)), Basis::Module),
            (Some(StoredBasis::Groups(groups)), Some(directory)) => {
                (directory.acl(&user.name, &groups), Basis::Groups(groups))
            }
            (None, _) if has_acl_in_token => (Arc::new(Acl::new(Vec::new(), Matching::Salt)), Basis::Module),
            (None, Some(directory)) => (directory.acl(&user.name, &[]), Basis::Groups(Vec::new())),
        };
        let master = self.master_of(user).map(|master| master.clone().into());
        Ok(Grant { login_expired, holders, master, ..Grant::new(user.clone(), acl, basis) })
    }
}
