//! Acting for the owner of a stack or a rollout when no request of theirs is under way.
//!
//! An account's permissions are in the database. But only a login shows the groups of a user of the master or of
//! OIDC, and what an eauth module grants. So saltgate keeps each such owner's newest login, and trusts it until it
//! expires. An action or a webhook belongs to the gateway, and keeps the permissions with which it was saved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Account, Acl, Auth, AuthError, KEY, LOCAL, Matching, OIDC, Principal, Right, is_own_eauth,
    principal::{Basis, Grant, login_key},
    remote::{Refusal, Request},
};
use crate::model::{MasterName, Owner, Timestamp, User};

/// Names an owner. It holds no secret, and its JSON form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    user: User,
    #[serde(flatten)]
    basis: StoredBasis,
    /// When the login that showed `basis` began and expires, if that was for one request, and so is not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    single_use: Option<(Timestamp, Timestamp)>,
    /// An end of the user's sessions from this time on ends it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    since: Option<Timestamp>,
    /// Who has asked for the action that goes by these rights. It ends with their account, and with their sessions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    asker: Option<Owner>,
}

/// Who else stands behind a call that goes by an owner's rights.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Support {
    Nobody,
    /// The owner's last login counts even after it has expired.
    Approver,
    /// Someone has asked for it who may make it themselves, so an end of the owner's sessions does not stop it either.
    Sponsor,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredBasis {
    /// The account's id.
    Account(String),
    Groups(Vec<String>),
    Perms(Vec<Value>),
    /// Permissions that no later change to the user touches, and their account's mark.
    Saved {
        perms: Vec<Value>,
        account: Option<Timestamp>,
        /// Of a key, which may be removed while its action goes on.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        holders: Vec<User>,
    },
}

impl Delegation {
    pub fn user(&self) -> &User {
        &self.user
    }

    /// One from before sessions were tracked counts from the time of its stack or rollout.
    pub fn or_since(self, time: Timestamp) -> Self {
        Self { since: self.since.or(Some(time)), ..self }
    }

    /// The saver of an action or a webhook, as the owner of what that does by itself.
    pub fn saver(&self) -> Owner {
        let account = if let StoredBasis::Saved { account, .. } = self.basis { account } else { Some(Timestamp::ZERO) };
        Owner { user: self.user.clone(), account }
    }

    pub(super) fn is_of(&self, account: &Account) -> bool {
        match &self.basis {
            StoredBasis::Account(id) => *id == account.id,
            StoredBasis::Saved { .. } => self.saver() == account.owner(),
            StoredBasis::Groups(_) | StoredBasis::Perms(_) => false,
        }
    }

    /// The permissions that the saver of an action or a webhook has now, for good.
    pub fn saved_by(saver: &Principal) -> Self {
        Self {
            user: saver.user().clone(),
            basis: StoredBasis::saved(&saver.grant),
            single_use: None,
            since: None,
            asker: None,
        }
    }
}

impl StoredBasis {
    fn of(grant: &Grant) -> Self {
        match &grant.basis {
            Basis::Account(account) => Self::Account(account.stored.id.clone()),
            Basis::Groups(groups) => Self::Groups(groups.clone()),
            Basis::Module => Self::Perms(grant.acl.perms().to_vec()),
            Basis::Saved(_) => Self::saved(grant),
        }
    }

