//! Forwards to `identity`, `policy` and `audit`, for the callers that do not use them directly yet.

use std::{collections::BTreeSet, net::IpAddr, path::Path, sync::Arc, time::Duration};

use serde_json::Value;
use url::Url;

use crate::{
    cluster::Masters,
    config::{AuthSettings, ConfigError},
    db::DbError,
    engine::{AuthEngine, EngineError, salt::MasterConfig},
    identity::{Identity, IdentityError, Invitation},
    model::{Call, MasterChoice, MasterName, Secret, Target, User},
    policy::{self, Denied, Policy, PolicyError, Wave},
    tasks::Tasks,
};
pub use crate::{
    identity::{
        Account, Admin, AdminError, Belongings, Callback, Change, Delegation, Expiry, ExternalAuth, KEY, Keyring,
        LOCAL, OIDC, Principal, Progress, Session, Support,
        acl::{Acl, Matching, Right, sort_perms, typed_entries},
        check_oidc, is_own_eauth, random_bytes, random_token, read_oidc_acl,
    },
    policy::{Authorized, EnabledClients, Rules, Subject, decide, narrow, reasons, survey},
};

pub mod audit {
    pub use crate::audit::*;
    use crate::{
        model::{AuditRecord, Load},
        policy::Authorized,
    };

    pub fn call(authorized: &Authorized, load: &Load, minions: Vec<String>) -> AuditRecord {
        authorized.audit_record(load, minions)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("the username, password or eauth is wrong")]
    InvalidCredentials,
    #[error("the user has no permissions")]
    NoPermissions,
    #[error("the token is not valid")]
    TokenInvalid,
    #[error("the token has expired")]
    TokenExpired,
    #[error("the token has been revoked")]
    TokenRevoked,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Denied(Denied),
    #[error("{0}")]
    BadCall(String),
    #[error("too many failed or waiting logins; try again in {} s", retry_after.as_secs())]
    Throttled { retry_after: Duration },
    #[error("the OpenID Connect provider is unavailable: {0}")]
    Provider(String),
    #[error("this gateway has no single sign-on: it takes --oidc-client-id")]
    NoSignOn,
    #[error("the sign-on has failed: {0}")]
    SignOn(String),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Db(#[from] DbError),
    #[error("{0}")]
    Config(#[from] ConfigError),
}

impl From<IdentityError> for AuthError {
    fn from(error: IdentityError) -> Self {
        match error {
            IdentityError::InvalidCredentials => Self::InvalidCredentials,
            IdentityError::NoPermissions => Self::NoPermissions,
            IdentityError::TokenInvalid => Self::TokenInvalid,
            IdentityError::TokenExpired => Self::TokenExpired,
            IdentityError::TokenRevoked => Self::TokenRevoked,
            IdentityError::Forbidden(why) => Self::Forbidden(why),
            IdentityError::Throttled { retry_after } => Self::Throttled { retry_after },
            IdentityError::Provider(why) => Self::Provider(why),
            IdentityError::NoSignOn => Self::NoSignOn,
            IdentityError::SignOn(why) => Self::SignOn(why),
            IdentityError::Engine(error) => Self::Engine(error),
            IdentityError::Db(error) => Self::Db(error),
            IdentityError::Config(error) => Self::Config(error),
            IdentityError::Invalid(why) => Self::BadCall(why),
        }
    }
}

impl From<PolicyError> for AuthError {
    fn from(error: PolicyError) -> Self {
        match error {
            PolicyError::NoPermissions => Self::NoPermissions,
            PolicyError::TokenExpired => Self::TokenExpired,
            PolicyError::TokenRevoked => Self::TokenRevoked,
            PolicyError::Forbidden(why) => Self::Forbidden(why),
            PolicyError::Denied(denied) => Self::Denied(denied),
            PolicyError::BadCall(why) => Self::BadCall(why),
            PolicyError::Engine(error) => Self::Engine(error),
            PolicyError::Db(error) => Self::Db(error),
        }
    }
}

impl From<AdminError> for AuthError {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::Db(error) => Self::Db(error),
            other => Self::Config(ConfigError(other.to_string())),
        }
    }
}

impl Principal {
    pub fn check_live(&self) -> Result<(), AuthError> {
        self.check_token().map_err(|lapse| IdentityError::from(lapse).into())
    }
}

