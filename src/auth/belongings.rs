//! What an account owns or has saved, for whoever is about to remove it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Account, Delegation, KEY};
use crate::{
    db::{Db, DbError, select},
    model::Owner,
};

/// Each by its name, and a rollout by its jid.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Belongings {
    /// Without their owner these run no more calls, until an admin takes them over.
    pub stacks: Vec<String>,
    /// Those that have not ended. They stop without their owner.
    pub rollouts: Vec<String>,
    /// These belong to the gateway, and go on.
    pub actions: Vec<String>,
    /// These belong to the gateway, and go on.
    pub webhooks: Vec<String>,
    /// The API keys that it has made, which go on working.
    pub keys: Vec<String>,
}

impl Belongings {
    /// A command on the host has no running gateway to ask, so this reads the other modules' tables.
    pub(super) async fn of(db: &Db, account: &Account, all: &[Account]) -> Result<Self, DbError> {
        let stacks =
            "SELECT name, delegation FROM stacks JOIN stack_definitions ON stack = id WHERE NOT deleted ORDER BY name";
        let names = |rows: Vec<(String, String)>| {
            let is_own = |json: &str| serde_json::from_str::<Delegation>(json).is_ok_and(|own| own.is_of(account));
            rows.into_iter().filter(|(_, delegation)| is_own(delegation)).map(|(name, _)| name).collect()
        };
        let rollouts: Vec<(String, String)> =
            select!(db, "SELECT jid, owner FROM rollouts WHERE phase IS NOT NULL AND owner IS NOT NULL ORDER BY jid")?;
        let is_owner = |json: &str| serde_json::from_str::<Owner>(json).is_ok_and(|owner| owner == account.owner());
        let is_made = |key: &&Account| {
            key.user.eauth == KEY && key.made_by.as_ref() == Some(&account.user) && key.created_at >= account.created_at
        };
        Ok(Self {
            stacks: names(select!(db, stacks)?),
            rollouts: rollouts.into_iter().filter(|(_, owner)| is_owner(owner)).map(|(jid, _)| jid).collect(),
            actions: names(select!(db, "SELECT name, delegation FROM actions ORDER BY name")?),
            webhooks: names(select!(db, "SELECT name, delegation FROM webhooks ORDER BY name")?),
            keys: all.iter().filter(is_made).map(|key| key.user.name.clone()).collect(),
        })
    }
}
