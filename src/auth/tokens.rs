//! From a token, of any kind, to its principal.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::oneshot;

use super::{
    Acl, Auth, AuthError, Delegation, KEY, OIDC, Principal,
    account::KEY_PREFIX,
    audit,
    jwt::{self, Proof},
    keyring::fingerprint,
    principal::{Basis, Grant, Signer, StoredBasis},
};
use crate::{
    engine::{Credential, EngineError, SaltToken},
    model::{Map, Secret, Timestamp, User},
};

/// The purpose for which a Salt token is sealed.
pub const SALT_TOKEN: &str = "salt token";
const MAX_TOKEN_BYTES: usize = 32 * 1024;
/// How long the master's word on a Salt token stands.
const VOUCHED_FOR: Duration = Duration::from_secs(10);
const VOUCH_PATIENCE: Duration = Duration::from_millis(250);
/// How long after a rotation a replica that is cut off from the database may still sign with the old key.
const ROTATION_MARGIN: Duration = Duration::from_secs(600);

/// A hex digest of the master's `hash_type`. No other kind of token looks like one.
fn is_salt_token(token: &str) -> bool {
    (32..=128).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn refused(from: IpAddr) -> impl Fn(&AuthError) {
    move |error| audit::refusal(None, Some(from), "token", &error.to_string())
}

impl Auth {
    /// Takes a token of saltgate's own, an API key, or a token of the OIDC provider.
    pub async fn authenticate(&self, token: &str, from: IpAddr) -> Result<Principal, AuthError> {
        self.recognise(token, from).await.inspect_err(refused(from))
    }

    /// Takes a raw Salt token, and all that [`Auth::authenticate`] takes.
    pub async fn authenticate_salt_token(&self, token: &str, from: IpAddr) -> Result<Principal, AuthError> {
        if !is_salt_token(token) {
            return self.authenticate(token, from).await;
        }
        let grant = Box::pin(self.raw_salt_grant(token, from)).await;
        grant.and_then(|grant| admit(grant, Some(from))).inspect_err(refused(from))
    }

    pub(super) async fn recognise(&self, token: &str, from: IpAddr) -> Result<Principal, AuthError> {
        if token.len() > MAX_TOKEN_BYTES || is_salt_token(token) {
            return Err(AuthError::TokenInvalid);
        }
        let fingerprint = fingerprint(token);
        let grant = match self.0.mirror.grant(&fingerprint) {
            Some(grant) => grant,
            // Boxed, so that the future of every request is not as large as that of the first.
            None => Box::pin(self.verify(token, fingerprint)).await?,
        };
        self.vouch(&grant).await;
        admit(grant, Some(from))
    }

    async fn verify(&self, token: &str, fingerprint: String) -> Result<Arc<Grant>, AuthError> {
        // The account may be changed while the token is verified. It is not revoked by that.
        match self.0.mirror.keep(fingerprint.clone(), self.read(token, &fingerprint).await?) {
            Err(AuthError::TokenRevoked) => {
                self.0.mirror.keep(fingerprint.clone(), self.read(token, &fingerprint).await?)
            }
            kept => kept,
        }
    }

    async fn read(&self, token: &str, fingerprint: &str) -> Result<Grant, AuthError> {
        if token.starts_with(KEY_PREFIX) {
            let key = self.0.mirror.find(|state| state.keys.get(fingerprint).cloned()).await;
            let key = key.ok_or(AuthError::TokenInvalid)?;
            return Ok(Grant { issued_at: key.stored.created_at, ..Grant::of_account(key) });
        }
        let header = jsonwebtoken::decode_header(token).map_err(|_| AuthError::TokenInvalid)?;
        if header.alg == jwt::ALGORITHM {
            let id = header.kid.and_then(|id| id.parse().ok()).ok_or(AuthError::TokenInvalid)?;
            return self.read_own(id, token).await;
        }
        self.0.provider.as_ref().ok_or(AuthError::TokenInvalid)?.read(&header, token).await
    }

    async fn read_own(&self, key: i64, token: &str) -> Result<Grant, AuthError> {
        let mirror = &self.0.mirror;
        mirror.find(|state| state.signing_keys.has(key).then_some(())).await;
        let (claims, retired_at) = {
            let keys = &mirror.state().signing_keys;
            (keys.verify(key, token)?, keys.retired_at(key))
        };
        let (user, (start, mut end)) = (User::new(&claims.eauth, &claims.sub), claims.span());
        if let Some(retired_at) = retired_at {
            end = end.min(retired_at + self.0.token_lifetime.max(self.0.external.token_expire) + ROTATION_MARGIN);
        }
        if end <= Timestamp::now() {
            return Err(AuthError::TokenExpired);
        }
        let grant = match claims.proof {
            Proof::Stamp(stamp) => {
                let account = mirror
                    .find(|state| state.accounts.get(&user).filter(|account| account.stored.stamp() == stamp).cloned());
                Grant { session: Some(claims.jti), ..Grant::of_account(account.await.ok_or(AuthError::TokenRevoked)?) }
            }
            Proof::Salt { sealed, groups } => {
                let token = self.0.keyring.unseal(SALT_TOKEN, &sealed).and_then(|bytes| String::from_utf8(bytes).ok());
                let token = Secret::from(token.ok_or(AuthError::TokenInvalid)?);
                let salt = match groups {
                    Some(groups) => {
                        let (User { eauth, name }, fields) = (user, Map::new());
                        SaltToken { token, name, eauth, start, expire: end, groups, auth_list: None, fields }
                    }
                    None => self.0.engine.look_up(&token).await?.ok_or(EngineError::TokenUnknown)?,
                };
                self.salt_grant(&salt)?
            }
        };
        let signer = Some(Signer::Own(key));
        Ok(Grant { issued_at: start, vouched_at: start.into(), expires_at: Some(end), signer, ..grant })
    }

    /// A Salt token and the token of saltgate's that holds it are one session: a logout ends both.
    fn salt_grant(&self, salt: &SaltToken) -> Result<Grant, AuthError> {
        let session = self.0.keyring.digest("session", salt.token.expose().as_bytes());
        Ok(Grant { session: Some(session), ..self.0.external.grant(salt)? })
    }

    /// Asks the master again, now and then, whether it knows a grant's Salt token. One request in many does, and waits
    /// only briefly: a master that is away ends no session.
    pub(super) async fn vouch(&self, grant: &Arc<Grant>) {
        let Credential::Token(token) = &grant.credential else { return };
        {
            let (now, mut vouched_at) = (Timestamp::now(), grant.vouched_at.lock());
            if now.since(*vouched_at) < VOUCHED_FOR || grant.check_standing(now).is_err() {
                return;
            }
            *vouched_at = now;
        }
        let (engine, grant, token) = (self.0.engine.clone(), grant.clone(), token.clone());
        let (asking, asked) = oneshot::channel::<()>();
        self.0.tasks.spawn(async move {
            if matches!(engine.look_up(&token).await, Ok(None)) {
                grant.forgotten.store(true, Relaxed);
                grant.ended.cancel();
            }
            drop(asking);
        });
        let _ = tokio::time::timeout(VOUCH_PATIENCE, asked).await;
    }

    async fn raw_salt_grant(&self, token: &str, from: IpAddr) -> Result<Arc<Grant>, AuthError> {
        let (mirror, fingerprint) = (&self.0.mirror, fingerprint(token));
        if let Some(grant) = mirror.grant(&fingerprint) {
            self.vouch(&grant).await;
            return Ok(grant);
        }
        let attempt = self.0.salt_tokens.admit(None, from).await?;
        if let Some(grant) = mirror.grant(&fingerprint) {
            return Ok(grant);
        }
        match self.0.engine.look_up(&token.into()).await? {
            Some(salt) => mirror.keep(fingerprint, self.salt_grant(&salt)?),
            None => {
                attempt.failed();
                Err(AuthError::TokenInvalid)
            }
        }
    }

    /// For work that outlives a login.
    pub async fn delegate(&self, principal: &Principal) -> Delegation {
        let basis = match &principal.grant.basis {
            Basis::Account(account) => StoredBasis::Account(account.stored.id.clone()),
            Basis::Groups(groups) => StoredBasis::Groups(groups.clone()),
            Basis::Module => StoredBasis::Perms(principal.perms().to_vec()),
        };
        Delegation { user: principal.user().clone(), basis }
    }

    /// The owner of a delegation, with their permissions as they are now, going by the master's key.
    pub async fn resume(&self, delegation: &Delegation) -> Result<Principal, AuthError> {
        let (mirror, user) = (&self.0.mirror, &delegation.user);
        // No fingerprint has a space in it.
        let name = format!("delegation {}", serde_json::json!(delegation));
        if let Some(grant) = mirror.grant(&name) {
            return admit(grant, None);
        }
        let directory = match &self.0.provider {
            Some(provider) if user.eauth == OIDC => Some(provider.directory()),
            _ => self.0.external.directory(&user.eauth),
        };
        let grant = match (&delegation.basis, directory) {
            (StoredBasis::Account(id), _) => {
                let account =
                    mirror.find(|state| state.accounts.get(user).filter(|account| account.stored.id == *id).cloned());
                Grant::of_account(account.await.ok_or_else(|| AuthError::Forbidden(format!("{user} was removed")))?)
            }
            (StoredBasis::Groups(groups), Some(directory)) => {
                Grant::new(user.clone(), directory.acl(&user.name, groups), Basis::Groups(groups.clone()))
            }
            (StoredBasis::Perms(perms), Some(_)) => {
                Grant::new(user.clone(), Arc::new(Acl::new(perms.clone())), Basis::Module)
            }
            (_, None) => return Err(AuthError::NoPermissions),
        };
        admit(mirror.keep(name, grant)?, None)
    }
}

fn admit(grant: Arc<Grant>, address: Option<IpAddr>) -> Result<Principal, AuthError> {
    let now = Timestamp::now();
    grant.check_standing(now)?;
    if grant.acl.is_empty() {
        return Err(AuthError::NoPermissions);
    }
    if let Basis::Account(account) = &grant.basis
        && grant.user.eauth == KEY
    {
        account.note_use(now);
    }
    Ok(Principal { grant, address })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        auth::{Admin, Change, Keyring, LOCAL},
        bus::Inlet,
        config::AuthSettings,
        db::Db,
        engine::salt::{MasterConfig, SaltEngine},
        tasks::Tasks,
    };

    /// Beside the config of a master that is not running.
    async fn start(folder: &std::path::Path, db: &Db, external_auth: serde_json::Value) -> Auth {
        let config = json!({"root_dir": folder, "external_auth": external_auth});
        std::fs::write(folder.join("master"), config.to_string()).unwrap();
        let (master, stopped) = (Arc::new(MasterConfig::load(folder).unwrap()), Tasks::default());
        stopped.stopping().cancel();
        let engine = SaltEngine::start(master.clone(), Inlet::new().0, &stopped);
        let settings = AuthSettings {
            token_lifetime: Duration::from_secs(600),
            oidc_issuer: None,
            oidc_audience: None,
            oidc_user_claim: String::new(),
            oidc_groups_claim: String::new(),
            oidc_acl: None,
        };
        let keyring = Keyring::open(&folder.join("secret")).unwrap();
        Auth::start(&settings, Some(master), db.clone(), engine, keyring, &Tasks::default()).await.unwrap()
    }

    #[tokio::test]
    async fn a_delegation_outlives_a_login_and_follows_its_owners_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let (auth, admin) = (start(folder.path(), &db, json!({})).await, Admin::new(db));
        let ann = User::new(LOCAL, "ann");
        admin.add_user("ann", "one".into(), vec![json!("test.*")]).await.unwrap();
        let session = auth.login("ann", &"one".into(), None, [127, 0, 0, 1].into()).await.unwrap();
        let stored = json!(auth.delegate(&session.principal).await);
        let delegation: Delegation = serde_json::from_value(stored).unwrap();
        auth.logout(&session.principal).await.unwrap();
        let before = auth.resume(&delegation).await.unwrap();

        let change = Change { password: Some("two".into()), perms: Some(vec![json!("@jobs")]), expires_at: None };
        admin.change(&ann, change).await.unwrap();
        before.ended().await;
        let after = auth.resume(&delegation).await.unwrap();
        assert_eq!((after.user(), after.perms()), (&ann, &[json!("@jobs")][..]));

        admin.remove(&ann).await.unwrap();
        admin.add_user("ann", "two".into(), vec![json!("@jobs")]).await.unwrap();
        after.ended().await;
        assert!(matches!(auth.resume(&delegation).await, Err(AuthError::Forbidden(_))));
    }

    #[tokio::test]
    async fn a_master_users_delegation_goes_by_the_present_external_auth_and_the_masters_key() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let stored = json!({"user": {"eauth": "pam", "name": "kim"}, "groups": ["ops"]});
        let delegation: Delegation = serde_json::from_value(stored).unwrap();
        let resume = async |external_auth| start(folder.path(), &db, external_auth).await.resume(&delegation).await;

        let kim = resume(json!({"pam": {"ops%": ["test.*"], "dba%": [".*"]}})).await.unwrap();
        assert_eq!(kim.perms(), [json!("test.*")]);
        assert!(matches!(&kim.grant.credential, Credential::MasterKey { user } if user == "kim"));
        for external_auth in [json!({"pam": {"dba%": [".*"]}}), json!({"ldap": {"ops%": [".*"]}})] {
            assert!(matches!(resume(external_auth).await, Err(AuthError::NoPermissions)));
        }
    }
}