impl Authorized {
    pub fn into_pinning(self, minions: Target, auth: &Auth) -> Self {
        auth.policy.calls.pinning(&self, minions)
    }
}

impl Admin {
    pub async fn rules(&self) -> Result<Rules, DbError> {
        policy::read_rules(self.db()).await
    }
}

#[derive(Clone)]
pub struct Auth {
    pub identity: Arc<Identity>,
    pub policy: Arc<Policy>,
}

impl Auth {
    pub async fn start(
        settings: &AuthSettings,
        master: Option<Arc<MasterConfig>>,
        masters: Arc<Masters>,
        engine: Arc<dyn AuthEngine>,
        keyring: Keyring,
        tasks: &Tasks,
    ) -> Result<Self, AuthError> {
        let master = master.as_deref();
        let (identity, stand_ins) =
            Identity::start(settings, master, masters.clone(), engine.clone(), keyring, tasks).await?;
        let policy = Policy::start(master, masters, engine, stand_ins, tasks).await?;
        Ok(Self { identity, policy })
    }

    pub fn check_right(&self, principal: &Principal, right: Right, what: &str) -> Result<(), AuthError> {
        Ok(policy::check_right(principal, right, what)?)
    }

    pub async fn authenticate(&self, token: &str, from: IpAddr) -> Result<Principal, AuthError> {
        Ok(self.identity.tokens.authenticate(token, from).await?)
    }

    pub async fn authenticate_salt_token(&self, token: &str, from: IpAddr) -> Result<Principal, AuthError> {
        Ok(self.identity.tokens.authenticate_salt_token(token, from).await?)
    }

    pub async fn login(
        &self,
        username: &str,
        password: &Secret,
        eauth: Option<&str>,
        master: Option<&MasterName>,
        from: IpAddr,
    ) -> Result<Session, AuthError> {
        Ok(self.identity.sessions.login(username, password, eauth, master, from).await?)
    }

    pub async fn confirm_password(&self, caller: &Principal, password: &Secret, from: IpAddr) -> Result<(), AuthError> {
        Ok(self.identity.sessions.confirm_password(caller, password, from).await?)
    }

    pub async fn check_password(
        &self,
        username: &str,
        password: &Secret,
        eauth: Option<&str>,
        from: IpAddr,
    ) -> Result<Principal, AuthError> {
        Ok(self.identity.sessions.check_password(username, password, eauth, from).await?)
    }

    pub fn with_password(&self, session: &Session, password: &Secret) -> Principal {
        self.identity.sessions.with_password(session, password)
    }

    pub async fn logout(&self, principal: &Principal) -> Result<(), AuthError> {
        Ok(self.identity.sessions.logout(principal).await?)
    }

    pub fn sign_on_provider(&self) -> Option<String> {
        self.identity.sign_ons.provider()
    }

    pub async fn begin_sign_on(&self, redirect: Option<Url>) -> Result<(Invitation, String), AuthError> {
        Ok(self.identity.sign_ons.begin(redirect).await?)
    }

    pub async fn finish_sign_on(
        &self,
        ticket: &str,
        callback: Option<Callback>,
        from: IpAddr,
    ) -> Result<Progress<Session>, AuthError> {
        Ok(self.identity.sign_ons.finish(ticket, callback, from).await?)
    }

    pub async fn delegate(&self, principal: &Principal) -> Result<Delegation, AuthError> {
        Ok(self.identity.delegations.delegate(principal).await?)
    }

    pub async fn delegate_to(&self, user: &User, master: &MasterName) -> Result<(Delegation, Principal), AuthError> {
        Ok(self.identity.delegations.delegate_to(user, master).await?)
    }

    pub async fn adopt(&self, master: &MasterName, delegation: &Delegation) -> Option<Delegation> {
        self.identity.delegations.adopt(master, delegation).await
    }

    pub async fn resume_on(
        &self,
        master: &MasterName,
        delegation: &Delegation,
        support: Support,
    ) -> Result<Principal, AuthError> {
        Ok(self.identity.delegations.resume_on(master, delegation, support).await?)
    }

    pub async fn resume(&self, delegation: &Delegation, support: Support) -> Result<Principal, AuthError> {
        Ok(self.identity.delegations.resume(delegation, support).await?)
    }

    pub fn check_not_ended(&self, delegation: &Delegation) -> Result<(), AuthError> {
        Ok(self.identity.delegations.check_not_ended(delegation)?)
    }

