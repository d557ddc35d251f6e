//! The decisions that hang on which minions a target means. Only the replica beside a master can tell that, so any
//! other asks it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    authorized::Authorized,
    decision::{Decision, decide, resolve_all},
    error::PolicyError,
    narrow::{hosts_meant, narrow},
    rules::Survey,
    survey::survey,
};
use crate::{
    cluster::{Masters, Request},
    engine::{EngineError, Inventory},
    identity::{
        Principal,
        acl::{Acl, Matching},
    },
    model::{Call, Map, MasterName, Target, User},
};

/// Above a ping through syndics.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Minions {
    pub engine: Arc<dyn Inventory>,
    pub masters: Arc<Masters>,
    nodegroups: Map,
}

/// When a call is to go to exactly the minions that were checked.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Narrowing {
    /// The call is not sent yet.
    Never,
    /// The master checks the call too.
    WhereNeeded,
    Always,
}

impl Minions {
    pub fn start(engine: Arc<dyn Inventory>, masters: Arc<Masters>, nodegroups: Map) -> Arc<Self> {
        let minions = Arc::new(Self { engine, masters, nodegroups });
        let rpc = &minions.masters.rpc;
        rpc.serve::<CheckCall>(&minions);
        rpc.serve::<SurveyCall>(&minions);
        rpc.serve::<ResolveAny>(&minions);
        minions
    }

    /// Decides a call by the caller's permissions. Gives the target to publish in the place of the call's own, if any.
    pub async fn check(
        self: &Arc<Self>,
        caller: &Principal,
        call: &Call,
        narrowing: Narrowing,
    ) -> Result<Option<Target>, PolicyError> {
        let acl = caller.acl();
        let needs_minions = || acl.check(call).is_ok_and(|pending| !pending.targets().is_empty());
        if caller.master() == self.masters.own() || !needs_minions() {
            return self.check_here(caller.user(), acl, call, narrowing).await;
        }
        let request = CheckCall {
            user: caller.user().clone(),
            perms: acl.perms().to_vec(),
            call: call.clone().into(),
            narrowing,
        };
        match self.ask(caller.master(), request).await? {
            Checked::Allowed { narrowed } => Ok(narrowed),
            Checked::Forbidden(why) => Err(PolicyError::Forbidden(why)),
            Checked::BadCall(why) => Err(PolicyError::BadCall(why)),
        }
    }

    /// Tries the rules' targets on the minions of a call to one master.
    pub async fn survey(
        self: &Arc<Self>,
        part: &Authorized,
        targets: Vec<Target>,
    ) -> Result<Option<Survey>, EngineError> {
        let call = Box::new(Call { target: part.target().cloned(), ..part.call().clone() });
        let request = SurveyCall { call, targets };
        match part.principal().master() {
            own if own == self.masters.own() => request.answer(self.clone(), None).await,
            other => self.ask(other, request).await,
        }
    }

    /// The minions of a master that any of the targets means.
    pub async fn of_any(
        self: &Arc<Self>,
        master: &MasterName,
        targets: Vec<&Target>,
    ) -> Result<BTreeSet<String>, EngineError> {
        self.ask(master, ResolveAny { targets: targets.into_iter().cloned().collect() }).await
    }

    async fn ask<R: Request<Server = Self>>(
        self: &Arc<Self>,
        master: &MasterName,
        request: R,
    ) -> Result<R::Reply, EngineError> {
        self.masters.ask(self, &master.clone().into(), request).await.map_err(EngineError::harmless)
    }

    /// For a call to this replica's master.
    async fn check_here(
        &self,
        user: &User,
        acl: &Acl,
        call: &Call,
        narrowing: Narrowing,
    ) -> Result<Option<Target>, PolicyError> {
        let engine = &self.engine;
        let nodegroups = &self.nodegroups;
        let roster = OnceCell::new();
        let resolve = |target: Target| {
            let roster = &roster;
            async move {
                let Some(ssh) = &call.options.ssh else { return engine.resolve_everywhere(&target).await };
                hosts_meant(&target, nodegroups, roster.get_or_try_init(|| engine.roster(ssh)).await?).await
            }
        };
        let Decision { entries, minions } = decide(user, acl, call, resolve).await?;
        let Some(minions) = minions.filter(|_| narrowing != Narrowing::Never) else { return Ok(None) };
        if call.options.ssh.is_some() {
            return Ok(Some(Target::list(minions)));
        }
        // Of several functions, or a function and an option, the master checks only one. Below a syndic it checks none.
        if narrowing == Narrowing::Always || entries.len() > 1 || self.has_syndics() {
            return Ok(Some(Box::pin(narrow(user, acl, call, minions, nodegroups, resolve)).await?));
        }
        Ok(None)
    }

    fn has_syndics(&self) -> bool {
        self.masters.capabilities(self.masters.own()).syndic_wait.is_some()
    }
}

#[derive(Serialize, Deserialize)]
struct CheckCall {
    user: User,
    perms: Vec<Value>,
    call: Box<Call>,
    narrowing: Narrowing,
}

#[derive(Serialize, Deserialize)]
enum Checked {
    Allowed { narrowed: Option<Target> },
    Forbidden(String),
    BadCall(String),
}

impl Request for CheckCall {
    const NAME: &'static str = "check call";
    type Server = Minions;
    type Reply = Checked;

    async fn answer(self, here: Arc<Minions>, _: Option<u8>) -> Result<Checked, EngineError> {
        let acl = Acl::new(self.perms, Matching::of(&self.user.eauth));
        match here.check_here(&self.user, &acl, &self.call, self.narrowing).await {
            Ok(narrowed) => Ok(Checked::Allowed { narrowed }),
            Err(PolicyError::Engine(error)) => Err(error),
            Err(PolicyError::BadCall(why)) => Ok(Checked::BadCall(why)),
            Err(other) => Ok(Checked::Forbidden(other.to_string())),
        }
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

#[derive(Serialize, Deserialize)]
struct SurveyCall {
    call: Box<Call>,
    targets: Vec<Target>,
}

impl Request for SurveyCall {
    const NAME: &'static str = "survey call";
    type Server = Minions;
    type Reply = Option<Survey>;

    async fn answer(self, here: Arc<Minions>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        survey(&*here.engine, &here.nodegroups, here.has_syndics(), &self.call, self.targets).await
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

#[derive(Serialize, Deserialize)]
struct ResolveAny {
    targets: Vec<Target>,
}

impl Request for ResolveAny {
    const NAME: &'static str = "resolve any";
    type Server = Minions;
    type Reply = BTreeSet<String>;

    async fn answer(self, here: Arc<Minions>, _: Option<u8>) -> Result<Self::Reply, EngineError> {
        let engine = &here.engine;
        let resolve = |target| async move { engine.resolve(&target).await };
        Ok(resolve_all(self.targets.iter().collect(), resolve).await?.into_values().flatten().collect())
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}
