//! Where an owner's permissions come from, in the form in which that is stored.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::grant::{Basis, Grant};
use crate::model::{Timestamp, User};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredBasis {
    /// The account's id.
    Account(String),
    Groups(Vec<String>),
    Perms(Vec<Value>),
    /// Permissions that no later change to the user touches, and when their account was made.
    Saved {
        perms: Vec<Value>,
        account: Option<Timestamp>,
        /// Of a key, which may be removed while its action goes on.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        holders: Vec<User>,
    },
}

impl StoredBasis {
    pub fn of(grant: &Grant) -> Self {
        match &grant.basis {
            Basis::Account(account) => Self::Account(account.stored.id.clone()),
            Basis::Groups(groups) => Self::Groups(groups.clone()),
            Basis::Module => Self::Perms(grant.acl.perms().to_vec()),
            Basis::Saved(_) => Self::saved(grant),
        }
    }

    pub fn saved(grant: &Grant) -> Self {
        Self::Saved {
            perms: grant.acl.perms().to_vec(),
            account: grant.owner().account,
            holders: grant.holders.to_vec(),
        }
    }
}

/// The newest login of an owner whose groups only a login shows.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LastLogin {
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub basis: StoredBasis,
}

impl LastLogin {
    /// `None` for a grant that says nothing of a user's groups.
    pub fn of(grant: &Grant) -> Option<Self> {
        let says_nothing = matches!(grant.basis, Basis::Account(_)) || grant.single_use;
        let expires_at = grant.expires_at.filter(|_| !says_nothing)?;
        Some(Self { issued_at: grant.issued_at, expires_at, basis: StoredBasis::of(grant) })
    }

    /// A slightly later expiry is not worth a write: a script may log in for each call.
    pub fn supersedes(&self, known: &Self) -> bool {
        let lasts_longer = self.expires_at.since(known.expires_at) > self.expires_at.since(self.issued_at) / 10;
        self.issued_at >= known.issued_at && (self.basis != known.basis || lasts_longer)
    }
}
