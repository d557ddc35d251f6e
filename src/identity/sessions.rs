//! Checks passwords, issues tokens, and logs out.

use std::{net::IpAddr, sync::Arc};

use tokio::sync::oneshot;
use tracing::Instrument;

use super::{
    account::LiveAccount,
    cache::Cache,
    eauths::{LOCAL, OIDC, is_own_eauth},
    error::IdentityError,
    grant::{Basis, Grant},
    jwt::{Claims, Proof},
    keyring::{Keyring, random_token},
    master_eauth::MasterEauth,
    password,
    principal::Principal,
    throttle::Throttle,
    tokens::{SALT_TOKEN, Tokens},
};
use crate::{
    audit,
    cluster::Masters,
    config::ConfigError,
    engine::{Credential, EngineError, SaltToken},
    model::{MasterAddress, MasterName, Secret, Timestamp, User},
    tasks::Tasks,
};

const MAX_NAME_BYTES: usize = 1024;
/// The `pki` eauth takes a certificate as the password.
const MAX_PASSWORD_BYTES: usize = 64 * 1024;
/// A token has to fit into a cookie.
const MAX_GROUP_BYTES_IN_TOKEN: usize = 1024;

pub struct Sessions {
    pub(super) cache: Arc<Cache>,
    pub(super) eauth: Arc<MasterEauth>,
    pub(super) tokens: Arc<Tokens>,
    pub(super) keyring: Keyring,
    pub(super) masters: Arc<Masters>,
    pub(super) local_logins: Throttle,
    pub(super) master_logins: Throttle,
    pub(super) tasks: Tasks,
}

pub struct Session {
    pub token: Secret,
    pub principal: Principal,
    /// For a user of the master's eauth.
    pub salt: Option<SaltToken>,
}

/// What a correct password leads to.
enum Verified {
    Account(Arc<LiveAccount>),
    Master(SaltToken),
}

impl Sessions {
    /// Without an `eauth`, the password goes to one back end: a local user of that name, else an eauth of the master.
    /// That is this replica's, unless `master` names another.
    pub async fn login(
        &self,
        username: &str,
        password: &Secret,
        eauth: Option<&str>,
        master: Option<&MasterName>,
        from: IpAddr,
    ) -> Result<Session, IdentityError> {
        let master = self.login_address(master);
        let user = self.claimed_user(username, eauth, &master).await;
        let session = async {
            let (grant, salt) = self.password_to_grant(&user, password, &master, from).await?;
            self.open_session(grant, salt, from).await
        };
        session.await.inspect_err(refused(&user, from))
    }

    pub(super) async fn open_session(
        &self,
        grant: Grant,
        salt: Option<SaltToken>,
        from: IpAddr,
    ) -> Result<Session, IdentityError> {
        let token = self.sign(&self.require_permissions(grant).await?)?;
        let principal = self.tokens.identify(&token, from).await?;
        audit::login(&principal);
        Ok(Session { token: token.into(), principal, salt })
    }

    /// Has a local user who is logged in show that they know their password. A token alone may be stolen.
    pub async fn confirm_password(
        &self,
        caller: &Principal,
        password: &Secret,
        from: IpAddr,
    ) -> Result<(), IdentityError> {
        if caller.user().eauth != LOCAL {
            return Err(IdentityError::Invalid(format!("saltgate does not keep the password of {}", caller.user())));
        }
        match self.throttled_check(caller.user(), password, &self.masters.own_address(), from).await {
            Err(IdentityError::InvalidCredentials) => {
                audit::denial(caller, "change password", "the present password is wrong");
                Err(IdentityError::Forbidden("the present password is wrong".into()))
            }
            other => other.map(drop),
        }
    }

