//! What only the replica beside a master can say of that master's users and minions, and how to ask it from any other.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Acl, Auth, AuthError, Delegation, Matching, Support, principal::Basis};
use crate::{
    cluster,
    engine::{EngineError, SaltToken},
    model::{Call, MasterAddress, Secret, Target, User},
};

/// Above the master's own limit for a login, and above a ping through syndics.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Gives `Option<SaltToken>`. With an empty eauth, the master's config picks one.
    Login {
        user: User,
        #[serde(serialize_with = "Secret::write_exposed")]
        password: Secret,
    },
    /// Gives `Option<SaltToken>`.
    LookUp(#[serde(serialize_with = "Secret::write_exposed")] Secret),
    Forget(#[serde(serialize_with = "Secret::write_exposed")] Secret),
    /// Gives `Option<Rights>`.
    Rights(SaltToken),
    /// Gives `Result<Option<Target>, Refusal>`: see [`Auth::check_minions`].
    Check {
        user: User,
        perms: Vec<Value>,
        call: Box<Call>,
        narrowing: Narrowing,
    },
    /// Gives the minions that any of these targets means.
    Reach(Vec<Target>),
    /// Gives `Result<Vec<Value>, Refusal>`: the permissions that [`Auth::resume`] finds.
    Resume(Delegation, Support),
    /// Gives `Option<Survey>`.
    Survey {
        call: Box<Call>,
        targets: Vec<Target>,
    },
}

/// When a call is to go to exactly the minions that were checked.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Narrowing {
    /// The call is not sent yet.
    Never,
    /// The master checks the call too.
    WhereNeeded,
    Always,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Rights {
    perms: Vec<Value>,
    /// `None` where an eauth module gave the permissions.
    groups: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Refusal {
    Forbidden(String),
    BadCall(String),
}

impl From<Refusal> for AuthError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forbidden(why) => Self::Forbidden(why),
            Refusal::BadCall(why) => Self::BadCall(why),
        }
    }
}

type Reply = Result<Value, EngineError>;

fn reply<T: Serialize>(value: T) -> Reply {
    serde_json::to_value(value).map_err(|error| EngineError::Unanswered(error.to_string()))
}

impl cluster::Request for Request {
    const NAME: &'static str = "auth";
    type Server = super::Inner;
    type Reply = Value;

    async fn answer(self, server: Arc<super::Inner>, _: Option<u8>) -> Reply {
        Auth(server).answer(self).await
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

impl Auth {
    pub(super) fn serve_other_replicas(&self) {
        self.0.masters.rpc.serve::<Request>(&self.0);
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        master: &MasterAddress,
        request: Request,
    ) -> Result<T, EngineError> {
        let answer = self.0.masters.ask(&self.0, master, request).await.map_err(EngineError::harmless)?;
        serde_json::from_value(answer).map_err(|error| EngineError::Unavailable(error.to_string()))
    }

    async fn answer(&self, request: Request) -> Reply {
        let engine = &self.0.engine;
        let external = self.external();
        match request {
            Request::Login { user, password } => {
                let eauth = Some(user.eauth.as_str()).filter(|eauth| !eauth.is_empty());
                match eauth
                    .or(external.default_eauth_for(&user.name))
                    .filter(|eauth| external.directory(eauth).is_some())
                {
                    Some(eauth) => reply(engine.login(eauth, &user.name, &password).await?),
                    None => reply(()),
                }
            }
            Request::LookUp(token) => reply(engine.look_up(&token).await?),
            Request::Forget(token) => reply(engine.forget(&token).await?),
            Request::Rights(token) => reply(external.rights(&token).map(|(acl, basis)| Rights {
                perms: acl.perms().to_vec(),
                groups: if let Basis::Groups(groups) = basis { Some(groups) } else { None },
            })),
            Request::Check { user, perms, call, narrowing } => reply(
                match self.check_minions(&user, &Acl::new(perms, Matching::of(&user.eauth)), &call, narrowing).await {
                    Ok(narrowed) => Ok::<Option<Target>, _>(narrowed),
                    Err(AuthError::Engine(error)) => return Err(error),
                    Err(AuthError::BadCall(why)) => Err(Refusal::BadCall(why)),
                    Err(other) => Err(Refusal::Forbidden(other.to_string())),
                },
            ),
            Request::Resume(delegation, support) => reply(match self.resume(&delegation, support).await {
                Ok(owner) => Ok(owner.perms().to_vec()),
                Err(error @ (AuthError::Db(_) | AuthError::TokenRevoked)) => {
                    return Err(EngineError::Unavailable(error.to_string()));
                }
                Err(other) => Err(Refusal::Forbidden(other.to_string())),
            }),
            Request::Survey { call, targets } => reply(self.survey_here(&call, targets).await?),
            Request::Reach(targets) => reply::<BTreeSet<String>>(self.reach_here(&targets).await?),
        }
    }

    /// What a Salt token's user may do, by their own master's `external_auth`.
    pub(super) async fn rights(
        &self,
        master: &MasterAddress,
        token: &SaltToken,
    ) -> Result<(Arc<Acl>, Basis), AuthError> {
        let rights = if master.name == *self.0.masters.own() {
            self.external().rights(token)
        } else {
            let rights: Option<Rights> = self.ask(master, Request::Rights(token.clone())).await?;
            rights.map(|Rights { perms, groups }| {
                (Arc::new(Acl::new(perms, Matching::Salt)), groups.map_or(Basis::Module, Basis::Groups))
            })
        };
        rights.ok_or(AuthError::NoPermissions)
    }
}
