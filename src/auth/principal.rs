//! Someone who has proved who they are.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Acl, AuthError, account::LiveAccount};
use crate::{
    engine::{Credential, EngineError},
    model::{Timestamp, User},
};

/// What one token stands for. All requests that carry the token share it.
#[derive(Debug)]
pub(super) struct Grant {
    pub user: User,
    pub acl: Arc<Acl>,
    pub basis: Basis,
    pub credential: Credential,
    pub issued_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// What a logout revokes.
    pub session: Option<String>,
    pub signer: Option<Signer>,
    /// When the master was last asked whether it knows the Salt token.
    pub vouched_at: Mutex<Timestamp>,
    /// It said no.
    pub forgotten: AtomicBool,
    /// Its Salt token was made for one request, and nobody else has it.
    pub disposable: bool,
    pub ended: CancellationToken,
}

/// Where a user's permissions come from.
#[derive(Debug)]
pub(super) enum Basis {
    Account(Arc<LiveAccount>),
    /// The entries for the user's name and these groups, in `external_auth` or the OIDC file.
    Groups(Vec<String>),
    /// The master's eauth module, which put them in the Salt token.
    Module,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Signer {
    Own(i64),
    /// The fingerprint of a key of the OIDC provider.
    Provider(String),
}

impl Grant {
    /// One that goes by the master's key, from now on and for ever.
    pub fn new(user: User, acl: Arc<Acl>, basis: Basis) -> Self {
        Self {
            credential: Credential::MasterKey { user: user.name.clone() },
            user,
            acl,
            basis,
            issued_at: Timestamp::now(),
            expires_at: None,
            session: None,
            signer: None,
            vouched_at: Mutex::new(Timestamp::now()),
            forgotten: AtomicBool::new(false),
            disposable: false,
            ended: CancellationToken::new(),
        }
    }

    pub fn of_account(account: Arc<LiveAccount>) -> Self {
        let expires_at = account.stored.expires_at;
        Self { expires_at, ..Self::new(account.stored.user.clone(), account.acl(), Basis::Account(account)) }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub fn check_standing(&self, now: Timestamp) -> Result<(), AuthError> {
        if self.has_expired(now) {
            Err(AuthError::TokenExpired)
        } else if self.forgotten.load(Relaxed) {
            Err(EngineError::TokenUnknown.into())
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug)]
pub struct Principal {
    pub(super) grant: Arc<Grant>,
    pub(super) address: Option<IpAddr>,
}

impl Principal {
    pub fn user(&self) -> &User {
        &self.grant.user
    }

    pub fn perms(&self) -> &[Value] {
        self.grant.acl.perms()
    }

    pub fn issued_at(&self) -> Timestamp {
        self.grant.issued_at
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.grant.expires_at
    }

    /// Where the request came from. A stack that goes on by itself has no address.
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    pub fn sees_everyone(&self) -> bool {
        self.grant.acl.sees_everyone()
    }

    /// Whether a job, event or stack of this owner is visible.
    pub fn sees(&self, owner: Option<&User>) -> bool {
        self.sees_everyone() || owner == Some(self.user())
    }

    pub fn may_post_returns(&self) -> bool {
        self.grant.acl.may_post_returns()
    }

    pub fn may_fire_events(&self) -> bool {
        self.grant.acl.may_fire_events()
    }

    /// Resolves when the token expires or is revoked, or when its user or key is changed or removed.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        // The wall clock decides, and it may be stepped while this sleeps.
        const LONGEST_SLEEP: Duration = Duration::from_secs(60);
        let grant = self.grant.clone();
        async move {
            while !grant.ended.is_cancelled() && !grant.has_expired(Timestamp::now()) {
                let left = grant.expires_at.map_or(LONGEST_SLEEP, |end| end.since(Timestamp::now()));
                let _ = tokio::time::timeout(left.min(LONGEST_SLEEP), grant.ended.cancelled()).await;
            }
        }
    }
}

/// Enough to act for a user after their login has ended. It holds no secret, and its JSON form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    pub(super) user: User,
    #[serde(flatten)]
    pub(super) basis: StoredBasis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredBasis {
    /// The account's id.
    Account(String),
    Groups(Vec<String>),
    Perms(Vec<Value>),
}
