//! Authorizes calls. Nothing else can construct an [`Authorized`].

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use tokio::sync::OnceCell;

use super::{
    Acl, Auth, AuthError, EnabledClients, Principal, Right,
    acl::{Denial, Refusal, Resolved, unchecked_by_master},
    audit,
    narrow::{hosts_meant, narrow},
    principal::{Basis, Grant},
    remote::{self, Narrowing, Request},
};
use crate::{
    engine::{Credential, EngineError},
    model::{
        Batch, Call, Client, Expression, MasterAddress, MasterChoice, MasterName, Target, TargetType, User,
        rollout::Approvals,
    },
    salt::{arguments, listed_minions, plan::Pin, reboot},
};

/// A call that its caller's permissions and the rules allow.
#[derive(Clone, Debug)]
pub struct Authorized {
    call: Call,
    principal: Principal,
    narrowed: Option<Target>,
    left_to_master: bool,
    parts: Vec<(MasterName, Result<Authorized, EngineError>)>,
}

impl Authorized {
    /// As the user gave it, but for the batch and the approvals that rules have set.
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn credential(&self) -> &Credential {
        &self.principal.grant.credential
    }

    /// Where it goes, unless it has [parts](Self::parts). A Salt token is known only to the peer that made it.
    pub fn master(&self) -> MasterAddress {
        self.principal.grant.master.clone().unwrap_or_else(|| self.principal.master().clone().into())
    }

    /// Of a call to several masters: the call on each, or why that master cannot take it.
    pub fn parts(&self) -> &[(MasterName, Result<Self, EngineError>)] {
        &self.parts
    }

    /// Whether the check is still to come, from the master. Nothing may be done for such a call without the master.
    pub fn is_left_to_master(&self) -> bool {
        self.left_to_master
    }

    /// What to publish to. Where saltgate is the only check, that is exactly the minions that were checked.
    pub fn target(&self) -> Option<&Target> {
        self.narrowed.as_ref().or(self.call.target.as_ref())
    }

    /// The call on each master that it goes to.
    pub(super) fn sent(&self) -> Vec<&Self> {
        if self.parts.is_empty() { vec![self] } else { self.parts.iter().flat_map(|(_, part)| part).collect() }
    }

    /// Sends nothing to a master. With only one, that refuses the call.
    pub(super) fn fail_on(&mut self, master: &MasterName, error: EngineError) -> Result<(), EngineError> {
        let Some((_, part)) = self.parts.iter_mut().find(|(own, _)| own == master) else { return Err(error) };
        *part = Err(error);
        Ok(())
    }

    pub(super) fn set_target(&mut self, master: &MasterName, target: Target) {
        match self.parts.iter_mut().find(|(own, _)| own == master) {
            Some((_, part)) => part.iter_mut().for_each(|part| part.narrowed = Some(target.clone())),
            None => self.narrowed = Some(target),
        }
    }

    /// `None` leaves the batch as it is. Of two numbers of approvals the higher holds.
    pub(super) fn restrict(&mut self, batch: Option<Batch>, approvals: Option<Approvals>) {
        self.parts.iter_mut().flat_map(|(_, part)| part).for_each(|part| part.restrict(batch, approvals.clone()));
        let options = &mut self.call.options;
        options.batch = batch.or(options.batch);
        options.rollout.approvals =
            options.rollout.approvals.take().into_iter().chain(approvals).max_by_key(|own| own.needed);
    }

    /// Whoever may run states may test them, though a limit on their arguments does not list `test`.
    pub fn into_test_run(mut self) -> Self {
        self.call.kwarg.insert("test".into(), true.into());
        self.call.options.ret.clear();
        self
    }

