//! An authenticated caller.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Acl, AuthError, Right, account::LiveAccount};
use crate::{
    cluster::Masters,
    engine::{Credential, EngineError},
    model::{Call, Event, Load, MasterAddress, MasterName, Owner, Target, TargetType, Timestamp, User},
};

/// The identity and permissions behind one token. All requests that carry the token share it.
#[derive(Debug)]
pub(super) struct Grant {
    pub user: User,
    pub acl: Arc<Acl>,
    pub basis: Basis,
    /// Of a key, as in [`super::Account::holders`].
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
}

/// Where a user's permissions come from.
#[derive(Debug)]
pub(super) enum Basis {
    Account(Arc<LiveAccount>),
    /// The entries for the user's name and these groups, in `external_auth` or the OIDC file.
    Groups(Vec<String>),
    /// The master's eauth module, which put them in the Salt token.
    Module,
    /// What the saver of an action or a webhook had at that time. It has their account's mark, as in [`Owner`].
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

    /// Under this the user's logins are kept. One name on two masters is two users.
    pub fn login_key(&self) -> User {
        login_key(&self.user, self.master.as_ref().map(|master| &master.name))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub fn check_valid(&self, now: Timestamp) -> Result<(), AuthError> {
        if self.has_expired(now) {
            Err(AuthError::TokenExpired)
        } else if self.forgotten.load(Relaxed) {
            Err(EngineError::TokenUnknown.into())
        } else {
            Ok(())
        }
    }
}

pub(super) fn login_key(user: &User, master: Option<&MasterName>) -> User {
    master.map_or_else(|| user.clone(), |master| User::new(master.qualify(&user.eauth), &user.name))
}

/// A caller on one master: at first their own, or else that of the replica that took the request.
#[derive(Clone, Debug)]
pub struct Principal {
    pub(super) grant: Arc<Grant>,
    pub(super) address: Option<IpAddr>,
    /// Whom the calls belong to.
    owner: Arc<Owner>,
    holders: Arc<[User]>,
    /// Set where that is someone who has asked for an action that goes by these rights.
    pub(super) asked_at: Option<Timestamp>,
    /// Of an owner who is not there: the start of the session in which they left their work.
    pub(super) left_since: Option<Timestamp>,
    action: Option<Arc<str>>,
    master: MasterName,
    /// Whose a job or an event is that names no master: the only one's, or else that of all.
    unnamed_master: MasterName,
    /// What holds on that master.
    pub(super) acl: Arc<Acl>,
}

impl Principal {
    pub(super) fn new(grant: Arc<Grant>, address: Option<IpAddr>, masters: &Masters) -> Self {
        let master = grant.master.as_ref().map_or(masters.own(), |own| &own.name).clone();
        Self {
            acl: grant.acl.on(&master),
            owner: grant.owner().into(),
            holders: grant.holders.clone(),
            asked_at: None,
            left_since: None,
            action: None,
            unnamed_master: masters.only().cloned().unwrap_or_else(MasterName::several),
            master,
            grant,
            address,
        }
    }

    /// `None` for a user of another master.
    pub fn on(&self, master: &MasterName) -> Option<Self> {
        self.may_be_on(master).then(|| Self { acl: self.grant.acl.on(master), master: master.clone(), ..self.clone() })
    }

    /// On the master that a job names, if it names one.
    pub(super) fn on_master_of(&self, master: Option<&MasterName>) -> Option<Self> {
        self.on(master.unwrap_or(&self.unnamed_master))
    }

    /// Lends these rights to someone who runs an action.
    pub fn lent_to(self, asker: &Self) -> Self {
        Self {
            owner: asker.owner.clone(),
            holders: asker.holders.clone(),
            asked_at: Some(asker.session_began_at()),
            address: asker.address,
            ..self
        }
    }

    /// Has calls by these rights belong to the owner of a rollout.
    pub fn on_behalf_of(self, owner: Owner) -> Self {
        Self { owner: owner.into(), ..self }
    }

    /// Its calls are runs of this action.
    pub fn in_action(self, action: Option<&str>) -> Self {
        Self { action: action.map(Into::into), ..self }
    }

    pub fn action(&self) -> Option<&str> {
        self.action.as_deref()
    }