    pub fn admin_for(&self, caller: &Principal) -> Admin {
        self.identity.accounts.admin_for(caller)
    }

    pub async fn record_account_changes(&self) -> Result<(), DbError> {
        self.identity.accounts.record_changes().await
    }

    pub async fn ensure_admin(&self, password: Option<Secret>, generate: bool) -> Result<Option<Secret>, AuthError> {
        Ok(self.identity.accounts.ensure_admin(password, generate).await?)
    }

    pub fn are_one_person(&self, caller: &Principal, earlier: &User, holders: &[User]) -> bool {
        self.identity.accounts.are_one_person(caller, earlier, holders)
    }

    pub fn reload(&self, master_dir: Option<&Path>) -> Vec<ConfigError> {
        self.identity.directories.reload(master_dir)
    }

    pub async fn permissions_of(&self, user: &User, groups: &[String]) -> Result<Vec<Value>, AuthError> {
        Ok(self.identity.directories.permissions_of(user, groups).await?)
    }

    pub async fn authorize(&self, principal: &Principal, call: Call) -> Result<Authorized, AuthError> {
        Ok(self.policy.calls.authorize(principal, call).await?)
    }

    pub async fn authorize_at_once(&self, principal: &Principal, call: Call) -> Result<Authorized, AuthError> {
        Ok(self.policy.calls.authorize_at_once(principal, call).await?)
    }

    pub async fn authorize_wave(&self, owner: &Principal, call: Call, total: usize) -> Result<Wave, AuthError> {
        Ok(self.policy.calls.authorize_wave(owner, call, total).await?)
    }

    pub async fn authorize_check(&self, owner: &Principal, check: Call) -> Result<Authorized, AuthError> {
        Ok(self.policy.calls.authorize_check(owner, check).await?)
    }

    pub async fn check_permission(&self, principal: &Principal, call: Call) -> Result<(), AuthError> {
        Ok(self.policy.calls.check_permission(principal, call).await?)
    }

    pub async fn has_permission(&self, principal: &Principal, call: Call) -> Result<(), AuthError> {
        Ok(self.policy.calls.has_permission(principal, call).await?)
    }

    pub async fn check_ahead(&self, principal: &Principal, call: &Call) -> Result<(), AuthError> {
        Ok(self.policy.calls.check_ahead(principal, call).await?)
    }

    pub async fn explain(
        &self,
        user: User,
        perms: Vec<Value>,
        call: Call,
    ) -> Result<Result<Vec<String>, String>, AuthError> {
        Ok(self.policy.calls.explain(user, perms, call).await?)
    }

    pub fn on_master(&self, principal: &Principal, master: &MasterName) -> Result<Principal, AuthError> {
        Ok(self.policy.reach.on_master(principal, master)?)
    }

    pub fn on_masters(
        &self,
        principal: &Principal,
        choice: Option<&MasterChoice>,
    ) -> Result<Vec<Principal>, AuthError> {
        Ok(self.policy.reach.on_masters(principal, choice)?)
    }

    pub async fn check_enabled(
        &self,
        principal: &Principal,
        call: &Call,
        check: impl Fn(&EnabledClients) -> Result<(), String>,
    ) -> Result<(), String> {
        self.policy.reach.check_enabled(principal, call, check).await
    }

    pub async fn minions_in_reach(&self, principal: &Principal) -> Result<Option<BTreeSet<String>>, AuthError> {
        Ok(self.policy.reach.minions_in_reach(principal).await?)
    }

    pub async fn where_may_run(
        &self,
        user: &Principal,
        master: Option<&MasterName>,
        call: &Call,
    ) -> Option<BTreeSet<String>> {
        self.policy.reach.where_may_run(user, master, call).await
    }

    pub fn knows_of_all_minions(&self, user: &Principal) -> bool {
        self.policy.reach.knows_of_all_minions(user)
    }

    pub fn may_run_anything(&self, user: &Principal, master: Option<&MasterName>) -> bool {
        self.policy.reach.may_run_anything(user, master)
    }

    pub async fn latest_rules(&self) -> Arc<Rules> {
        self.policy.rules.latest().await
    }

    pub async fn replace_rules(
        &self,
        caller: &Principal,
        document: &Value,
        may_replace: impl Fn(i64) -> bool,
    ) -> Result<Option<i64>, AuthError> {
        Ok(self.policy.rules.replace(caller, document, may_replace).await?)
    }
}
