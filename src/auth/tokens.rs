//! From a token, of any kind, to its principal.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::oneshot;

use super::{
    Auth, AuthError, KEY, Principal,
    account::KEY_PREFIX,
    audit,
    jwt::{self, Proof},
    keyring::fingerprint,
    principal::{Basis, Grant, Signer},
    remote::Request,
};
use crate::{
    engine::{Credential, EngineError, SaltToken},
    model::{Map, MasterAddress, Secret, Timestamp, User},
};

/// The purpose for which a Salt token is encrypted.
pub const SALT_TOKEN: &str = "salt token";
const MAX_TOKEN_BYTES: usize = 32 * 1024;
/// How often the master is asked whether a Salt token is still valid.
const REVALIDATE_AFTER: Duration = Duration::from_secs(10);
const REVALIDATE_TIMEOUT: Duration = Duration::from_millis(250);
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
        self.identify(token, from).await.inspect_err(refused(from))
    }

    /// Takes a raw Salt token, and all that [`Auth::authenticate`] takes.
    pub async fn authenticate_salt_token(&self, token: &str, from: IpAddr) -> Result<Principal, AuthError> {
        if !is_salt_token(token) {
            return self.authenticate(token, from).await;
        }
        let grant = Box::pin(self.raw_salt_grant(token, from)).await;
        grant.and_then(|grant| self.admit(grant, Some(from))).inspect_err(refused(from))
    }

    pub(super) async fn identify(&self, token: &str, from: IpAddr) -> Result<Principal, AuthError> {
        if token.len() > MAX_TOKEN_BYTES || is_salt_token(token) {
            return Err(AuthError::TokenInvalid);
        }
        let fingerprint = fingerprint(token);
        let grant = match self.0.cache.grant(&fingerprint) {
            Some(grant) => grant,
            // Boxed, so that the future of every request is not as large as that of the first.
            None => Box::pin(self.verify(token, fingerprint)).await?,
        };
        self.revalidate(&grant).await;
        // The check may just have found that its permissions have changed.
        let grant = match grant.ended.is_cancelled() && !grant.forgotten.load(Relaxed) {
            true => Box::pin(self.verify(token, super::keyring::fingerprint(token))).await?,
            false => grant,
        };
        self.admit(grant, Some(from))
    }

    async fn verify(&self, token: &str, fingerprint: String) -> Result<Arc<Grant>, AuthError> {
        // A change to the account during the first attempt looks like a revocation, so try once more.
        match self.0.cache.keep(fingerprint.clone(), self.read(token, &fingerprint).await?) {
            Err(AuthError::TokenRevoked) => {
                self.0.cache.keep(fingerprint.clone(), self.read(token, &fingerprint).await?)
            }
            kept => kept,
        }
    }

    async fn read(&self, token: &str, fingerprint: &str) -> Result<Grant, AuthError> {
        if token.starts_with(KEY_PREFIX) {
            let key = self.0.cache.find(|state| state.keys.get(fingerprint).cloned()).await;
            let key = key.ok_or(AuthError::TokenInvalid)?;
            let overlap = key.stored.earlier_secret.as_ref().filter(|(hash, _)| hash == fingerprint);
            let overlap = overlap.map(|(_, until)| *until);
            if overlap.is_some_and(|until| until <= Timestamp::now()) {
                return Err(AuthError::TokenInvalid);
            }
            let expires_at = key.stored.expires_at.into_iter().chain(overlap).min();
            return Ok(Grant { issued_at: key.stored.created_at, expires_at, ..Grant::of_account(key) });
        }
        if let Some(header) = jsonwebtoken::decode_header(token).ok().filter(|header| header.alg == jwt::ALGORITHM) {
            let id = header.kid.and_then(|id| id.parse().ok()).ok_or(AuthError::TokenInvalid)?;
            return self.read_own(id, token).await;
        }
        self.0.provider.as_ref().ok_or(AuthError::TokenInvalid)?.read(token).await
    }

    async fn read_own(&self, key: i64, token: &str) -> Result<Grant, AuthError> {
        let cache = &self.0.cache;
        cache.find(|state| state.signing_keys.has(key).then_some(())).await;
        let (claims, retired_at) = {
            let keys = &cache.state().signing_keys;
            (keys.verify(key, token)?, keys.retired_at(key))
        };
        let user = User::new(&claims.eauth, &claims.sub);
        let (start, mut end) = claims.span();
        if let Some(retired_at) = retired_at {
            end = end.min(retired_at + self.0.token_lifetime.max(self.external().token_expire) + ROTATION_MARGIN);
        }
        if end <= Timestamp::now() {
            return Err(AuthError::TokenExpired);
        }
        let grant = match claims.proof {
            Proof::Stamp(stamp) => {
                let account = cache
                    .find(|state| state.accounts.get(&user).filter(|account| account.stored.stamp() == stamp).cloned());
                Grant { session: Some(claims.jti), ..Grant::of_account(account.await.ok_or(AuthError::TokenRevoked)?) }
            }
            Proof::Groups(groups) => {
                let provider = self.0.provider.as_ref().filter(|provider| provider.sign_on_host().is_some());
                let acl = provider.ok_or(AuthError::TokenRevoked)?.directory().acl(&user.name, &groups);
                Grant { session: Some(claims.jti), ..Grant::new(user, acl, Basis::Groups(groups)) }
            }
            Proof::Salt { encrypted, groups, master } => {
                let master = master.unwrap_or_else(|| self.0.masters.own_address());
                let token =
                    self.0.keyring.decrypt(SALT_TOKEN, &encrypted).and_then(|bytes| String::from_utf8(bytes).ok());
                let token = Secret::from(token.ok_or(AuthError::TokenInvalid)?);
                let salt = match groups {
                    Some(groups) => {
                        let User { eauth, name } = user;
                        let fields = Map::new();
                        SaltToken { token, name, eauth, start, expire: end, groups, auth_list: None, fields }
                    }
                    None => self.look_up(&master, token).await?.ok_or(EngineError::TokenUnknown)?,
                };
                self.salt_grant(&master, &salt).await?
            }
        };
        let signer = Some(Signer::Own(key));
        Ok(Grant { issued_at: start, validated_at: start.into(), expires_at: Some(end), signer, ..grant })
    }

    /// A Salt token and the token of saltgate's that holds it are one session: a logout ends both.
    pub(super) async fn salt_grant(&self, master: &MasterAddress, salt: &SaltToken) -> Result<Grant, AuthError> {
        let (acl, basis) = self.rights(master, salt).await?;
        Ok(Grant {
            session: Some(self.0.keyring.digest("session", salt.token.expose().as_bytes())),
            credential: Credential::Token(salt.token.clone()),
            master: Some(master.clone()),
            issued_at: salt.start,
            expires_at: Some(salt.expire),
            ..Grant::new(User::new(&salt.eauth, &salt.name), acl, basis)
        })
    }

    async fn look_up(&self, master: &MasterAddress, token: Secret) -> Result<Option<SaltToken>, EngineError> {
        self.ask(master, Request::LookUp(token)).await
    }

    /// Deletes a Salt token from its master.
    pub(super) async fn forget(&self, grant: &Grant) {
        if let (Credential::Token(token), Some(master)) = (&grant.credential, &grant.master) {
            self.forget_token(master, token.clone()).await;
        }
    }

    pub(super) async fn forget_token(&self, master: &MasterAddress, token: Secret) {
        if let Err(error) = self.ask::<()>(master, Request::Forget(token)).await {
            tracing::warn!(%error, "a Salt token stays on the master until it expires");
        }
    }

    /// Asks the master whether it still knows the Salt token, if that is due. The request waits only briefly, and the
    /// session goes on if the master is down.
    pub(super) async fn revalidate(&self, grant: &Arc<Grant>) {
        let (Credential::Token(token), Some(master)) = (&grant.credential, &grant.master) else { return };
        {
            let now = Timestamp::now();
            let mut validated_at = grant.validated_at.lock();
            if now.since(*validated_at) < REVALIDATE_AFTER || grant.check_valid(now).is_err() {
                return;
            }
            *validated_at = now;
        }
        let auth = self.clone();
        let grant = grant.clone();
        let token = token.clone();
        let master = master.clone();
        let (asking, asked) = oneshot::channel::<()>();
        self.0.tasks.spawn(async move {
            match auth.look_up(&master, token).await {
                // Another peer may have answered in the place of the token's own, and would not know it.
                Ok(None) if !auth.0.masters.routes(&master).is_empty() => {
                    grant.forgotten.store(true, Relaxed);
                    grant.ended.cancel();
                }
                Ok(Some(salt)) if master.name != *auth.0.masters.own() => {
                    auth.follow_remote_rights(&master, &grant, salt).await
                }
                _ => {}
            }
            drop(asking);
        });
        let _ = tokio::time::timeout(REVALIDATE_TIMEOUT, asked).await;
    }

    /// Another master's replica may have read its `external_auth` again.
    async fn follow_remote_rights(&self, master: &MasterAddress, grant: &Grant, mut salt: SaltToken) {
        if let Basis::Groups(groups) = &grant.basis {
            salt.groups.clone_from(groups);
        }
        let has_changed = match self.rights(master, &salt).await {
            Ok((acl, _)) => acl.perms() != grant.acl.perms(),
            Err(error) => matches!(error, AuthError::NoPermissions),
        };
        if has_changed {
            self.0.cache.revoke_where(|other| std::ptr::eq(other, grant));
        }
    }

    async fn raw_salt_grant(&self, token: &str, from: IpAddr) -> Result<Arc<Grant>, AuthError> {
        let cache = &self.0.cache;
        let fingerprint = fingerprint(token);
        if let Some(grant) = cache.grant(&fingerprint) {
            self.revalidate(&grant).await;
            return Ok(grant);
        }
        let attempt = self.0.salt_tokens.admit(None, from).await?;
        if let Some(grant) = cache.grant(&fingerprint) {
            return Ok(grant);
        }
        match self.0.engine.look_up(&token.into()).await? {
            Some(salt) => cache.keep(fingerprint, self.salt_grant(&self.0.masters.own_address(), &salt).await?),
            None => {
                attempt.failed();
                Err(AuthError::TokenInvalid)
            }
        }
    }
    pub(super) fn admit(&self, grant: Arc<Grant>, address: Option<IpAddr>) -> Result<Principal, AuthError> {
        let now = Timestamp::now();
        grant.check_valid(now)?;
        if grant.acl.is_empty() {
            return Err(AuthError::NoPermissions);
        }
        if let Basis::Account(account) = &grant.basis
            && grant.user.eauth == KEY
        {
            account.note_use(now);
        }
        Ok(Principal::new(grant, address, &self.0.masters))
    }
}
