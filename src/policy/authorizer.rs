//! Holds each call to the caller's permissions and then to the rules.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{
    authorized::{Authorized, Wave},
    error::PolicyError,
    minions::{Minions, Narrowing},
    reach::Reach,
    rule_book::RuleBook,
    rules::{Denied, Limit, Rules, Subject, Survey},
    side_calls,
};
use crate::{
    audit,
    engine::{Credential, EngineError},
    identity::{Principal, StandIns, acl::unchecked_by_master},
    model::{
        ActionLink, Call, Client, Load, MasterChoice, MasterName, SideCall, Target, Timestamp, User, deploy::MINION,
    },
    salt::{arguments, listed_minions, plan::Pin, reboot, steps},
};

pub struct Authorizer {
    pub(super) reach: Arc<Reach>,
    pub(super) minions: Arc<Minions>,
    pub(super) rules: Arc<RuleBook>,
    pub(super) stand_ins: StandIns,
}

/// When a call is to be sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sending {
    Now,
    /// It will be authorized again then.
    Later,
}

impl Authorizer {
    pub async fn authorize(&self, principal: &Principal, call: Call) -> Result<Authorized, PolicyError> {
        self.admit_call(principal, call, Sending::Now, None).await
    }

    /// For a caller who cannot wait for an approval.
    pub async fn authorize_at_once(&self, principal: &Principal, call: Call) -> Result<Authorized, PolicyError> {
        let allowed = self.authorize(principal, call).await?;
        let Some(approvals) = &allowed.call.options.rollout.approvals else { return Ok(allowed) };
        Err(PolicyError::Denied(Denied::without_approval(approvals, &allowed.call)))
            .inspect_err(audit_denial(principal, &allowed.call))
    }

    /// For some of a rollout's minions. The rules count all of its `total`.
    pub async fn authorize_wave(&self, owner: &Principal, call: Call, total: usize) -> Result<Wave, PolicyError> {
        let mut call = self.admit_call(owner, call, Sending::Now, Some(total)).await?;
        let approvals = std::mem::take(&mut call.call.options.rollout).approvals;
        Ok(Wave { most: call.call.options.batch.take().map(|batch| batch.size(total)), approvals, call })
    }

    /// For a call in a minion's turn that has begun. The rules have allowed it with its wave, and a freeze that begins
    /// meanwhile must not fail the minions that are at work.
    pub async fn authorize_in_turn(&self, owner: &Principal, call: Call) -> Result<Authorized, PolicyError> {
        let audit = audit_denial(owner, &call);
        self.check_everywhere(owner, call, Sending::Now).await.inspect_err(audit)
    }

    /// The limits across jobs that bind any of these calls now. They are that job's, on `total` minions.
    pub fn limits_on(&self, load: &Load, calls: &[Call], total: usize) -> Vec<Limit> {
        let action = load.cause.action_link();
        let limits = |user| self.limits_for(&user, action.as_ref(), load.all_masters(), calls, total);
        load.requester().map(limits).unwrap_or_default()
    }

    /// The same, for calls that have no job yet.
    pub fn limits_for(
        &self,
        user: &User,
        action: Option<&ActionLink>,
        masters: &[MasterName],
        calls: &[Call],
        total: usize,
    ) -> Vec<Limit> {
        let rules = self.rules.current();
        if !rules.has_limits() {
            return Vec::new();
        }
        let all = Vec::from_iter(self.minions.masters.names());
        Limit::merge(calls.iter().flat_map(|call| {
            let masters = masters.iter().map(Some).collect();
            rules.candidates(&Subject { user, call, action, masters, now: Timestamp::now() }).limits(total, &all)
        }))
    }

    pub fn has_limits(&self) -> bool {
        self.rules.current().has_limits()
    }

    /// The rules' revision, if one of them is `exclusive`.
    pub fn exclusive_revision(&self) -> Option<i64> {
        let rules = self.rules.current();
        rules.has_exclusive().then_some(rules.revision)
    }

    /// saltgate's own job that pins what the test run of a call has shown, on some of its minions.
    pub fn pinning(&self, allowed: &Authorized, minions: Target) -> Authorized {
        let call = Call { target: Some(minions), ..Pin::call(&allowed.call) };
        Authorized::new(self.stand_ins.unlimited(&allowed.principal), call)
    }

    /// The ACL and then the rules, for a call and for those that it makes beside its job.
    async fn admit_call(
        &self,
        principal: &Principal,
        call: Call,
        sending: Sending,
        total: Option<usize>,
    ) -> Result<Authorized, PolicyError> {
        let has_side_calls = call.options.rollout.arguments().next().is_some();
        if has_side_calls {
            side_calls::check(&call).map_err(PolicyError::BadCall)?;
        }
        let mut allowed = self.admit(principal, call, sending, total).await?;
        if has_side_calls {
            Box::pin(self.admit_side_calls(principal, &mut allowed, sending, total)).await?;
        }
        allowed.call.options.rollout.reboot_within = reboot::wait_of(&allowed.call);
        Ok(allowed)
    }