    fn saved(grant: &Grant) -> Self {
        Self::Saved {
            perms: grant.acl.perms().to_vec(),
            account: grant.owner().account,
            holders: grant.holders.to_vec(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct LastLogin {
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub basis: StoredBasis,
}

impl LastLogin {
    /// `None` for a grant that says nothing of a user's groups.
    pub fn of(grant: &Grant) -> Option<Self> {
        let says_nothing = matches!(grant.basis, Basis::Account(_)) || grant.single_use;
        let expires_at = grant.expires_at.filter(|_| !says_nothing)?;
        Some(Self { issued_at: grant.issued_at, expires_at, basis: StoredBasis::of(grant) })
    }

    /// A slightly later expiry is not worth a write: a script may log in for each call.
    pub fn supersedes(&self, known: &Self) -> bool {
        let lasts_longer = self.expires_at.since(known.expires_at) > self.expires_at.since(self.issued_at) / 10;
        self.issued_at >= known.issued_at && (self.basis != known.basis || lasts_longer)
    }
}

impl Auth {
    /// Makes the caller an owner, whose logins are kept track of from now on.
    pub async fn delegate(&self, principal: &Principal) -> Result<Delegation, AuthError> {
        self.0.cache.track_logins(&principal.grant).await?;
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

    /// Makes someone an owner on that master who is not the caller, and gives them with their present permissions.
    pub async fn delegate_to(&self, user: &User, master: &MasterName) -> Result<(Delegation, Principal), AuthError> {
        let unknown = || AuthError::BadCall(format!("to: there is no {:.300}", user.to_string()));
        let basis = match user.eauth.as_str() {
            LOCAL | KEY => {
                let id = self.0.cache.find(|state| Some(state.accounts.get(user)?.stored.id.clone())).await;
                StoredBasis::Account(id.ok_or_else(unknown)?)
            }
            // Their next login shows their groups.
            _ => StoredBasis::Groups(Vec::new()),
        };
        let delegation =
            Delegation { user: user.clone(), basis, single_use: None, since: Some(Timestamp::now()), asker: None };
        match self.resume_on(master, &delegation, Support::Nobody).await {
            Ok(owner) => Ok((delegation, owner)),
            Err(error @ (AuthError::NoPermissions | AuthError::Forbidden(_) | AuthError::TokenExpired)) => {
                Err(AuthError::BadCall(format!("to: {:.300} cannot own it: {error}", user.to_string())))
            }
            Err(error) => Err(error),
        }
    }

    /// What replaces the delegation of an action or a webhook that still follows its saver's rights. `None` if the
    /// saver is gone or is no admin any more, so that it stays stopped.
    pub async fn adopt(&self, master: &MasterName, delegation: &Delegation) -> Option<Delegation> {
        let is_known_here = self.master_of(&delegation.user).is_none_or(|own| own == master);
        if matches!(delegation.basis, StoredBasis::Saved { .. }) || !is_known_here {
            return None;
        }
        let saver = self.resume(delegation, Support::Nobody).await.ok()?;
        saver.has(Right::Admin).then(|| Delegation::saved_by(&saver))
    }

    /// As [`Auth::resume`], from any replica: only one beside a master can tell what its users may do.
    pub async fn resume_on(
        &self,
        master: &MasterName,
        delegation: &Delegation,
        support: Support,
    ) -> Result<Principal, AuthError> {
        let user = &delegation.user;
        let (perms, basis) = match &delegation.basis {
            _ if self.master_of(user).is_none_or(|own| own == master) => return self.resume(delegation, support).await,
            StoredBasis::Saved { perms, account, .. } => {
                self.check_not_ended(delegation)?;
                (perms.clone(), Basis::Saved(*account))
            }
            _ => {
                let request = Request::Resume(delegation.clone(), support);
                (self.ask::<Result<_, Refusal>>(&master.clone().into(), request).await??, Basis::Module)
            }
        };
        let grant = Grant::new(user.clone(), Arc::new(Acl::new(perms, Matching::Salt)), basis);
        Ok(Principal::new(Arc::new(Grant { master: Some(master.clone().into()), ..grant }), None, &self.0.masters))
    }

    /// The owner with their present permissions, on this replica's master and going by its key.
    pub async fn resume(&self, delegation: &Delegation, support: Support) -> Result<Principal, AuthError> {
        let cache = &self.0.cache;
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
        let mut owner =
            if grant.login_expired { Principal::new(grant, None, &self.0.masters) } else { self.admit(grant, None)? };
        owner.left_since = delegation.since.filter(|_| support != Support::Sponsor);
        Ok(owner)
    }

    /// Refuses work whose owner or asker an admin has stopped. The saver of an action is neither.
    pub fn check_not_ended(&self, delegation: &Delegation) -> Result<(), AuthError> {
        let state = self.0.cache.state();
        let user = match (&delegation.asker, &delegation.basis) {
            (Some(Owner { user, account: Some(made_at) }), _)
                if state.accounts.get(user).is_none_or(|now| now.stored.created_at != *made_at) =>
            {
                return Err(AuthError::Forbidden(format!("{user} was removed")));
            }
            (Some(asker), _) => &asker.user,
            (None, StoredBasis::Saved { .. }) => return Ok(()),
            (None, _) => &delegation.user,
        };
        match state.ended_sessions.get(user).zip(delegation.since) {
            Some((ended_at, since)) if *ended_at >= since => {
                Err(AuthError::Forbidden(format!("an admin has ended the sessions of {user}")))
            }
            _ => Ok(()),
        }
    }

    /// A stack is driven beside its master, and a master's user makes stacks on no other.
    fn master_of(&self, owner: &User) -> Option<&MasterName> {
        (!is_own_eauth(&owner.eauth)).then(|| self.0.masters.own())
    }

    /// `None` if it cannot be known.
    async fn present_basis(&self, delegation: &Delegation, is_supported: bool) -> Option<StoredBasis> {
        if matches!(delegation.basis, StoredBasis::Account(_) | StoredBasis::Saved { .. }) {
            return Some(delegation.basis.clone());
        }
        self.0.cache.catch_up().await;
        let key = login_key(&delegation.user, self.master_of(&delegation.user));
        let own = |(issued_at, expires_at)| LastLogin { issued_at, expires_at, basis: delegation.basis.clone() };
        let kept = self.0.cache.state().last_logins.get(&key).cloned();
        match kept.into_iter().chain(delegation.single_use.map(own)).max_by_key(|login| login.issued_at) {
            Some(login) => (is_supported || login.expires_at > Timestamp::now()).then(|| login.basis.clone()),
            // No login of theirs has been seen since they were made the owner.
            None => is_supported.then(|| delegation.basis.clone()),
        }
    }

    async fn owners_grant(&self, user: &User, basis: Option<StoredBasis>) -> Result<Grant, AuthError> {
        let external = self.external();
        let of_provider = self.0.provider.as_ref().map(|provider| provider.directory());
        let (directory, has_acl_in_token) = match &of_provider {
            Some(directory) if user.eauth == OIDC => (Some(&**directory), false),
            _ => (external.directory(&user.eauth), external.keep_acl_in_token),
        };
        let login_expired = basis.is_none();
        let mut holders = Arc::default();
        let (acl, basis) = match (basis, directory) {
            (Some(StoredBasis::Account(id)), _) => {
                let found = (self.0.cache)
                    .find(|state| state.accounts.get(user).filter(|account| account.stored.id == id).cloned());
                let removed = || AuthError::Forbidden(format!("{user} was removed"));
                return found.await.map(Grant::of_account).ok_or_else(removed);
            }
            (Some(StoredBasis::Saved { perms, account, holders: saved }), _) => {
                holders = saved.into();
                (Arc::new(Acl::new(perms, Matching::of(&user.eauth))), Basis::Saved(account))
            }
            (_, None) => return Err(AuthError::NoPermissions),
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{
        auth::{Admin, Change, Keyring},
        config::AuthSettings,
        db::Db,
        engine::{
            Credential,
            salt::{MasterConfig, SaltEngine},
        },
        events::EventSender,
        tasks::Tasks,
    };

    /// Beside the config of a master that is not running.
    async fn start(folder: &std::path::Path, db: &Db, external_auth: serde_json::Value) -> Auth {
        let config = json!({"root_dir": folder, "external_auth": external_auth});
        std::fs::write(folder.join("master"), config.to_string()).unwrap();
        let master = Arc::new(MasterConfig::load(folder).unwrap());
        let stopped = Tasks::default();
        stopped.stopping().cancel();
        let engine = SaltEngine::start(master.clone(), EventSender::new().0, &stopped);
        let settings = AuthSettings {
            token_lifetime: Duration::from_secs(600),
            oidc_issuer: None,
            oidc_audience: None,
            oidc_trusted_clients: Vec::new(),
            oidc_user_claim: String::new(),
            oidc_groups_claim: String::new(),
            oidc_acl: None,
            oidc_client_id: None,
            oidc_client_secret_file: None,
            oidc_scopes: Vec::new(),
        };
        let keyring = Keyring::open(&folder.join("secret")).unwrap();
        let masters = crate::cluster::Masters::alone(db.clone(), folder, &*engine, Arc::new(keyring.clone())).await;
        Auth::start(&settings, Some(master), masters, engine, keyring, &Tasks::default()).await.unwrap()
    }

    #[tokio::test]
    async fn a_delegation_outlives_a_login_and_follows_its_owners_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let auth = start(folder.path(), &db, json!({})).await;
        let admin = Admin::new(db);
        let ann = User::new(LOCAL, "ann");
        admin.add_user("ann", "password one".into(), vec![json!("test.*")]).await.unwrap();
        let session = auth.login("ann", &"password one".into(), None, None, [127, 0, 0, 1].into()).await.unwrap();
        let stored = json!(auth.delegate(&session.principal).await.unwrap());
        let delegation: Delegation = serde_json::from_value(stored).unwrap();
        auth.logout(&session.principal).await.unwrap();
        let before = auth.resume(&delegation, Support::Nobody).await.unwrap();

        let change =
            Change { password: Some("password two".into()), perms: Some(vec![json!("@jobs")]), expires_at: None };
        admin.change(&ann, change).await.unwrap();
        before.ended().await;
        let after = auth.resume(&delegation, Support::Nobody).await.unwrap();
        assert_eq!((after.user(), after.perms()), (&ann, &[json!("@jobs")][..]));

        admin.remove(&ann).await.unwrap();
        admin.add_user("ann", "password two".into(), vec![json!("@jobs")]).await.unwrap();
        after.ended().await;
        assert!(matches!(auth.resume(&delegation, Support::Nobody).await, Err(AuthError::Forbidden(_))));
    }

    #[tokio::test]
    async fn a_master_users_delegation_goes_by_the_present_external_auth_and_the_masters_key() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let stored = json!({"user": {"eauth": "pam", "name": "kim"}, "groups": ["ops"]});
        let delegation: Delegation = serde_json::from_value(stored).unwrap();
        let resume = async |external_auth| {
            start(folder.path(), &db, external_auth).await.resume(&delegation, Support::Sponsor).await
        };

        let kim = resume(json!({"pam": {"ops%": ["test.*"], "dba%": [".*"]}})).await.unwrap();
        assert_eq!(kim.perms(), [json!("test.*")]);
        assert!(matches!(&kim.grant.credential, Credential::MasterKey { user } if user == "kim"));
        for external_auth in [json!({"pam": {"dba%": [".*"]}}), json!({"ldap": {"ops%": [".*"]}})] {
            assert!(matches!(resume(external_auth).await, Err(AuthError::NoPermissions)));
        }

        // No login of kim's is on record, so the stored groups count only for a sponsored delete.
        let auth = start(folder.path(), &db, json!({"pam": {"ops%": [".*"], "kim": ["test.*"]}})).await;
        assert_eq!(auth.resume(&delegation, Support::Nobody).await.unwrap().perms(), [json!("test.*")]);
    }
}
