//! From a token, of any kind, to its principal.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::oneshot;

use super::{
    account::KEY_PREFIX,
    cache::Cache,
    eauths::KEY,
    error::IdentityError,
    grant::{Basis, Grant, Signer},
    jwt::{self, Proof},
    keyring::{Keyring, fingerprint},
    master_eauth::MasterEauth,
    oidc::Provider,
    principal::Principal,
    throttle::Throttle,
};
use crate::{
    audit,
    cluster::Masters,
    engine::{Credential, EngineError, SaltToken},
    model::{Map, MasterAddress, Secret, Timestamp, User},
    tasks::Tasks,
};

/// The purpose for which a Salt token is encrypted.
pub const SALT_TOKEN: &str = "salt token";
const MAX_TOKEN_BYTES: usize = 32 * 1024;
/// How often the master is asked whether a Salt token is still valid.
const REVALIDATE_AFTER: Duration = Duration::from_secs(10);
const REVALIDATE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long after a rotation a replica that is cut off from the database may still sign with the old key.
const ROTATION_MARGIN: Duration = Duration::from_secs(600);

pub struct Tokens {
    pub(super) cache: Arc<Cache>,
    pub(super) eauth: Arc<MasterEauth>,
    pub(super) provider: Option<Arc<Provider>>,
    pub(super) keyring: Keyring,
    pub(super) masters: Arc<Masters>,
    /// Of a session of a local user or of OIDC.
    pub(super) lifetime: Duration,
    /// Of raw Salt tokens that are not known yet.
    pub(super) throttle: Throttle,
    pub(super) tasks: Tasks,
}