    async fn admit(
        &self,
        principal: &Principal,
        call: Call,
        sending: Sending,
        total: Option<usize>,
    ) -> Result<Authorized, PolicyError> {
        let audit = audit_denial(principal, &call);
        let allowed = self.check_everywhere(principal, call, sending).await.inspect_err(&audit)?;
        self.enforce(allowed, total).await.inspect_err(audit)
    }

    /// What the rules ask of a check, a step or the rollback holds for the whole rollout.
    async fn admit_side_calls(
        &self,
        principal: &Principal,
        allowed: &mut Authorized,
        sending: Sending,
        total: Option<usize>,
    ) -> Result<(), PolicyError> {
        let rollout = allowed.call.clone();
        let ids = side_calls::ids_in_steps(&self.minions, allowed).await?;
        let mut each = rollout.side_calls(ids.first().map_or(MINION, String::as_str));
        // A step elsewhere is judged by the limits of all that runs on the job's own minions.
        each.sort_by_key(|side| side.is_elsewhere);
        for SideCall { name, mut call, is_elsewhere } in each {
            let named = |error| side_calls::naming(&name, is_elsewhere, error);
            call.options.batch = allowed.call.options.batch.filter(|_| !is_elsewhere);
            let side = match self.admit(principal, call, sending, total.filter(|_| !is_elsewhere)).await {
                Err(PolicyError::Engine(EngineError::NoMinions)) if sending == Sending::Later => continue,
                other => other.map_err(named)?,
            };
            if is_elsewhere {
                side_calls::check_unslowed(&name, &side, allowed).inspect_err(audit_denial(principal, &side.call))?;
                if sending == Sending::Now && total.is_none() {
                    side_calls::check_has_minions(&self.minions, &side, allowed).await.map_err(named)?;
                }
            }
            let options = side.call.options;
            allowed.restrict(options.batch, options.rollout.approvals);
            allowed.name_rules(options.rollout.rules);
            allowed.limits.extend(side.limits);
        }
        // A permission may limit the argument that has the id.
        for (position, step) in rollout.options.rollout.steps().enumerate().filter(|(_, step)| step.takes_id()) {
            let untargeted = Call { target: Some(Target::list([])), ..rollout.clone() };
            let callers = self.reach.on_masters(principal, untargeted.of_step(step, MINION).master.as_ref())?;
            for id in &ids {
                let call = untargeted.of_step(step, id);
                if callers.iter().any(|there| there.acl().check(&call).is_err()) {
                    let name = rollout.options.rollout.step_name(position);
                    let admitted = self.admit(principal, rollout.of_step(step, id), sending, total).await;
                    admitted.map_err(|error| side_calls::naming(&name, step.is_elsewhere(), error))?;
                }
                tokio::task::consume_budget().await;
            }
        }
        Ok(())
    }

    /// For an act that needs the permission for a call, but does not make that call. No rule binds it.
    pub async fn check_permission(&self, principal: &Principal, call: Call) -> Result<(), PolicyError> {
        let audit = audit_denial(principal, &call);
        self.has_permission(principal, call).await.inspect_err(audit)
    }

    /// As [`Self::check_permission`], where a refusal only keeps something out of sight, and so is not audited.
    pub async fn has_permission(&self, principal: &Principal, call: Call) -> Result<(), PolicyError> {
        let first = call.target.iter().flat_map(listed_minions).find(|id| steps::take_as_data(&call, id));
        let beside = call.side_calls(first.as_deref().unwrap_or(MINION));
        for call in beside.into_iter().map(|side| side.call).chain([call]) {
            let allowed = self.check_everywhere(principal, call, Sending::Now).await?;
            // A master that could not be asked has allowed nothing.
            allowed.parts.into_iter().try_for_each(|(_, part)| part.map(drop))?;
        }
        Ok(())
    }

    /// For a call that will be authorized later, when the minions that it names may exist.
    pub async fn check_ahead(&self, principal: &Principal, call: &Call) -> Result<(), PolicyError> {
        self.admit_call(principal, call.clone(), Sending::Later, None).await.map(drop)
    }