    /// saltgate's own job beside the test run of this call, on some of its minions. It goes by the master's key.
    pub fn into_pinning(self, minions: Target, auth: &Auth) -> Self {
        let grant = Grant::new(self.principal.user().clone(), Acl::unlimited().into(), Basis::Module);
        let grant = Grant { master: Some(self.master()), ..grant };
        let principal =
            Principal::new(grant.into(), None, &auth.0.masters).on_behalf_of(self.principal.owner().clone());
        let call = Call { target: Some(minions), ..Pin::call(&self.call) };
        Self { call, principal, narrowed: None, left_to_master: false, parts: Vec::new() }
    }

    /// Leaves out, on each master, those of a list's minions that are not named for it.
    pub fn keep_only(&mut self, minions: &BTreeMap<MasterName, BTreeSet<String>>) {
        for (master, part) in &mut self.parts {
            let listed = part.iter().filter_map(Self::target).flat_map(listed_minions);
            let kept = Vec::from_iter(listed.filter(|id| minions.get(master).is_some_and(|own| own.contains(id))));
            part.iter_mut().for_each(|part| part.narrowed = Some(Target::list(kept.clone())));
        }
    }
}

/// A part of a rollout that may be sent, on the rules' present terms.
pub struct Wave {
    /// No rollout itself.
    pub call: Authorized,
    /// How many of the rollout's minions may be at work at a time.
    pub most: Option<usize>,
    pub approvals: Option<Approvals>,
}

/// Why a call is allowed.
#[derive(Default)]
pub struct Decision {
    /// Each function, with the index of the entry that permits it.
    pub entries: Vec<(String, usize)>,
    /// The target's minions, where the user is limited to some.
    pub minions: Option<BTreeSet<String>>,
}

pub(super) type Minions = Result<BTreeSet<String>, EngineError>;

/// Decides a call. `resolve` is asked only where the user is limited to some minions.
pub async fn decide<F: Future<Output = Minions>>(
    user: &User,
    acl: &Acl,
    call: &Call,
    resolve: impl Fn(Target) -> F,
) -> Result<Decision, AuthError> {
    let forbid = |what: &str, why: &str| {
        AuthError::Forbidden(match &call.target {
            Some(target) => format!("{user} may not run {what} on '{target}': {why}"),
            None => format!("{user} may not run the {} function {what}: {why}", call.client),
        })
    };
    let denied = |Denial { what, why }| forbid(&what, why);
    let pending = acl.check(call).map_err(|refusal| match refusal {
        Refusal::Malformed(why) => AuthError::BadCall(why),
        Refusal::Denied(denial) => denied(denial),
    })?;
    let targets = pending.targets();
    let Some(target) = call.target.as_ref().filter(|_| !targets.is_empty()) else {
        let entries = pending.check_minions(&BTreeSet::new(), &Resolved::new()).map_err(denied)?;
        return Ok(Decision { entries, minions: None });
    };
    let minions = match resolve(target.clone()).await {
        Ok(minions) if minions.is_empty() => Err(EngineError::NoMinions.into()),
        Err(error @ EngineError::Unresolvable(_)) => Err(forbid(&call.fun.to_string(), &error.to_string())),
        other => other.map_err(AuthError::from),
    }?;
    // Below syndics, resolving the same target again would take a second ping.
    let resolve = |scope: Target| {
        let own = (scope.to_string() == target.to_string() && is_compound_too(target)).then(|| minions.clone());
        let resolve = &resolve;
        async move { if let Some(own) = own { Ok(own) } else { resolve(scope).await } }
    };
    let entries = pending.check_minions(&minions, &resolve_all(targets, resolve).await?).map_err(denied)?;
    Ok(Decision { entries, minions: Some(minions) })
}

/// Whether a target means the same as the compound target of the same text.
fn is_compound_too(target: &Target) -> bool {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*?._-".contains(&byte));
    target.tgt_type == TargetType::Glob
        && matches!(&target.tgt, Expression::Text(text) if is_plain(text) && text.contains(['*', '?']))
}

