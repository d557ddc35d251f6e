//! The masters as a viewer sees them.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    JobError,
    history::History,
    tracker::{Description, requests},
};
use crate::{
    audit,
    identity::Principal,
    model::{Call, Client, MasterChoice, MasterName},
};

/// Longer than a master may take to answer a ping and tell its version of Salt.
const DESCRIBED_WITHIN: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Master)]
pub struct MasterReport {
    pub name: MasterName,
    pub status: MasterStatus,
    /// Why it is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
    /// `null` for the embedded engine, and where the master does not tell.
    #[schema(required)]
    pub salt_version: Option<String>,
    /// How many replicas run beside it.
    pub replicas: usize,
    /// How many accepted minions you may know of. `null` while no replica runs beside it.
    #[schema(required)]
    pub minions: Option<usize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MasterStatus {
    Up,
    Down,
}

impl MasterReport {
    pub fn is_up(&self) -> bool {
        matches!(self.status, MasterStatus::Up)
    }
}

impl History {
    pub async fn masters(self: &Arc<Self>, viewer: &Principal) -> Result<Vec<MasterReport>, JobError> {
        let every = MasterChoice::One(MasterName::several());
        self.tracker.masters.catch_up(Some(&every)).await;
        let all = self.policy.reach.on_masters(viewer, Some(&every))?;
        Ok(join_all(all.iter().map(|there| self.master(there))).await)
    }

    async fn master(&self, viewer: &Principal) -> MasterReport {
        let address = viewer.master().clone().into();
        let described = tokio::time::timeout(DESCRIBED_WITHIN, self.tracker.ask(&address, requests::Describe));
        let (described, minions) = tokio::join!(described, self.accepted_in_reach(viewer));
        let (status, reason, salt_version) = match described {
            Ok(Ok(Description { salt_version })) => (MasterStatus::Up, None, salt_version),
            Ok(Err(error)) => (MasterStatus::Down, Some(error.harmless().to_string()), None),
            Err(_) => (MasterStatus::Down, Some("it does not answer".into()), None),
        };
        let replicas = self.tracker.masters.routes(&address).len();
        let minions = minions.ok().map(|minions| minions.len());
        MasterReport { name: address.name, status, reason, salt_version, replicas, minions }
    }

    /// Takes a master out of `*`. That cuts off its minions, so it takes the right to delete their keys.
    pub async fn forget_master(&self, caller: &Principal, name: &MasterName) -> Result<(), JobError> {
        let there = self
            .policy
            .reach
            .on_master(caller, name)
            .map_err(|_| JobError::NotFound(format!("master {:.255?}", &**name)))?;
        self.policy.calls.check_permission(&there, Call::new(Client::Wheel, "key.delete", vec!["*".into()])).await?;
        if !self.tracker.masters.routes(&name.clone().into()).is_empty() {
            return Err(JobError::Conflict(format!("a saltgate beside {name} is running: stop it first")));
        }
        audit::act(caller, "forget master", name);
        Ok(self.tracker.masters.forget(name).await?)
    }
}
