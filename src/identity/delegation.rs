//! The stored name of whoever a stack, a rollout, an action or a webhook acts for.

use serde::{Deserialize, Serialize};

use super::{account::Account, last_login::StoredBasis, principal::Principal};
use crate::model::{Owner, Timestamp, User};

/// Names an owner. It holds no secret, and its JSON form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    pub(super) user: User,
    #[serde(flatten)]
    pub(super) basis: StoredBasis,
    /// The start and the end of the login that showed `basis`, if that was for one request. Such a login is not stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) single_use: Option<(Timestamp, Timestamp)>,
    /// It ends if an admin ends the user's sessions at or after this time. A saver's has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) since: Option<Timestamp>,
    /// Who has asked for the action that goes by these rights. It ends with their account, and with their sessions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) asker: Option<Owner>,
}

/// Who else stands behind a call that goes by an owner's rights.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Support {
    Nobody,
    /// The owner's last login counts even after it has expired.
    Approver,
    /// Someone who may make the call themselves has asked for it. It also goes on after the owner's sessions were
    /// ended.
    Sponsor,
}

impl Delegation {
    pub fn user(&self) -> &User {
        &self.user
    }

    /// For the conversion of a stack or a rollout that was stored without `since`. `time` is when that began.
    pub fn or_since(self, time: Timestamp) -> Self {
        Self { since: self.since.or(Some(time)), ..self }
    }

    /// The saver of an action or a webhook, as the owner of what that does by itself.
    pub fn saver(&self) -> Owner {
        let account = if let StoredBasis::Saved { account, .. } = self.basis { account } else { Some(Timestamp::ZERO) };
        Owner { user: self.user.clone(), account }
    }

    pub(super) fn is_of(&self, account: &Account) -> bool {
        match &self.basis {
            StoredBasis::Account(id) => *id == account.id,
            StoredBasis::Saved { .. } => self.saver() == account.owner(),
            StoredBasis::Groups(_) | StoredBasis::Perms(_) => false,
        }
    }

    /// The permissions that the saver of an action or a webhook has now, for good.
    pub fn saved_by(saver: &Principal) -> Self {
        Self {
            user: saver.user().clone(),
            basis: StoredBasis::saved(&saver.grant),
            single_use: None,
            since: None,
            asker: None,
        }
    }
}
