//! What a verified token stands for.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{account::LiveAccount, acl::Acl, error::Lapse};
use crate::{
    engine::Credential,
    model::{MasterAddress, MasterName, Owner, Timestamp, User},
};

/// The identity and permissions behind one token. All requests that carry the token share it.
#[derive(Debug)]
pub(super) struct Grant {
    pub user: User,
    pub acl: Arc<Acl>,
    pub basis: Basis,
    /// Of a key: everyone who was shown a token of it.
    pub holders: Arc<[User]>,
    pub credential: Credential,
    /// Of a user of a master's eauth: the one master that they see and act on.
    pub master: Option<MasterAddress>,
    pub issued_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// What a logout revokes.
    pub session: Option<String>,
    pub signer: Option<Signer>,
    /// When the master was last asked whether it knows the Salt token.
    pub validated_at: Mutex<Timestamp>,
    /// The master no longer knows the Salt token.
    pub forgotten: AtomicBool,
    /// Its Salt token was made for one request, and nobody else has it.
    pub single_use: bool,
    /// The master may permit more than `acl`, and tells only by taking or refusing a call.
    pub master_decides: bool,
    /// Of a stack's owner whose last login has expired: `acl` lacks what only a login can show.
    pub login_expired: bool,
    pub ended: CancellationToken,
    /// Nothing is sent. Its receivers learn when the last holder has dropped the grant.
    pub alive: watch::Sender<()>,
}

/// Where a user's permissions come from.
#[derive(Debug)]
pub(super) enum Basis {
    Account(Arc<LiveAccount>),
    /// The entries for the user's name and these groups, in `external_auth` or the OIDC file.
    Groups(Vec<String>),
    /// The master's eauth module, which put them in the Salt token.
    Module,
    /// What the saver of an action or a webhook had when they saved it, and when their account was made.
    Saved(Option<Timestamp>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Signer {
    Own(i64),
    /// The fingerprint of a key of the OIDC provider.
    Provider(String),
}

impl Grant {
    /// A grant that uses the master's key, and does not expire.
    pub fn new(user: User, acl: Arc<Acl>, basis: Basis) -> Self {
        Self {
            credential: Credential::MasterKey { user: user.name.clone() },
            user,
            acl,
            basis,
            holders: Arc::default(),
            master: None,
            issued_at: Timestamp::now(),
            expires_at: None,
            session: None,
            signer: None,
            validated_at: Mutex::new(Timestamp::now()),
            forgotten: AtomicBool::new(false),
            single_use: false,
            master_decides: false,
            login_expired: false,
            ended: CancellationToken::new(),
            alive: watch::Sender::default(),
        }
    }

    pub fn of_account(account: Arc<LiveAccount>) -> Self {
        let expires_at = account.stored.expires_at;
        let holders = account.stored.holders().into();
        Self { expires_at, holders, ..Self::new(account.stored.user.clone(), account.acl(), Basis::Account(account)) }
    }

    pub fn owner(&self) -> Owner {
        let account = match &self.basis {
            Basis::Account(account) => Some(account.stored.created_at),
            Basis::Saved(account) => *account,
            Basis::Groups(_) | Basis::Module => None,
        };
        Owner { user: self.user.clone(), account }
    }

    /// The key under which the user's last login is kept. One name on two masters is two users.
    pub fn login_key(&self) -> User {
        login_key(&self.user, self.master.as_ref().map(|master| &master.name))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub fn check_valid(&self, now: Timestamp) -> Result<(), Lapse> {
        if self.has_expired(now) {
            Err(Lapse::Expired)
        } else if self.forgotten.load(Relaxed) {
            Err(Lapse::Forgotten)
        } else {
            Ok(())
        }
    }
}

pub(super) fn login_key(user: &User, master: Option<&MasterName>) -> User {
    master.map_or_else(|| user.clone(), |master| User::new(master.qualify(&user.eauth), &user.name))
}