    /// Whom a job belongs to.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// That owner's name, which the rules judge and the audit trail shows.
    pub fn requester(&self) -> &User {
        &self.owner.user
    }

    /// Where the requester is a key: everyone who was shown a token of it.
    pub fn holders(&self) -> &[User] {
        &self.holders
    }

    /// An end of the user's sessions from this time on stops the work that they leave behind.
    pub(super) fn session_began_at(&self) -> Timestamp {
        let of_session = || self.grant.session.is_some().then_some(self.grant.issued_at);
        self.left_since.or_else(of_session).unwrap_or_else(Timestamp::now)
    }

    pub fn master(&self) -> &MasterName {
        &self.master
    }

    pub fn is_masters_user(&self) -> bool {
        self.grant.master.is_some()
    }

    fn may_be_on(&self, master: &MasterName) -> bool {
        self.grant.master.as_ref().is_none_or(|own| own.name == *master)
    }

    /// Those of [`Principal::perms`] that hold on this master.
    pub fn perms_here(&self) -> &[Value] {
        self.acl.perms()
    }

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

    /// On this master.
    pub fn sees_everyone(&self) -> bool {
        self.acl.sees_everyone()
    }

    pub fn owns(&self, owner: Option<&Owner>, begun_at: Timestamp) -> bool {
        owner.is_some_and(|owner| self.owner.owns(owner, begun_at))
    }

    pub fn owns_job(&self, load: &Load) -> bool {
        self.owns(load.owner().as_ref(), load.started_at)
    }

    /// Whether everyone's jobs, events and stacks of that master are visible.
    pub fn sees_everyone_on(&self, master: Option<&MasterName>) -> bool {
        self.sees(false, master)
    }

    /// Whether a job, an event or a stack of that master is visible.
    pub fn sees(&self, is_own: bool, master: Option<&MasterName>) -> bool {
        match Some(master.unwrap_or(&self.unnamed_master)).filter(|master| **master != self.master) {
            None => is_own || self.sees_everyone(),
            Some(other) => self.may_be_on(other) && (is_own || self.grant.acl.on(other).sees_everyone()),
        }
    }

    pub fn sees_job(&self, load: &Load) -> bool {
        self.sees(self.owns_job(load), load.master.as_ref())
    }

    pub fn sees_event(&self, event: &Event) -> bool {
        self.sees(self.owns(event.owner.as_ref(), event.begun_at()), event.master.as_ref())
    }

    /// The targets whose minions they may know of, on this master. `None` for all minions.
    pub fn reach(&self) -> Option<Vec<&Target>> {
        self.acl.reach()
    }

    /// The targets on which they may run a function with no arguments, on this master. `None` for all minions.
    pub fn reach_of(&self, fun: &str) -> Option<Vec<&Target>> {
        match self.acl.check(&Call::local(Target::new("*", TargetType::Glob), fun, Vec::new())) {
            Ok(pending) => Some(pending.targets()).filter(|targets| !targets.is_empty()),
            Err(_) => Some(Vec::new()),
        }
    }

    /// It covers all masters, so an entry under `@master` does not give it.
    pub fn has(&self, right: Right) -> bool {
        self.grant.acl.has(right)
    }

    pub fn rights(&self) -> Vec<String> {
        self.grant.acl.rights().cloned().collect()
    }

    pub fn has_more_than_rights(&self) -> bool {
        self.grant.acl.has_more_than_rights()
    }

    pub fn may_run(&self, action: &str) -> bool {
        self.grant.acl.may_run(action)
    }

    /// Of an owner: whether they may see and do more than is known, since their last login has expired.
    pub fn has_login_expired(&self) -> bool {
        self.grant.login_expired
    }

    pub fn may_post_returns(&self) -> bool {
        self.acl.may_post_returns()
    }

    pub fn may_fire_events(&self) -> bool {
        self.acl.may_fire_events()
    }

    /// A principal may have been held for a while: through a slow body, or a list of calls.
    pub fn check_live(&self) -> Result<(), AuthError> {
        self.grant.check_valid(Timestamp::now())?;
        if self.grant.ended.is_cancelled() { Err(AuthError::TokenRevoked) } else { Ok(()) }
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