    /// A refusal on one master refuses the whole call. A master that cannot be asked fails only its own part.
    pub(super) async fn check_everywhere(
        &self,
        principal: &Principal,
        call: Call,
        sending: Sending,
    ) -> Result<Authorized, PolicyError> {
        let mut callers = self.reach.on_masters(principal, call.master.as_ref())?;
        if !call.master.as_ref().is_some_and(MasterChoice::is_fan_out) {
            return self.check(&callers.swap_remove(0), call, sending).await;
        }
        let checks = callers.iter().map(|there| Box::pin(self.check(there, call.clone(), sending)));
        let mut parts = Vec::new();
        for (there, outcome) in callers.iter().zip(join_all(checks).await) {
            let part = match outcome {
                Ok(part) => Ok(part),
                Err(PolicyError::Engine(error)) if !matches!(error, EngineError::BadTarget(_)) => Err(error),
                Err(PolicyError::Forbidden(why)) => {
                    return Err(PolicyError::Forbidden(format!("on {}, {why}", there.master())));
                }
                Err(other) => return Err(other),
            };
            parts.push((there.master().clone(), part));
        }
        Ok(Authorized { parts, ..Authorized::new(principal.clone(), call) })
    }

    async fn check(&self, principal: &Principal, call: Call, sending: Sending) -> Result<Authorized, PolicyError> {
        principal.check_token()?;
        let narrowing = match (sending, principal.credential()) {
            (Sending::Later, _) => Narrowing::Never,
            (Sending::Now, Credential::MasterKey { .. }) => Narrowing::Always,
            (Sending::Now, _) => Narrowing::WhereNeeded,
        };
        match (self.minions.check(principal, &call, narrowing).await, sending) {
            (Err(PolicyError::Forbidden(_)), Sending::Now) if principal.is_judged_by_master() => {
                leave_to_master(principal, call)
            }
            (Err(PolicyError::Forbidden(why)), Sending::Now) if principal.has_login_expired() => {
                Err(PolicyError::Forbidden(format!(
                    "the last login of {} has expired, so their present groups and permissions are not known; they \
                     can log in and retry. Without them, {why}",
                    principal.user()
                )))
            }
            (narrowed, _) => Ok(Authorized { narrowed: narrowed?, ..Authorized::new(principal.clone(), call) }),
        }
    }

    /// Refuses a call that the ACL has allowed, or gives it the minions that the rules have seen and the terms that
    /// they set.
    pub(super) async fn enforce(&self, allowed: Authorized, total: Option<usize>) -> Result<Authorized, PolicyError> {
        let rules = self.rules.current();
        if rules.is_empty() { Ok(allowed) } else { Box::pin(self.judge(&rules, allowed, total)).await }
    }

    async fn judge(
        &self,
        rules: &Rules,
        mut allowed: Authorized,
        total: Option<usize>,
    ) -> Result<Authorized, PolicyError> {
        let user = allowed.principal().requester().clone();
        let call = allowed.call().clone();
        let sent = allowed.sent();
        let masters = Vec::from_iter(sent.iter().map(|part| part.principal().master().clone()));
        let principal = allowed.principal().clone();
        let subject = Subject {
            user: &user,
            call: &call,
            action: principal.action(),
            masters: masters.iter().map(Some).collect(),
            now: Timestamp::now(),
        };
        let candidates = rules.candidates(&subject);
        let outcomes = match candidates.targets() {
            Some(targets) => join_all(sent.iter().map(|part| self.minions.survey(part, targets.clone()))).await,
            None => sent.iter().map(|_| Ok(None)).collect(),
        };
        let mut surveys = Vec::new();
        for (master, outcome) in masters.iter().zip(outcomes) {
            surveys.push(match outcome {
                Ok(survey) => survey,
                Err(error) => allowed.fail_on(master, error).map(|()| Some(Survey::of_nobody()))?,
            });
        }
        let verdict = candidates.judge(&surveys, total).map_err(PolicyError::Denied)?;
        for (master, survey) in masters.iter().zip(surveys) {
            survey.into_iter().for_each(|survey| allowed.set_target(master, survey.target));
        }
        allowed.restrict(verdict.batch.map(|(batch, _)| batch), verdict.approvals);
        allowed.name_rules(verdict.batch.map(|(_, rule)| rule.to_owned()));
        allowed.name_rules(verdict.limits.iter().map(|limit| limit.rule.clone()));
        allowed.limits = verdict.limits;
        Ok(allowed)
    }
}

fn audit_denial<'a>(principal: &'a Principal, call: &Call) -> impl Fn(&PolicyError) + use<'a> {
    let what = format!("{} {}", call.client, call.fun);
    move |error| {
        if !matches!(error, PolicyError::Engine(_)) {
            audit::denial(principal, &what, &error.to_string());
        }
    }
}

/// For a caller whose permissions only the master knows. What the master would not check is refused.
fn leave_to_master(principal: &Principal, mut call: Call) -> Result<Authorized, PolicyError> {
    if let Some(unchecked) = unchecked_by_master(&call) {
        return Err(PolicyError::Forbidden(format!(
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
    Ok(Authorized { left_to_master: true, ..Authorized::new(principal.clone(), call) })
}
