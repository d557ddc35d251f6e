//! What an account owns or has saved, for whoever is about to remove it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{account::Account, delegation::Delegation, eauths::KEY};
use crate::{
    db::{Db, DbError, FromRow, Row, from_json, sql},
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

/// A stack, an action, a webhook or a rollout.
struct OwnedRow {
    name: String,
    /// JSON: a [`Delegation`], or of a rollout an [`Owner`].
    owner: String,
}

impl FromRow for OwnedRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { name: row.get("name")?, owner: row.get("owner")? })
    }
}

async fn names(db: &Db, select: &'static str, is_owner: impl Fn(&str) -> bool) -> Result<Vec<String>, DbError> {
    let rows: Vec<OwnedRow> = sql(select).all(db).await?;
    Ok(rows.into_iter().filter(|row| is_owner(&row.owner)).map(|row| row.name).collect())
}

impl Belongings {
    /// A command on the host has no running gateway to ask, so this reads the other modules' tables.
    pub(super) async fn of(db: &Db, account: &Account, all: &[Account]) -> Result<Self, DbError> {
        const STACKS: &str = "SELECT name, delegation AS owner FROM stacks JOIN stack_definitions ON stack = id
                              WHERE NOT deleted ORDER BY name";
        const ROLLOUTS: &str =
            "SELECT jid AS name, owner FROM rollouts WHERE phase IS NOT NULL AND owner IS NOT NULL ORDER BY jid";
        let has_delegated = |json: &str| from_json::<Delegation>(json).is_ok_and(|own| own.is_of(account));
        let is_owner = |json: &str| from_json::<Owner>(json).is_ok_and(|owner| owner == account.owner());
        let has_made = |key: &&Account| {
            key.user.eauth == KEY && key.made_by.as_ref() == Some(&account.user) && key.created_at >= account.created_at
        };
        Ok(Self {
            stacks: names(db, STACKS, has_delegated).await?,
            rollouts: names(db, ROLLOUTS, is_owner).await?,
            actions: names(db, "SELECT name, delegation AS owner FROM actions ORDER BY name", has_delegated).await?,
            webhooks: names(db, "SELECT name, delegation AS owner FROM webhooks ORDER BY name", has_delegated).await?,
            keys: all.iter().filter(has_made).map(|key| key.user.name.clone()).collect(),
        })
    }
}
