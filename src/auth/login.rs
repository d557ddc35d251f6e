//! Passwords in, tokens out.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::sync::oneshot;
use tracing::Instrument;

use super::{
    Auth, AuthError, LOCAL, Principal,
    account::LiveAccount,
    audit,
    jwt::{Claims, Proof},
    password,
    principal::{Basis, Grant},
    random_token,
    tokens::SALT_TOKEN,
};
use crate::{
    config::ConfigError,
    engine::{Credential, EngineError, SaltToken},
    model::{Secret, Timestamp, User},
};

const MAX_NAME_BYTES: usize = 1024;
/// The `pki` eauth takes a certificate as the password.
const MAX_PASSWORD_BYTES: usize = 64 * 1024;
/// A token has to fit into a cookie.
const MAX_GROUP_BYTES_IN_TOKEN: usize = 1024;

pub struct Session {
    pub token: Secret,
    pub principal: Principal,
    /// For a user of the master's eauth.
    pub salt: Option<SaltToken>,
}

/// Who vouched for a password.
enum Witness {
    Account(Arc<LiveAccount>),
    Master(SaltToken),
}

impl Auth {
    /// Without an `eauth`, the password goes to one back end: a local user of that name, else the master's likeliest.
    pub async fn login(
        &self,
        username: &str,
        password: &Secret,
        eauth: Option<&str>,
        from: IpAddr,
    ) -> Result<Session, AuthError> {
        let user = self.claimed_user(username, eauth).await;
        let session = async {
            let (grant, salt) = self.prove(&user, password, from).await?;
            let token = self.sign(&grant)?;
            let principal = self.recognise(&token, from).await?;
            Ok(Session { token: token.into(), principal, salt })
        };
        session.await.inspect(|session| audit::login(&session.principal)).inspect_err(refused(&user, from))
    }

    /// As [`Auth::login`], for one request. Its credential works for as long as the principal is held.
    pub async fn check_password(
        &self,
        username: &str,
        password: &Secret,
        eauth: Option<&str>,
        from: IpAddr,
    ) -> Result<Principal, AuthError> {
        let user = self.claimed_user(username, eauth).await;
        let principal = self.prove(&user, password, from).await.and_then(|(grant, _)| {
            let grant = self.0.mirror.keep(random_token(), Grant { disposable: true, ..grant })?;
            Ok(Principal { grant, address: Some(from) })
        });
        principal.inspect(audit::login).inspect_err(refused(&user, from))
    }

    /// Revokes the token on every replica.
    pub async fn logout(&self, principal: &Principal) -> Result<(), AuthError> {
        let grant = &principal.grant;
        let Some((session, expires_at)) = grant.session.as_ref().zip(grant.expires_at) else {
            return Err(AuthError::BadCall("an API key has no session to end: use `saltgate key remove`".into()));
        };
        self.0.mirror.log_out(session, expires_at).await?;
        audit::logout(principal);
        if matches!(grant.credential, Credential::Token(_)) {
            // A batch under way needs the Salt token for its later minions.
            let (parts, holders, credential) = (self.0.clone(), Arc::downgrade(grant), grant.credential.clone());
            self.0.tasks.spawn(async move {
                while holders.strong_count() > 0 {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                parts.forget(&credential).await;
            });
        }
        Ok(())
    }

    async fn claimed_user(&self, name: &str, eauth: Option<&str>) -> User {
        if let Some(eauth) = eauth.filter(|eauth| !eauth.is_empty()) {
            return User::new(eauth, name);
        }
        let local = User::new(LOCAL, name);
        match self.0.external.likeliest(name) {
            Some(eauth) if self.0.mirror.find(|state| state.accounts.get(&local).map(drop)).await.is_none() => {
                User::new(eauth, name)
            }
            _ => local,
        }
    }

    async fn prove(
        &self,
        user: &User,
        password: &Secret,
        from: IpAddr,
    ) -> Result<(Grant, Option<SaltToken>), AuthError> {
        let (grant, salt) = match self.throttled_check(user, password, from).await? {
            Witness::Master(token) => (self.0.external.grant(&token)?, Some(token)),
            Witness::Account(account) => {
                let now = Timestamp::now();
                account.note_use(now);
                let expires_at = Some(now + self.0.token_lifetime);
                (Grant { issued_at: now, expires_at, ..Grant::of_account(account) }, None)
            }
        };
        if grant.acl.is_empty() {
            self.0.forget(&grant.credential).await;
            return Err(AuthError::NoPermissions);
        }
        Ok((grant, salt))
    }

    async fn throttled_check(&self, user: &User, password: &Secret, from: IpAddr) -> Result<Witness, AuthError> {
        if user.name.len().max(user.eauth.len()) > MAX_NAME_BYTES || password.expose().len() > MAX_PASSWORD_BYTES {
            return Err(AuthError::InvalidCredentials);
        }
        let at_master = self.0.external.directory(&user.eauth).is_some();
        let throttle = if at_master { &self.0.master_logins } else { &self.0.local_logins };
        let attempt = throttle.admit(Some(user), from).await?;

        // In a task of its own, a check keeps its turn and counts even if the caller hangs up.
        let (auth, user, password, (reply, outcome)) =
            (self.clone(), user.clone(), password.clone(), oneshot::channel());
        let check = async move {
            let witness = if at_master {
                auth.0.engine.login(&user.eauth, &user.name, &password).await.map(|token| token.map(Witness::Master))
            } else {
                Ok(auth.check_locally(&user, password).await.map(Witness::Account))
            };
            match witness {
                Ok(Some(_)) => attempt.succeeded(),
                Ok(None) => attempt.failed(),
                Err(_) => {}
            }
            match reply.send(witness) {
                Err(Ok(Some(Witness::Master(token)))) => auth.0.forget(&Credential::Token(token.token)).await,
                Err(Ok(None)) => refused(&user, from)(&AuthError::InvalidCredentials),
                _ => {}
            }
        };
        self.0.tasks.spawn(check.in_current_span());
        let witness = outcome.await.map_err(|_| EngineError::Unavailable("saltgate is stopping".into()))??;
        witness.ok_or(AuthError::InvalidCredentials)
    }

    async fn check_locally(&self, user: &User, password: Secret) -> Option<Arc<LiveAccount>> {
        self.0.mirror.catch_up().await;
        let account = self.0.mirror.state().accounts.get(user).filter(|_| user.eauth == LOCAL).cloned();
        let hash = account.as_ref().map(|account| account.stored.secret_hash.clone());
        if password::verify(password, hash).await { account } else { None }
    }

    fn sign(&self, grant: &Grant) -> Result<String, AuthError> {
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
                Proof::Salt { sealed: self.0.keyring.seal(SALT_TOKEN, token.expose().as_bytes()), groups }
            }
            _ => return Err(AuthError::InvalidCredentials),
        };
        let end = grant.expires_at.unwrap_or(grant.issued_at);
        let claims = Claims::new(grant.user.clone(), random_token(), grant.issued_at, end, proof);
        self.0.mirror.state().signing_keys.sign(&claims).ok_or_else(|| {
            ConfigError("the database was reset to another secret file: restart saltgate with that file".into()).into()
        })
    }
}

fn refused(user: &User, from: IpAddr) -> impl Fn(&AuthError) {
    move |error| audit::refusal(Some(user), Some(from), "login", &error.to_string())
}
