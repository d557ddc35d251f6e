//! Acting for the owner of a stack or a rollout when no request of theirs is under way.
//!
//! An account's permissions are in the database. But only a login shows the groups of a user of the master or of
//! OIDC, and what an eauth module grants. So saltgate keeps each such owner's newest login, and trusts it until it
//! expires.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Acl, Auth, AuthError, OIDC, Principal, is_own_eauth,
    principal::{Basis, Grant, login_key},
    remote::{Refusal, Request},
};
use crate::model::{MasterName, Timestamp, User};

/// Names an owner. It holds no secret, and its JSON form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    user: User,
    #[serde(flatten)]
    basis: StoredBasis,
    /// When the login that showed `basis` began and expires, if that was for one request, and so is not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    single_use: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredBasis {
    /// The account's id.
    Account(String),
    Groups(Vec<String>),
    Perms(Vec<Value>),
}

impl Delegation {
    pub fn user(&self) -> &User {
        &self.user
    }
}

impl StoredBasis {
    fn of(grant: &Grant) -> Self {
        match &grant.basis {
            Basis::Account(account) => Self::Account(account.stored.id.clone()),
            Basis::Groups(groups) => Self::Groups(groups.clone()),
            Basis::Module => Self::Perms(grant.acl.perms().to_vec()),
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
        Ok(Delegation { user: grant.user.clone(), basis: StoredBasis::of(grant), single_use })
    }

    /// As [`Auth::resume`], from any replica: only one beside a master can tell what its users may do.
    pub async fn resume_on(
        &self,
        master: &MasterName,
        delegation: &Delegation,
        sponsored: bool,
    ) -> Result<Principal, AuthError> {
        if self.master_of(&delegation.user).is_none_or(|own| own == master) {
            return self.resume(delegation, sponsored).await;
        }
        let (address, request) = (master.clone().into(), Request::Resume(delegation.clone(), sponsored));
        let perms = self.ask::<Result<_, Refusal>>(&address, request).await??;
        let grant = Grant::new(delegation.user.clone(), Arc::new(Acl::new(perms)), Basis::Module);
        Ok(Principal::new(Arc::new(Grant { master: Some(address), ..grant }), None, master))
    }

    /// The owner with their present permissions, on this replica's master and going by its key.
    ///
    /// A call is `sponsored` if someone else asked for it, who may make it themselves. Then the owner's last login
    /// counts even after it has expired.
    pub async fn resume(&self, delegation: &Delegation, sponsored: bool) -> Result<Principal, AuthError> {
        let (cache, user) = (&self.0.cache, &delegation.user);
        let basis = self.present_basis(delegation, sponsored).await;
        // No token's fingerprint has a space in it.
        let name = format!("delegation {}", serde_json::json!([user, basis]));
        let grant = match cache.grant(&name) {
            Some(grant) => grant,
            None => cache.keep(name, self.owners_grant(user, basis).await?)?,
        };
        // Even with no permission left, such an owner's stack may follow its jobs and wait for events.
        if grant.login_expired {
            Ok(Principal::new(grant, None, self.0.masters.own()))
        } else {
            self.admit(grant, None)
        }
    }

    /// A stack is driven beside its master, and a master's user makes stacks on no other.
    fn master_of(&self, owner: &User) -> Option<&MasterName> {
        (!is_own_eauth(&owner.eauth)).then(|| self.0.masters.own())
    }

    /// `None` if it cannot be known.
    async fn present_basis(&self, delegation: &Delegation, sponsored: bool) -> Option<StoredBasis> {
        if matches!(delegation.basis, StoredBasis::Account(_)) {
            return Some(delegation.basis.clone());
        }
        self.0.cache.catch_up().await;
        let key = login_key(&delegation.user, self.master_of(&delegation.user));
        let own = |(issued_at, expires_at)| LastLogin { issued_at, expires_at, basis: delegation.basis.clone() };
        let kept = self.0.cache.state().last_logins.get(&key).cloned();
        match kept.into_iter().chain(delegation.single_use.map(own)).max_by_key(|login| login.issued_at) {
            Some(login) => (sponsored || login.expires_at > Timestamp::now()).then(|| login.basis.clone()),
            // An earlier release made the stack.
            None => sponsored.then(|| delegation.basis.clone()),
        }
    }

    async fn owners_grant(&self, user: &User, basis: Option<StoredBasis>) -> Result<Grant, AuthError> {
        let (external, of_provider) = (self.external(), self.0.provider.as_ref().map(|provider| provider.directory()));
        let (directory, has_acl_in_token) = match &of_provider {
            Some(directory) if user.eauth == OIDC => (Some(&**directory), false),
            _ => (external.directory(&user.eauth), external.keep_acl_in_token),
        };
        let login_expired = basis.is_none();
        let (acl, basis) = match (basis, directory) {
            (Some(StoredBasis::Account(id)), _) => {
                let found = (self.0.cache)
                    .find(|state| state.accounts.get(user).filter(|account| account.stored.id == id).cloned());
                let removed = || AuthError::Forbidden(format!("{user} was removed"));
                return found.await.map(Grant::of_account).ok_or_else(removed);
            }
            (_, None) => return Err(AuthError::NoPermissions),
            (Some(StoredBasis::Perms(perms)), _) => (Arc::new(Acl::new(perms)), Basis::Module),
            (Some(StoredBasis::Groups(groups)), Some(directory)) => {
                (directory.acl(&user.name, &groups), Basis::Groups(groups))
            }
            (None, _) if has_acl_in_token => (Arc::new(Acl::new(Vec::new())), Basis::Module),
            (None, Some(directory)) => (directory.acl(&user.name, &[]), Basis::Groups(Vec::new())),
        };
        let master = self.master_of(user).map(|master| master.clone().into());
        Ok(Grant { login_expired, master, ..Grant::new(user.clone(), acl, basis) })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{
        auth::{Admin, Change, Keyring, LOCAL},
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
        let (master, stopped) = (Arc::new(MasterConfig::load(folder).unwrap()), Tasks::default());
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
        let (auth, admin) = (start(folder.path(), &db, json!({})).await, Admin::new(db));
        let ann = User::new(LOCAL, "ann");
        admin.add_user("ann", "one".into(), vec![json!("test.*")]).await.unwrap();
        let session = auth.login("ann", &"one".into(), None, None, [127, 0, 0, 1].into()).await.unwrap();
        let stored = json!(auth.delegate(&session.principal).await.unwrap());
        let delegation: Delegation = serde_json::from_value(stored).unwrap();
        auth.logout(&session.principal).await.unwrap();
        let before = auth.resume(&delegation, false).await.unwrap();

        let change = Change { password: Some("two".into()), perms: Some(vec![json!("@jobs")]), expires_at: None };
        admin.change(&ann, change).await.unwrap();
        before.ended().await;
        let after = auth.resume(&delegation, false).await.unwrap();
        assert_eq!((after.user(), after.perms()), (&ann, &[json!("@jobs")][..]));

        admin.remove(&ann).await.unwrap();
        admin.add_user("ann", "two".into(), vec![json!("@jobs")]).await.unwrap();
        after.ended().await;
        assert!(matches!(auth.resume(&delegation, false).await, Err(AuthError::Forbidden(_))));
    }

    #[tokio::test]
    async fn a_master_users_delegation_goes_by_the_present_external_auth_and_the_masters_key() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let stored = json!({"user": {"eauth": "pam", "name": "kim"}, "groups": ["ops"]});
        let delegation: Delegation = serde_json::from_value(stored).unwrap();
        let resume =
            async |external_auth| start(folder.path(), &db, external_auth).await.resume(&delegation, true).await;

        let kim = resume(json!({"pam": {"ops%": ["test.*"], "dba%": [".*"]}})).await.unwrap();
        assert_eq!(kim.perms(), [json!("test.*")]);
        assert!(matches!(&kim.grant.credential, Credential::MasterKey { user } if user == "kim"));
        for external_auth in [json!({"pam": {"dba%": [".*"]}}), json!({"ldap": {"ops%": [".*"]}})] {
            assert!(matches!(resume(external_auth).await, Err(AuthError::NoPermissions)));
        }

        // No login of kim's is on record, so the stored groups count only for a sponsored delete.
        let auth = start(folder.path(), &db, json!({"pam": {"ops%": [".*"], "kim": ["test.*"]}})).await;
        assert_eq!(auth.resume(&delegation, false).await.unwrap().perms(), [json!("test.*")]);
    }
}
