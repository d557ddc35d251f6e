//! A template's calls against someone's permissions, before any of them runs. Each is checked again when it does.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{
    StackError, Stacks,
    template::{Faults, Filled, Request, Task, misread_argument},
};
use crate::{
    auth::{Acl, AuthError, Principal, audit},
    engine::EngineError,
    model::{Call, LocalOptions},
};

#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    /// What cannot be decided yet is left to the check when the call runs.
    Defer,
    /// There will be no later check of this user.
    Refuse,
}

impl Stacks {
    /// Adds the calls that the owner may not make to the request's faults.
    pub(super) async fn check_owner(&self, owner: &Principal, request: &mut Request) -> Result<(), StackError> {
        for refusal in self.refusals(owner, request, Doubt::Defer).await?.0 {
            request.faults.add(refusal.path, refusal.detail);
        }
        Ok(())
    }

    /// A stack's calls run as its owner, so someone else may set them off only if they could make them all themselves.
    pub(super) async fn check_stranger(
        &self,
        caller: &Principal,
        request: Option<&Request>,
        name: &str,
    ) -> Result<(), StackError> {
        let refusal = match request.filter(|request| !request.calls.is_empty()) {
            Some(request) => self.refusals(caller, request, Doubt::Refuse).await?.0.first().map(ToString::to_string),
            None => {
                (!caller.may_fire_events()).then(|| "with no call to go by, that takes the permission @events".into())
            }
        };
        let Some(why) = refusal else { return Ok(()) };
        audit::denial(caller, &format!("change stack {name}"), &why);
        Err(StackError::Forbidden(format!("stack {name} is someone else's, and you may not change it: {why}")))
    }

    async fn refusals(&self, user: &Principal, request: &Request, doubt: Doubt) -> Result<Faults, StackError> {
        let any_arguments = Acl::new(user.perms().iter().map(without_limits).collect());
        let limits_arguments = any_arguments.perms() != user.perms();
        let (mut refusals, mut verdicts) = (Faults::default(), HashMap::new());
        for (path, Filled { task, target_is_unknown, arguments_are_unknown, .. }) in &request.calls {
            let Task::Call(call) = task else { continue };
            if let Err(why) = self.check_client_is_enabled(call) {
                refusals.add(path, why);
            }
            if let Some(place) = misread_argument(call).filter(|_| !self.jobs.takes_literal_arguments()) {
                let why = "a minion would read this value as a keyword; give it in kwarg, under its parameter's name";
                refusals.add(format_args!("{path}.arg[{place}]"), why);
            }
            let may_pass = any_arguments.check(call).is_ok();
            let hangs_on_arguments = *arguments_are_unknown && limits_arguments;
            if may_pass && doubt == Doubt::Defer && (hangs_on_arguments || *target_is_unknown) {
                continue;
            } else if may_pass && hangs_on_arguments {
                refusals.add(path, "its arguments are not known yet, and your permissions limit arguments");
                continue;
            }
            // To find a target's minions takes time, and a large stack has few different calls.
            let arguments = (limits_arguments || !may_pass).then_some((&call.arg, &call.kwarg));
            let kind = json!([call.client, call.fun, call.target, arguments]).to_string();
            if !verdicts.contains_key(&kind) {
                verdicts.insert(kind.clone(), self.refusal(user, call, doubt).await?);
            }
            if let Some(why) = &verdicts[&kind] {
                refusals.add(path, request.template.hidden.mask_text(why));
            }
        }
        Ok(refusals)
    }

    async fn refusal(&self, user: &Principal, call: &Call, doubt: Doubt) -> Result<Option<String>, AuthError> {
        match self.auth.authorize(user, call.clone()).await {
            Ok(_) => Ok(None),
            // An earlier resource may bring the minion up.
            Err(AuthError::Engine(EngineError::NoMinions)) if doubt == Doubt::Defer => Ok(None),
            Err(
                error @ (AuthError::Forbidden(_)
                | AuthError::BadCall(_)
                | AuthError::Engine(EngineError::NoMinions | EngineError::BadTarget(_))),
            ) => Ok(Some(error.to_string())),
            Err(error) => Err(error),
        }
    }

    /// A stack starts its calls and then waits for them, so either of salt-api's two names for a client will do.
    pub(super) fn check_client_is_enabled(&self, call: &Call) -> Result<(), String> {
        let name = match call.options {
            LocalOptions { batch: Some(_), .. } => "local_batch".to_owned(),
            LocalOptions { subset: Some(_), .. } => "local_subset".to_owned(),
            _ => call.client.to_string(),
        };
        match &self.enabled_clients {
            Some(enabled) if !enabled.iter().any(|client| client.trim_end_matches("_async") == name) => {
                Err(format!("the master's netapi_enable_clients does not have {name}"))
            }
            _ => Ok(()),
        }
    }
}

/// An entry of an ACL, with each `{function: {args, kwargs}}` in it as the function alone.
fn without_limits(entry: &Value) -> Value {
    let bare = |function: &mut Value| {
        if let Some(name) = function.as_object().and_then(|limits| limits.keys().next()) {
            *function = name.clone().into();
        }
    };
    let mut entry = entry.clone();
    for functions in entry.as_object_mut().into_iter().flat_map(|scopes| scopes.values_mut()) {
        match functions {
            Value::Array(functions) => functions.iter_mut().for_each(bare),
            one => bare(one),
        }
    }
    entry
}