    /// As [`Self::login`], for one request. Its credential works for as long as the principal is held.
    pub async fn check_password(
        &self,
        username: &str,
        password: &Secret,
        eauth: Option<&str>,
        from: IpAddr,
    ) -> Result<Principal, IdentityError> {
        let master = self.masters.own_address();
        let user = self.claimed_user(username, eauth, &master).await;
        let principal = async {
            let (mut grant, salt) = self.password_to_grant(&user, password, &master, from).await?;
            if let Some(by_password) =
                salt.and_then(|salt| self.eauth.external().password_grant(&salt, &user, password, master.clone()))
            {
                self.eauth.forget(&std::mem::replace(&mut grant, by_password)).await;
            }
            let grant = Grant { single_use: true, ..self.require_permissions(grant).await? };
            Ok(Principal::new(self.cache.keep(random_token(), grant)?, Some(from), &self.masters))
        };
        principal.await.inspect(|principal| audit::login(principal)).inspect_err(refused(&user, from))
    }

    /// The user of a new session, with the rights that their password has in a call.
    pub fn with_password(&self, session: &Session, password: &Secret) -> Principal {
        let salt = session.salt.as_ref();
        let principal = session.principal.clone();
        let master = self.masters.own_address();
        match salt.and_then(|salt| self.eauth.external().password_grant(salt, principal.user(), password, master)) {
            Some(grant) => Principal::new(Arc::new(grant), principal.address, &self.masters),
            None => principal,
        }
    }

    /// Revokes the token on every replica.
    pub async fn logout(&self, principal: &Principal) -> Result<(), IdentityError> {
        let grant = &principal.grant;
        let Some((session, expires_at)) = grant.session.as_ref().zip(grant.expires_at) else {
            return Err(IdentityError::Invalid("an API key has no session to end: remove the key".into()));
        };
        self.cache.log_out(session, expires_at).await?;
        audit::logout(principal);
        if let (Credential::Token(token), Some(master)) = (grant.credential.clone(), grant.master.clone()) {
            // A call under way needs the Salt token, so that is deleted only when nobody holds the grant any more.
            let mut alive = grant.alive.subscribe();
            let eauth = self.eauth.clone();
            self.tasks.spawn(async move {
                let _dropped = alive.changed().await;
                eauth.forget_token(&master, token).await;
            });
        }
        Ok(())
    }

    /// It names one peer of that master, since only the peer that checks the password will know the token.
    fn login_address(&self, master: Option<&MasterName>) -> MasterAddress {
        master.map_or_else(|| self.masters.own_address(), |name| self.masters.best_address(name))
    }

    /// The eauth stays empty where another master is to pick it.
    async fn claimed_user(&self, name: &str, eauth: Option<&str>, master: &MasterAddress) -> User {
        if let Some(eauth) = eauth.filter(|eauth| !eauth.is_empty()) {
            return User::new(eauth, name);
        }
        let local = User::new(LOCAL, name);
        let external = self.eauth.external();
        let otherwise = if self.eauth.is_own(master) { external.default_eauth_for(name) } else { Some("") };
        match otherwise {
            Some(eauth) if self.cache.find(|state| state.accounts.get(&local).map(drop)).await.is_none() => {
                User::new(eauth, name)
            }
            _ => local,
        }
    }

    async fn password_to_grant(
        &self,
        user: &User,
        password: &Secret,
        master: &MasterAddress,
        from: IpAddr,
    ) -> Result<(Grant, Option<SaltToken>), IdentityError> {
        let (grant, salt) = match self.throttled_check(user, password, master, from).await? {
            Verified::Master(token) => (self.eauth.grant(master, &token).await?, Some(token)),
            Verified::Account(account) => {
                let now = Timestamp::now();
                self.cache.note_use(&account, now);
                let expires_at = Some(now + self.tokens.lifetime);
                (Grant { issued_at: now, expires_at, ..Grant::of_account(account) }, None)
            }
        };
        self.cache.note_login(&grant);
        Ok((grant, salt))
    }