/// A hex digest of the master's `hash_type`. No other kind of token looks like one.
fn is_salt_token(token: &str) -> bool {
    (32..=128).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn refused(from: IpAddr) -> impl Fn(&IdentityError) {
    move |error| audit::refusal(None, Some(from), "token", &error.to_string())
}

impl Tokens {
    /// Takes a token of saltgate's own, an API key, or a token of the OIDC provider.
    pub async fn authenticate(self: &Arc<Self>, token: &str, from: IpAddr) -> Result<Principal, IdentityError> {
        self.identify(token, from).await.inspect_err(refused(from))
    }

    /// Takes a raw Salt token, and all that [`Self::authenticate`] takes.
    pub async fn authenticate_salt_token(
        self: &Arc<Self>,
        token: &str,
        from: IpAddr,
    ) -> Result<Principal, IdentityError> {
        if !is_salt_token(token) {
            return self.authenticate(token, from).await;
        }
        let grant = Box::pin(self.raw_salt_grant(token, from)).await;
        grant.and_then(|grant| self.admit(grant, Some(from))).inspect_err(refused(from))
    }

    pub(super) async fn identify(self: &Arc<Self>, token: &str, from: IpAddr) -> Result<Principal, IdentityError> {
        if token.len() > MAX_TOKEN_BYTES || is_salt_token(token) {
            return Err(IdentityError::TokenInvalid);
        }
        let fingerprint = fingerprint(token);
        let mut grant = match self.cache.grant(&fingerprint) {
            Some(grant) => grant,
            // Boxed, so that the future of every request is not as large as that of the first.
            None => Box::pin(self.verify(token, &fingerprint)).await?,
        };
        self.revalidate(&grant).await;
        // That may just have found that its permissions have changed.
        if grant.ended.is_cancelled() && !grant.forgotten.load(Relaxed) {
            grant = Box::pin(self.verify(token, &fingerprint)).await?;
        }
        self.admit(grant, Some(from))
    }

    async fn verify(&self, token: &str, fingerprint: &str) -> Result<Arc<Grant>, IdentityError> {
        if let Ok(grant) = self.cache.keep(fingerprint.to_owned(), self.read(token, fingerprint).await?) {
            return Ok(grant);
        }
        // A change to the account during the first attempt looks like a revocation, so try once more.
        Ok(self.cache.keep(fingerprint.to_owned(), self.read(token, fingerprint).await?)?)
    }

    async fn read(&self, token: &str, fingerprint: &str) -> Result<Grant, IdentityError> {
        if token.starts_with(KEY_PREFIX) {
            let key = self.cache.find(|state| state.keys.get(fingerprint).cloned()).await;
            let key = key.ok_or(IdentityError::TokenInvalid)?;
            let overlap = key.stored.earlier_secret.as_ref().filter(|earlier| earlier.hash == fingerprint);
            let overlap = overlap.map(|earlier| earlier.valid_until);
            if overlap.is_some_and(|until| until <= Timestamp::now()) {
                return Err(IdentityError::TokenInvalid);
            }
            let expires_at = key.stored.expires_at.into_iter().chain(overlap).min();
            return Ok(Grant { issued_at: key.stored.created_at, expires_at, ..Grant::of_account(key) });
        }
        if let Some(header) = jsonwebtoken::decode_header(token).ok().filter(|header| header.alg == jwt::ALGORITHM) {
            let id = header.kid.and_then(|id| id.parse().ok()).ok_or(IdentityError::TokenInvalid)?;
            return self.read_own(id, token).await;
        }
        self.provider.as_ref().ok_or(IdentityError::TokenInvalid)?.read(token).await
    }

    async fn read_own(&self, key: i64, token: &str) -> Result<Grant, IdentityError> {
        let cache = &self.cache;
        cache.find(|state| state.signing_keys.has(key).then_some(())).await;
        let (claims, retired_at) = {
            let keys = &cache.snapshot().signing_keys;
            (keys.verify(key, token)?, keys.retired_at(key))
        };
        let user = User::new(&claims.eauth, &claims.sub);
        let (start, mut end) = claims.span();
        if let Some(retired_at) = retired_at {
            end = end.min(retired_at + self.lifetime.max(self.eauth.external().token_expire) + ROTATION_MARGIN);
        }
        if end <= Timestamp::now() {
            return Err(IdentityError::TokenExpired);
        }
        let grant = match claims.proof {
            Proof::Stamp(stamp) => {
                let account = cache
                    .find(|state| state.accounts.get(&user).filter(|account| account.stored.stamp() == stamp).cloned());
                Grant {
                    session: Some(claims.jti),
                    ..Grant::of_account(account.await.ok_or(IdentityError::TokenRevoked)?)
                }
            }
            Proof::Groups(groups) => {
                let provider = self.provider.as_ref().filter(|provider| provider.sign_on_host().is_some());
                let acl = provider.ok_or(IdentityError::TokenRevoked)?.directory().acl(&user.name, &groups);
                Grant { session: Some(claims.jti), ..Grant::new(user, acl, Basis::Groups(groups)) }
            }
            Proof::Salt { encrypted, groups, master } => {
                let master = master.unwrap_or_else(|| self.masters.own_address());
                let token =
                    self.keyring.decrypt(SALT_TOKEN, &encrypted).and_then(|bytes| String::from_utf8(bytes).ok());
                let token = Secret::from(token.ok_or(IdentityError::TokenInvalid)?);
                let salt = match groups {
                    Some(groups) => {
                        let User { eauth, name } = user;
                        let fields = Map::new();
                        SaltToken { token, name, eauth, start, expire: end, groups, auth_list: None, fields }
                    }
                    None => self.eauth.look_up(&master, token).await?.ok_or(EngineError::TokenUnknown)?,
                };
                self.eauth.grant(&master, &salt).await?
            }
        };
        let signer = Some(Signer::Own(key));
        Ok(Grant { issued_at: start, validated_at: start.into(), expires_at: Some(end), signer, ..grant })
    }

    /// Asks the master whether it still knows the Salt token, if that is due. The request waits only briefly, and the
    /// session goes on if the master is down.
    async fn revalidate(self: &Arc<Self>, grant: &Arc<Grant>) {
        let (Credential::Token(token), Some(master)) = (&grant.credential, &grant.master) else { return };
        {
            let now = Timestamp::now();
            let mut validated_at = grant.validated_at.lock();
            if now.since(*validated_at) < REVALIDATE_AFTER || grant.check_valid(now).is_err() {
                return;
            }
            *validated_at = now;
        }
        let tokens = self.clone();
        let grant = grant.clone();
        let token = token.clone();
        let master = master.clone();
        let (asking, asked) = oneshot::channel::<()>();
        self.tasks.spawn(async move {
            match tokens.eauth.look_up(&master, token).await {
                // Another peer may have answered in the place of the token's own, and would not know it.
                Ok(None) if !tokens.masters.routes(&master).is_empty() => {
                    grant.forgotten.store(true, Relaxed);
                    grant.ended.cancel();
                }
                Ok(Some(salt)) if !tokens.eauth.is_own(&master) => {
                    tokens.follow_remote_rights(&master, &grant, salt).await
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
        let has_changed = match self.eauth.rights(master, &salt).await {
            Ok((acl, _)) => acl.perms() != grant.acl.perms(),
            Err(error) => matches!(error, IdentityError::NoPermissions),
        };
        if has_changed {
            self.cache.revoke_where(|other| std::ptr::eq(other, grant));
        }
    }

    async fn raw_salt_grant(self: &Arc<Self>, token: &str, from: IpAddr) -> Result<Arc<Grant>, IdentityError> {
        let cache = &self.cache;
        let fingerprint = fingerprint(token);
        if let Some(grant) = cache.grant(&fingerprint) {
            self.revalidate(&grant).await;
            return Ok(grant);
        }
        let attempt = self.throttle.admit(None, from).await?;
        if let Some(grant) = cache.grant(&fingerprint) {
            return Ok(grant);
        }
        let own = self.masters.own_address();
        match self.eauth.look_up_here(&token.into()).await? {
            Some(salt) => Ok(cache.keep(fingerprint, self.eauth.grant(&own, &salt).await?)?),
            None => {
                attempt.failed();
                Err(IdentityError::TokenInvalid)
            }
        }
    }

    /// Drops the tokens that have expired, and checks those of open streams, which send no further requests.
    pub(super) async fn sweep(self: &Arc<Self>) {
        self.throttle.sweep();
        for grant in self.cache.sweep() {
            self.eauth.forget(&grant).await;
        }
        for grant in self.cache.in_use() {
            self.revalidate(&grant).await;
        }
    }

    pub(super) fn admit(&self, grant: Arc<Grant>, address: Option<IpAddr>) -> Result<Principal, IdentityError> {
        let now = Timestamp::now();
        grant.check_valid(now)?;
        if grant.acl.is_empty() {
            return Err(IdentityError::NoPermissions);
        }
        if let Basis::Account(account) = &grant.basis
            && grant.user.eauth == KEY
        {
            self.cache.note_use(account, now);
        }
        Ok(Principal::new(grant, address, &self.masters))
    }
}
