//! Who may start a stack's calls.

use super::{error::StackError, service::Stacks, template::Request};
use crate::{
    audit,
    identity::Principal,
    template::{Occasion, refusals},
};

impl Stacks {
    /// Refuses a request that has faults, or calls that the owner may not make.
    pub(super) async fn check(&self, owner: &Principal, mut request: Request) -> Result<Request, StackError> {
        let calls = &request.calls;
        let hidden = &request.template.hidden;
        for refusal in refusals(&self.policy, &self.jobs, owner, calls, hidden, Occasion::Start).await?.0 {
            request.faults.add(refusal.path, refusal.detail);
        }
        if request.faults.0.is_empty() { Ok(request) } else { Err(StackError::Invalid(request.faults.0)) }
    }

    /// A stack's calls run as its owner, so someone else may start them only if they could make them all themselves.
    pub(super) async fn check_non_owner(
        &self,
        caller: &Principal,
        request: Option<&Request>,
        name: &str,
    ) -> Result<(), StackError> {
        let refusal = match request.filter(|request| !request.calls.is_empty()) {
            Some(Request { calls, template, .. }) => {
                let refused = refusals(&self.policy, &self.jobs, caller, calls, &template.hidden, Occasion::Sponsor);
                refused.await?.0.first().map(ToString::to_string)
            }
            None => {
                (!caller.may_fire_events()).then(|| "with no call to go by, that takes the permission @events".into())
            }
        };
        let Some(why) = refusal else { return Ok(()) };
        audit::denial(caller, &format!("change stack {name}"), &why);
        Err(StackError::Forbidden(format!("stack {name} is someone else's, and you may not change it: {why}")))
    }
}
