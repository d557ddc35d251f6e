//! A master's own users. Only the replica beside that master can check their passwords and tokens, and read their
//! permissions, so any other asks it.

use std::{path::Path, sync::Arc, time::Duration};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    acl::{Acl, Matching},
    error::IdentityError,
    external_auth::ExternalAuth,
    grant::{Basis, Grant},
    keyring::Keyring,
};
use crate::{
    cluster::{Masters, Request},
    config::ConfigError,
    engine::{Credential, Eauth, EngineError, SaltToken, salt::MasterConfig},
    model::{MasterAddress, Secret, User},
};

/// Above the master's own limit for a login.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct MasterEauth {
    engine: Arc<dyn Eauth>,
    masters: Arc<Masters>,
    keyring: Keyring,
    external: RwLock<Arc<ExternalAuth>>,
}

impl MasterEauth {
    pub fn start(
        config: Option<&MasterConfig>,
        engine: Arc<dyn Eauth>,
        masters: Arc<Masters>,
        keyring: Keyring,
    ) -> Arc<Self> {
        let external = RwLock::new(ExternalAuth::new(config).into());
        let eauth = Arc::new(Self { engine, masters, keyring, external });
        let rpc = &eauth.masters.rpc;
        rpc.serve::<LogIn>(&eauth);
        rpc.serve::<LookUpToken>(&eauth);
        rpc.serve::<ForgetToken>(&eauth);
        rpc.serve::<FindRights>(&eauth);
        eauth
    }

    /// Of this replica's master.
    pub fn external(&self) -> Arc<ExternalAuth> {
        self.external.read().clone()
    }

    pub fn is_own(&self, master: &MasterAddress) -> bool {
        master.name == *self.masters.own()
    }

    /// Reads `external_auth` again, and blocks. After an error the old one holds.
    pub fn reload(&self, master_dir: &Path) -> Result<(), ConfigError> {
        let old = self.external();
        let new = ExternalAuth::new(Some(&MasterConfig::load(master_dir)?));
        // A mistake that was there at the start must not keep every later change out.
        if let Some(problem) = new.problems.iter().find(|problem| !old.problems.contains(problem)) {
            return Err(ConfigError(problem.clone()));
        }
        *self.external.write() = new.into();
        Ok(())
    }

    /// With an empty eauth, the master's config picks one. `None` for a wrong password.
    pub async fn log_in(
        self: &Arc<Self>,
        master: &MasterAddress,
        user: User,
        password: Secret,
    ) -> Result<Option<SaltToken>, EngineError> {
        self.ask(master, LogIn { user, password }).await
    }

    pub async fn look_up(
        self: &Arc<Self>,
        master: &MasterAddress,
        token: Secret,
    ) -> Result<Option<SaltToken>, EngineError> {
        self.ask(master, LookUpToken { token }).await
    }

    pub async fn look_up_here(&self, token: &Secret) -> Result<Option<SaltToken>, EngineError> {
        self.engine.look_up(token).await
    }

    /// Deletes the grant's Salt token from its master, if it has one.
    pub async fn forget(self: &Arc<Self>, grant: &Grant) {
        if let (Credential::Token(token), Some(master)) = (&grant.credential, &grant.master) {
            self.forget_token(master, token.clone()).await;
        }
    }

    pub async fn forget_token(self: &Arc<Self>, master: &MasterAddress, token: Secret) {
        if let Err(error) = self.ask(master, ForgetToken { token }).await {
            tracing::warn!(%error, "a Salt token stays on the master until it expires");
        }
    }

    /// A Salt token and the token of saltgate's that holds it are one session: a logout ends both.
    pub async fn grant(self: &Arc<Self>, master: &MasterAddress, salt: &SaltToken) -> Result<Grant, IdentityError> {
        let (acl, basis) = self.rights(master, salt).await?;
        Ok(Grant {
            session: Some(self.keyring.digest("session", salt.token.expose().as_bytes())),
            credential: Credential::Token(salt.token.clone()),
            master: Some(master.clone()),
            issued_at: salt.start,
            expires_at: Some(salt.expire),
            ..Grant::new(User::new(&salt.eauth, &salt.name), acl, basis)
        })
    }

    /// What a Salt token's user may do, by their own master's `external_auth`.
    pub async fn rights(
        self: &Arc<Self>,
        master: &MasterAddress,
        token: &SaltToken,
    ) -> Result<(Arc<Acl>, Basis), IdentityError> {
        let rights = if self.is_own(master) {
            self.external().rights(token)
        } else {
            self.ask(master, FindRights { token: token.clone() }).await?.map(|Rights { perms, groups }| {
                (Arc::new(Acl::new(perms, Matching::Salt)), groups.map_or(Basis::Module, Basis::Groups))
            })
        };
        rights.ok_or(IdentityError::NoPermissions)
    }

    async fn ask<R: Request<Server = Self>>(
        self: &Arc<Self>,
        master: &MasterAddress,
        request: R,
    ) -> Result<R::Reply, EngineError> {
        self.masters.ask(self, master, request).await.map_err(EngineError::harmless)
    }
}

#[derive(Serialize, Deserialize)]
struct LogIn {
    user: User,
    #[serde(serialize_with = "Secret::write_exposed")]
    password: Secret,
}

impl Request for LogIn {
    const NAME: &'static str = "log in";
    type Server = MasterEauth;
    type Reply = Option<SaltToken>;

    async fn answer(self, here: Arc<MasterEauth>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        let external = here.external();
        let named = Some(self.user.eauth.as_str()).filter(|eauth| !eauth.is_empty());
        match named.or(external.default_eauth_for(&self.user.name)) {
            Some(eauth) if external.directory(eauth).is_some() => {
                here.engine.login(eauth, &self.user.name, &self.password).await
            }
            _ => Ok(None),
        }
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

#[derive(Serialize, Deserialize)]
struct LookUpToken {
    #[serde(serialize_with = "Secret::write_exposed")]
    token: Secret,
}

impl Request for LookUpToken {
    const NAME: &'static str = "look up token";
    type Server = MasterEauth;
    type Reply = Option<SaltToken>;

    async fn answer(self, here: Arc<MasterEauth>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        here.look_up_here(&self.token).await
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

#[derive(Serialize, Deserialize)]
struct ForgetToken {
    #[serde(serialize_with = "Secret::write_exposed")]
    token: Secret,
}

impl Request for ForgetToken {
    const NAME: &'static str = "forget token";
    type Server = MasterEauth;
    type Reply = ();

    async fn answer(self, here: Arc<MasterEauth>, _: Option<u8>) -> Result<(), EngineError> {
        here.engine.forget(&self.token).await
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

#[derive(Serialize, Deserialize)]
struct FindRights {
    token: SaltToken,
}

#[derive(Serialize, Deserialize)]
struct Rights {
    perms: Vec<Value>,
    /// `None` where an eauth module gave the permissions.
    groups: Option<Vec<String>>,
}

impl Request for FindRights {
    const NAME: &'static str = "find rights";
    type Server = MasterEauth;
    type Reply = Option<Rights>;

    async fn answer(self, here: Arc<MasterEauth>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        Ok(here.external().rights(&self.token).map(|(acl, basis)| Rights {
            perms: acl.perms().to_vec(),
            groups: if let Basis::Groups(groups) = basis { Some(groups) } else { None },
        }))
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}