/// A permission whose target cannot be resolved covers no minion.
pub(super) async fn resolve_all<'a, F: Future<Output = Minions>>(
    targets: Vec<&'a Target>,
    resolve: impl Fn(Target) -> F,
) -> Result<Resolved<'a>, EngineError> {
    let mut resolved = Resolved::new();
    for target in targets {
        if resolved.contains_key(target) {
            continue;
        }
        let minions = match resolve(target.clone()).await {
            Err(EngineError::BadTarget(_) | EngineError::Unresolvable(_) | EngineError::NoMinions) => BTreeSet::new(),
            other => other?,
        };
        resolved.insert(target, minions);
    }
    Ok(resolved)
}

impl Auth {
    pub async fn authorize(&self, principal: &Principal, call: Call) -> Result<Authorized, AuthError> {
        self.admit_call(principal, call, true, None).await
    }

    /// For a caller who cannot wait for an approval.
    pub async fn authorize_at_once(&self, principal: &Principal, call: Call) -> Result<Authorized, AuthError> {
        let allowed = self.authorize(principal, call).await?;
        let Some(approvals) = &allowed.call.options.rollout.approvals else { return Ok(allowed) };
        Err(AuthError::Denied(super::rules::Denied::without_approval(approvals, &allowed.call)))
            .inspect_err(audit_denial(principal, &allowed.call))
    }

    /// For some of a rollout's minions. The rules count all of its `total`.
    pub async fn authorize_wave(&self, owner: &Principal, call: Call, total: usize) -> Result<Wave, AuthError> {
        let mut call = self.admit_call(owner, call, true, Some(total)).await?;
        let approvals = std::mem::take(&mut call.call.options.rollout).approvals;
        Ok(Wave { most: call.call.options.batch.take().map(|batch| batch.size(total)), approvals, call })
    }

    /// For one try of a rollout's check. The rules have allowed it with its wave, and a freeze that begins meanwhile
    /// must not fail the minions that are at work.
    pub async fn authorize_check(&self, owner: &Principal, check: Call) -> Result<Authorized, AuthError> {
        let audit = audit_denial(owner, &check);
        self.check_everywhere(owner, check, true).await.inspect_err(audit)
    }

    /// The ACL and then the rules, for a call and for its check.
    async fn admit_call(
        &self,
        principal: &Principal,
        call: Call,
        is_sent: bool,
        total: Option<usize>,
    ) -> Result<Authorized, AuthError> {
        let admit = async |call: Call| {
            let audit = audit_denial(principal, &call);
            let allowed = self.check_everywhere(principal, call, is_sent).await.inspect_err(&audit)?;
            self.enforce(allowed, total).await.inspect_err(audit)
        };
        let mut allowed = admit(call).await?;
        if let Some(mut check) = allowed.call.of_check() {
            check.options.batch = allowed.call.options.batch;
            let options = Box::pin(admit(check)).await?.call.options;
            allowed.restrict(options.batch, options.rollout.approvals);
        }
        allowed.call.options.rollout.reboot_within = reboot::wait_of(&allowed.call);
        Ok(allowed)
    }

    /// For an act that takes the permission for a call, and makes none. No rule binds it.
    pub async fn check_permission(&self, principal: &Principal, call: Call) -> Result<(), AuthError> {
        let audit = audit_denial(principal, &call);
        self.has_permission(principal, call).await.inspect_err(audit)
    }

    /// The same, where a refusal only keeps something out of sight, and so is not audited.
    pub async fn has_permission(&self, principal: &Principal, call: Call) -> Result<(), AuthError> {
        for call in [call.of_check(), Some(call)].into_iter().flatten() {
            let allowed = self.check_everywhere(principal, call, true).await?;
            // A master that could not be asked has allowed nothing.
            allowed.parts.into_iter().try_for_each(|(_, part)| part.map(drop))?;
        }
        Ok(())
    }