    async fn require_permissions(&self, grant: Grant) -> Result<Grant, IdentityError> {
        if grant.acl.is_empty() && !grant.master_decides {
            self.eauth.forget(&grant).await;
            return Err(IdentityError::NoPermissions);
        }
        Ok(grant)
    }

    async fn throttled_check(
        &self,
        user: &User,
        password: &Secret,
        master: &MasterAddress,
        from: IpAddr,
    ) -> Result<Verified, IdentityError> {
        if user.name.len().max(user.eauth.len()) > MAX_NAME_BYTES || password.expose().len() > MAX_PASSWORD_BYTES {
            return Err(IdentityError::InvalidCredentials);
        }
        let at_master = match self.eauth.is_own(master) {
            true => self.eauth.external().directory(&user.eauth).is_some(),
            false => !is_own_eauth(&user.eauth),
        };
        let throttle = if at_master { &self.master_logins } else { &self.local_logins };
        let attempt = throttle.admit(Some(user), from).await?;

        // In its own task, so that the check keeps its permit and is counted even if the caller disconnects.
        let cache = self.cache.clone();
        let eauth = self.eauth.clone();
        let master = master.clone();
        let user = user.clone();
        let password = password.clone();
        let (reply, outcome) = oneshot::channel();
        let check = async move {
            let verified = if at_master {
                eauth.log_in(&master, user.clone(), password).await.map(|token| token.map(Verified::Master))
            } else {
                Ok(check_locally(&cache, &user, password).await.map(Verified::Account))
            };
            match verified {
                Ok(Some(_)) => attempt.succeeded(),
                Ok(None) => attempt.failed(),
                Err(_) => {}
            }
            match reply.send(verified) {
                Err(Ok(Some(Verified::Master(token)))) => eauth.forget_token(&master, token.token).await,
                Err(Ok(None)) => refused(&user, from)(&IdentityError::InvalidCredentials),
                _ => {}
            }
        };
        self.tasks.spawn(check.in_current_span());
        let verified = outcome.await.map_err(|_| EngineError::Unavailable("saltgate is stopping".into()))??;
        verified.ok_or(IdentityError::InvalidCredentials)
    }

    fn sign(&self, grant: &Grant) -> Result<String, IdentityError> {
        let proof = match (&grant.basis, &grant.credential) {
            (Basis::Account(account), _) => Proof::Stamp(account.stored.stamp()),
            (basis, Credential::Token(token)) => {
                let fit = |groups: &[String]| {
                    groups.iter().map(|group| group.len() + 3).sum::<usize>() <= MAX_GROUP_BYTES_IN_TOKEN
                };
                let groups = match basis {
                    Basis::Groups(groups) if fit(groups) => Some(groups.clone()),
                    _ => None,
                };
                let encrypted = self.keyring.encrypt(SALT_TOKEN, token.expose().as_bytes());
                Proof::Salt { encrypted, groups, master: grant.master.clone() }
            }
            (Basis::Groups(groups), _) if grant.user.eauth == OIDC => Proof::Groups(groups.clone()),
            _ => return Err(IdentityError::InvalidCredentials),
        };
        let end = grant.expires_at.unwrap_or(grant.issued_at);
        let claims = Claims::new(grant.user.clone(), random_token(), grant.issued_at, end, proof);
        self.cache.snapshot().signing_keys.sign(&claims).ok_or_else(|| {
            ConfigError("the database was reset to another secret file: restart saltgate with that file".into()).into()
        })
    }
}

async fn check_locally(cache: &Cache, user: &User, password: Secret) -> Option<Arc<LiveAccount>> {
    cache.catch_up().await;
    let account = cache.snapshot().accounts.get(user).filter(|_| user.eauth == LOCAL).cloned();
    let hash = account.as_ref().map(|account| account.stored.secret_hash.clone());
    if password::verify(password, hash).await { account } else { None }
}

fn refused(user: &User, from: IpAddr) -> impl Fn(&IdentityError) {
    move |error| audit::refusal(Some(user), Some(from), "login", &error.to_string())
}