    pub fn check_right(&self, principal: &Principal, right: Right, what: &str) -> Result<(), AuthError> {
        principal.check_live()?;
        if principal.has(right) {
            return Ok(());
        }
        let why = format!("{} may not {what}: that takes the permission {{'@saltgate': [{right}]}}", principal.user());
        audit::denial(principal, what, &why);
        Err(AuthError::Forbidden(why))
    }

    /// For a call that will be authorized later, when the minions that it names may exist.
    pub async fn check_ahead(&self, principal: &Principal, call: &Call) -> Result<(), AuthError> {
        self.admit_call(principal, call.clone(), false, None).await.map(drop)
    }

    /// The caller on a master that they name.
    pub fn on_master(&self, principal: &Principal, master: &MasterName) -> Result<Principal, AuthError> {
        let elsewhere = || {
            AuthError::Forbidden(format!("{} is a user of the master {} alone", principal.user(), principal.master()))
        };
        let there = principal.on(master).ok_or_else(elsewhere)?;
        let unknown =
            || AuthError::BadCall(format!("master: none is called {:.255?}; /v1/masters lists them", &**master));
        self.0.masters.profile(master).map(|_| there).ok_or_else(unknown)
    }

    /// The caller on each master that a choice means. `*` means those on which they have any permission.
    pub fn on_masters(
        &self,
        principal: &Principal,
        choice: Option<&MasterChoice>,
    ) -> Result<Vec<Principal>, AuthError> {
        let chosen: Vec<_> = match choice {
            None => vec![principal.clone()],
            Some(MasterChoice::One(name)) if name.is_several() => {
                let all = self.0.masters.names().into_iter().filter_map(|name| principal.on(&name));
                all.filter(|there| !there.acl.is_empty()).collect()
            }
            Some(MasterChoice::One(name)) => vec![self.on_master(principal, name)?],
            Some(MasterChoice::List(names)) if names.is_empty() => {
                return Err(AuthError::BadCall("master: the list is empty".into()));
            }
            Some(MasterChoice::List(names)) => BTreeSet::from_iter(names)
                .into_iter()
                .map(|name| self.on_master(principal, name))
                .collect::<Result<_, _>>()?,
        };
        if chosen.is_empty() { Err(AuthError::NoPermissions) } else { Ok(chosen) }
    }

    /// Has `check` judge the `netapi_enable_clients` of each master that a call is for. It comes before the call is
    /// authorized, so it also learns of masters that are new.
    pub async fn check_enabled(
        &self,
        principal: &Principal,
        call: &Call,
        check: impl Fn(&EnabledClients) -> Result<(), String>,
    ) -> Result<(), String> {
        self.0.masters.catch_up(call.master.as_ref()).await;
        // A master that cannot be chosen is refused when the call is authorized.
        let masters = self.on_masters(principal, call.master.as_ref()).unwrap_or_default();
        let mut profiles = masters.iter().filter_map(|there| self.0.masters.profile(there.master()));
        profiles
            .try_for_each(|profile| check(&EnabledClients::read(profile.settings.as_ref()).map_err(|error| error.0)?))
    }

    /// A refusal on one master refuses the whole call. A master that cannot be asked fails only its own part.
    pub(super) async fn check_everywhere(
        &self,
        principal: &Principal,
        call: Call,
        is_sent: bool,
    ) -> Result<Authorized, AuthError> {
        let mut callers = self.on_masters(principal, call.master.as_ref())?;
        if !call.master.as_ref().is_some_and(MasterChoice::is_fan_out) {
            return self.check(&callers.swap_remove(0), call, is_sent).await;
        }
        let checks = callers.iter().map(|there| Box::pin(self.check(there, call.clone(), is_sent)));
        let mut parts = Vec::new();
        for (there, outcome) in callers.iter().zip(join_all(checks).await) {
            let part = match outcome {
                Ok(part) => Ok(part),
                Err(AuthError::Engine(error)) if !matches!(error, EngineError::BadTarget(_)) => Err(error),
                Err(AuthError::Forbidden(why)) => {
                    return Err(AuthError::Forbidden(format!("on {}, {why}", there.master())));
                }
                Err(other) => return Err(other),
            };
            parts.push((there.master().clone(), part));
        }
        Ok(Authorized { call, principal: principal.clone(), narrowed: None, left_to_master: false, parts })
    }

    async fn check(&self, principal: &Principal, call: Call, is_sent: bool) -> Result<Authorized, AuthError> {
        let grant = &principal.grant;
        let narrowing = match grant.credential {
            _ if !is_sent => Narrowing::Never,
            Credential::MasterKey { .. } => Narrowing::Always,
            _ => Narrowing::WhereNeeded,
        };
        let narrowed = match self.decide(principal, &call, narrowing).await {
            Err(AuthError::Forbidden(_)) if grant.master_decides && is_sent => return leave_to_master(principal, call),
            Err(AuthError::Forbidden(why)) if grant.login_expired && is_sent => {
                return Err(AuthError::Forbidden(format!(
                    "the last login of {} has expired, so their present groups and permissions are not known; they \
                     can log in and retry. Without them, {why}",
                    grant.user
                )));
            }
            other => other?,
        };
        Ok(Authorized { call, principal: principal.clone(), narrowed, left_to_master: false, parts: Vec::new() })
    }

    async fn decide(
        &self,
        principal: &Principal,
        call: &Call,
        narrowing: Narrowing,
    ) -> Result<Option<Target>, AuthError> {
        let grant = &principal.grant;
        let acl = &principal.acl;
        principal.check_live()?;
        let needs_minions = || acl.check(call).is_ok_and(|pending| !pending.targets().is_empty());
        if principal.master() == self.0.masters.own() || !needs_minions() {
            return self.check_minions(&grant.user, acl, call, narrowing).await;
        }
        let user = grant.user.clone();
        let perms = acl.perms().to_vec();
        let call = Box::new(call.clone());
        let master = principal.master().clone().into();
        let check = Request::Check { user, perms, call, narrowing };
        Ok(Box::pin(self.ask::<Result<_, remote::Refusal>>(&master, check)).await??)
    }

    /// Decides a call to this replica's master. Gives the target to publish in the place of the call's own, if any.
    pub(super) async fn check_minions(
        &self,
        user: &User,
        acl: &Acl,
        call: &Call,
        narrowing: Narrowing,
    ) -> Result<Option<Target>, AuthError> {
        let engine = &self.0.engine;
        let nodegroups = &self.0.nodegroups;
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

    pub(super) fn has_syndics(&self) -> bool {
        self.0.masters.capabilities(self.0.masters.own()).syndic_wait.is_some()
    }
}

fn audit_denial<'a>(principal: &'a Principal, call: &Call) -> impl Fn(&AuthError) + use<'a> {
    let what = format!("{} {}", call.client, call.fun);
    move |error| {
        if !matches!(error, AuthError::Engine(_)) {
            audit::denial(principal, &what, &error.to_string());
        }
    }
}

/// For a caller whose permissions only the master knows. What the master would not check is refused.
fn leave_to_master(principal: &Principal, mut call: Call) -> Result<Authorized, AuthError> {
    if let Some(unchecked) = unchecked_by_master(&call) {
        return Err(AuthError::Forbidden(format!(
            "{} may not run {} with a password: only the master knows their permissions, and it does not check {unchecked}",
            principal.user(),
            call.fun
        )));
    }
    if call.client == Client::Local {
        // The master would check a keyword in `arg` as a positional argument.
        let (positional, mut keywords) = arguments::parse_as_minion(&call.arg);
        keywords.extend(call.kwarg);
        call.arg = positional;
        call.kwarg = keywords;
    }
    Ok(Authorized { call, principal: principal.clone(), narrowed: None, left_to_master: true, parts: Vec::new() })
}
